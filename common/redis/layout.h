/* How a table lies in Redis or Valkey: its keys, its head, and the value of a row.
 * This is a stored format, which docs/reference/storage.md describes. Functions that take a client
 * are for its loop's thread; the others for any. */
#ifndef HOTROW_REDIS_LAYOUT_H
#define HOTROW_REDIS_LAYOUT_H

#include "common/redis/client/client.h"
#include "common/rows/row.h"
#include "protocol/limits.h"
#include "protocol/positions.h"

#define LAYOUT_VERSION 1

/* Starts a script that needs `now`, Redis's time in milliseconds. */
#define LAYOUT_LUA_NOW                                                                             \
    "local clock = redis.call('TIME')\n"                                                           \
    "local now = clock[1] * 1000 + math.floor(clock[2] / 1000)\n"

/* One generation of a table. It never changes. */
struct layout_head {
    char table[LIMIT_NAME_BYTES + 1];
    uint64_t generation;
    struct row_format format;
    bool sparse;
    bool filled;   /* every dense id has a value, so one without has been lost */
    uint64_t rows; /* the ids of a dense table; 0 for a sparse one */
    uint64_t buckets;
};

/* What stands before the row in a value. A value without a row is that of a deleted id. */
struct layout_prefix {
    uint64_t row_stamp; /* of the entry that wrote the row; 0 for a published one */
    uint64_t tags_stamp;
    uint64_t tags;
};

/* The keys that share the head's slot. */
enum layout_key {
    LAYOUT_HEAD,
    LAYOUT_STATE,
    LAYOUT_INTAKE,
    LAYOUT_LOG,
    LAYOUT_GENERATIONS, /* see generations.h */
};

/* With a new generation. `rows` is a dense table's size, or what a sparse one starts with. */
struct layout_head layout_new_head(const char *table, struct row_format format, bool sparse,
                                   uint64_t rows);

static inline uint64_t layout_bucket(const struct layout_head *head, uint64_t id)
{
    return id % head->buckets;
}

/* False for padding, and for an id outside a dense table. */
static inline bool layout_has_id(const struct layout_head *head, uint64_t id)
{
    return id < (head->sparse ? UINT64_MAX : head->rows);
}

void layout_add_key(struct redis_command *command, const struct layout_head *head,
                    enum layout_key key);
void layout_add_bucket_key(struct redis_command *command, const struct layout_head *head,
                           uint64_t bucket);

/* What the keys of all buckets start with. A miss may need a key for each row. */
struct layout_stem {
    char text[LIMIT_NAME_BYTES + 64];
    size_t length;
    uint16_t crc;
};

void layout_stem_init(struct layout_stem *stem, const struct layout_head *head);
unsigned layout_stem_slot(struct layout_stem *stem, uint64_t bucket);
void layout_stem_add_key(struct redis_command *command, struct layout_stem *stem, uint64_t bucket);

/* Adds a field and its value, as published. `row` is NULL for a deleted id. */
void layout_add_row(struct redis_command *command, const struct layout_head *head, uint64_t id,
                    const void *row, uint64_t tags);

/* False unless the reply is a value of this table. `*row` is NULL for a deleted id. */
bool layout_read_value(const struct layout_head *head, const struct redis_reply *reply,
                       struct layout_prefix *prefix, const uint8_t **row);

/* Those below run the loop until no command is in flight. */

/* Sends a command, and has `take` read its reply. */
enum status_code layout_ask(struct redis_client *client, struct redis_command *command,
                            enum status_code (*take)(const struct redis_reply *reply, void *context,
                                                     struct status *status),
                            void *context, struct status *status);

/* Fails `not_found` if Redis has no such table, and `unavailable` for a head that is damaged or
 * of another layout. */
enum status_code layout_read_head(struct redis_client *client, const char *table,
                                  struct layout_head *head, struct status *status);

/* Fails `unavailable` while a sidecar holds a table of this name that Redis has lost. */
enum status_code layout_check_not_held(struct redis_client *client, const struct layout_head *head,
                                       struct status *status);

/* Puts a new head's generation above `after`, and above all that were ended on purpose. Those may
 * come from a host whose clock is ahead. */
enum status_code layout_raise_generation(struct redis_client *client, struct layout_head *head,
                                         uint64_t after, struct status *status);

/* How a generation comes about, in the order of the script's own numbers. Sidecars give up their
 * rows only for one that was meant to replace them. */
enum layout_origin {
    LAYOUT_CREATED, /* without rows, since Redis had no such table */
    LAYOUT_FIRST,   /* likewise, but with rows */
    LAYOUT_REPLACING,
};

/* Makes `head` the table's, in place of `old`. Either may be NULL: for no table so far, or none
 * from now on. Fails `conflict` if `old` is not the current one. Its buckets stay, for
 * generations_sweep(). Unless it is replacing, it fails `unavailable` while a sidecar holds a
 * generation that Redis has lost. It starts at `positions`, which may be NULL. */
enum status_code layout_install(struct redis_client *client, const struct layout_head *head,
                                const struct layout_head *old, enum layout_origin origin,
                                const struct positions *positions, struct status *status);

#endif
