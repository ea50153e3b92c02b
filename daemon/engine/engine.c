#include "daemon/engine/engine.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/spin.h"
#include "daemon/engine/admin/join.h"
#include "daemon/engine/admin/temporary.h"
#include "daemon/engine/admin/upload.h"
#include "daemon/engine/bulk.h"
#include "daemon/engine/cache/tickets.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/write/carry.h"
#include "daemon/engine/write/merge.h"
#include "daemon/engine/write/sweep.h"
#include "daemon/remote/remote.h"
#include "kernels/cpu/interface.h"

static const enum lane_name lane_names[REQUEST_KIND_COUNT] = {
    [REQUEST_CREATE] = LANE_CREATE,     [REQUEST_LOAD] = LANE_LOAD,
    [REQUEST_DROP] = LANE_WRITE,        [REQUEST_LOOKUP] = LANE_LOOKUP,
    [REQUEST_PREFETCH] = LANE_PREFETCH, [REQUEST_RELEASE] = LANE_PREFETCH,
    [REQUEST_UPDATE] = LANE_WRITE,      [REQUEST_DELETE] = LANE_WRITE,
    [REQUEST_TOPK] = LANE_TOPK,         [REQUEST_SELECT] = LANE_SELECT,
    [REQUEST_SNAPSHOT] = LANE_SNAPSHOT, [REQUEST_RECOVER] = LANE_LOAD,
    [REQUEST_LABELS] = LANE_BROWSE,     [REQUEST_GET] = LANE_BROWSE,
    [REQUEST_SCAN] = LANE_BROWSE,       [REQUEST_RENAME] = LANE_RENAME,
    [REQUEST_ATTACH] = LANE_ATTACH,
};

const char *const route_names[] = {"auto", "gpu", "cpu", NULL};

struct engine {
    struct store store;
    struct scratch host_scratch; /* with a CPU backend of the host lane's own */
    struct tickets tickets;
    struct carries carries;
    struct sweeps sweeps;
    struct session_list ended_sessions;
    struct admission admission;
    struct device_load loads[DEVICE_LIMIT];
    struct lane_context context;
    struct lane lanes[]; /* LANE_COUNT places for each device, of which not all are used */
};

static void configure(struct engine *engine, const struct engine_config *config)
{
    /* A backend that is the CPU has no faster route. */
    const bool one_route = config->route == ROUTE_AUTO && config->backend->shares_host_memory;
    tickets_init(&engine->tickets, &engine->context);
    carries_init(&engine->carries);
    engine->sweeps.started = !config->state.directory;
    engine->ended_sessions.dropper = &engine->lanes[LANE_BULK_WRITE];
    engine->admission.limit = config->queue ? config->queue : ENGINE_QUEUE_DEFAULT;
    engine->admission.session_limit =
        config->session_queue ? config->session_queue : ENGINE_SESSION_QUEUE_DEFAULT;
    engine->context = (struct lane_context){.store = &engine->store,
                                            .tickets = &engine->tickets,
                                            .carries = &engine->carries,
                                            .sweeps = &engine->sweeps,
                                            .ended_sessions = &engine->ended_sessions,
                                            .lanes = engine->lanes,
                                            .loads = engine->loads,
                                            .route = one_route ? ROUTE_GPU : config->route,
                                            .limits = config->limits,
                                            .data_roots = config->data_roots,
                                            .data_root_count = config->data_root_count};
}

static enum status_code start_lanes(struct engine *engine, struct device *device,
                                    struct status *status)
{
    const enum lane_name end = context_has_backings(&engine->context) ? LANE_COUNT : LANE_JOIN;
    for (enum lane_name name = 0; name < end; name++) {
        const struct lane_kind *kind = &lane_kinds[name];
        if (kind->per_device || device->number == 0)
            TRY(lane_start(context_lane(&engine->context, name, device->number), kind,
                           &engine->context, device,
                           kind->on_host ? &engine->host_scratch : &device->scratch, status));
    }
    return STATUS_OK;
}

static enum status_code start(struct engine *engine, const struct engine_config *config,
                              struct status *status)
{
    struct backend *host;
    TRY(store_open(&engine->store, config->backend, config->gpu_memory, config->limits.tables,
                   status));
    engine->store.attachments.limit = config->limits.connections;
    engine->store.attachments.stall_timeout_ms = config->limits.stall_timeout_ms;
    TRY(state_open(&config->state, &engine->store, &engine->context.state, status));
    TRY(cpu_open(config->backend->workers, &host, status));
    TRY(scratch_open(&engine->host_scratch, &engine->host_scratch, host, 0, status));
    TRY(remote_open(&config->remote, &engine->store,
                    (struct reloader){join_again, &engine->context}, &engine->context.remote,
                    status));
    for (uint32_t i = 0; i < engine->store.device_count; i++)
        TRY(start_lanes(engine, &engine->store.devices[i], status));
    return STATUS_OK;
}

