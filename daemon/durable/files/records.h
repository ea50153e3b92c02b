/* What the database holds: the keys and values of state format 2, which docs/reference/storage.md
 * gives and every later release must read. Any thread. */
#ifndef HOTROW_DURABLE_FILES_RECORDS_H
#define HOTROW_DURABLE_FILES_RECORDS_H

#include "daemon/durable/files/database.h"
#include "daemon/store/write.h"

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

/* A checkpoint, unless `file` is 0, and a generation's writes up to `version`, which are needless.
 */
struct garbage_record {
    uint64_t file;
    uint64_t generation;
    uint64_t version;
};

/* Holds the bytes that a change points to. */
struct record_text {
    char text[896 + sizeof(struct schema_text)];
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

/* A write's content, in this order: a part for each of `write_columns`, its attributes, and the ids
 * that it deletes beside its rows. */
enum {
    WRITE_ATTRIBUTES = 3,
    WRITE_DELETED,
    WRITE_PARTS,
};

extern const enum column write_columns[WRITE_ATTRIBUTES];

/* Those ids are pieces of their own, after the others. Stored checksums depend on this. */
#define WRITE_PIECE_DELETED 16384

/* It is stored as far as its source goes. */
struct __attribute__((packed)) logged_position {
    uint64_t position;
    uint8_t source_bytes;
    char source[LIMIT_NAME_BYTES];
};

/* A write that is about to be logged. It points into the batch. */
struct write_content {
    struct {
        struct write_header header;
        uint64_t attribute_bytes; /* stored only if there are any */
    } start;
    struct logged_position position; /* stored only if it has a source */
    uint64_t deleted_count;          /* stored only if it is not 0 */
    struct write_times times;        /* stored only if the table keeps them */
    struct bytes parts[WRITE_PARTS];
    struct bytes checksums; /* of its pieces, if it is filed */
};

/* A write as its record describes it. It points into the record. */
struct write_record {
    uint64_t count;
    uint64_t
        id_bytes[WRITE_ATTRIBUTES]; /* what each part has for one id; 0 if there is no such part */
    uint64_t attribute_bytes;       /* which end its `bytes`, but for the deleted ids */
    uint64_t deleted_count;
    uint64_t bytes;
    uint64_t piece_ids;
    uint64_t pieces;                /* at least one */
    struct position_entry position; /* Its source is empty if it has none. */
    struct write_times times;
    bool has_times;
    bool filed;
    const uint8_t *content; /* its parts, or if they are `filed` the checksum of each piece */
};

static inline uint64_t record_all_pieces(const struct write_record *write)
{
    return write->pieces + divide_up(write->deleted_count, WRITE_PIECE_DELETED);
}

/* Where such a piece lies among the deleted ids. */
static inline struct part_range record_deleted_piece(const struct write_record *write,
                                                     uint64_t piece)
{
    const uint64_t first = (piece - write->pieces) * WRITE_PIECE_DELETED;
    return (struct part_range){first, min_u64(WRITE_PIECE_DELETED, write->deleted_count - first)};
}

struct key record_key(enum record_kind kind, const char *name);
struct key_range record_range(enum record_kind kind);
struct key record_write_key(uint64_t generation, uint64_t version);
uint64_t record_write_version(const struct key *key);
/* The writes that follow a table's record. */
struct key_range record_writes_of(const struct table_record *table);
bool record_needs_write(const struct table_record *table, uint64_t generation, uint64_t version);
struct key record_garbage_key(uint64_t file, uint64_t generation);
struct key_range record_garbage_range(uint64_t first_file, uint64_t last_file);

/* False without memory. Free it in either case. */
bool record_make_content(const struct pending_write *write, bool filed,
                         struct write_content *content);
void record_free_content(struct write_content *content);
bool record_piece_is_sound(const struct write_record *write, uint64_t piece,
                           const struct bytes parts[WRITE_PARTS]);

struct change record_put_counters(const struct counters_record *counters, struct record_text *text);
struct change record_put_table(const struct table_record *table, struct record_text *text);
struct change record_put_source(const struct source_record *source, struct record_text *text);
struct change record_put_garbage(const struct garbage_record *garbage, struct record_text *text);
struct change record_put_write(const struct pending_write *write,
                               const struct write_content *content);
struct change record_put_jump(uint64_t generation, uint64_t from, uint64_t to, struct jump *jump);

enum status_code record_get_counters(struct bytes value, struct counters_record *counters,
                                     struct status *status);
enum status_code record_get_table(const struct key *key, struct bytes value,
                                  struct table_record *table, struct status *status);
enum status_code record_get_source(const struct key *key, struct bytes value,
                                   struct source_record *source, struct status *status);
/* False for a write. */
bool record_get_jump(struct bytes value, uint64_t *from);
enum status_code record_get_garbage(struct bytes value, struct garbage_record *garbage,
                                    struct status *status);
enum status_code record_get_write(struct bytes value, const struct table *table,
                                  struct write_record *write, struct status *status);

#endif
