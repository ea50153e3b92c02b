#include "tests/support/ledger.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/random.h"

#define FILE_SPARSE_ROWS 200

int64_t ledger_id(const struct ledger *ledger, unsigned number)
{
    return ledger->sparse ? (int64_t)(number * UINT64_C(0x9e3779b97f4a7c15) - 2) : number;
}

static void fill_as_loaded(struct ledger *ledger)
{
    for (unsigned i = 0; i < LEDGER_IDS; i++) {
        ledger->present[i] = !ledger->sparse || i < FILE_SPARSE_ROWS;
        ledger->values[i] = ledger->present[i] ? (float)i - 100 : 0;
        ledger->tags[i] = ledger->present[i] ? i % LEDGER_TAGS : 0;
    }
}

void ledger_write_files(void)
{
    for (int sparse = 0; sparse < 2; sparse++) {
        struct ledger ledger = {.sparse = sparse};
        struct ledger_write content;
        const uint64_t rows = sparse ? FILE_SPARSE_ROWS : LEDGER_IDS;
        fill_as_loaded(&ledger);
        for (unsigned i = 0; i < rows * LEDGER_DIM; i++) {
            content.ids[i / LEDGER_DIM] = ledger_id(&ledger, i / LEDGER_DIM);
            content.values[i / LEDGER_DIM][i % LEDGER_DIM] = ledger.values[i / LEDGER_DIM];
        }
        const struct files_tensor tensors[] = {
            {"rows", "F32", 2, {rows, LEDGER_DIM}, .data = content.values},
            {"ids", "I64", 1, {rows}, .data = content.ids},
            {"tags", "I64", 1, {rows}, .data = ledger.tags}};
        files_write_safetensors(sparse ? "sparse" : "dense", tensors, 3);
    }
}

static void plan_batch(const struct ledger *ledger, uint64_t *seed, struct ledger_write *write)
{
    struct write_args *args = &write->request.args.write;
    const uint64_t count = random_below(seed, random_below(seed, 3) ? 12 : LEDGER_IDS);
    const uint64_t span = random_below(seed, 2) ? 16 : LEDGER_IDS;
    for (uint64_t i = 0; i < count; i++) {
        write->numbers[i] = (unsigned)random_below(seed, span);
        write->ids[i] = ledger_id(ledger, write->numbers[i]);
        write->tags[i] = (int64_t)random_below(seed, LEDGER_TAGS);
        const float value = (float)random_below(seed, 41) - 20;
        for (int column = 0; column < LEDGER_DIM; column++)
            write->values[i][column] = value;
    }
    args->ids = vector_of(DTYPE_INT64, write->ids, count);
    if (write->request.kind == REQUEST_DELETE)
        return;
    const uint64_t parts = random_below(seed, 4);
    args->op = random_below(seed, 2) ? UPDATE_ADD : UPDATE_SET;
    if (parts > 0)
        args->values = matrix_of(DTYPE_FLOAT32, write->values, count, LEDGER_DIM);
    if (parts < 2)
        args->tags = vector_of(DTYPE_INT64, write->tags, count);
}

void ledger_plan(const struct ledger *ledger, enum request_kind kind, uint64_t *seed,
                 struct ledger_write *write)
{
    struct request *request = &write->request;
    *request = (struct request){.kind = kind, .args.write.table.name = ledger->name};
    if (kind == REQUEST_CREATE)
        request->args.create = (struct create_args){
            ledger->name, LEDGER_DIM, ledger->sparse ? (struct optional){0} : given(LEDGER_IDS),
            ledger->sparse, ledger->options};
    else if (kind == REQUEST_LOAD)
        request->args.load = (struct load_args){.table = ledger->name,
                                                .path = ledger->sparse ? "sparse" : "dense",
                                                .ids_tensor = ledger->sparse ? "ids" : NULL,
                                                .tags_tensor = "tags",
                                                .replace = ledger->exists,
                                                .options = ledger->options};
    else if (kind != REQUEST_DROP)
        plan_batch(ledger, seed, write);
}

void ledger_plan_any(const struct ledger *ledger, uint64_t *seed, struct ledger_write *write)
{
    const uint64_t lot = random_below(seed, 32);
    const enum request_kind kind = !ledger->exists ? (lot % 2 ? REQUEST_CREATE : REQUEST_LOAD)
                                   : lot == 0      ? REQUEST_DROP
                                   : lot == 1      ? REQUEST_LOAD
                                   : lot < 8       ? REQUEST_DELETE
                                                   : REQUEST_UPDATE;
    ledger_plan(ledger, kind, seed, write);
}

static void enter_batch(struct ledger *ledger, const struct ledger_write *write)
{
    const struct write_args *args = &write->request.args.write;
    for (uint64_t i = 0; i < args->ids.shape[0]; i++) {
        const unsigned number = write->numbers[i];
        if (write->request.kind == REQUEST_UPDATE && !tensor_given(&args->values) &&
            !ledger->present[number])
            continue;
        ledger->present[number] = write->request.kind == REQUEST_UPDATE;
        if (!ledger->present[number]) {
            ledger->values[number] = 0;
            ledger->tags[number] = 0;
        }
        if (tensor_given(&args->values))
            ledger->values[number] =
                write->values[i][0] + (args->op == UPDATE_ADD ? ledger->values[number] : 0);
        if (tensor_given(&args->tags))
            ledger->tags[number] = (uint64_t)write->tags[i];
    }
    ledger->version++;
}

static bool stamp(struct ledger *ledger, uint64_t version, uint64_t generation)
{
    if (version <= ledger->version || generation <= ledger->generation)
        return false;
    ledger->version = version;
    ledger->generation = generation;
    ledger->unstamped = false;
    return true;
}

