#include "tests/support/engine/oracle.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/random.h"

#define FILE_SPARSE_ROWS 200
#define SOURCE "stream"
#define DELTAS 4

int64_t oracle_id(const struct oracle *oracle, unsigned number)
{
    return oracle->sparse ? (int64_t)(number * UINT64_C(0x9e3779b97f4a7c15) - 2) : number;
}

static void fill_as_loaded(struct oracle *oracle)
{
    for (unsigned i = 0; i < ORACLE_IDS; i++) {
        oracle->present[i] = !oracle->sparse || i < FILE_SPARSE_ROWS;
        oracle->values[i] = oracle->present[i] ? (float)i - 100 : 0;
        oracle->tags[i] = oracle->present[i] ? i % ORACLE_TAGS : 0;
        oracle->places[i] = ++oracle->rows_written;
    }
    oracle->position = (struct optional){0};
}

/* A delta has so many rows, and then deletions. One has tags. */
static const struct delta_shape {
    unsigned rows;
    unsigned deleted;
    bool tagged;
} deltas[DELTAS] = {{5, 3, false}, {170, 90, true}, {40, 0, false}, {1, 120, false}};

static void fill_delta(const struct oracle *oracle, unsigned which, struct oracle_write *write)
{
    snprintf(write->delta, sizeof write->delta, "%s-%u", oracle->sparse ? "sparse" : "dense",
             which);
    for (unsigned i = 0; i < ORACLE_IDS; i++) {
        write->numbers[i] = (7 * i + which) % ORACLE_IDS;
        write->ids[i] = oracle_id(oracle, write->numbers[i]);
        write->tags[i] = (i + 1) % ORACLE_TAGS;
        for (int column = 0; column < ORACLE_DIM; column++)
            write->values[i][column] = (float)(i + which);
    }
}

static void write_delta(const struct oracle *oracle, unsigned which)
{
    const struct delta_shape shape = deltas[which];
    struct oracle_write content;
    fill_delta(oracle, which, &content);
    const struct files_tensor tensors[] = {
        {"rows", "F32", 2, {shape.rows, ORACLE_DIM}, .data = content.values},
        {"ids", "I64", 1, {shape.rows}, .data = content.ids},
        {"deleted", "I64", 1, {shape.deleted}, .data = content.ids + shape.rows},
        {"tags", "I64", 1, {shape.rows}, .data = content.tags}};
    files_write_safetensors(content.delta, tensors, 3 + shape.tagged);
}

void oracle_write_files(void)
{
    for (int sparse = 0; sparse < 2; sparse++) {
        struct oracle oracle = {.sparse = sparse};
        struct oracle_write content;
        const uint64_t rows = sparse ? FILE_SPARSE_ROWS : ORACLE_IDS;
        fill_as_loaded(&oracle);
        for (unsigned i = 0; i < rows * ORACLE_DIM; i++) {
            content.ids[i / ORACLE_DIM] = oracle_id(&oracle, i / ORACLE_DIM);
            content.values[i / ORACLE_DIM][i % ORACLE_DIM] = oracle.values[i / ORACLE_DIM];
        }
        const struct files_tensor tensors[] = {
            {"rows", "F32", 2, {rows, ORACLE_DIM}, .data = content.values},
            {"tags", "I64", 1, {rows}, .data = oracle.tags},
            {"ids", "I64", 1, {rows}, .data = content.ids}};
        files_write_safetensors(sparse ? "sparse" : "dense", tensors, 2 + sparse);
        for (unsigned which = 0; which < DELTAS; which++)
            write_delta(&oracle, which);
    }
}

