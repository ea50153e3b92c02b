/* The commands on a table's journal: its state, its intake and its log, which share a slot.
 *
 * A write is appended to the intake, which gives it its place in the order. Once its rows are
 * stored it is finished, and the finished entries at the front of the intake move to the log. So
 * the log has only what the buckets have too, and may be trimmed at will.
 *
 * An entry is on the replicas before its rows are stored, and they are before it is finished. So a
 * replica that takes over has every write that any sidecar has applied, in its log or its intake.
 * A master may still lose stored rows. Whoever notices a failover raises the epoch, and then an
 * entry that has not yet moved must be stored again. For the thread of the client's loop. */
#ifndef HOTROW_REDIS_JOURNAL_H
#define HOTROW_REDIS_JOURNAL_H

#include "common/redis/witness.h"

struct entry_id {
    uint64_t milliseconds;
    uint64_t sequence;
};

/* Entries are ordered by this, and stored rows carry it. */
static inline uint64_t entry_stamp(struct entry_id id)
{
    return min_u64(id.milliseconds, UINT64_MAX >> 20) << 20 | min_u64(id.sequence, (1 << 20) - 1);
}

bool entry_read_id(const struct redis_reply *reply, struct entry_id *id);

/* A place in the log: its latest entry, and how many it has had. */
struct position {
    struct entry_id id;
    uint64_t number;
};

/* The first item of a script's reply, in the order of the scripts' own numbers. */
enum journal_outcome {
    JOURNAL_DONE,
    JOURNAL_GONE, /* the generation is no longer the table's */
    JOURNAL_FULL,
    JOURNAL_CONFLICT,
    JOURNAL_AGAIN,
    JOURNAL_LOST,
    JOURNAL_FORGOTTEN, /* Redis has lost some of the table */
    JOURNAL_REPEATED,  /* It has had the entry's position. */
    JOURNAL_ELSEWHERE, /* It is not at `if_position`, but at `more`. */
    JOURNAL_CROWDED,   /* It has no room for another source. */
    JOURNAL_NONSENSE,
};

/* What Redis is known to have lost, by the numbers of the state's field `lost`. */
enum journal_loss {
    LOSS_NONE,
    LOSS_ROWS,    /* of some buckets */
    LOSS_HISTORY, /* writes that a sidecar has applied, so that any row may be old */
    LOSS_ALL,     /* an earlier generation, in whose place this one was made without its rows */
};

/* What every script replies. */
struct journal_reply {
    enum journal_outcome outcome;
    uint64_t epoch;
    struct position position;
    enum journal_loss loss;
    const struct redis_reply *more;
};

struct journal_reply journal_read(const struct redis_reply *reply);
/* Explains any outcome but JOURNAL_DONE: JOURNAL_GONE as `conflict`, the others as `unavailable`.
 */
enum status_code journal_check(enum journal_outcome outcome, struct status *status);
/* The same of a whole reply, for layout_ask(). */
enum status_code journal_take_outcome(const struct redis_reply *reply, void *unused,
                                      struct status *status);

/* Raises the epoch, and gives the end of the log. If the journal has not been through `reached`, it
 * notes that it has lost its history. */
struct redis_command *journal_begin(struct redis_client *client, const struct layout_head *head,
                                    struct position reached);
/* Gives the end of the log, and in `more` the length of the intake. */
struct redis_command *journal_poll(struct redis_client *client, const struct layout_head *head);
/* Gives in `more` each source, and the position that the log has reached in it. */
struct redis_command *journal_positions(struct redis_client *client,
                                        const struct layout_head *head);
/* Notes that rows are lost. */
struct redis_command *journal_note_loss(struct redis_client *client,
                                        const struct layout_head *head);
/* Forgets a loss that has been noted, and the witnesses, which then need a new survey. */
struct redis_command *journal_accept_loss(struct redis_client *client,
                                          const struct layout_head *head);
/* See witness_survey(). */
struct redis_command *journal_survey(struct redis_client *client, const struct layout_head *head,
                                     const struct witness *witnesses, size_t count);

struct journal_append {
    const uint64_t *ids;
    uint64_t count;
    const uint8_t *rows;  /* NULL deletes the ids */
    const uint64_t *tags; /* or NULL */
    /* If given, an entry that has come since then and names one of the ids is a JOURNAL_CONFLICT,
     * with an id to wait for. */
    const struct position *basis;
    struct source_position position;
    struct optional if_position;
    uint64_t token; /* tells the entry from any other with its id */
    /* If given, the id that a master gave it before a failover. It is not appended twice. */
    const struct entry_id *earlier;
};

/* Gives the new entry's id, and the epoch. It must not be repeated. */
struct redis_command *journal_append(struct redis_client *client, const struct layout_head *head,
                                     struct journal_append append);

struct journal_finish {
    struct entry_id id;
    uint64_t epoch;
    uint64_t log_length;
    struct witness *witnesses; /* one for each part that it has written */
    size_t witness_count;
    /* The parts whose bucket it has made. If an entry up to the stamp `since` wrote there, that has
     * been lost. */
    uint16_t *made;
    size_t made_count;
    uint64_t since;
};

/* JOURNAL_AGAIN gives the epoch in which to store the entry once more. */
struct redis_command *journal_finish(struct redis_client *client, const struct layout_head *head,
                                     const struct journal_finish *finish);
/* Gives the epoch, and in `more` entries that nobody else is storing, for `lease_ms`. One who holds
 * that lease `renews` it. */
struct redis_command *journal_claim(struct redis_client *client, const struct layout_head *head,
                                    uint64_t lease_ms, bool renews);

/* Reads at most `page` entries of the log after a position. It waits for one unless `block_ms` is
 * 0. */
struct redis_command *journal_follow(struct redis_client *client, const struct layout_head *head,
                                     struct position after, uint32_t page, uint32_t block_ms);
/* The entries of its reply: an array, or NULL if there are none. */
const struct redis_reply *journal_entries(const struct redis_reply *reply);
/* The page to ask for after these entries, which may be NULL. Redis cannot limit a reply's
 * bytes, and one that is too large never arrives in time. */
uint32_t journal_next_page(const struct redis_reply *entries);

#endif