bool ledger_enter(struct ledger *ledger, const struct ledger_write *write,
                  const struct write_result *result)
{
    const enum request_kind kind = write->request.kind;
    ledger->exists = kind != REQUEST_DROP;
    if (kind == REQUEST_DROP)
        return true;
    if (kind == REQUEST_UPDATE || kind == REQUEST_DELETE) {
        enter_batch(ledger, write);
        return !result || result->version == ledger->version;
    }
    fill_as_loaded(ledger);
    for (unsigned i = 0; kind == REQUEST_CREATE && i < LEDGER_IDS; i++) {
        ledger->present[i] = !ledger->sparse;
        ledger->values[i] = 0;
        ledger->tags[i] = 0;
    }
    ledger->unstamped = true;
    return !result || stamp(ledger, result->version, result->generation);
}

void ledger_run(struct ledger *ledger, enum request_kind kind, uint64_t *seed)
{
    struct ledger_write write;
    ledger_plan(ledger, kind, seed, &write);
    FIXTURE_OK(&write.request);
    ck_assert(ledger_enter(ledger, &write, &write.request.result.write));
}

static char difference[128];
#define DIFFER(...) (snprintf(difference, sizeof difference, __VA_ARGS__), difference)

static const char *compare_rows(const struct ledger *ledger, const int64_t *ids)
{
    const struct feature_args feature = {.table.name = ledger->name,
                                         .ids = vector_of(DTYPE_INT64, ids, LEDGER_IDS)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    FIXTURE_OK(&lookup);
    const float *rows = lookup.result.lookup.outputs[0].data;
    for (unsigned i = 0; i < LEDGER_IDS * LEDGER_DIM; i++)
        if (rows[i] != ledger->values[i / LEDGER_DIM])
            return DIFFER("row %u has %g, not %g", i / LEDGER_DIM, rows[i],
                          ledger->values[i / LEDGER_DIM]);
    return NULL;
}

/* A search shows which rows exist with just these tags. */
static const char *compare_tagged(const struct ledger *ledger, const int64_t *ids, uint64_t tags)
{
    const float query[LEDGER_DIM] = {0};
    struct request topk = {.kind = REQUEST_TOPK,
                           .args.topk = {.table.name = ledger->name,
                                         .k = LEDGER_IDS,
                                         .queries = vector_of(DTYPE_FLOAT32, query, LEDGER_DIM),
                                         .filter = {.all = tags, .none = ~tags}}};
    FIXTURE_OK(&topk);
    const int64_t *found = topk.result.topk.ids.data;
    const int32_t count = *(const int32_t *)topk.result.topk.counts.data;
    int32_t expected = 0;
    for (unsigned i = 0; i < LEDGER_IDS; i++) {
        if (!ledger->present[i] || ledger->tags[i] != tags)
            continue;
        int32_t at = 0;
        while (at < count && found[at] != ids[i])
            at++;
        if (at == count)
            return DIFFER("row %u is not there with tags %" PRIu64, i, tags);
        expected++;
    }
    return count == expected ? NULL : DIFFER("too many rows have tags %" PRIu64, tags);
}

const char *ledger_compare(struct ledger *ledger)
{
    const struct engine_stats stats = fixture_stats();
    const struct table_info *info = NULL;
    for (size_t i = 0; i < stats.table_count; i++)
        if (strcmp(stats.tables[i].name, ledger->name) == 0)
            info = &stats.tables[i];
    if (!info || !ledger->exists)
        return !info == !ledger->exists ? NULL : info ? "it exists" : "it does not exist";
    if (ledger->unstamped)
        stamp(ledger, info->version, info->generation);
    if (ledger->unstamped || info->version != ledger->version ||
        info->generation != ledger->generation)
        return DIFFER("it has version %" PRIu64 " and generation %" PRIu64 ", after %" PRIu64
                      " and %" PRIu64,
                      info->version, info->generation, ledger->version, ledger->generation);
    int64_t ids[LEDGER_IDS];
    for (unsigned i = 0; i < LEDGER_IDS; i++)
        ids[i] = ledger_id(ledger, i);
    const char *found = compare_rows(ledger, ids);
    for (uint64_t tags = 0; !found && tags < LEDGER_TAGS; tags++)
        found = compare_tagged(ledger, ids, tags);
    return found;
}

void ledger_check(struct ledger *ledger)
{
    const char *found = ledger_compare(ledger);
    ck_assert_msg(!found, "table %s: %s", ledger->name, found);
}

bool ledger_check_either(struct ledger *ledger, const struct ledger_write *unanswered)
{
    if (!ledger_compare(ledger))
        return false;
    if (unanswered)
        ledger_enter(ledger, unanswered, NULL);
    ledger_check(ledger);
    return true;
}

struct engine_config ledger_config(const char *state_directory)
{
    static const char *root;
    struct engine_config config = fixture_config();
    root = files_folder();
    config.data_roots = &root;
    config.data_root_count = 1;
    config.state.directory = state_directory ? files_path(state_directory) : NULL;
    return config;
}

void ledger_restart(struct engine_config config)
{
    struct status status;
    fixture_reopen(config);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
}

size_t ledger_count_checkpoints(const char *state_directory)
{
    char pattern[256];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/%s/checkpoints/*.safetensors", files_folder(),
             state_directory);
    ck_assert_int_ne(glob(pattern, GLOB_ERR, NULL, &found), GLOB_ABORTED);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void setup(void)
{
    fixture_setup();
    files_setup_in_memory();
    ledger_write_files();
}

static void teardown(void)
{
    fixture_teardown();
    files_teardown();
}

void ledger_add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
}
