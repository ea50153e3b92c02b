/* Attached tables: the process maps the daemon's tables, and gathers their rows itself.
 *
 * A gather keeps every promise of a lookup: the same bits, one version of each table, and every
 * write that was acknowledged before it began. A view goes by name, and stays valid through writes,
 * swaps, renames and restarts of the daemon. While the daemon is gone, gathers fail.
 *
 * Any number of threads may use one view at once. A child of fork() may go on with one that is on
 * the host. */
#ifndef HOTROW_ATTACH_H
#define HOTROW_ATTACH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arguments.h"
#include "client.h"

#ifdef __cplusplus
extern "C" {
#endif

struct hotrow_view;

#define HOTROW_DEVICE_HOST (-1)

/* `tables` is a list of names that ends with NULL. `device` is HOTROW_DEVICE_HOST, or the number
 * that CUDA gives a GPU in this process, whose primary context is then used. The view has a
 * connection and a thread of its own, so it may outlive the client. After a failure `*view` is
 * NULL, and hotrow_message() gives the reason. With HOTROW_NOT_ATTACHABLE, lookups by request still
 * work. */
enum hotrow_code hotrow_attach(struct hotrow_client *client, const char *const *tables, int device,
                               struct hotrow_view **view);

/* No other thread may be using the view. Graphs that have captured its gathers give NaN from then
 * on. Takes NULL too. */
void hotrow_detach(struct hotrow_view *view);

/* A row-major matrix of the caller's, aligned to its element. A gather whose result has another
 * shape writes nothing, and fails with HOTROW_CONFLICT. */
struct hotrow_output {
    void *data;
    uint64_t rows;
    uint64_t columns;
};

/* What a gather found for one feature. */
struct hotrow_gathered {
    uint64_t generation;
    uint64_t version;
    uint64_t invalid;
    uint64_t missing;
    uint64_t reserved[4];
};

/* As in a lookup, except that tensors are given by `data` alone, and features have no `out`. */
struct hotrow_gather_args {
    const struct hotrow_feature *features;
    size_t feature_count;
    const struct hotrow_jagged *jagged;
    enum hotrow_dtype dtype;
    enum hotrow_bounds bounds;
    uint64_t batch;
    bool concat;
    bool wait; /* on a GPU: the call waits for this gather, and returns how it has ended */
    const struct hotrow_output *outputs; /* one for each feature, or one in all with `concat` */
    struct hotrow_gathered *gathered;    /* one for each feature, or NULL; on a GPU, NULL */
    /* One for each feature, or NULL. A table of another dim fails with HOTROW_CONFLICT. With
     * `concat`, the output's shape settles only their sum. */
    const uint64_t *dims;
    uint64_t reserved[14];
};

/* On the host `stream` is NULL, and the calling thread does all the work before this returns. After
 * a failure the outputs are unspecified.
 *
 * On a GPU the tensors and the outputs lie in its memory, and `stream` is a cudaStream_t, which may
 * be capturing a graph. Without `wait`, the call only enqueues kernels. What fails after that, such
 * as an id out of bounds, makes the outputs concerned NaN, and is kept for hotrow_view_check(). */
enum hotrow_code hotrow_gather(struct hotrow_view *view, const struct hotrow_gather_args *args,
                               void *stream);

/* Takes the first failure, since the last call, of the GPU's gathers that have ended and were not
 * waited for. It waits for none. */
enum hotrow_code hotrow_view_check(struct hotrow_view *view);

struct hotrow_view_table {
    uint64_t dim;
    uint64_t rows; /* dense: the number of ids; sparse: the rows that exist */
    uint64_t generation;
    uint64_t version;
    bool sparse;
    /* These three are zero on the host. */
    bool cached;
    uint64_t ids;    /* that the view's gathers have looked up under this name */
    uint64_t misses; /* those of them that were not in the cache, and were read from host memory */
    uint64_t reserved[9];
};

/* HOTROW_OK if gathers from all of the view's tables can succeed now, or else the code with which
 * they fail. `tables` is NULL, or gets an entry for each name that hotrow_attach() was given;
 * that of a name without a table is all zeros. */
enum hotrow_code hotrow_view_status(struct hotrow_view *view, struct hotrow_view_table *tables);

/* The cause of this thread's latest failure in any of the three functions above. */
const char *hotrow_view_message(void);

#ifdef __cplusplus
}
#endif
#endif
