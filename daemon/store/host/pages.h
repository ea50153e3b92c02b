/* A large array of host memory: zeroed, on huge pages where the system gives them, and pinned for
 * the GPU if asked. One thread at a time. Zero is an empty one.
 *
 * A shared one lies in a sealed file, which other processes can map, but not write to. Such a file
 * cannot give memory back or pass its size, so the array is copied to shrink, and whenever it has
 * doubled. A file that is not sealed yet has neither drawback.
 *
 * A pinned one is made of the backend's host pieces (kernels/host_pieces.h), unless it is small or
 * shared, or the backend has none. Then it is ordinary memory, pinned a piece at a time. */
#ifndef HOTROW_STORE_HOST_PAGES_H
#define HOTROW_STORE_HOST_PAGES_H

#include "kernels/backend.h"

struct pages {
    uint8_t *base;
    uint64_t bytes;
    uint64_t reserved;
    bool elastic;       /* it will grow, so addresses are reserved ahead */
    uint64_t addresses; /* taken for that from address_space.h */
    bool shareable;     /* if it starts large it gets a file, so that sharing it needs no copy */
    bool shared;        /* if it is set later, the next pages_prepare() seals or moves it */
    bool has_file;
    bool sealed;
    int file;
    bool pinned;    /* set it while the array is empty, or else use pages_pin() */
    bool in_pieces; /* it is made of host pieces, which pages_export_piece() can hand on */
    uint64_t pinned_bytes;
    uint64_t *piece_starts; /* of its host pieces, or of those in which it was pinned */
    size_t piece_count;
    uint64_t stamp; /* changes with its pieces; no other array has had the same */
};

/* Every new page is touched, so that memory the machine lacks is an error now, and not the end of
 * the daemon later. The content may move. After a failure it is as it was. */
enum status_code pages_grow(struct pages *pages, struct backend *backend, uint64_t bytes,
                            struct status *status);
/* For an empty one: takes the addresses and no memory, so that it grows to `bytes` in place. */
enum status_code pages_reserve(struct pages *pages, struct backend *backend, uint64_t bytes,
                               struct status *status);
/* As pages_grow() while others read it: if the content cannot stay where it is, `moved` gets a
 * copy, for the caller to put in its place. For fewer bytes it frees nothing, and cannot fail. */
enum status_code pages_prepare(struct pages *pages, struct backend *backend, uint64_t bytes,
                               struct pages *moved, struct status *status);
enum status_code pages_copy(const struct pages *pages, struct backend *backend, struct pages *made,
                            struct status *status);
/* Frees what it can beyond `bytes`. The rest stays where it is, so others may be reading it. */
void pages_trim(struct pages *pages, struct backend *backend, uint64_t bytes);
/* Pins what there is, and all later growth. With `moved`, that gets a copy in host pieces instead,
 * if one can be had, as from pages_prepare(). */
enum status_code pages_pin(struct pages *pages, struct backend *backend, struct pages *moved,
                           struct status *status);
void pages_free(struct pages *pages, struct backend *backend);

struct exported_piece {
    uint64_t offset;
    uint64_t bytes;
    int descriptor; /* the caller's to close */
};

/* For an array that is `in_pieces`, and a `number` below its `piece_count`. */
enum status_code pages_export_piece(const struct pages *pages, struct backend *backend,
                                    size_t number, struct exported_piece *piece,
                                    struct status *status);

#endif
