/* What the database holds: the keys and values of state format 2, which docs/reference/storage.md
 * gives and every later release must read. The value of a write is in write_record.h. Any thread.
 */
#ifndef HOTROW_DURABLE_FILES_RECORDS_H
#define HOTROW_DURABLE_FILES_RECORDS_H

#include "daemon/durable/files/database.h"
#include "daemon/store/write/write.h"

/* A key's first byte. */
enum record_kind {
    RECORD_COUNTERS = 'c',
    RECORD_GARBAGE = 'l',
    RECORD_SOURCE = 's',
    RECORD_TABLE = 't',
    RECORD_WRITE = 'w',
};

struct counters_record {
    uint64_t tables;
    uint64_t last_generation;
    uint64_t dropped_version;
};

/* A table at `version`: its checkpoint, or without one the table as `create` makes it. The log
 * leads from there to `last_version`, so one that has lost its end can be told. */
struct table_record {
    char name[LIMIT_NAME_BYTES + 1];
    uint64_t generation;
    uint64_t version;
    uint64_t last_version;
    uint64_t dim;
    uint64_t rows;                /* 0 if it is sparse */
    struct table_options options; /* always with the row type, which the log's rows have */
    uint64_t file;                /* the number in the checkpoint's name, or 0 */
    uint64_t checksum;
    struct optional keyed; /* given if its keys are strings */
    struct optional floor; /* of expiry, when a start last stored the options */
    struct schema_text attributes;
};

/* The file that a configured table was last loaded from. */
struct source_record {
    char name[LIMIT_NAME_BYTES + 1];
    uint64_t generation; /* that it became; 0 if there has only been a refusal */
    uint64_t version;    /* at which that began */
    uint64_t stamp;      /* of its inode, size and times: while that stays, so has the content */
    uint64_t checksum;   /* of its content */
    uint64_t reading;    /* of what that was taken to mean */
    struct optional refused; /* the identity_hash() of the file on which the last reload failed */
};

/* A checkpoint or a row file, unless `file` is 0, and a generation's writes up to `version`, which
 * are needless.
 */
struct garbage_record {
    uint64_t file;
    uint64_t generation;
    uint64_t version;
};

/* Holds the bytes that a change points to. */
struct record_text {
    char text[1024 + sizeof(struct schema_text)];
};

struct key record_key(enum record_kind kind, const char *name);
struct key_range record_range(enum record_kind kind);
struct key record_write_key(uint64_t generation, uint64_t version);
uint64_t record_write_version(const struct key *key);
/* The writes that follow a table's record. */
struct key_range record_writes_of(const struct table_record *table);
bool record_needs_write(const struct table_record *table, uint64_t generation, uint64_t version);
struct key record_garbage_key(uint64_t file, uint64_t generation);
struct key_range record_garbage_range(uint64_t first_file, uint64_t last_file);

struct change record_put_counters(const struct counters_record *counters, struct record_text *text);
struct change record_put_table(const struct table_record *table, struct record_text *text);
struct change record_put_source(const struct source_record *source, struct record_text *text);
struct change record_put_garbage(const struct garbage_record *garbage, struct record_text *text);

enum status_code record_get_counters(struct bytes value, struct counters_record *counters,
                                     struct status *status);
enum status_code record_get_table(const struct key *key, struct bytes value,
                                  struct table_record *table, struct status *status);
enum status_code record_get_source(const struct key *key, struct bytes value,
                                   struct source_record *source, struct status *status);
enum status_code record_get_garbage(struct bytes value, struct garbage_record *garbage,
                                    struct status *status);

#endif