enum status_code engine_open(const struct engine_config *config, struct engine **engine,
                             struct status *status)
{
    size_t lane_count = LANE_COUNT;
    for (const struct backend *other = config->backend->next; other; other = other->next)
        lane_count += LANE_COUNT;
    const size_t bytes = sizeof(struct engine) + lane_count * sizeof(struct lane);
    struct engine *opened = aligned_alloc(_Alignof(struct engine), bytes);
    if (!opened)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the engine");
    memset(opened, 0, bytes);
    opened->admission.lane_count = lane_count;
    configure(opened, config);
    const enum status_code code = start(opened, config, status);
    if (code == STATUS_OK)
        *engine = opened;
    else
        engine_close(opened);
    return code;
}

enum status_code engine_recover_placed(struct engine *engine, const char *const *except,
                                       struct status *status)
{
    struct request request = {.kind = REQUEST_RECOVER, .args.recover_except = except};
    const enum status_code code = engine_run(engine, &request);
    *status = request.status;
    return code;
}

enum status_code engine_recover(struct engine *engine, struct status *status)
{
    return engine_recover_placed(engine, NULL, status);
}

void engine_give_up(struct engine *engine)
{
    store_give_up(&engine->store);
}

void engine_close(struct engine *engine)
{
    struct backend *host = engine->host_scratch.backend;
    engine_give_up(engine);
    remote_stop(engine->context.remote);
    while (engine->store.backing_users > 0) /* The disk answers those that wait for it. */
        usleep(100);
    for (size_t name = 0; name < LANE_COUNT; name++)
        for (size_t lane = name; lane < engine->admission.lane_count; lane += LANE_COUNT)
            lane_stop(&engine->lanes[lane]);
    temporary_end_sessions(&engine->context);
    remote_close(engine->context.remote);
    state_close(engine->context.state);
    store_close(&engine->store);
    scratch_close(&engine->host_scratch);
    if (host)
        host->ops->close(host);
    free(engine);
}

struct session *engine_session_open(struct engine *engine)
{
    return session_open(&engine->admission);
}

void engine_session_close(struct engine *engine, struct session *session)
{
    tickets_abandon(&engine->tickets, session);
    session_close(session);
}

/* Checks that a request may enter, and chooses its lane. */
static enum status_code admit(struct engine *engine, struct request *request, enum lane_name *lane)
{
    TRY(session_enter(request->session, &request->status));
    TRY(dispatch_choose(&engine->context, request));
    TRY(merge_check(request));
    TRY(temporary_admit(&engine->context, request));
    TRY(carry_begin(&engine->context, request));
    *lane = merge_takes(request) ? LANE_MERGE : lane_names[request->kind];
    if (request->kind == REQUEST_LOOKUP || *lane == LANE_PREFETCH) {
        *lane = bulk_choose_lane(&engine->context, request);
    } else if (join_takes(request)) {
        TRY(join_check(&engine->context, request));
        *lane = upload_takes(request) ? LANE_LOAD : LANE_JOIN;
    }
    return STATUS_OK;
}

void engine_submit(struct engine *engine, struct request *request)
{
    request->status.code = STATUS_OK;
    request->routed_bytes = 0;
    request->deferred = NULL;
    request->carry = NULL;
    request->counted = NULL;
    request->next = NULL;
    enum lane_name lane;
    if (admit(engine, request, &lane) == STATUS_OK)
        lane_push(context_lane(&engine->context, lane, (uint32_t)request->device.value), request);
    else
        request_finish(request, request->status.code);
}

static void post(struct request *request)
{
    sem_post(request->owner);
}

enum status_code engine_run(struct engine *engine, struct request *request)
{
    sem_t finished;
    sem_init(&finished, 0, 0);
    request->done = post;
    request->owner = &finished;
    engine_submit(engine, request);
    bool done = false;
    for (struct spin spin = {0}; !done && spin_turn(&spin, SPIN_NS);)
        done = sem_trywait(&finished) == 0;
    while (!done)
        done = sem_wait(&finished) == 0;
    sem_destroy(&finished);
    request->owner = NULL;
    return request->status.code;
}

struct backend *engine_backend(struct engine *engine, uint64_t device, struct status *status)
{
    return dispatch_check(&engine->context, device, status) == STATUS_OK
               ? engine->store.devices[device].backend
               : NULL;
}

enum status_code engine_charge_gpu(struct engine *engine, uint32_t device, uint64_t bytes,
                                   struct status *status)
{
    return device_charge(&engine->store.devices[device], bytes, status);
}

void engine_refund_gpu(struct engine *engine, uint32_t device, uint64_t bytes)
{
    device_refund(&engine->store.devices[device], bytes);
}

size_t engine_table_count(struct engine *engine)
{
    pthread_mutex_lock(&engine->store.mutex);
    const size_t count = engine->store.table_count;
    pthread_mutex_unlock(&engine->store.mutex);
    return count;
}

