/* Moving a request's tensors to where kernels, or the host, can reach them, and its results back.
 * For lanes. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_STAGING_H
#define HOTROW_ENGINE_STAGING_H

#include "daemon/engine/lane.h"

/* Give it a lane and a request, and end its lease once the stream has been waited for. */
struct staging {
    struct lane *lane;
    struct request *request;
    struct lease lease;
    bool keeps; /* floats must outlive the request, so even those that kernels reach are copied */
    struct out_range out;
    uint64_t out_used; /* of `out`, or of the limit on an inline reply */
    bool placing;      /* the host has room for the whole of an inline reply */
};

struct staging staging_for(struct lane *lane, struct request *request, struct out_range out);

/* From the request's arena, zeroed; from the lease, with any content. NULL on failure. */
void *staging_host_alloc(struct staging *staging, uint64_t count, size_t size);
void *staging_take(struct staging *staging, enum memory_kind kind, uint64_t bytes);

/* Refuses a tensor that is absent, not one-dimensional or not of integers, calling it `name`. */
enum status_code staging_check_integers(const struct tensor *tensor, const char *name,
                                        struct status *status);

/* The tensor where the host can read it. One in device memory is copied, which waits. */
enum status_code staging_to_host(struct staging *staging, const struct tensor *tensor,
                                 struct tensor *readable);
/* The tensor where kernels can read it, in its own dtype, or as float32. */
enum status_code staging_to_kernels(struct staging *staging, const struct tensor *tensor,
                                    const void **data);
enum status_code staging_floats(struct staging *staging, const struct tensor *tensor,
                                const float **values);

/* Counts a result tensor, whose dtype and shape are set, against `out` or the limit on an inline
 * reply. Call it for all results, in order, before memory is spent on any. */
enum status_code staging_count_result(struct staging *staging, struct tensor *result);
/* Gives a counted result its memory, and says where kernels are to write it. */
enum status_code staging_place_result(struct staging *staging, struct tensor *result,
                                      void **target);
/* After the stream has been waited for: brings an inline result over from its target. */
void staging_deliver_result(struct staging *staging, const struct tensor *result,
                            const void *target);

#endif
