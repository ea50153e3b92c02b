/* What the remote cases share: a Cluster of three masters on loopback with one published table of
 * 256-byte rows, real daemons that join it, and timed reads of it by either way. */
#ifndef HOTROW_BENCH_FLEET_H
#define HOTROW_BENCH_FLEET_H

#include "tests/bench/bare_read.h"
#include "tests/bench/sidecar.h"

enum {
    FLEET_MOST_IDS = 16384,
    FLEET_MOST_DEPTH = 4
};

struct fleet {
    struct cluster cluster;
    uv_loop_t loop;
    struct redis_client *client;
    struct bench_table table;
    struct layout_head head;
    char path[64]; /* of the table's file */
    double publish_s;
    int64_t *shuffled; /* every id once */
    struct bare_reader *bare[FLEET_MOST_DEPTH];
};

/* With `tls`, the servers take both kinds of connection. */
enum status_code fleet_open(struct bench *bench, bool tls, struct fleet *fleet);
/* The processor time that the store's nodes have used, in microseconds. */
double fleet_store_us(struct fleet *fleet);

/* A daemon, and one connection to it. */
struct member {
    struct sidecar sidecar;
    struct hotrow_client *client;
    const struct hotrow_buffer *ids, *rows;
};

/* With `local`, it also has the same rows as an ordinary table, "local". */
enum status_code member_start(struct bench *bench, const struct fleet *fleet, bool local,
                              struct member *member);
/* With one more flag, or NULL. */
enum status_code member_start_with(struct bench *bench, const struct fleet *fleet, const char *flag,
                                   struct member *member);
enum status_code member_start_tls(struct bench *bench, const struct fleet *fleet,
                                  struct member *member);
/* `host_rows` is 0 for all. */
enum status_code member_join(struct bench *bench, const struct member *member, const char *table,
                             uint64_t host_rows);
/* The rows go to `member->rows`. */
enum status_code member_look_up(struct bench *bench, const struct member *member, const char *table,
                                const int64_t *ids, uint32_t count);
enum status_code member_stats(struct bench *bench, const struct member *member, const char *table,
                              struct hotrow_table_stats *stats);

/* One way to read rows: through a member's table or, without a member, straight from the store. */
struct way {
    const char *name;
    enum bench_role role;
    const struct member *member;
    const char *table;
    bool once; /* as for bare_send() */

    double p50_us, per_second; /* results: of a request; ids a second */
    uint64_t rows;
    double store_us; /* of processor time */
};

struct race {
    struct way *ways;
    unsigned way_count;
    uint32_t ids;   /* a request */
    unsigned depth; /* requests in flight */
    void (*draw)(void *context, int64_t *ids, uint32_t count);
    void *context;
};

/* Requests with fresh ids, by each way in turn for several rounds. It checks the
 * last output of each turn. */
enum status_code fleet_race(struct bench *bench, struct fleet *fleet, const struct race *race);
enum status_code fleet_check_rows(struct bench *bench, const struct fleet *fleet,
                                  const int64_t *ids, uint32_t count, const void *rows);

#endif
