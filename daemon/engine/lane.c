#include "daemon/engine/lane.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/spin.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/session.h"
#include "daemon/engine/write/carry.h"
#include "daemon/store/backing/backing.h"

static _Thread_local struct lane *own_lane;

void lane_note_progress(void)
{
    if (own_lane)
        atomic_store_explicit(&own_lane->progress_ns, clock_coarse_ns(), memory_order_relaxed);
}

struct lane *context_lane(const struct lane_context *context, enum lane_name name, uint32_t device)
{
    return &context->lanes[(lane_kinds[name].per_device ? device * LANE_COUNT : 0) + name];
}

uint64_t request_owner(const struct request *request)
{
    return session_owner(request->session);
}

void request_finish(struct request *request, enum status_code code)
{
    request->status.code = code;
    if (code == STATUS_OK)
        request->status.message[0] = '\0';
    lane_note_progress();
    if (request->carry)
        carry_end(request);
    if (request->counted)
        --*request->counted;
    session_leave(request->session);
    request->done(request);
}

/* Another core has just written what a lane reads, so it asks for all of that ahead. */
static void prefetch_bytes(const void *start, size_t bytes)
{
    for (size_t at = 0; start && at < bytes + 63; at += 64)
        __builtin_prefetch((const char *)start + at);
}

static struct request *reversed(struct request *requests)
{
    struct request *first = NULL;
    while (requests) {
        struct request *request = requests;
        prefetch_bytes(request, offsetof(struct request, status.message));
        __builtin_prefetch(&request->arena);
        requests = request->next;
        request->next = first;
        first = request;
    }
    return first;
}

static void await_turn(struct lane *lane, struct backlog *backlog)
{
    backlog->next = NULL;
    *lane->backlogs_end = backlog;
    lane->backlogs_end = &backlog->next;
}

static void take_arrivals(struct lane *lane)
{
    uint64_t taken = atomic_load_explicit(&lane->taken, memory_order_relaxed);
    for (struct request *arrived = reversed(atomic_exchange(&lane->queue, NULL)); arrived;) {
        struct request *request = arrived;
        struct backlog *backlog =
            request->session ? &request->session->backlogs[lane_number(lane)] : &lane->sessionless;
        if (request->kind == REQUEST_LOOKUP)
            prefetch_bytes(request->args.lookup.features, sizeof(struct feature_args));
        __builtin_prefetch(request->arena.next);
        arrived = request->next;
        request->next = NULL;
        if (!backlog->first)
            await_turn(lane, backlog);
        *(backlog->first ? &backlog->last->next : &backlog->first) = request;
        backlog->last = request;
        taken += !request->deferred;
    }
    atomic_store_explicit(&lane->taken, taken, memory_order_relaxed);
}

/* Moves a turn's requests to the end of a list, and returns its new end. */
static struct request **take_turn(const struct lane_kind *kind, struct backlog *backlog,
                                  struct request **end)
{
    for (uint64_t weight = 0; backlog->first && weight < LANE_TURN; end = &(*end)->next) {
        *end = backlog->first;
        backlog->first = backlog->first->next;
        weight += kind->weigh ? kind->weigh(*end) : LANE_TURN;
    }
    *end = NULL;
    return end;
}

struct request *lane_take_round(struct lane *lane)
{
    struct request *round = NULL;
    struct request **end = &round;
    take_arrivals(lane);
    struct backlog *backlogs = lane->backlogs;
    lane->backlogs = NULL;
    lane->backlogs_end = &lane->backlogs;
    while (backlogs) {
        struct backlog *backlog = backlogs;
        backlogs = backlog->next;
        end = take_turn(lane->kind, backlog, end);
        if (backlog->first)
            await_turn(lane, backlog);
    }
    return round;
}

static bool has_work(struct lane *lane)
{
    return lane->queue || lane->roused || lane->stopping;
}

void lane_await_work(struct lane *lane, uint64_t spin_ns, uint64_t until_ns)
{
    for (struct spin spin = {0}; spin_turn(&spin, spin_ns);)
        if (has_work(lane))
            return;
    const struct timespec until = clock_deadline(until_ns);
    pthread_mutex_lock(&lane->mutex);
    lane->sleeping = true;
    for (int late = until_ns && clock_ns() >= until_ns; !has_work(lane) && !late;)
        late = until_ns ? pthread_cond_timedwait(&lane->wake, &lane->mutex, &until)
                        : pthread_cond_wait(&lane->wake, &lane->mutex);
    lane->sleeping = false;
    pthread_mutex_unlock(&lane->mutex);
}

