#include "tests/support/engine/aging.h"

#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/engine/write/sweep.h"
#include "daemon/store/write/table_clock.h"
#include "tests/support/engine/watch.h"

struct aging_model aging_expected;
struct engine_config aging_config;
_Atomic int64_t aging_time_of_day_s;
_Atomic int64_t aging_fraction_ns;

static _Atomic int64_t uptime_s;

static uint64_t read_clock(clockid_t clock)
{
    return (uint64_t)((clock == CLOCK_REALTIME ? aging_time_of_day_s : uptime_s) * AGING_SECOND_NS +
                      aging_fraction_ns);
}

static void setup(void)
{
    uptime_s = 1000;
    aging_fraction_ns = 0;
    aging_time_of_day_s = 56 * AGING_YEAR_S;
    table_clock_source = read_clock;
    memset(&aging_expected, 0, sizeof aging_expected);
}

static void teardown(void)
{
    fixture_close();
    table_clock_source = clock_read_ns;
}

/* Rows of one second differ by nanoseconds, so no test looks at the very second in which one goes.
 */
void aging_expire(void)
{
    const struct optional ttl_s = aging_expected.options.ttl_s;
    for (struct aging_entry *row = aging_expected.rows;
         ttl_s.given && row < aging_expected.rows + AGING_IDS; row++)
        if (aging_expected.now_s - row->written_s > (int64_t)ttl_s.value)
            *row = (struct aging_entry){0};
}

uint64_t aging_displace(void)
{
    for (;;) {
        struct aging_entry *oldest = NULL;
        uint64_t count = 0;
        for (struct aging_entry *row = aging_expected.rows; row < aging_expected.rows + AGING_IDS;
             row++) {
            count += row->place > 0;
            oldest = row->place > 0 && (!oldest || row->place < oldest->place) ? row : oldest;
        }
        if (!oldest || !aging_expected.options.max_rows.given ||
            count <= aging_expected.options.max_rows.value)
            return count;
        *oldest = (struct aging_entry){0};
    }
}

void aging_pass(int64_t seconds)
{
    uptime_s += seconds;
    aging_time_of_day_s += seconds;
    aging_expected.now_s += seconds;
    aging_expire();
}

void aging_restart_after(int64_t seconds)
{
    fixture_close();
    aging_pass(seconds);
    uptime_s = 7;
    oracle_restart(aging_config);
}

struct table_info aging_described(void)
{
    struct arena arena = {0};
    struct engine_stats stats;
    struct status status;
    if (engine_stats(fixture_engine(), fixture_session(), &arena, &stats, &status) != STATUS_OK ||
        stats.table_count != 1)
        ck_abort_msg("there is not just one table");
    const struct table_info info = stats.tables[0];
    arena_clear(&arena);
    return info;
}

void aging_await_rows(uint64_t rows)
{
    while (aging_described().rows != rows) {
        sweep_soon(engine_context(fixture_engine()));
        usleep(500);
    }
}

void aging_await_version_above(uint64_t version)
{
    while (aging_described().version <= version) {
        sweep_soon(engine_context(fixture_engine()));
        usleep(500);
    }
}

struct tensor aging_range(unsigned first, unsigned count)
{
    int64_t *ids = fixture_alloc(count + 1, sizeof *ids);
    for (unsigned i = 0; i < count; i++)
        ids[i] = (first + i) % AGING_IDS;
    return vector_of(DTYPE_INT64, ids, count);
}

void aging_enter(struct aging_entry *row, enum aging_edit change, int value)
{
    if (change == AGING_DELETE)
        *row = (struct aging_entry){0};
    if (change <= AGING_ADD)
        *row =
            (struct aging_entry){++aging_expected.writes, aging_expected.now_s,
                                 (float)value + (change == AGING_ADD ? row->value : 0), row->tags};
    if (row->place > 0 && (change == AGING_SET_TAGGED || change == AGING_ONLY_TAGS))
        row->tags = value;
}

