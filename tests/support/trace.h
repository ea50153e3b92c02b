/* Public cache traces: xz files of big-endian ids. Needs the program `xz`. Any thread. */
#ifndef HOTROW_TESTS_TRACE_H
#define HOTROW_TESTS_TRACE_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where each lies under HOTROW_TEST_DATA, and the bytes of one of its ids. */
#define TRACE_WEB12 "web12/web12.trace.xz"
#define TRACE_WEB12_ID_BYTES 4
#define TRACE_SCARAB "scarab-recs/scarab-recs.trace.xz"
#define TRACE_SCARAB_ID_BYTES 8

struct trace {
    int64_t *ids;
    size_t count;
};

/* Ids of 4 bytes are unsigned. A file that is absent, damaged or empty is `bad_file`. */
enum status_code trace_read(const char *path, unsigned id_bytes, struct trace *trace,
                            struct status *status);
/* Renumbers the ids from 0 in their order of value, for a dense table, and says how many differ. */
enum status_code trace_make_dense(struct trace *trace, size_t *distinct, struct status *status);
void trace_free(struct trace *trace);

#ifdef __cplusplus
}
#endif
#endif
