#include "daemon/store/host/pages.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "common/base/memory/shared_file.h"
#include "daemon/store/host/address_space.h"
#include "kernels/host_pieces.h"

#define HUGE_PAGE (UINT64_C(2) << 20)
#define PIN_PIECE (16 * HUGE_PAGE)
#define HOST_PIECE (128 * HUGE_PAGE)
/* An elastic array reserves only this much until it has outgrown it, since there may be thousands.
 */
#define SMALL_BYTES (2 * HUGE_PAGE)
/* A smaller array is copied in a moment, and is not worth a descriptor before it is shared. */
#define SHAREABLE_BYTES (32 * HUGE_PAGE)

static _Atomic uint64_t last_stamp;

static uint64_t page_bytes(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

/* The range starts at a huge page, so that all of it can use them. */
static bool map(struct pages *pages, uint64_t bytes)
{
    uint8_t *start = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    const uint64_t skipped = round_up((uintptr_t)start, HUGE_PAGE) - (uintptr_t)start;
    if (skipped > 0)
        munmap(start, skipped);
    munmap(start + skipped + bytes, HUGE_PAGE - skipped);
    pages->base = start + skipped;
    pages->reserved = bytes;
    madvise(pages->base, bytes, MADV_HUGEPAGE);
    return true;
}

static bool map_file(struct pages *pages, uint64_t bytes)
{
    pages->base = shared_file_make(bytes, &pages->file);
    pages->has_file = pages->base != NULL;
    pages->reserved = pages->has_file ? bytes : 0;
    return pages->has_file;
}

/* Whoever has the file can make it take memory up to its size, so that is no more than it must be.
 */
static uint64_t sealed_size(const struct pages *pages, uint64_t bytes)
{
    return pages->elastic ? 2 * bytes : bytes;
}

static bool seal(struct pages *pages, uint64_t bytes)
{
    const uint64_t size = sealed_size(pages, bytes);
    if (size < pages->reserved) {
        munmap(pages->base + size, pages->reserved - size);
        pages->reserved = size;
    }
    return pages->sealed = shared_file_seal(pages->file, pages->reserved, true);
}

static enum status_code reserve_file(struct pages *pages, uint64_t bytes, struct status *status)
{
    if (map_file(pages, sealed_size(pages, bytes)) && seal(pages, bytes))
        return STATUS_OK;
    return status_fail(status, STATUS_OUT_OF_MEMORY,
                       "cannot make %" PRIu64 " bytes of shared memory: %s", bytes,
                       strerror(errno));
}

/* A host piece takes whole huge pages, which is too much for each of thousands of small arrays. */
static bool suits_pieces(const struct pages *pages, const struct backend *backend, uint64_t bytes)
{
    return backend->host_pieces && !pages->shared && bytes > SMALL_BYTES;
}

static bool map_for_pieces(struct pages *pages, struct backend *backend, uint64_t bytes)
{
    bytes = round_up(bytes, REGION_UNIT);
    pages->base = backend->host_pieces->reserve(backend, bytes);
    pages->in_pieces = pages->base != NULL;
    pages->reserved = pages->in_pieces ? bytes : 0;
    return pages->in_pieces;
}

/* The system may have fewer addresses than were planned for. */
static enum status_code reserve(struct pages *pages, struct backend *backend, uint64_t bytes,
                                struct status *status)
{
    if (pages->shared)
        return reserve_file(pages, bytes, status);
    const bool in_pieces = pages->pinned && suits_pieces(pages, backend, bytes);
    uint64_t wanted = pages->elastic ? SMALL_BYTES : bytes;
    if (wanted < bytes)
        wanted = pages->addresses = address_space_take(bytes, host_memory_limit());
    if (!in_pieces && pages->shareable && bytes >= SHAREABLE_BYTES &&
        shared_files_get_huge_pages() && map_file(pages, wanted))
        return STATUS_OK;
    for (; !(in_pieces ? map_for_pieces(pages, backend, wanted) : map(pages, wanted));
         wanted = max_u64(round_up(wanted / 8, page_bytes()), bytes))
        if (wanted == bytes)
            return status_fail(status, STATUS_OUT_OF_MEMORY,
                               "cannot reserve %" PRIu64 " bytes of host memory", bytes);
    return STATUS_OK;
}

static void touch(void *start, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    for (uint64_t at = begin, step = page_bytes(); at < end; at += step)
        ((volatile uint8_t *)start)[at] = 0;
}

struct filling {
    const struct pages *pages;
    uint64_t end;
    atomic_bool failed;
};

/* Its range counts huge pages, from the one in which the array ends now. */
static void fill_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    struct filling *filling = context;
    const struct pages *pages = filling->pages;
    const uint64_t start = pages->bytes - pages->bytes % HUGE_PAGE;
    if (!shared_file_fill(pages->file, pages->base,
                          max_u64(start + begin * HUGE_PAGE, pages->bytes),
                          min_u64(start + end * HUGE_PAGE, filling->end)))
        filling->failed = true;
}

