/* A large array of host memory: zeroed, on huge pages where the system gives them, and pinned for
 * the GPU if asked. One thread at a time. Zero is an empty one. */
#ifndef HOTROW_STORE_PAGES_H
#define HOTROW_STORE_PAGES_H

#include "kernels/backend.h"

struct pages {
    uint8_t *base;
    uint64_t bytes;
    uint64_t reserved;
    bool elastic; /* it will grow, so addresses are reserved ahead */
    bool pinned;
    uint64_t pinned_bytes;
    uint64_t
        *pinned_starts; /* it is pinned in pieces, since the driver launches nothing meanwhile */
    size_t pinned_count;
};

/* Every new page is touched, so that memory the machine lacks is an error now, and not the end of
 * the daemon later. The content may move. After a failure it is as it was. */
enum status_code pages_grow(struct pages *pages, struct backend *backend, uint64_t bytes,
                            struct status *status);
/* The same if the content can stay where it is, and otherwise nothing. */
enum status_code pages_grow_in_place(struct pages *pages, struct backend *backend, uint64_t bytes,
                                     struct status *status);
/* Pins what there is, and all later growth. */
enum status_code pages_pin(struct pages *pages, struct backend *backend, struct status *status);
/* Pins one more piece, and sets `pinned` after the last; unpins one, and is false if there was
 * none. */
enum status_code pages_pin_piece(struct pages *pages, struct backend *backend,
                                 struct status *status);
bool pages_unpin_piece(struct pages *pages, struct backend *backend);
void pages_free(struct pages *pages, struct backend *backend);

#endif
