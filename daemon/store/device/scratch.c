#include "daemon/store/device/scratch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/host/pages.h"

#define MOST_PINNED_BYTES (UINT64_C(128) << 20)
/* The driver pins host memory in pieces of this size. */
#define PINNED_UNIT (UINT64_C(2) << 20)
#define SMALL_BYTES (UINT64_C(256) << 10)
#define LARGE_BYTES (UINT64_C(2) << 20)
#define ALIGNMENT 256

/* A gap of an arena, or a block of a lease. */
struct scratch_block {
    uint8_t *data;
    uint64_t bytes;
    struct scratch_arena *arena; /* NULL if it was allocated for the occasion */
    struct pages pages;          /* of a large one of those, where memory must be pinned */
    struct scratch_block *next;
};

/* The CPU backend's memory is the heap's, which counts itself. */
static enum status_code allocate(struct backend *backend, enum memory_kind kind, uint64_t bytes,
                                 void **data, struct status *status)
{
    if (backend->shares_host_memory || kind == MEMORY_DEVICE)
        return backend->ops->alloc(backend, kind, bytes, data, status);
    const uint64_t taken = round_up(bytes, PINNED_UNIT);
    TRY(host_memory_take(taken, status));
    const enum status_code code = backend->ops->alloc(backend, kind, bytes, data, status);
    host_memory_settle(taken);
    return code;
}

static enum status_code arena_open(struct backend *backend, struct scratch_arena *arena,
                                   enum memory_kind kind, uint64_t bytes, struct status *status)
{
    void *base;
    if (bytes == 0)
        return STATUS_OK;
    TRY(allocate(backend, kind, bytes, &base, status));
    arena->base = base;
    arena->gaps = malloc(sizeof *arena->gaps);
    if (!arena->gaps)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the scratch arena");
    *arena->gaps = (struct scratch_block){.data = base, .bytes = bytes, .arena = arena};
    /* Or beside a heavy request, each small one would have to call the driver's allocator. */
    arena->large_end = kind == MEMORY_PINNED ? bytes - bytes / 16 : bytes;
    return STATUS_OK;
}

static void arena_close(struct backend *backend, struct scratch_arena *arena, enum memory_kind kind)
{
    if (arena->base)
        backend->ops->free(backend, kind, arena->base);
    free(arena->gaps);
}

enum status_code scratch_open(struct scratch *scratch, struct scratch *first,
                              struct backend *backend, uint64_t device_bytes, struct status *status)
{
    *scratch = (struct scratch){.backend = backend,
                                .first = first,
                                .device.mutex = PTHREAD_MUTEX_INITIALIZER,
                                .pinned.mutex = PTHREAD_MUTEX_INITIALIZER,
                                .device_bytes = device_bytes};
    if (backend->shares_host_memory)
        return STATUS_OK;
    TRY(arena_open(backend, &scratch->device, MEMORY_DEVICE, device_bytes, status));
    if (first != scratch)
        return STATUS_OK;
    const uint64_t pinned_bytes =
        round_up(min_u64(host_memory_limit() / 8, MOST_PINNED_BYTES), PINNED_UNIT);
    if (arena_open(backend, &scratch->pinned, MEMORY_PINNED, pinned_bytes, status) != STATUS_OK)
        return status_prefix(status, "the pinned scratch: ");
    return STATUS_OK;
}

void scratch_close(struct scratch *scratch)
{
    arena_close(scratch->backend, &scratch->device, MEMORY_DEVICE);
    arena_close(scratch->backend, &scratch->pinned, MEMORY_PINNED);
}

/* First fit. */
static bool take_gap(struct scratch_arena *arena, struct scratch_block *block)
{
    struct scratch_block **link = &arena->gaps;
    while (*link && (*link)->bytes < block->bytes)
        link = &(*link)->next;
    struct scratch_block *gap = *link;
    if (!gap || (block->bytes >= LARGE_BYTES &&
                 (uint64_t)(gap->data - arena->base) + block->bytes > arena->large_end))
        return false;
    block->data = gap->data;
    block->arena = arena;
    gap->data += block->bytes;
    gap->bytes -= block->bytes;
    if (gap->bytes == 0) {
        *link = gap->next;
        free(gap);
    }
    return true;
}

static bool arena_take(struct scratch_arena *arena, struct scratch_block *block)
{
    pthread_mutex_lock(&arena->mutex);
    const bool taken = take_gap(arena, block);
    pthread_mutex_unlock(&arena->mutex);
    return taken;
}

static void join_next(struct scratch_block *gap)
{
    struct scratch_block *next = gap->next;
    if (!next || gap->data + gap->bytes != next->data)
        return;
    gap->bytes += next->bytes;
    gap->next = next->next;
    free(next);
}

