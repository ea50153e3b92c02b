/* DLRM-v2's lookups as a PyTorch user without a cache would make them. */
#ifndef HOTROW_BENCH_DLRM_PEER_H
#define HOTROW_BENCH_DLRM_PEER_H

#include "tests/bench/batch.h"

/* Times embedding_bag on the CPU and the copy to the GPU, with ids drawn from an open batch. The
 * peer makes tables of its own, so call this before loading the engine's: one copy is then enough.
 * The median is NAN if the peer cannot run. */
enum status_code dlrm_peer_time(struct bench *bench, struct batch *batch, double *median_us);

#endif