static void plan_batch(const struct oracle *oracle, uint64_t *seed, struct oracle_write *write)
{
    struct write_args *args = &write->request.args.write;
    const uint64_t count = random_below(seed, random_below(seed, 3) ? 12 : ORACLE_IDS);
    const uint64_t span = random_below(seed, 2) ? 16 : ORACLE_IDS;
    for (uint64_t i = 0; i < count; i++) {
        write->numbers[i] = (unsigned)random_below(seed, span);
        write->ids[i] = oracle_id(oracle, write->numbers[i]);
        write->tags[i] = (int64_t)random_below(seed, ORACLE_TAGS);
        const float value = (float)random_below(seed, 41) - 20;
        for (int column = 0; column < ORACLE_DIM; column++)
            write->values[i][column] = value;
    }
    args->ids = vector_of(DTYPE_INT64, write->ids, count);
    if (write->request.kind == REQUEST_DELETE)
        return;
    const uint64_t parts = random_below(seed, 4);
    args->op = random_below(seed, 2) ? UPDATE_ADD : UPDATE_SET;
    if (parts > 0)
        args->values = matrix_of(DTYPE_FLOAT32, write->values, count, ORACLE_DIM);
    if (parts < 2)
        args->tags = vector_of(DTYPE_INT64, write->tags, count);
}

void oracle_plan(const struct oracle *oracle, enum request_kind kind, uint64_t *seed,
                 struct oracle_write *write)
{
    struct request *request = &write->request;
    *request = (struct request){.kind = kind, .args.write.table.name = oracle->name};
    if (kind == REQUEST_CREATE)
        request->args.create = (struct create_args){
            oracle->name, ORACLE_DIM, oracle->sparse ? (struct optional){0} : given(ORACLE_IDS),
            oracle->sparse, .options = oracle->options};
    else if (kind == REQUEST_LOAD)
        request->args.load = (struct load_args){.table = oracle->name,
                                                .file.path = oracle->sparse ? "sparse" : "dense",
                                                .file.ids_tensor = oracle->sparse ? "ids" : NULL,
                                                .file.tags_tensor = "tags",
                                                .replace = oracle->exists,
                                                .options = oracle->options};
    else if (kind != REQUEST_DROP)
        plan_batch(oracle, seed, write);
}

static void plan_merge(const struct oracle *oracle, uint64_t *seed, struct oracle_write *write)
{
    write->which_delta = (unsigned)random_below(seed, DELTAS);
    fill_delta(oracle, write->which_delta, write);
    write->request = (struct request){
        REQUEST_LOAD, .args.load = {oracle->name, .file.path = write->delta, .merge = true}};
}

static void plan_position(const struct oracle *oracle, uint64_t *seed, struct request *request)
{
    const uint64_t last = oracle->position.value;
    const struct optional position = given(last - (last > 0) + random_below(seed, 6));
    const struct optional if_position = {random_below(seed, 2), last};
    if (request->kind == REQUEST_LOAD) {
        request->args.load.source = SOURCE;
        request->args.load.position = position;
        request->args.load.if_position = if_position;
    } else {
        request->args.write.source = SOURCE;
        request->args.write.position = position;
        request->args.write.if_position = if_position;
    }
}

void oracle_plan_any(const struct oracle *oracle, uint64_t *seed, struct oracle_write *write)
{
    const uint64_t lot = random_below(seed, 32);
    if (!oracle->exists) {
        oracle_plan(oracle, lot % 2 ? REQUEST_CREATE : REQUEST_LOAD, seed, write);
        return;
    }
    if (lot < 2) {
        oracle_plan(oracle, lot == 0 ? REQUEST_DROP : REQUEST_LOAD, seed, write);
        return;
    }
    if (lot < 6)
        plan_merge(oracle, seed, write);
    else
        oracle_plan(oracle, lot < 12 ? REQUEST_DELETE : REQUEST_UPDATE, seed, write);
    if (random_below(seed, 2))
        plan_position(oracle, seed, &write->request);
}

static void remove_row(struct oracle *oracle, unsigned number)
{
    oracle->present[number] = false;
    oracle->values[number] = 0;
    oracle->tags[number] = 0;
}

