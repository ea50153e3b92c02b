/* The stand-in's memory, and its list of the pieces that kernels reach.
 * The list takes no lock and orders nothing, since ThreadSanitizer would take either for an order
 * between the engine's threads, and miss their races. */
#include <sanitizer/asan_interface.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/support/stand_in/internal.h"

#define LOAD(word) atomic_load_explicit(&(word), memory_order_relaxed)
#define STORE(word, value) atomic_store_explicit(&(word), value, memory_order_relaxed)
#define REPLACE(word, expected, value)                                                             \
    atomic_compare_exchange_strong_explicit(&(word), expected, value, memory_order_relaxed,        \
                                            memory_order_relaxed)

enum {
    JUNK = 0xa5,
    JUNK_BYTES = 64 << 10, /* More would touch pages that a test never uses. */
    RED_ZONE = 256,        /* after device memory, for AddressSanitizer */
};

static void add_piece(struct pieces *pieces, const void *memory, size_t bytes)
{
    for (unsigned at = 0; at < STAND_IN_MOST_PIECES; at++) {
        struct piece *piece = &pieces->places[at];
        if (LOAD(piece->start) || !REPLACE(piece->start, &(uintptr_t){0}, (uintptr_t)memory))
            continue;
        STORE(piece->bytes, bytes);
        unsigned used = LOAD(pieces->places_used);
        while (used <= at && !REPLACE(pieces->places_used, &used, at + 1))
            ;
        return;
    }
    stand_in_fault("more than %d pieces of memory", STAND_IN_MOST_PIECES);
}

static struct piece *piece_at(struct pieces *pieces, const void *memory)
{
    const unsigned used = LOAD(pieces->places_used);
    for (unsigned at = 0; at < used; at++)
        if (LOAD(pieces->places[at].start) == (uintptr_t)memory)
            return &pieces->places[at];
    stand_in_fault("no allocation, pinned range or region starts at %p", memory);
}

/* Returns its size. */
static size_t remove_piece(struct pieces *pieces, const void *memory)
{
    struct piece *piece = piece_at(pieces, memory);
    const size_t bytes = LOAD(piece->bytes);
    STORE(piece->bytes, 0);
    STORE(piece->start, 0);
    return bytes;
}

/* The end of the piece that holds the address, or 0. */
static uintptr_t end_in(const struct pieces *pieces, uintptr_t address)
{
    const unsigned used = LOAD(pieces->places_used);
    for (unsigned at = 0; at < used; at++) {
        const uintptr_t start = LOAD(pieces->places[at].start);
        const size_t bytes = LOAD(pieces->places[at].bytes);
        if (start && address - start < bytes)
            return start + bytes;
    }
    return 0;
}

static uintptr_t end_of_piece(const struct stand_in *device, uintptr_t address)
{
    const uintptr_t end = end_in(&device->own, address);
    return end ? end : end_in(device->pinned, address);
}

static struct pieces *pieces_of(struct stand_in *device, enum memory_kind kind)
{
    return kind == MEMORY_DEVICE ? &device->own : device->pinned;
}

bool stand_in_reaches(const struct stand_in *device, const void *memory, size_t bytes)
{
    for (uintptr_t address = (uintptr_t)memory; address - (uintptr_t)memory < bytes;) {
        address = end_of_piece(device, address);
        if (!address)
            return false;
    }
    return true;
}

bool stand_in_reaches_whole(const struct stand_in *device, const void *memory, size_t bytes)
{
    return bytes == 0 || end_of_piece(device, (uintptr_t)memory) >= (uintptr_t)memory + bytes;
}

static unsigned count_pieces(const struct pieces *pieces)
{
    unsigned count = 0;
    for (unsigned at = 0; at < LOAD(pieces->places_used); at++)
        count += LOAD(pieces->places[at].start) != 0;
    return count;
}

unsigned stand_in_pieces(const struct backend *backend)
{
    unsigned count = count_pieces(stand_in_of(backend)->pinned);
    for (; backend; backend = backend->next)
        count += count_pieces(&stand_in_of(backend)->own);
    return count;
}

