/* The CPU backend's memory and streams. All three kinds of memory are the same here. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "kernels/cpu/cpu.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define MAPPED_BYTES ((size_t)32 << 20) /* From here on, a block has a mapping of its own. */

static void close_backend(struct backend *backend)
{
    free(backend);
}

static enum status_code alloc(struct backend *backend, enum memory_kind kind, size_t bytes,
                              void **memory, struct status *status)
{
    (void)backend;
    (void)kind;
    if (posix_memalign(memory, 256, bytes) != 0)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
    if (bytes >= MAPPED_BYTES) {
        const size_t skipped = round_up((uintptr_t)*memory, HUGE_PAGE) - (uintptr_t)*memory;
        madvise((uint8_t *)*memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE,
                MADV_HUGEPAGE);
    }
    return STATUS_OK;
}

static void free_memory(struct backend *backend, enum memory_kind kind, void *memory)
{
    (void)backend;
    (void)kind;
    free(memory);
}

static enum status_code pin(struct backend *backend, void *memory, size_t bytes,
                            struct status *status)
{
    (void)backend;
    (void)memory;
    (void)bytes;
    (void)status;
    return STATUS_OK;
}

static void unpin(struct backend *backend, void *memory)
{
    (void)backend;
    (void)memory;
}

static enum status_code region_open(struct backend *backend, struct region *region, size_t reserved,
                                    struct status *status)
{
    (void)backend;
    reserved = round_up(reserved, REGION_UNIT);
    void *base = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot reserve %zu bytes", reserved);
    madvise(base, reserved, MADV_HUGEPAGE);
    *region = (struct region){.base = base, .reserved = reserved};
    return STATUS_OK;
}

static enum status_code region_resize(struct backend *backend, struct region *region, size_t bytes,
                                      struct status *status)
{
    (void)backend;
    bytes = round_up(bytes, REGION_UNIT);
    if (bytes > region->reserved || mprotect(region->base, bytes, PROT_READ | PROT_WRITE) != 0)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
    if (bytes < region->bytes) {
        madvise(region->base + bytes, region->bytes - bytes, MADV_DONTNEED);
        mprotect(region->base + bytes, region->bytes - bytes, PROT_NONE);
    }
    region->bytes = bytes;
    return STATUS_OK;
}

static void region_close(struct backend *backend, struct region *region)
{
    (void)backend;
    munmap(region->base, region->reserved);
    *region = (struct region){0};
}

static enum status_code stream_open(struct backend *backend, bool urgent, struct stream **stream,
                                    struct status *status)
{
    (void)urgent;
    struct cpu_stream *opened = calloc(1, sizeof *opened);
    if (!opened)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a stream");
    opened->workers = backend->workers;
    *stream = (struct stream *)opened;
    return STATUS_OK;
}

static void stream_close(struct stream *stream)
{
    free(stream);
}

static enum status_code wait(struct stream *stream, struct status *status)
{
    struct cpu_stream *self = cpu_stream(stream);
    if (self->timer_start_ns)
        self->waited_ns = clock_ns();
    if (self->failure.code == STATUS_OK)
        return STATUS_OK;
    *status = self->failure;
    self->failure.code = STATUS_OK;
    return status->code;
}

static enum status_code collect(struct stream *stream, struct kernel_counters *counter_sets,
                                uint32_t count, struct status *status)
{
    memcpy(counter_sets, cpu_stream(stream)->counter_sets, count * sizeof *counter_sets);
    memset(cpu_stream(stream)->counter_sets, 0, count * sizeof *counter_sets);
    return wait(stream, status);
}

static void timer_start(struct stream *stream)
{
    struct cpu_stream *self = cpu_stream(stream);
    self->waited_ns = self->timer_start_ns = clock_ns();
}

static double timer_stop_us(struct stream *stream)
{
    struct cpu_stream *self = cpu_stream(stream);
    const uint64_t elapsed = self->waited_ns - self->timer_start_ns;
    self->timer_start_ns = 0;
    return (double)elapsed / 1e3;
}

static void copy(struct stream *stream, void *to, const void *from, size_t bytes)
{
    (void)stream;
    if (bytes > 0)
        memcpy(to, from, bytes);
}

static void clear(struct stream *stream, void *memory, size_t bytes)
{
    (void)stream;
    if (bytes > 0)
        memset(memory, 0, bytes);
}

static const struct backend_ops ops = {
    .close = close_backend,
    .alloc = alloc,
    .free = free_memory,
    .pin = pin,
    .unpin = unpin,
    .region_open = region_open,
    .region_resize = region_resize,
    .region_close = region_close,
    .stream_open = stream_open,
    .stream_close = stream_close,
    .wait = wait,
    .collect = collect,
    .timer_start = timer_start,
    .timer_stop_us = timer_stop_us,
    .copy = copy,
    .clear = clear,
    .copy_rows = cpu_copy_rows,
    .sum_lengths = cpu_sum_lengths,
    .gather = cpu_gather,
    .replicate = cpu_replicate,
    .cache = &cpu_cache_ops,
    .select_scratch = cpu_select_scratch,
    .select = cpu_select,
    .search_scratch = cpu_search_scratch,
    .search = cpu_search,
    .narrow_rows = cpu_narrow_rows,
};

enum status_code cpu_open(struct workers *workers, struct backend **backend, struct status *status)
{
    static const char *const levels[] = {"portable", "AVX2", "AVX-512"};
    struct backend *opened = malloc(sizeof *opened);
    if (!opened)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the backend");
    *opened = (struct backend){.ops = &ops,
                               .name = "cpu",
                               .free_bytes = UINT64_MAX,
                               .shares_host_memory = true,
                               .workers = workers};
    snprintf(opened->device, sizeof opened->device, "%u threads, %s", workers_count(workers),
             levels[cpu_level()]);
    *backend = opened;
    return STATUS_OK;
}