static bool fill_file(const struct pages *pages, struct backend *backend, uint64_t end)
{
    struct filling filling = {.pages = pages, .end = end};
    workers_run(backend->workers, divide_up(end, HUGE_PAGE) - pages->bytes / HUGE_PAGE, 2,
                fill_task, &filling);
    return !filling.failed;
}

/* Makes the next host piece, or pins the next piece of ordinary memory. */
static enum status_code add_piece(struct pages *pages, struct backend *backend, uint64_t end,
                                  struct status *status)
{
    uint64_t *starts = reallocarray(pages->piece_starts, pages->piece_count + 1, sizeof *starts);
    if (!starts)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot note pinned memory");
    pages->piece_starts = starts;
    uint8_t *start = pages->base + pages->pinned_bytes;
    const uint64_t bytes =
        min_u64(end - pages->pinned_bytes, pages->in_pieces ? HOST_PIECE : PIN_PIECE);
    TRY(pages->in_pieces ? backend->host_pieces->add(backend, start, bytes, status)
                         : backend->ops->pin(backend, start, bytes, status));
    if (pages->in_pieces && backend->is_gpu)
        host_memory_note_uncharged((int64_t)bytes);
    starts[pages->piece_count++] = pages->pinned_bytes;
    pages->pinned_bytes += bytes;
    pages->stamp = ++last_stamp;
    return STATUS_OK;
}

static void remove_last_piece(struct pages *pages, struct backend *backend)
{
    const uint64_t start = pages->piece_starts[--pages->piece_count];
    if (pages->in_pieces) {
        backend->host_pieces->remove(backend, pages->base + start, pages->pinned_bytes - start);
        if (backend->is_gpu)
            host_memory_note_uncharged(-(int64_t)(pages->pinned_bytes - start));
        pages->bytes = start;
    } else {
        backend->ops->unpin(backend, pages->base + start);
    }
    pages->pinned_bytes = start;
    pages->stamp = ++last_stamp;
}

/* The driver launches nothing while it pins or unpins, so launches get as long again after it. */
static void let_launches_pass(const struct pages *pages, const struct backend *backend,
                              uint64_t start_ns)
{
    if (backend->is_gpu && !pages->in_pieces)
        usleep((useconds_t)((clock_ns() - start_ns) / 1000));
}

static enum status_code pin_to(struct pages *pages, struct backend *backend, uint64_t end,
                               struct status *status)
{
    while (pages->pinned_bytes < end) {
        const uint64_t start_ns = clock_ns();
        TRY(add_piece(pages, backend, end, status));
        let_launches_pass(pages, backend, start_ns);
    }
    return STATUS_OK;
}

static void unpin_from(struct pages *pages, struct backend *backend, uint64_t bytes)
{
    while (pages->piece_count > 0 && pages->piece_starts[pages->piece_count - 1] >= bytes) {
        const uint64_t start_ns = clock_ns();
        remove_last_piece(pages, backend);
        let_launches_pass(pages, backend, start_ns);
    }
}

/* In pieces, since no other thread can map or unmap memory meanwhile. */
static void release_from(struct pages *pages, uint64_t bytes)
{
    while (pages->bytes > bytes) {
        const uint64_t piece = min_u64(pages->bytes - bytes, PIN_PIECE);
        pages->bytes -= piece;
        madvise(pages->base + pages->bytes, piece,
                pages->has_file && !pages->sealed ? MADV_REMOVE : MADV_DONTNEED);
        mprotect(pages->base + pages->bytes, piece, PROT_NONE);
    }
}

static void cut(struct pages *pages, struct backend *backend, uint64_t bytes)
{
    unpin_from(pages, backend, bytes);
    release_from(pages, max_u64(bytes, pages->pinned_bytes));
}

static enum status_code extend_by_pieces(struct pages *pages, struct backend *backend,
                                         uint64_t bytes, struct status *status)
{
    const uint64_t before = pages->bytes;
    TRY(host_memory_take(bytes - before, status));
    const enum status_code code = pin_to(pages, backend, bytes, status);
    host_memory_settle(bytes - before);
    if (code == STATUS_OK)
        pages->bytes = bytes;
    else
        unpin_from(pages, backend, before);
    return code;
}

static enum status_code extend(struct pages *pages, struct backend *backend, uint64_t bytes,
                               struct status *status)
{
    if (pages->in_pieces)
        return extend_by_pieces(pages, backend, round_up(bytes, REGION_UNIT), status);
    const uint64_t before = pages->bytes;
    const uint64_t more = bytes - before;
    TRY(host_memory_take(more, status));
    const bool writable = mprotect(pages->base + before, more, PROT_READ | PROT_WRITE) == 0 &&
                          (!pages->has_file || fill_file(pages, backend, bytes));
    if (writable)
        workers_run(backend->workers, more, 2 * HUGE_PAGE, touch, pages->base + before);
    host_memory_settle(more);
    if (!writable)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate %" PRIu64 " bytes of host memory", more);
    pages->bytes = bytes;
    if (!pages->pinned || pin_to(pages, backend, bytes, status) == STATUS_OK)
        return STATUS_OK;
    cut(pages, backend, before);
    return status->code;
}