static void serve_round(struct lane *lane, struct request *waiting)
{
    if (lane->kind->serve) {
        lane->kind->serve(lane, waiting);
        return;
    }
    while (waiting) {
        struct request *request = waiting;
        waiting = request->next;
        request->next = NULL;
        lane->kind->serve_one(lane, request);
    }
}

static uint64_t spin_limit(const struct lane *lane)
{
    const bool serves_models = lane_name_of(lane) == LANE_LOOKUP && lane->scratch->backend->is_gpu;
    return max_u64(backing_spin_limit(lane->store), serves_models ? SPIN_MODEL_STEP_NS : 0);
}

static void *run_lane(void *argument)
{
    struct lane *lane = argument;
    pthread_setname_np(pthread_self(), lane->kind->name);
    own_lane = lane;
    for (;;) {
        lane_note_progress();
        const bool stopping = lane->stopping;
        lane->roused = false;
        struct request *waiting = lane_take_round(lane);
        if (waiting) {
            atomic_store_explicit(&lane->served_ns, lane->progress_ns, memory_order_relaxed);
            serve_round(lane, waiting);
        }
        const uint64_t until_ns = lane->kind->tend ? lane->kind->tend(lane) : 0;
        if (lane->backlogs)
            continue;
        if (stopping)
            return NULL;
        atomic_store_explicit(&lane->progress_ns, 0, memory_order_relaxed);
        lane_await_work(lane, spin_limit(lane), until_ns);
    }
}

static void wake(struct lane *lane)
{
    if (!lane->sleeping)
        return;
    pthread_mutex_lock(&lane->mutex);
    pthread_mutex_unlock(&lane->mutex);
    pthread_cond_signal(&lane->wake);
}

void lane_push(struct lane *lane, struct request *requests)
{
    struct request *oldest = requests;
    struct request *newest = reversed(requests);
    oldest->next = lane->queue;
    while (!atomic_compare_exchange_weak(&lane->queue, &oldest->next, newest))
        ;
    wake(lane);
}

void lane_rouse(struct lane *lane)
{
    lane->roused = true;
    wake(lane);
}

void lane_turn_to(struct lane *lane, uint32_t device)
{
    lane->device = &lane->store->devices[device];
    lane->scratch = &lane->device->scratch;
    lane->ops = lane->device->backend->ops;
    lane->stream = lane->streams.on[device];
}

static enum status_code open_streams(struct lane *lane, struct status *status)
{
    const struct lane_kind *kind = lane->kind;
    if (kind->per_device || kind->on_host)
        return lane->ops->stream_open(lane->scratch->backend, kind->urgent, &lane->stream, status);
    TRY(store_open_streams(lane->store, kind->urgent, &lane->streams, status));
    lane->stream = lane->streams.on[lane->device->number];
    return STATUS_OK;
}

static void close_streams(struct lane *lane)
{
    if (lane->stream && lane->streams.count == 0)
        lane->ops->stream_close(lane->stream);
    streams_close(&lane->streams);
    lane->stream = NULL;
}

enum status_code lane_start(struct lane *lane, const struct lane_kind *kind,
                            struct lane_context *context, struct device *device,
                            struct scratch *scratch, struct status *status)
{
    struct backend *backend = scratch->backend;
    lane->context = context;
    lane->store = context->store;
    lane->device = device;
    lane->ops = backend->ops;
    lane->limits = &context->limits;
    lane->kind = kind;
    lane->scratch = scratch;
    lane->backlogs_end = &lane->backlogs;
    clock_cond_init(&lane->wake);
    pthread_mutex_init(&lane->mutex, NULL);
    lane->counter_sets = calloc(KERNEL_COUNTER_SETS, sizeof *lane->counter_sets);
    lane->gathers = calloc(KERNEL_COUNTER_SETS, sizeof *lane->gathers);
    if (!lane->counter_sets || !lane->gathers)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the engine");

    TRY(open_streams(lane, status));
    const int error = pthread_create(&lane->thread, NULL, run_lane, lane);
    lane->started = error == 0;
    if (lane->started)
        return STATUS_OK;
    close_streams(lane);
    return status_fail(status, STATUS_UNAVAILABLE, "cannot start a thread: %s", strerror(error));
}

void lane_stop(struct lane *lane)
{
    if (lane->started) {
        lane->stopping = true;
        wake(lane);
        pthread_join(lane->thread, NULL);
    }
    close_streams(lane);
    free(lane->counter_sets);
    free(lane->gathers);
}
