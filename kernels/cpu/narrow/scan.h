/* The CPU's scan of a narrow copy. A row whose bound (kernels/narrow.h) is below a query's floor is
 * out. The others are scored from the true rows (survivors.h). For the threads of one search. */
#ifndef HOTROW_KERNELS_CPU_NARROW_SCAN_H
#define HOTROW_KERNELS_CPU_NARROW_SCAN_H

#include "common/base/workers.h"
#include "kernels/cpu/search/search_state.h"
#include "kernels/narrow.h"

/* About what it costs, beside a scan of the true rows. */
#define NARROW_SCAN_SHARE 0.3

/* The scratch that a state whose job has a copy needs on top, whatever is in the copy. */
size_t narrow_scan_bytes(const struct search_state *state, unsigned threads);
/* Once the state's queries are prepared. NULL if the copy has none of the job's rows. */
struct narrow_scan *narrow_scan_begin(const struct search_state *state, void *scratch,
                                      struct workers *workers);
/* Takes on the rows from `first`, a multiple of NARROW_BLOCK_ROWS, up to `end` at most. Returns the
 * first that it leaves to the caller, which is `end` or another such multiple. */
uint64_t narrow_scan_rows(struct narrow_scan *scan, uint64_t first, uint64_t end, float *room,
                          unsigned slot);
/* Scores the survivors that still wait. */
void narrow_scan_end(struct narrow_scan *scan, struct workers *workers);

#endif