static uint64_t rounded(const struct pages *pages, uint64_t bytes)
{
    return round_up(bytes, pages->elastic && bytes > 8 * HUGE_PAGE ? HUGE_PAGE : page_bytes());
}

static enum status_code copy(const struct pages *pages, struct backend *backend, uint64_t bytes,
                             struct pages *moved, struct status *status)
{
    *moved = (struct pages){.elastic = pages->elastic,
                            .shareable = pages->shareable,
                            .shared = pages->shared,
                            .pinned = pages->pinned};
    if (reserve(moved, backend, bytes, status) != STATUS_OK ||
        extend(moved, backend, bytes, status) != STATUS_OK) {
        pages_free(moved, backend);
        return status->code;
    }
    if (pages->base)
        memcpy(moved->base, pages->base, min_u64(pages->bytes, bytes));
    return STATUS_OK;
}

enum status_code pages_reserve(struct pages *pages, struct backend *backend, uint64_t bytes,
                               struct status *status)
{
    return reserve(pages, backend, rounded(pages, bytes), status);
}

enum status_code pages_copy(const struct pages *pages, struct backend *backend, struct pages *made,
                            struct status *status)
{
    return copy(pages, backend, pages->bytes, made, status);
}

/* A pinned piece can only be freed whole, so a trim may keep far more than is asked for. */
static bool trims_badly(const struct pages *pages, uint64_t bytes)
{
    if (pages->sealed)
        return pages->bytes > bytes + bytes / 2;
    uint64_t kept = pages->pinned_bytes;
    for (size_t i = pages->piece_count; i > 0 && pages->piece_starts[i - 1] >= bytes; i--)
        kept = pages->piece_starts[i - 1];
    return kept > bytes + bytes / 2;
}

enum status_code pages_prepare(struct pages *pages, struct backend *backend, uint64_t bytes,
                               struct pages *moved, struct status *status)
{
    bytes = rounded(pages, bytes);
    if (pages->shared && pages->has_file && !pages->sealed)
        seal(pages, pages->bytes);
    if (bytes > pages->reserved || (bytes > 0 && pages->shared && !pages->sealed))
        return copy(pages, backend, bytes, moved, status);
    if (bytes > pages->bytes)
        return extend(pages, backend, bytes, status);
    if (bytes > 0 && trims_badly(pages, bytes))
        copy(pages, backend, bytes, moved, &(struct status){0});
    return STATUS_OK;
}

enum status_code pages_grow(struct pages *pages, struct backend *backend, uint64_t bytes,
                            struct status *status)
{
    struct pages moved = {0};
    TRY(pages_prepare(pages, backend, max_u64(bytes, pages->bytes), &moved, status));
    if (moved.base) {
        pages_free(pages, backend);
        *pages = moved;
    }
    return STATUS_OK;
}

void pages_trim(struct pages *pages, struct backend *backend, uint64_t bytes)
{
    if (!pages->sealed || bytes == 0)
        cut(pages, backend, rounded(pages, bytes));
}

enum status_code pages_pin(struct pages *pages, struct backend *backend, struct pages *moved,
                           struct status *status)
{
    if (pages->pinned)
        return STATUS_OK;
    struct pages pinned = *pages;
    pinned.pinned = true;
    if (moved && suits_pieces(pages, backend, pages->bytes) &&
        copy(&pinned, backend, pages->bytes, moved, &(struct status){0}) == STATUS_OK)
        return STATUS_OK;
    TRY(pin_to(pages, backend, pages->bytes, status));
    pages->pinned = true;
    return STATUS_OK;
}

void pages_free(struct pages *pages, struct backend *backend)
{
    unpin_from(pages, backend, 0);
    free(pages->piece_starts);
    release_from(pages, min_u64(pages->bytes, PIN_PIECE));
    if (pages->in_pieces)
        backend->host_pieces->release(backend, pages->base, pages->reserved);
    else if (pages->base)
        munmap(pages->base, pages->reserved);
    if (pages->has_file)
        close(pages->file);
    address_space_give(pages->addresses);
    *pages = (struct pages){0};
}

enum status_code pages_export_piece(const struct pages *pages, struct backend *backend,
                                    size_t number, struct exported_piece *piece,
                                    struct status *status)
{
    const uint64_t end =
        number + 1 < pages->piece_count ? pages->piece_starts[number + 1] : pages->pinned_bytes;
    piece->offset = pages->piece_starts[number];
    piece->bytes = end - piece->offset;
    return backend->host_pieces->share(backend, pages->base + piece->offset, &piece->descriptor,
                                       status);
}