void stand_in_reveal(const struct stand_in *device, bool revealed)
{
    if (device->key >= 0)
        pkey_set(device->key, revealed ? 0 : PKEY_DISABLE_ACCESS);
}

/* Pages keep their key through later calls of mprotect(). */
static void hide(const struct stand_in *device, void *memory, size_t bytes, int protection)
{
    if (device->key >= 0 && pkey_mprotect(memory, bytes, protection, device->key) != 0)
        stand_in_fault("cannot hide %zu bytes", bytes);
}

static void fill_with_junk(const struct stand_in *device, void *memory, size_t bytes)
{
    stand_in_reveal(device, true);
    memset(memory, JUNK, min_u64(bytes, JUNK_BYTES));
    stand_in_reveal(device, false);
}

static enum status_code map(const struct stand_in *device, size_t bytes, void **memory,
                            struct status *status)
{
    const int protection = PROT_READ | PROT_WRITE;
    uint8_t *base = mmap(NULL, bytes + RED_ZONE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
    hide(device, base, bytes + RED_ZONE, protection);
    ASAN_POISON_MEMORY_REGION(base + bytes, RED_ZONE);
    *memory = base;
    return STATUS_OK;
}

static enum status_code alloc(struct backend *backend, enum memory_kind kind, size_t bytes,
                              void **memory, struct status *status)
{
    struct stand_in *device = stand_in_of(backend);
    TRY(kind == MEMORY_DEVICE ? map(device, bytes, memory, status)
                              : device->cpu->ops->alloc(device->cpu, kind, bytes, memory, status));
    fill_with_junk(device, *memory, bytes);
    add_piece(pieces_of(device, kind), *memory, bytes);
    return STATUS_OK;
}

static void free_memory(struct backend *backend, enum memory_kind kind, void *memory)
{
    struct stand_in *device = stand_in_of(backend);
    if (!memory)
        return;
    const size_t bytes = remove_piece(pieces_of(device, kind), memory);
    if (kind == MEMORY_DEVICE) {
        ASAN_UNPOISON_MEMORY_REGION((uint8_t *)memory + bytes, RED_ZONE);
        munmap(memory, bytes + RED_ZONE);
    } else {
        device->cpu->ops->free(device->cpu, kind, memory);
    }
}

static enum status_code pin(struct backend *backend, void *memory, size_t bytes,
                            struct status *status)
{
    (void)status;
    if (stand_in_reaches(stand_in_of(backend), memory, 1))
        stand_in_fault("%p is pinned already", memory);
    add_piece(stand_in_of(backend)->pinned, memory, bytes);
    return STATUS_OK;
}

static void unpin(struct backend *backend, void *memory)
{
    remove_piece(stand_in_of(backend)->pinned, memory);
}

static enum status_code region_open(struct backend *backend, struct region *region, size_t reserved,
                                    struct status *status)
{
    struct stand_in *device = stand_in_of(backend);
    TRY(device->cpu->ops->region_open(device->cpu, region, reserved, status));
    hide(device, region->base, region->reserved, PROT_NONE);
    add_piece(&device->own, region->base, 0);
    return STATUS_OK;
}

static enum status_code region_resize(struct backend *backend, struct region *region, size_t bytes,
                                      struct status *status)
{
    struct stand_in *device = stand_in_of(backend);
    const size_t before = region->bytes;
    TRY(device->cpu->ops->region_resize(device->cpu, region, bytes, status));
    if (region->bytes > before)
        fill_with_junk(device, region->base + before, region->bytes - before);
    STORE(piece_at(&device->own, region->base)->bytes, region->bytes);
    return STATUS_OK;
}

static void region_close(struct backend *backend, struct region *region)
{
    struct stand_in *device = stand_in_of(backend);
    remove_piece(&device->own, region->base);
    device->cpu->ops->region_close(device->cpu, region);
}

void stand_in_set_memory_ops(struct backend_ops *ops)
{
    ops->alloc = alloc;
    ops->free = free_memory;
    ops->pin = pin;
    ops->unpin = unpin;
    ops->region_open = region_open;
    ops->region_resize = region_resize;
    ops->region_close = region_close;
}
