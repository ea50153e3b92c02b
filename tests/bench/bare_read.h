/* The floor of the remote cases: rows read straight from the store, with one HMGET for each bucket,
 * pipelined to all nodes at once. It knows each bucket's key and node, and each reply's size,
 * beforehand, and is ready for no error. */
#ifndef HOTROW_BENCH_BARE_READ_H
#define HOTROW_BENCH_BARE_READ_H

#include "common/redis/layout.h"
#include "tests/bench/bench.h"
#include "tests/support/redis/cluster.h"

struct bare_reader;

enum status_code bare_open(struct bench *bench, const struct cluster *cluster,
                           const struct layout_head *head, uint32_t most_ids,
                           struct bare_reader **reader);
/* A reader has its own connections, and one batch at a time. With `once`, an id that the batch
 * repeats is read once. */
enum status_code bare_send(struct bench *bench, struct bare_reader *reader, const int64_t *ids,
                           uint32_t count, bool once);
enum status_code bare_receive(struct bench *bench, struct bare_reader *reader, uint32_t count,
                              uint8_t *rows);

#endif
