/* Witnesses: what a table's journal knows of its buckets, so that their loss is noticed.
 *
 * The buckets fall into parts, each of which lies on one master: a part is a bucket or, where there
 * are more of those than hash slots, a slot. Its witness is an id that it has, with the stamp of
 * the latest logged entry that wrote there. A master loses its writes from the latest backwards, so
 * a part that still has that row has all the others. Any thread, except where noted. */
#ifndef HOTROW_REDIS_WITNESS_H
#define HOTROW_REDIS_WITNESS_H

#include "common/redis/layout.h"

#define WITNESS_PARTS REDIS_SLOTS

/* The state has it as a field of "w" and the part, whose value is the id and the stamp. */
struct witness {
    uint16_t part;
    uint64_t id;
    uint64_t stamp;
};

/* A bit for each part. */
struct parts {
    uint32_t bits[WITNESS_PARTS / 32];
};

static inline bool witness_parts_are_buckets(const struct layout_head *head)
{
    return head->buckets <= WITNESS_PARTS;
}

static inline uint16_t witness_part(const struct layout_head *head, struct layout_stem *stem,
                                    uint64_t bucket)
{
    return (uint16_t)(witness_parts_are_buckets(head) ? bucket : layout_stem_slot(stem, bucket));
}

void witness_add_field(struct redis_command *command, uint16_t part);
/* The field, and its value. */
void witness_add(struct redis_command *command, const struct witness *witness);
/* Each is false for what is no witness of this table. The first leaves the part as it is. */
bool witness_read_value(const struct layout_head *head, const struct redis_reply *value,
                        struct witness *witness);
bool witness_read(const struct layout_head *head, const struct redis_reply *field,
                  const struct redis_reply *value, struct witness *witness);

/* Gives a witness to each part that has rows but none, unless that has been done. Such rows were
 * published, or written by a release that kept no witnesses. It runs the client's loop. */
enum status_code witness_survey(struct redis_client *client, const struct layout_head *head,
                                struct status *status);

#endif