static void arena_give(struct scratch_block *block)
{
    struct scratch_block *before = NULL;
    struct scratch_block **link = &block->arena->gaps;
    for (; *link && (*link)->data < block->data; link = &before->next)
        before = *link;
    block->next = *link;
    *link = block;
    join_next(block);
    if (before)
        join_next(before);
}

/* The driver's allocator would hold up launches for as long as the whole block takes. */
static enum status_code allocate_pages(struct backend *backend, struct scratch_block *block,
                                       struct status *status)
{
    block->pages.pinned = true;
    TRY(pages_grow(&block->pages, backend, block->bytes, status));
    block->data = block->pages.base;
    return STATUS_OK;
}

/* Tickets may hold all of the arena, and small requests are served all the same. */
static enum status_code allocate_block(struct backend *backend, enum memory_kind kind,
                                       struct scratch_block *block, struct status *status)
{
    void *data = NULL;
    const bool uses_reserve = !backend->shares_host_memory && block->bytes < SMALL_BYTES;
    TRY(host_memory_check_request(block->bytes, status));
    /* What stands in for device memory is one allocation, since the driver clears no other. */
    if (!backend->shares_host_memory && kind == MEMORY_PINNED && block->bytes >= LARGE_BYTES)
        return allocate_pages(backend, block, status);
    const bool before = uses_reserve && host_memory_use_reserve(true);
    const enum status_code code = allocate(backend, MEMORY_PINNED, block->bytes, &data, status);
    if (uses_reserve)
        host_memory_use_reserve(before);
    block->data = data;
    return code;
}

static enum status_code find_room(struct scratch *scratch, enum memory_kind kind,
                                  struct scratch_block *block, struct status *status)
{
    struct backend *backend = scratch->backend;
    if (!backend->shares_host_memory) {
        const bool on_device = kind == MEMORY_DEVICE && arena_take(&scratch->device, block);
        const bool taken = on_device || arena_take(&scratch->first->pinned, block);
        if (kind == MEMORY_DEVICE && !on_device && log_allow(&scratch->spill_limit))
            log_write(LOG_LEVEL_WARNING,
                      "%" PRIu64 " bytes did not fit the %" PRIu64 " bytes of GPU scratch and use "
                      "host memory, which is slower; a larger --gpu-memory has more scratch",
                      block->bytes, scratch->device_bytes);
        if (taken)
            return STATUS_OK;
    }
    return allocate_block(backend, kind, block, status);
}

static void *add_block(struct lease *lease, struct scratch_block *block)
{
    block->next = lease->blocks;
    lease->blocks = block;
    lease->bytes += block->bytes;
    return block->data;
}

void *lease_take(struct lease *lease, enum memory_kind kind, uint64_t bytes, struct status *status)
{
    struct scratch_block *block = malloc(sizeof *block);
    if (!block) {
        status_set(status, STATUS_OUT_OF_MEMORY, "cannot allocate %" PRIu64 " bytes", bytes);
        return NULL;
    }
    *block = (struct scratch_block){.bytes = round_up(max_u64(bytes, 1), ALIGNMENT)};
    if (find_room(lease->scratch, kind, block, status) != STATUS_OK) {
        free(block);
        return NULL;
    }
    return add_block(lease, block);
}

void *lease_take_if_spare(struct lease *lease, uint64_t bytes)
{
    struct scratch_arena *arena = &lease->scratch->device;
    struct scratch_block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = (struct scratch_block){.bytes = round_up(max_u64(bytes, 1), ALIGNMENT)};
    uint64_t room = 0;
    pthread_mutex_lock(&arena->mutex);
    for (const struct scratch_block *gap = arena->gaps; gap; gap = gap->next)
        room += gap->bytes;
    const bool taken =
        block->bytes + lease->scratch->device_bytes / 4 <= room && take_gap(arena, block);
    pthread_mutex_unlock(&arena->mutex);
    if (taken)
        return add_block(lease, block);
    free(block);
    return NULL;
}

void lease_end(struct lease *lease)
{
    struct scratch *scratch = lease->scratch;
    while (lease->blocks) {
        struct scratch_block *block = lease->blocks;
        lease->blocks = block->next;
        struct scratch_arena *arena = block->arena;
        if (arena) {
            pthread_mutex_lock(&arena->mutex);
            arena_give(block);
            pthread_mutex_unlock(&arena->mutex);
        } else if (block->pages.base) {
            pages_free(&block->pages, scratch->backend);
            free(block);
        } else {
            scratch->backend->ops->free(scratch->backend, MEMORY_PINNED, block->data);
            free(block);
        }
    }
    lease->bytes = 0;
}
