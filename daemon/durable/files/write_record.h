/* The value of a write's record in the log, which docs/reference/storage.md gives: a header, the
 * fields that its flags name, and then its content, or the checksums of the file that has that. Any
 * thread. */
#ifndef HOTROW_DURABLE_FILES_WRITE_RECORD_H
#define HOTROW_DURABLE_FILES_WRITE_RECORD_H

#include "daemon/durable/files/records.h"
#include "daemon/store/write/write.h"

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

/* False without memory. Free it in either case. */
bool record_make_content(const struct pending_write *write, bool filed,
                         struct write_content *content);
void record_free_content(struct write_content *content);
bool record_piece_is_sound(const struct write_record *write, uint64_t piece,
                           const struct bytes parts[WRITE_PARTS]);

struct change record_put_write(const struct pending_write *write,
                               const struct write_content *content);
struct change record_put_jump(uint64_t generation, uint64_t from, uint64_t to, struct jump *jump);

/* False for a write. */
bool record_get_jump(struct bytes value, uint64_t *from);
enum status_code record_get_write(struct bytes value, const struct table *table,
                                  struct write_record *write, struct status *status);

#endif
