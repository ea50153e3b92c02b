#include "tests/support/engine/watch.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/engine/lookup/router.h"
#include "daemon/store/device/slabs.h"
#include "kernels/host_pieces.h"

#define TIMEOUT_NS UINT64_C(20000000000)

enum {
    POLL_US = 50,
    MOST_PIECES = 4096,
};

static const struct backend_ops *real;
static struct backend_ops ops;
static struct cache_ops cache_ops;
static const struct host_piece_ops *real_pieces;
static struct host_piece_ops piece_ops;

static _Atomic uint64_t calls[WATCH_COUNT];
static _Atomic enum watched stop_at = WATCH_COUNT;
static atomic_bool stopped;
static atomic_bool may_step;
static _Atomic uint64_t work;
static _Atomic uint64_t delay_us;
static _Atomic uint64_t round_trip_ns;
static _Thread_local bool in_slabs;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the rest */
static struct {
    const void *base;
    uint64_t device_bytes;
} pieces[MOST_PIECES];
static struct watch_memory memory;
static int successes_left;
static int failures_left;
static bool failed;

static void pass(enum watched operation)
{
    calls[operation]++;
    for (const uint64_t start_ns = clock_ns(); stop_at == operation; usleep(POLL_US)) {
        if (may_step) {
            stopped = false;
            may_step = false;
            break;
        }
        stopped = true;
        if (clock_ns() - start_ns > TIMEOUT_NS)
            stop_at = WATCH_COUNT;
    }
    if (operation == WATCH_WAIT && delay_us > 0)
        usleep((useconds_t)delay_us);
}

static void gather(struct stream *stream, const struct gather_feature *features, uint32_t count)
{
    pass(WATCH_GATHER);
    real->gather(stream, features, count);
}

static void probe(struct stream *stream, const struct probe_job *jobs, uint32_t count)
{
    pass(WATCH_PROBE);
    for (uint32_t i = 0; i < count; i++)
        work += jobs[i].keys.capacity;
    real->cache->probe(stream, jobs, count);
}

static void fill(struct stream *stream, const struct fill_job *jobs, uint32_t count)
{
    pass(WATCH_FILL);
    real->cache->fill(stream, jobs, count);
}

static void patch(struct stream *stream, const struct patch_job *job)
{
    pass(WATCH_PATCH);
    work += job->count;
    real->cache->patch(stream, job);
}

static void evict(struct stream *stream, const struct lines_view *lines, uint32_t first,
                  const struct table_view *table)
{
    work += lines->count - first;
    real->cache->evict(stream, lines, first, table);
}

static void reindex(struct stream *stream, const struct lines_view *lines, struct index_view from,
                    struct index_view to)
{
    work += lines->count;
    real->cache->reindex(stream, lines, from, to);
}

static void copy(struct stream *stream, void *to, const void *from, size_t bytes)
{
    work += bytes / sizeof(uint64_t);
    if (bytes >= 512 << 10)
        pass(WATCH_LARGE_COPY);
    real->copy(stream, to, from, bytes);
}

static void copy_rows(struct stream *stream, const struct row_copy *job)
{
    pass(WATCH_COPY_ROWS);
    real->copy_rows(stream, job);
}

static void clear(struct stream *stream, void *base, size_t bytes)
{
    work += bytes / sizeof(uint64_t);
    real->clear(stream, base, bytes);
}

static enum status_code wait(struct stream *stream, struct status *status)
{
    pass(WATCH_WAIT);
    return real->wait(stream, status);
}

static enum status_code collect(struct stream *stream, struct kernel_counters *counter_sets,
                                uint32_t count, struct status *status)
{
    pass(WATCH_WAIT);
    return real->collect(stream, counter_sets, count, status);
}

static enum status_code count_down(uint64_t bytes, struct status *status)
{
    pthread_mutex_lock(&mutex);
    const bool fails = failures_left > 0 && successes_left-- <= 0;
    failures_left -= fails;
    failed |= fails;
    pthread_mutex_unlock(&mutex);
    if (fails)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot get %" PRIu64 " bytes", bytes);
    return STATUS_OK;
}