uint64_t engine_position_bytes(struct engine *engine)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&engine->store.mutex);
    for (size_t i = 0; i < engine->store.table_count; i++)
        bytes += table_positions_most_bytes(engine->store.tables[i]);
    pthread_mutex_unlock(&engine->store.mutex);
    return bytes;
}

uint64_t engine_longest_label(struct engine *engine, const struct session *session,
                              const char *name)
{
    return store_peek(&engine->store, session_owner(session), name).longest_label;
}

bool engine_has_string_keys(struct engine *engine, const struct session *session, const char *name)
{
    return store_peek(&engine->store, session_owner(session), name).keyed;
}

static bool lists_load(const struct engine_stats *stats, const char *name)
{
    for (size_t i = 0; i < stats->load_count; i++)
        if (strcmp(stats->loads[i].table, name) == 0)
            return true;
    return false;
}

/* The description outlasts the table. */
static bool describe(const struct table *table, struct arena *arena, struct table_info *info)
{
    table_describe(table, info);
    if (!table_copy_positions(table, arena, &info->positions))
        return false;
    if (!table->schema)
        return true;
    struct schema *copy = arena_alloc(arena, 1, sizeof *copy);
    if (copy)
        *copy = *table->schema;
    info->schema = copy;
    return copy != NULL;
}

/* With the store's mutex. Of two reservations of a name, the later is listed. */
static bool list_tables(const struct store *store, uint64_t owner, struct arena *arena,
                        struct engine_stats *stats)
{
    size_t reservations = 0;
    for (const struct reservation *reservation = store->reservations; reservation;
         reservation = reservation->next)
        reservations++;
    stats->tables = arena_alloc(arena, store->table_count, sizeof *stats->tables);
    stats->loads = arena_alloc(arena, reservations, sizeof *stats->loads);
    if (!stats->tables || !stats->loads)
        return false;
    for (size_t i = 0; i < store->table_count; i++) {
        stats->host_bytes += table_host_bytes(store->tables[i]);
        if (store_shows(store, owner, store->tables[i]) &&
            !describe(store->tables[i], arena, &stats->tables[stats->table_count++]))
            return false;
    }
    for (const struct reservation *reservation = store->reservations; reservation;
         reservation = reservation->next) {
        struct load_progress *load = &stats->loads[stats->load_count];
        *load = (struct load_progress){.rows = reservation->rows};
        load->rows_done = reservation->rows_done;
        snprintf(load->table, sizeof load->table, "%s", reservation->name);
        stats->load_count += load->rows > 0 &&
                             (reservation->owner == OWNER_PUBLIC || reservation->owner == owner) &&
                             !lists_load(stats, reservation->name);
    }
    return true;
}

static bool list_devices(struct engine *engine, struct arena *arena, struct engine_stats *stats)
{
    stats->devices = arena_alloc(arena, engine->store.device_count, sizeof *stats->devices);
    if (!stats->devices)
        return false;
    for (uint32_t i = 0; i < engine->store.device_count; i++) {
        const struct device *device = &engine->store.devices[i];
        const struct device_stats own = {.backend = device->backend,
                                         .requests = dispatch_requests(&engine->context, i),
                                         .searches = engine->loads[i].searches,
                                         .gpu_bytes = device->budget.used,
                                         .gpu_budget = device->budget.limit};
        stats->devices[stats->device_count++] = own;
        stats->gpu_bytes += own.gpu_bytes;
        stats->gpu_budget += min_u64(own.gpu_budget, UINT64_MAX - stats->gpu_budget);
        stats->gpu_scratch_bytes += device->scratch.device_bytes;
        stats->gpu_bookkeeping_bytes += device->budget.bookkeeping;
    }
    return true;
}

enum status_code engine_stats(struct engine *engine, const struct session *session,
                              struct arena *arena, struct engine_stats *stats,
                              struct status *status)
{
    struct store *store = &engine->store;
    attachments_count(&store->attachments);
    *stats = (struct engine_stats){.tickets = engine->tickets.count,
                                   .log_wait_ms = state_log_wait_ms(engine->context.state)};
    pthread_mutex_lock(&store->mutex);
    const bool listed = list_devices(engine, arena, stats) &&
                        list_tables(store, session_owner(session), arena, stats);
    pthread_mutex_unlock(&store->mutex);
    return listed ? STATUS_OK : status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list the tables");
}

struct stall engine_longest_stall(struct engine *engine)
{
    struct stall longest = {.since_ns = UINT64_MAX};
    for (size_t lane = 0; lane < engine->admission.lane_count; lane++) {
        const struct lane_kind *kind = &lane_kinds[lane % LANE_COUNT];
        const uint64_t since_ns = engine->lanes[lane].progress_ns;
        if (kind->watched && since_ns != 0 && since_ns < longest.since_ns)
            longest = (struct stall){kind->name, since_ns};
    }
    return longest;
}

struct lane_context *engine_context(struct engine *engine)
{
    return &engine->context;
}