static void displace(struct oracle *oracle)
{
    while (oracle->options.max_rows.given) {
        uint64_t count = 0;
        unsigned oldest = 0;
        for (unsigned i = 0; i < ORACLE_IDS; i++)
            if (oracle->present[i] && (count++ == 0 || oracle->places[i] < oracle->places[oldest]))
                oldest = i;
        if (count <= oracle->options.max_rows.value)
            return;
        remove_row(oracle, oldest);
    }
}

static void enter_batch(struct oracle *oracle, const struct oracle_write *write)
{
    const struct write_args *args = &write->request.args.write;
    for (uint64_t i = 0; i < args->ids.shape[0]; i++) {
        const unsigned number = write->numbers[i];
        if (write->request.kind == REQUEST_DELETE)
            remove_row(oracle, number);
        if (tensor_given(&args->values)) {
            oracle->present[number] = true;
            oracle->values[number] =
                write->values[i][0] + (args->op == UPDATE_ADD ? oracle->values[number] : 0);
            oracle->places[number] = ++oracle->rows_written;
        }
        if (tensor_given(&args->tags) && oracle->present[number])
            oracle->tags[number] = (uint64_t)write->tags[i];
    }
}

static void enter_delta(struct oracle *oracle, const struct oracle_write *write)
{
    const struct delta_shape shape = deltas[write->which_delta];
    for (unsigned i = 0; i < shape.rows; i++) {
        const unsigned number = write->numbers[i];
        oracle->present[number] = true;
        oracle->values[number] = write->values[i][0];
        oracle->places[number] = ++oracle->rows_written;
        if (shape.tagged)
            oracle->tags[number] = (uint64_t)write->tags[i];
    }
    for (unsigned i = 0; i < shape.deleted; i++)
        remove_row(oracle, write->numbers[shape.rows + i]);
}

/* An update, a delete or a merge. False for a repeat. */
static bool enter_write(struct oracle *oracle, const struct oracle_write *write)
{
    const struct request *request = &write->request;
    const bool merges = request->kind == REQUEST_LOAD;
    const struct optional position =
        merges ? request->args.load.position : request->args.write.position;
    if (position.given && oracle->position.given && position.value <= oracle->position.value)
        return false;
    if (position.given)
        oracle->position = position;
    (merges ? enter_delta : enter_batch)(oracle, write);
    displace(oracle);
    oracle->version++;
    return true;
}

static bool stamp(struct oracle *oracle, uint64_t version, uint64_t generation)
{
    if (version <= oracle->version || generation <= oracle->generation)
        return false;
    oracle->version = version;
    oracle->generation = generation;
    oracle->unstamped = false;
    return true;
}

bool oracle_enter(struct oracle *oracle, const struct oracle_write *write,
                  const struct write_result *result)
{
    const enum request_kind kind = write->request.kind;
    oracle->exists = kind != REQUEST_DROP;
    if (kind == REQUEST_DROP)
        return true;
    if (kind == REQUEST_UPDATE || kind == REQUEST_DELETE ||
        (kind == REQUEST_LOAD && write->request.args.load.merge)) {
        const bool applied = enter_write(oracle, write);
        return !result || (result->version == oracle->version && result->repeated != applied);
    }
    fill_as_loaded(oracle);
    for (unsigned i = 0; kind == REQUEST_CREATE && i < ORACLE_IDS; i++) {
        oracle->present[i] = !oracle->sparse;
        oracle->values[i] = 0;
        oracle->tags[i] = 0;
    }
    displace(oracle);
    oracle->unstamped = true;
    return !result || stamp(oracle, result->version, result->generation);
}

void oracle_run(struct oracle *oracle, enum request_kind kind, uint64_t *seed)
{
    struct oracle_write write;
    oracle_plan(oracle, kind, seed, &write);
    FIXTURE_OK(&write.request);
    ck_assert(oracle_enter(oracle, &write, &write.request.result.write));
}

static char difference[128];
#define DIFFER(...) (snprintf(difference, sizeof difference, __VA_ARGS__), difference)

