#include "daemon/store/pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/store/host_memory.h"

#define HUGE_PAGE (UINT64_C(2) << 20)
#define PIN_PIECE (16 * HUGE_PAGE)
#define MIN_RESERVED (UINT64_C(1) << 30)
#define MAX_RESERVED (UINT64_C(256) << 30)

static uint64_t page_bytes(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

/* The range starts at a huge page, so that all of it can use them. */
static enum status_code reserve(struct pages *pages, uint64_t bytes, struct status *status)
{
    if (pages->elastic)
        bytes = max_u64(min_u64(max_u64(bytes * 256, MIN_RESERVED), MAX_RESERVED), 2 * bytes);
    uint8_t *start = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot reserve %" PRIu64 " bytes of host memory", bytes);
    const uint64_t skipped = round_up((uintptr_t)start, HUGE_PAGE) - (uintptr_t)start;
    if (skipped > 0)
        munmap(start, skipped);
    munmap(start + skipped + bytes, HUGE_PAGE - skipped);
    pages->base = start + skipped;
    pages->reserved = bytes;
    madvise(pages->base, bytes, MADV_HUGEPAGE);
    return STATUS_OK;
}

static void touch(void *start, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    for (uint64_t at = begin, step = page_bytes(); at < end; at += step)
        ((volatile uint8_t *)start)[at] = 0;
}

static enum status_code pin_toward(struct pages *pages, struct backend *backend, uint64_t end,
                                   struct status *status)
{
    uint64_t *starts = reallocarray(pages->pinned_starts, pages->pinned_count + 1, sizeof *starts);
    if (!starts)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot note pinned memory");
    pages->pinned_starts = starts;
    const uint64_t bytes = min_u64(end - pages->pinned_bytes, PIN_PIECE);
    TRY(backend->ops->pin(backend, pages->base + pages->pinned_bytes, bytes, status));
    starts[pages->pinned_count++] = pages->pinned_bytes;
    pages->pinned_bytes += bytes;
    return STATUS_OK;
}

static enum status_code extend(struct pages *pages, struct backend *backend, uint64_t bytes,
                               struct status *status)
{
    uint8_t *end = pages->base + pages->bytes;
    if (mprotect(end, bytes - pages->bytes, PROT_READ | PROT_WRITE) != 0)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate %" PRIu64 " bytes of host memory",
                           bytes - pages->bytes);
    workers_run(backend->workers, bytes - pages->bytes, 2 * HUGE_PAGE, touch, end);
    while (pages->pinned && pages->pinned_bytes < bytes)
        TRY(pin_toward(pages, backend, bytes, status));
    pages->bytes = bytes;
    return STATUS_OK;
}

static uint64_t rounded(const struct pages *pages, uint64_t bytes)
{
    return round_up(bytes, pages->elastic && bytes > 8 * HUGE_PAGE ? HUGE_PAGE : page_bytes());
}

enum status_code pages_grow_in_place(struct pages *pages, struct backend *backend, uint64_t bytes,
                                     struct status *status)
{
    if (bytes <= pages->bytes || rounded(pages, bytes) > pages->reserved)
        return STATUS_OK;
    TRY(host_memory_check(rounded(pages, bytes) - pages->bytes, status));
    return extend(pages, backend, rounded(pages, bytes), status);
}

enum status_code pages_grow(struct pages *pages, struct backend *backend, uint64_t bytes,
                            struct status *status)
{
    TRY(pages_grow_in_place(pages, backend, bytes, status));
    if (bytes <= pages->bytes)
        return STATUS_OK;
    bytes = rounded(pages, bytes);
    TRY(host_memory_check(bytes, status));
    struct pages moved = {.elastic = pages->elastic, .pinned = pages->pinned};
    TRY(reserve(&moved, bytes, status));
    if (extend(&moved, backend, bytes, status) != STATUS_OK) {
        pages_free(&moved, backend);
        return status->code;
    }
    if (pages->base)
        memcpy(moved.base, pages->base, pages->bytes);
    pages_free(pages, backend);
    *pages = moved;
    return STATUS_OK;
}

enum status_code pages_pin_piece(struct pages *pages, struct backend *backend,
                                 struct status *status)
{
    if (pages->pinned_bytes < pages->bytes)
        TRY(pin_toward(pages, backend, pages->bytes, status));
    pages->pinned = pages->pinned_bytes >= pages->bytes;
    return STATUS_OK;
}

enum status_code pages_pin(struct pages *pages, struct backend *backend, struct status *status)
{
    while (!pages->pinned)
        TRY(pages_pin_piece(pages, backend, status));
    return STATUS_OK;
}

bool pages_unpin_piece(struct pages *pages, struct backend *backend)
{
    if (pages->pinned_count == 0)
        return false;
    pages->pinned = false;
    pages->pinned_bytes = pages->pinned_starts[--pages->pinned_count];
    backend->ops->unpin(backend, pages->base + pages->pinned_bytes);
    return true;
}

void pages_free(struct pages *pages, struct backend *backend)
{
    while (pages_unpin_piece(pages, backend))
        ;
    free(pages->pinned_starts);
    if (pages->base)
        munmap(pages->base, pages->reserved);
    *pages = (struct pages){0};
}
