/* The ranges of shared buffers that one call names. Each is held against its buffer as it is
 * decoded, and then all against each other. Its loop's thread only.
 *
 * Only the engine knows how large the results are. So an `out` without `bytes` is cut short at the
 * next range of its buffer, and if the results then do not fit, that is told as the overlap it is.
 */
#ifndef HOTROW_SERVER_BUFFERS_RANGES_H
#define HOTROW_SERVER_BUFFERS_RANGES_H

#include "daemon/server/buffers/buffers.h"
#include "protocol/pack.h"

/* The map that holds an argument: none, `exclude`, or the `features` at a position. */
struct range_path {
    const char *map;
    bool listed;
    uint32_t position;
};

struct ranges {
    const struct buffers *buffers;
    struct arena *arena;
    struct range_path path; /* of what is being decoded */
    struct range *list;
    size_t count;
    size_t capacity;
    struct optional device; /* that the call names */
    uint64_t key_count;     /* the call's ids that are strings, which lie in its message */
};

/* An `out` as the wire has it. */
struct out_args {
    struct place place;
    struct optional bytes;
};

/* These point the tensor, or `out`, into its buffer. A failure's message lacks its subject. */
enum status_code ranges_add_input(struct ranges *ranges, const char *name, struct place place,
                                  struct tensor *tensor, struct status *status);
enum status_code ranges_add_output(struct ranges *ranges, const struct out_args *args,
                                   struct out_range *out, struct status *status);
/* Once all are there: refuses an output that overlaps any other range. */
enum status_code ranges_separate(struct ranges *ranges, struct status *status);
/* Then: the one device that it names, or on which its GPU buffers lie, if there is any. */
enum status_code ranges_find_device(const struct ranges *ranges, struct optional *device,
                                    struct status *status);

/* The results did not fit the `out` that starts at `data`: says so if another range was the cause.
 */
void ranges_explain_overrun(const struct ranges *ranges, const void *data, struct status *status);
/* Of a result that the engine has put in one of the outputs. */
struct place ranges_place(const struct ranges *ranges, const void *data);
/* A result tensor: inline, or by that place. */
void ranges_pack_tensor(const struct ranges *ranges, struct pack *pack,
                        const struct tensor *tensor);

#endif