/* Replaces the note of one piece by that of another. Either may be NULL. */
static void note(const void *before, const void *after, uint64_t device_bytes)
{
    pthread_mutex_lock(&mutex);
    int at = 0;
    while (pieces[at].base != before)
        if (++at == MOST_PIECES)
            abort();
    memory.pieces += (after != NULL) - (before != NULL);
    memory.device_bytes += device_bytes - pieces[at].device_bytes;
    memory.most_device_bytes = max_u64(memory.most_device_bytes, memory.device_bytes);
    pieces[at].base = after;
    pieces[at].device_bytes = device_bytes;
    pthread_mutex_unlock(&mutex);
}

static enum status_code alloc(struct backend *backend, enum memory_kind kind, size_t bytes,
                              void **base, struct status *status)
{
    TRY(count_down(bytes, status));
    TRY(real->alloc(backend, kind, bytes, base, status));
    note(NULL, *base, kind == MEMORY_DEVICE ? bytes : 0);
    return STATUS_OK;
}

static void free_memory(struct backend *backend, enum memory_kind kind, void *base)
{
    note(base, NULL, 0);
    real->free(backend, kind, base);
}

static enum status_code pin(struct backend *backend, void *base, size_t bytes,
                            struct status *status)
{
    pass(WATCH_MAPPING);
    TRY(count_down(bytes, status));
    TRY(real->pin(backend, base, bytes, status));
    note(NULL, base, 0);
    return STATUS_OK;
}

static void unpin(struct backend *backend, void *base)
{
    pass(WATCH_MAPPING);
    note(base, NULL, 0);
    real->unpin(backend, base);
}

static enum status_code add_piece(struct backend *backend, uint8_t *start, size_t bytes,
                                  struct status *status)
{
    pass(WATCH_MAPPING);
    TRY(count_down(bytes, status));
    TRY(real_pieces->add(backend, start, bytes, status));
    note(NULL, start, 0);
    return STATUS_OK;
}

static void remove_piece(struct backend *backend, uint8_t *start, size_t bytes)
{
    pass(WATCH_MAPPING);
    note(start, NULL, 0);
    real_pieces->remove(backend, start, bytes);
}

static void wrap_host_pieces(struct backend *backend)
{
    real_pieces = backend->host_pieces;
    if (!real_pieces)
        return;
    piece_ops = *real_pieces;
    piece_ops.add = add_piece;
    piece_ops.remove = remove_piece;
    backend->host_pieces = &piece_ops;
}

static enum status_code region_open(struct backend *backend, struct region *region, size_t reserved,
                                    struct status *status)
{
    if (in_slabs)
        return real->region_open(backend, region, reserved, status);
    pass(WATCH_MAPPING);
    TRY(count_down(reserved, status));
    TRY(real->region_open(backend, region, reserved, status));
    note(NULL, region->base, 0);
    return STATUS_OK;
}

static enum status_code region_resize(struct backend *backend, struct region *region, size_t bytes,
                                      struct status *status)
{
    if (in_slabs)
        return real->region_resize(backend, region, bytes, status);
    pass(WATCH_MAPPING);
    if (bytes > region->bytes)
        TRY(count_down(bytes, status));
    TRY(real->region_resize(backend, region, bytes, status));
    note(region->base, region->base, region->bytes);
    return STATUS_OK;
}

static void region_close(struct backend *backend, struct region *region)
{
    if (!in_slabs) {
        pass(WATCH_MAPPING);
        note(region->base, NULL, 0);
    }
    real->region_close(backend, region);
}

/* Slabs do the job of the backend's allocator, so what is taken from them counts and fails as its
 * allocations do, and their own regions do not. The linker sends the calls here. */
typeof(slabs_take) __real_slabs_take, __wrap_slabs_take;
typeof(slabs_give) __real_slabs_give, __wrap_slabs_give;

enum status_code __wrap_slabs_take(struct slabs *slabs, struct backend *backend, uint64_t bytes,
                                   struct slab **slab, void **base, struct status *status)
{
    if (backend->ops != &ops)
        return __real_slabs_take(slabs, backend, bytes, slab, base, status);
    TRY(count_down(bytes, status));
    in_slabs = true;
    const enum status_code code = __real_slabs_take(slabs, backend, bytes, slab, base, status);
    in_slabs = false;
    if (code == STATUS_OK)
        note(NULL, *base, bytes);
    return code;
}

