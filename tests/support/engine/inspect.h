/* What tests and benchmarks see and set inside an engine, beyond engine.h. */
#ifndef HOTROW_TESTS_INSPECT_H
#define HOTROW_TESTS_INSPECT_H

#include "daemon/engine/engine.h"

/* How many checkpoints have taken the place of a log since the start. */
uint64_t inspect_checkpoint_count(struct engine *engine);

/* The streams of these two lanes, to be timed while the engine is idle. */
struct stream *inspect_lookup_stream(struct engine *engine);
struct stream *inspect_topk_stream(struct engine *engine);

/* Pins a table's host tier and returns its rows, or NULL. The engine must be idle. The rows stay
 * there until the table grows or is dropped. */
const void *inspect_host_rows(struct engine *engine, const char *name);

/* Whether a table's rows lie in the backend's host pieces. The engine must be idle. */
bool inspect_rows_in_pieces(struct engine *engine, const char *name);

/* A public table, or NULL. The caller keeps it from being dropped while it uses it. */
struct table *inspect_table(struct engine *engine, const char *name);

/* How many readers have pinned a version of this table on disk. */
uint64_t inspect_disk_pins(struct engine *engine, const char *name);

/* What batches have spent in the stages of the cache pipeline so far. */
struct stage_times {
    uint64_t probe_ns;
    uint64_t fetch_ns;
    uint64_t finish_ns;
};

struct stage_times inspect_stage_times(struct engine *engine);

/* Sets the work that makes a request heavy (see bulk.h), before the engine's first request. */
void inspect_set_bulk_bytes(struct engine *engine, uint64_t bytes);

#endif