static const char *compare_rows(const struct oracle *oracle, const int64_t *ids)
{
    const struct feature_args feature = {.table.name = oracle->name,
                                         .ids = vector_of(DTYPE_INT64, ids, ORACLE_IDS)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    FIXTURE_OK(&lookup);
    const float *rows = lookup.result.lookup.outputs[0].data;
    for (unsigned i = 0; i < ORACLE_IDS * ORACLE_DIM; i++)
        if (rows[i] != oracle->values[i / ORACLE_DIM])
            return DIFFER("row %u has %g, not %g", i / ORACLE_DIM, rows[i],
                          oracle->values[i / ORACLE_DIM]);
    return NULL;
}

/* A search shows which rows exist with just these tags. */
static const char *compare_tagged(const struct oracle *oracle, const int64_t *ids, uint64_t tags)
{
    const float query[ORACLE_DIM] = {0};
    struct request topk = {.kind = REQUEST_TOPK,
                           .args.topk = {.table.name = oracle->name,
                                         .k = ORACLE_IDS,
                                         .queries = vector_of(DTYPE_FLOAT32, query, ORACLE_DIM),
                                         .filter = {.all = tags, .none = ~tags}}};
    FIXTURE_OK(&topk);
    const int64_t *found = topk.result.topk.ids.data;
    const int32_t count = *(const int32_t *)topk.result.topk.counts.data;
    int32_t expected = 0;
    for (unsigned i = 0; i < ORACLE_IDS; i++) {
        if (!oracle->present[i] || oracle->tags[i] != tags)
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

const char *oracle_compare(struct oracle *oracle)
{
    const struct engine_stats stats = fixture_stats();
    const struct table_info *info = NULL;
    for (size_t i = 0; i < stats.table_count; i++)
        if (strcmp(stats.tables[i].name, oracle->name) == 0)
            info = &stats.tables[i];
    if (!info || !oracle->exists)
        return !info == !oracle->exists ? NULL : info ? "it exists" : "it does not exist";
    if (oracle->unstamped)
        stamp(oracle, info->version, info->generation);
    if (oracle->unstamped || info->version != oracle->version ||
        info->generation != oracle->generation)
        return DIFFER("it has version %" PRIu64 " and generation %" PRIu64 ", after %" PRIu64
                      " and %" PRIu64,
                      info->version, info->generation, oracle->version, oracle->generation);
    const struct optional position = positions_find(&info->positions, SOURCE);
    if (position.given != oracle->position.given || position.value != oracle->position.value)
        return DIFFER("it is at position %" PRIu64 ", not %" PRIu64, position.value,
                      oracle->position.value);
    int64_t ids[ORACLE_IDS];
    for (unsigned i = 0; i < ORACLE_IDS; i++)
        ids[i] = oracle_id(oracle, i);
    const char *found = compare_rows(oracle, ids);
    for (uint64_t tags = 0; !found && tags < ORACLE_TAGS; tags++)
        found = compare_tagged(oracle, ids, tags);
    return found;
}

void oracle_check(struct oracle *oracle)
{
    const char *found = oracle_compare(oracle);
    ck_assert_msg(!found, "table %s: %s", oracle->name, found);
}

bool oracle_check_either(struct oracle *oracle, const struct oracle_write *unanswered)
{
    if (!oracle_compare(oracle))
        return false;
    if (unanswered)
        oracle_enter(oracle, unanswered, NULL);
    oracle_check(oracle);
    return true;
}

struct engine_config oracle_config(const char *state_directory)
{
    static const char *root;
    struct engine_config config = fixture_config();
    root = files_folder();
    config.data_roots = &root;
    config.data_root_count = 1;
    config.state.directory = state_directory ? files_path(state_directory) : NULL;
    return config;
}

void oracle_restart(struct engine_config config)
{
    struct status status;
    fixture_reopen(config);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
}

size_t oracle_count_checkpoints(const char *state_directory)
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
    oracle_write_files();
}

static void teardown(void)
{
    fixture_teardown();
    files_teardown();
}

void oracle_add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
}