struct request *aging_plan(enum aging_edit change, unsigned first, unsigned count, int value)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    float *values = fixture_alloc(count, AGING_DIM * sizeof *values);
    int64_t *tags = fixture_alloc(count, sizeof *tags);
    for (unsigned i = 0; i < count * AGING_DIM; i++) {
        values[i] = (float)value;
        tags[i / AGING_DIM] = value;
    }
    request->kind = change == AGING_DELETE ? REQUEST_DELETE : REQUEST_UPDATE;
    request->args.write = (struct write_args){.table.name = "t",
                                              .ids = aging_range(first, count),
                                              .op = change == AGING_ADD ? UPDATE_ADD : UPDATE_SET};
    if (change <= AGING_ADD)
        request->args.write.values = matrix_of(DTYPE_FLOAT32, values, count, AGING_DIM);
    if (change == AGING_SET_TAGGED || change == AGING_ONLY_TAGS)
        request->args.write.tags = vector_of(DTYPE_INT64, tags, count);
    return request;
}

void aging_write(enum aging_edit change, unsigned first, unsigned count, int value)
{
    struct request *request = aging_plan(change, first, count, value);
    FIXTURE_OK(request);
    for (unsigned i = 0; i < count; i++)
        aging_enter(&aging_expected.rows[(first + i) % AGING_IDS], change, value);
    aging_displace();
}

void aging_check(void)
{
    const struct feature_args feature = {.table.name = "t", .ids = aging_range(0, AGING_IDS)};
    struct request lookup = {REQUEST_LOOKUP, .args.lookup = {&feature, 1}};
    struct request get = {REQUEST_GET, .args.get = {.table.name = "t", .ids = feature.ids}};
    const uint64_t count = aging_displace();
    FIXTURE_OK(&lookup);
    FIXTURE_OK(&get);
    const float *values = lookup.result.lookup.outputs[0].data;
    for (unsigned id = 0; id < AGING_IDS; id++) {
        const struct aging_entry row = aging_expected.rows[id];
        const int64_t tags = tensor_integer(&get.result.get.tags, id);
        if (get.result.get.found[id] != (row.place > 0) || tags != row.tags ||
            values[id * AGING_DIM + AGING_DIM - 1] != row.value)
            ck_abort_msg("at %d s, id %u has %g and tags %d, but must have %g and %d",
                         (int)aging_expected.now_s, id, values[(size_t)id * AGING_DIM], (int)tags,
                         row.value, (int)row.tags);
    }
    ck_assert_uint_eq(lookup.result.lookup.missing[0], AGING_IDS - count);
    ck_assert_uint_eq(aging_described().rows, count);
}

void aging_check_once_swept(void)
{
    aging_await_rows(aging_displace());
    aging_check();
}

struct request *aging_snapshot_and_plan_swap(void)
{
    struct request snapshot = {REQUEST_SNAPSHOT,
                               .args.snapshot = {{"t"}, "t.safetensors", .replace = true}};
    FIXTURE_OK(&snapshot);
    struct request *load = fixture_alloc(1, sizeof *load);
    *load = (struct request){REQUEST_LOAD,
                             .args.load = {"t", .file.path = "t.safetensors", .replace = true}};
    return load;
}

void aging_write_file(unsigned count)
{
    const struct request *rows = aging_plan(AGING_SET, 0, count, 9);
    const struct files_tensor tensors[] = {
        {"ids", "I64", 1, {count}, .data = rows->args.write.ids.data},
        {"rows", "F32", 2, {count, AGING_DIM}, .data = rows->args.write.values.data}};
    files_write_safetensors("file.safetensors", tensors, 2);
    for (unsigned id = 0; id < count; id++)
        aging_enter(&aging_expected.rows[id], AGING_SET, 9);
}

void aging_add_fixtures(TCase *tests)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    watch_add_fixture(tests);
    tcase_add_checked_fixture(tests, setup, teardown);
}