void __wrap_slabs_give(struct backend *backend, struct slab *slab, const void *base, uint64_t bytes)
{
    if (backend->ops == &ops)
        note(base, NULL, 0);
    in_slabs = true;
    __real_slabs_give(backend, slab, base, bytes);
    in_slabs = false;
}

static void wrap(struct backend *backend)
{
    real = backend->ops;
    cache_ops = *real->cache;
    cache_ops.probe = probe;
    cache_ops.fill = fill;
    cache_ops.patch = patch;
    cache_ops.evict = evict;
    cache_ops.reindex = reindex;
    ops = *real;
    ops.copy = copy;
    ops.copy_rows = copy_rows;
    ops.clear = clear;
    ops.cache = &cache_ops;
    ops.gather = gather;
    ops.wait = wait;
    ops.collect = collect;
    ops.alloc = alloc;
    ops.free = free_memory;
    ops.pin = pin;
    ops.unpin = unpin;
    ops.region_open = region_open;
    ops.region_resize = region_resize;
    ops.region_close = region_close;
    backend->ops = &ops;
    wrap_host_pieces(backend);
}

/* Also before each test, since one that failed in this process has not been torn down. */
static void reset(void)
{
    stop_at = WATCH_COUNT;
    delay_us = 0;
    round_trip_ns = 0;
    watch_stop_failing();
    fixture_close();
    fixture_teardown();
    if (real) {
        suite_backend()->ops = real;
        suite_backend()->host_pieces = real_pieces;
    }
    real = NULL;
}

static void finish(void)
{
    reset();
    ck_assert_msg(memory.pieces == 0, "%d pieces of memory were never freed", (int)memory.pieces);
}

void watch_add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, reset, finish);
}

void watch_open(struct engine_config config)
{
    fixture_close();
    if (!real)
        wrap(suite_backend());
    memory.most_device_bytes = 0;
    fixture_reopen(config);
}

void watch_open_within(uint64_t budget)
{
    struct engine_config config = fixture_config();
    config.gpu_memory = budget;
    watch_open(config);
}

uint64_t watch_calls(enum watched operation)
{
    return atomic_exchange(&calls[operation], 0);
}

uint64_t watch_work(void)
{
    return atomic_exchange(&work, 0);
}

struct watch_memory watch_memory(void)
{
    pthread_mutex_lock(&mutex);
    const struct watch_memory now = memory;
    pthread_mutex_unlock(&mutex);
    return now;
}

void watch_stop_at(enum watched operation, struct request *request)
{
    stopped = false;
    stop_at = operation;
    fixture_submit(request);
    while (!stopped && !fixture_place(request))
        usleep(POLL_US);
    ck_assert_msg(stopped, "the request ended without that operation: %s", request->status.message);
}

void watch_release(void)
{
    ck_assert_msg(atomic_exchange(&stop_at, WATCH_COUNT) != WATCH_COUNT,
                  "the test had to wait for the request that it had stopped");
}

bool watch_step(const struct request *request)
{
    ck_assert_msg(stop_at != WATCH_COUNT,
                  "the test had to wait for the request that it had stopped");
    may_step = true;
    while (may_step || (!stopped && !fixture_place(request)))
        usleep(POLL_US);
    if (stopped)
        return true;
    watch_release();
    return false;
}

void watch_delay(uint64_t microseconds)
{
    delay_us = microseconds;
}

void watch_round_trip(uint64_t nanoseconds)
{
    round_trip_ns = nanoseconds;
}

/* The linker sends the engine's pings here. */
typeof(router_note_ping) __real_router_note_ping, __wrap_router_note_ping;

void __wrap_router_note_ping(struct router *router, uint64_t took_ns, uint64_t now_ns)
{
    const uint64_t told_ns = round_trip_ns;
    __real_router_note_ping(router, told_ns ? told_ns : took_ns, now_ns);
}

void watch_fail_after(int successes, int failures)
{
    pthread_mutex_lock(&mutex);
    successes_left = successes;
    failures_left = failures;
    failed = false;
    pthread_mutex_unlock(&mutex);
}

bool watch_stop_failing(void)
{
    pthread_mutex_lock(&mutex);
    const bool any = failed;
    failures_left = 0;
    pthread_mutex_unlock(&mutex);
    return any;
}
