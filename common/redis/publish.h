/* Writes a table, usually a file, to Redis as a new generation, and makes that the current one
 * once every row is there. Until then, and after any failure, the fleet has the old one. One
 * thread. */
#ifndef HOTROW_REDIS_PUBLISH_H
#define HOTROW_REDIS_PUBLISH_H

#include "common/formats/source.h"
#include "common/redis/layout.h"

typedef enum status_code publish_read_words(const struct source *source, uint64_t first,
                                            uint64_t count, uint64_t *words, struct status *status);

/* Each is like the function of source.h. */
struct publish_reader {
    enum status_code (*rows)(const struct source *source, uint64_t first, uint64_t count,
                             struct row_format format, void *rows, struct status *status);
    publish_read_words *ids, *tags, *deleted;
};

struct publish {
    struct redis_client *client;
    const char *table;
    struct optional if_generation;
    bool only_new;  /* fails `exists` if Redis has the table */
    uint64_t after; /* a generation that the new one must be above, though Redis has lost it */
    const struct source *source;
    const struct publish_reader *reader; /* NULL if the source is a file */
    struct workers *workers;
    struct optional row_type; /* default: the old generation's, or else the file's */
    /* Called often. False stops the work. May be NULL. */
    bool (*progress)(void *context, uint64_t rows_done);
    void *context;

    struct layout_head head; /* the result */
    struct status cleanup;   /* why old rows could not be deleted; its code is 0 if they were */
};

/* For messages: what the source is, and what it has that decides the table's keys. */
const char *publish_subject(const struct publish_reader *reader);
const char *publish_keys_text(const struct source *source, const struct publish_reader *reader);

enum status_code publish_table(struct publish *publish, struct status *status);
/* Removes the table from Redis. It needs only the first three fields. */
enum status_code publish_removal(struct publish *publish, struct status *status);
/* Takes what Redis has left of the table for all of it. It needs the same fields. A sidecar
 * that has applied a lost write notes the loss again. */
enum status_code publish_accept_loss(struct publish *publish, struct status *status);

/* publish_rows.c: fills the buckets of `head`, whose lease it renews, and counts what they hold. */
enum status_code publish_rows(const struct publish *publish, struct status *status);

#endif
