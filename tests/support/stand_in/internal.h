/* What the stand-in's memory and its streams share. */
#ifndef HOTROW_TESTS_STAND_IN_INTERNAL_H
#define HOTROW_TESTS_STAND_IN_INTERNAL_H

#include "tests/support/stand_in/stand_in.h"

#define STAND_IN_MOST_PIECES 65536

/* Memory that kernels reach. A free place has no start. */
struct piece {
    _Atomic uintptr_t start;
    _Atomic size_t bytes;
};

struct pieces {
    _Atomic unsigned places_used;
    struct piece places[STAND_IN_MOST_PIECES];
};

struct stand_in {
    struct backend backend;
    struct backend_ops ops;
    struct backend *cpu;
    int key; /* the protection key of its device memory, or -1 */
    struct pieces own;
    struct pieces pinned_by_all; /* the first device's are used */
    struct pieces *pinned;
};

static inline struct stand_in *stand_in_of(const struct backend *backend)
{
    return (struct stand_in *)backend;
}

__attribute__((format(printf, 1, 2))) _Noreturn void stand_in_fault(const char *format, ...);

/* Lets the calling thread touch the device's memory, or ends that. */
void stand_in_reveal(const struct stand_in *device, bool revealed);
/* Whether all these bytes are pinned or on the device. */
bool stand_in_reaches(const struct stand_in *device, const void *memory, size_t bytes);
/* Whether they are so within one piece. */
bool stand_in_reaches_whole(const struct stand_in *device, const void *memory, size_t bytes);

extern const struct host_piece_ops stand_in_host_pieces;

void stand_in_set_memory_ops(struct backend_ops *ops);
void stand_in_set_stream_ops(struct backend_ops *ops);

#endif
