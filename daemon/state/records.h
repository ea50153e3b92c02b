/* What the database holds: the keys and values of state format 1, which docs/durability.md gives
 * and every later release must read. Any thread. */
#ifndef HOTROW_STATE_RECORDS_H
#define HOTROW_STATE_RECORDS_H

#include "daemon/state/database.h"
#include "daemon/store/write.h"

/* A key's first byte. */
enum record_kind {
    RECORD_COUNTERS = 'c',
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
};

/* The file that a configured table was last loaded from. */
struct source_record {
    char name[LIMIT_NAME_BYTES + 1];
    uint64_t generation; /* that it became */
    uint64_t version;    /* at which that began */
    uint64_t stamp;      /* of its inode, size and times: while that stays, so has the content */
    uint64_t checksum;   /* of its content */
    uint64_t reading;    /* of the arguments that said how to read it */
};

/* Holds the bytes that a change points to. */
struct record_text {
    char text[640];
};

struct write_header {
    uint32_t count;
    uint32_t flags;
};

/* Stands among a table's writes where its version rose without one: it took a name then. */
struct jump {
    struct write_header header;
    uint64_t from;
};

struct key record_key(enum record_kind kind, const char *name);
struct key_range record_range(enum record_kind kind);
struct key record_write_key(uint64_t generation, uint64_t version);
uint64_t record_write_version(const struct key *key);
/* The writes that follow a table's record. */
struct key_range record_writes_of(const struct table_record *table);

struct change record_put_counters(const struct counters_record *counters, struct record_text *text);
struct change record_put_table(const struct table_record *table, struct record_text *text);
struct change record_put_source(const struct source_record *source, struct record_text *text);
struct change record_put_write(const struct table *table, uint64_t version,
                               const struct write_batch *batch, struct write_header *header);
struct change record_put_jump(uint64_t generation, uint64_t from, uint64_t to, struct jump *jump);

enum status_code record_get_counters(struct bytes value, struct counters_record *counters,
                                     struct status *status);
enum status_code record_get_table(const struct key *key, struct bytes value,
                                  struct table_record *table, struct status *status);
enum status_code record_get_source(const struct key *key, struct bytes value,
                                   struct source_record *source, struct status *status);
/* False for a write. */
bool record_get_jump(struct bytes value, uint64_t *from);
/* The batch is copied to memory of the lease. */
enum status_code record_get_write(struct bytes value, const struct table *table,
                                  struct lease *lease, struct write_batch *batch,
                                  struct status *status);

#endif
