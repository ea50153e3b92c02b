#include "tests/support/engine/engine.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/engine/context.h"
#include "tests/support/engine/model.h"

struct kept {
    struct arena arena;
    struct kept *next;
};

static struct engine *engine;
static struct session *session;
static bool customised;
static struct kept *kept;

static void keep(struct arena arena)
{
    struct kept *added = malloc(sizeof *added);
    if (!added)
        abort();
    *added = (struct kept){arena, kept};
    kept = added;
}

void fixture_forget(void)
{
    while (kept) {
        struct kept *next = kept->next;
        arena_clear(&kept->arena);
        free(kept);
        kept = next;
    }
}

void *fixture_alloc(size_t count, size_t size)
{
    struct arena arena = {0};
    void *memory = arena_zeroed(&arena, count, size);
    if (!memory)
        abort();
    keep(arena);
    return memory;
}

static void close_session(void)
{
    if (session)
        engine_session_close(engine, session);
    session = NULL;
}

struct engine_config fixture_config(void)
{
    return (struct engine_config){
        .gpu_memory = FIXTURE_BUDGET, .limits = limits_default(), .route = ROUTE_GPU};
}

void fixture_close(void)
{
    close_session();
    if (engine)
        engine_close(engine);
    engine = NULL;
}

enum status_code fixture_try_reopen(struct engine_config config, struct status *status)
{
    struct engine *opened;
    fixture_close();
    if (!config.backend)
        config.backend = suite_devices();
    TRY(engine_open(&config, &opened, status));
    engine = opened;
    customised = true;
    return STATUS_OK;
}

void fixture_reopen(struct engine_config config)
{
    struct status status;
    ASSERT_OK(fixture_try_reopen(config, &status), &status);
}

struct engine *fixture_engine(void)
{
    if (!engine) {
        fixture_reopen(fixture_config());
        customised = false;
    }
    return engine;
}

struct session *fixture_session(void)
{
    if (!session)
        session = engine_session_open(fixture_engine());
    return session;
}

void fixture_teardown(void)
{
    if (customised || strcmp(suite_backend_name(), "cuda") != 0)
        fixture_close();
    const struct engine_stats stats = engine ? fixture_stats() : (struct engine_stats){0};
    for (size_t i = 0; i < stats.table_count; i++)
        fixture_drop(stats.tables[i].name);
    close_session();
    fixture_forget();
    model_free_all();
}

/* A test that failed in this process has not been torn down. */
void fixture_setup(void)
{
    fixture_teardown();
}

/* With --devices, it runs where the test's device memory lies. */
static void address(struct request *request)
{
    if (!request->session)
        request->session = fixture_session();
    if (request->device.given || !suite_devices()->next)
        return;
    const struct store *store = engine_context(fixture_engine())->store;
    if (store->backend == suite_devices())
        request->device = given(store->device_count - 1);
}

enum status_code fixture_run(struct request *request)
{
    address(request);
    const enum status_code code = engine_run(fixture_engine(), request);
    keep(request->arena);
    request->arena = (struct arena){0};
    return code;
}

static void note_place(struct request *request)
{
    static _Atomic uint64_t last;
    *(_Atomic uint64_t *)request->owner = ++last;
}

void fixture_submit(struct request *request)
{
    address(request);
    request->owner = fixture_alloc(1, sizeof(_Atomic uint64_t));
    request->done = note_place;
    engine_submit(fixture_engine(), request);
}

uint64_t fixture_place(const struct request *request)
{
    return *(_Atomic uint64_t *)request->owner;
}

enum status_code fixture_await(struct request *request)
{
    while (!fixture_place(request))
        usleep(50);
    keep(request->arena);
    request->arena = (struct arena){0};
    return request->status.code;
}

void fixture_refused(struct request *request, enum status_code code, const char *words)
{
    const enum status_code got = fixture_run(request);
    ck_assert_msg(got == code && strstr(request->status.message, words),
                  "expected %s with \"%s\", but got %s: %s", status_name(code), words,
                  status_name(got), request->status.message);
}

void fixture_create(const char *table, uint64_t rows, uint32_t dim, struct table_options options)
{
    struct request request = {
        .kind = REQUEST_CREATE,
        .args.create = {table, dim, {rows > 0, rows}, .sparse = rows == 0, .options = options}};
    FIXTURE_OK(&request);
}

uint64_t fixture_set(const char *table, const int64_t *ids, uint64_t count, const float *values,
                     uint32_t dim)
{
    struct request request = {
        .kind = REQUEST_UPDATE,
        .args.write = {.table = {.name = table},
                       .ids = vector_of(DTYPE_INT64, ids, count),
                       .values = matrix_of(DTYPE_FLOAT32, values, count, dim)}};
    FIXTURE_OK(&request);
    return request.result.write.version;
}

void fixture_drop(const char *table)
{
    struct request request = {.kind = REQUEST_DROP, .args.write.table.name = table};
    FIXTURE_OK(&request);
}

struct engine_stats fixture_stats(void)
{
    struct arena arena = {0};
    struct engine_stats stats;
    struct status status;
    ASSERT_OK(engine_stats(fixture_engine(), NULL, &arena, &stats, &status), &status);
    keep(arena);
    return stats;
}

struct table_info fixture_table(const char *table)
{
    const struct engine_stats stats = fixture_stats();
    size_t at = 0;
    while (at < stats.table_count && strcmp(stats.tables[at].name, table) != 0)
        at++;
    ck_assert_msg(at < stats.table_count, "there is no table \"%s\"", table);
    return stats.tables[at];
}

uint64_t fixture_count(const char *table, enum counter counter)
{
    return fixture_table(table).counters[counter];
}
