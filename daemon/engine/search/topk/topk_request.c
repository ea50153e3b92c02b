#include "daemon/engine/search/topk/topk_request.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/engine/keys.h"
#include "kernels/score_key.h"

#define PIECE_VALUES 65536

static enum status_code check_numbers(const struct topk_args *args, const struct limits *limits,
                                      struct status *status)
{
    const uint64_t queries = max_u64(topk_query_count(args), topk_vector_count(args));
    if (args->has_threshold && isnan(args->threshold))
        return status_fail(status, STATUS_BAD_REQUEST, "threshold is NaN, but must be a number");
    if (queries > limits->ids)
        return status_fail(status, STATUS_TOO_LARGE,
                           "the request has %" PRIu64 " queries, but the limit is %" PRIu64,
                           queries, limits->ids);
    return STATUS_OK;
}

static enum status_code check_queries(const struct topk_args *args, const struct table *table,
                                      struct status *status)
{
    const struct tensor *queries = &args->queries;
    if (tensor_given(queries) && tensor_given(&args->query_ids))
        return status_fail(status, STATUS_BAD_REQUEST, "queries and query_ids exclude each other");
    if (tensor_given(&args->query_ids))
        return staging_check_integers(&args->query_ids, "query_ids", status);
    if (!tensor_given(queries))
        return status_fail(status, STATUS_BAD_REQUEST, "queries or query_ids is required");
    if (args->query_table)
        return status_fail(status, STATUS_BAD_REQUEST, "query_table goes only with query_ids");
    if (queries->shape[queries->rank - 1] != table->host.format.dim)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "queries has dim %" PRIu64 ", but table \"%s\" has dim %u",
                           queries->shape[queries->rank - 1], table->name, table->host.format.dim);
    return STATUS_OK;
}

/* Zeros have no bound under cosine. Under dot, all else reaches infinity with some row. */
void topk_write_stand_in(enum metric metric, uint32_t dim, float *vector)
{
    memset(vector, 0, dim * sizeof *vector);
    vector[0] = metric == METRIC_COSINE ? 1 : 0;
}

struct row_decoding {
    const struct topk *topk;
    const struct host_tier *host;
};

static void decode_rows_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct row_decoding *job = context;
    const struct topk *topk = job->topk;
    const struct row_format format = job->host->format;
    for (uint64_t i = begin; i < end; i++) {
        float *vector = (float *)topk->vectors + i * format.dim;
        const uint8_t *row = topk->unread.table ? topk->unread.rows + i * format.stride : NULL;
        if (!row) {
            const uint64_t id = (uint64_t)tensor_integer(&topk->query_ids, i);
            const uint64_t number = host_tier_find(job->host, id);
            topk->rowless[i] = number == ROW_NONE;
            row = topk->rowless[i] ? NULL : host_tier_row(job->host, number);
        }
        if (topk->rowless[i])
            topk_write_stand_in(topk_args_of(topk)->metric, format.dim, vector);
        else
            row_decode(format, row, vector);
    }
}

/* The query's first vector that is a row or was given, or else where its vectors end. */
static uint64_t first_true_vector(const struct topk *topk, uint64_t query)
{
    const uint64_t end = options_first_vector(&topk->options, query + 1);
    uint64_t vector = options_first_vector(&topk->options, query);
    while (vector < end && topk->rowless && topk->rowless[vector])
        vector++;
    return vector;
}

static bool has_vector(const struct topk *topk, uint64_t query)
{
    return first_true_vector(topk, query) < options_first_vector(&topk->options, query + 1);
}

/* In a query of several vectors, an id without a row repeats one that has a row. */
static void replace_stand_ins(const struct topk *topk, float *vectors, uint32_t dim)
{
    const uint64_t *offsets = topk->options.offsets;
    for (uint64_t query = 0; offsets && query < topk->query_count; query++) {
        const uint64_t model = first_true_vector(topk, query);
        for (uint64_t i = offsets[query]; model < offsets[query + 1] && i < offsets[query + 1]; i++)
            if (topk->rowless[i])
                memcpy(vectors + i * dim, vectors + model * dim, dim * sizeof *vectors);
    }
}

static void decode_rows(const struct topk *topk, const struct table *source)
{
    const uint32_t dim = source->host.format.dim;
    workers_run(topk->staging.lane->device->backend->workers, topk->vector_count,
                PIECE_VALUES / dim, decode_rows_task, &(struct row_decoding){topk, &source->host});
    replace_stand_ins(topk, (float *)topk->vectors, dim);
}

static enum status_code list_unread(struct topk *topk, const struct table *source)
{
    struct unread_queries *unread = &topk->unread;
    const uint64_t stride = source->host.format.stride;
    unread->places = staging_take(&topk->staging, MEMORY_PINNED,
                                  topk->vector_count * (sizeof *unread->places + stride));
    if (!unread->places)
        return topk->staging.request->status.code;
    unread->rows = (uint8_t *)(unread->places + topk->vector_count);
    for (uint64_t i = 0; i < topk->vector_count; i++) {
        const uint64_t id = (uint64_t)tensor_integer(&topk->query_ids, i);
        const uint64_t number = host_tier_find(&source->host, id);
        topk->rowless[i] = number == ROW_NONE;
        if (number != ROW_NONE)
            unread->places[unread->count++] =
                (struct row_place){number, id, unread->rows + i * stride};
    }
    unread->table = source;
    source->home->reading->pin(source, &unread->pin, false);
    return STATUS_OK;
}

/* Needs one of the source's locks. Rows that are not at hand are left for topk_read_queries(). */
static enum status_code find_query_rows(struct topk *topk, const struct table *source)
{
    struct staging *staging = &topk->staging;
    const uint32_t dim = source->host.format.dim;
    TRY(table_check_alive(source, &staging->request->status));
    TRY(keys_to_ids(staging, source, &topk->query_ids));
    topk->vectors = staging_take(staging, MEMORY_PINNED, topk->vector_count * dim * sizeof(float));
    topk->rowless =
        topk->vectors ? staging_host_alloc(staging, topk->vector_count, sizeof(bool)) : NULL;
    if (!topk->rowless)
        return staging->request->status.code;
    if (!table_has_rows_at_hand(source))
        return list_unread(topk, source);
    decode_rows(topk, source);
    return STATUS_OK;
}

void topk_read_queries(struct topk *topk)
{
    struct unread_queries *unread = &topk->unread;
    const struct table *source = unread->table;
    if (!source)
        return;
    if (source->home->reading->read(source, &unread->pin, unread->places, unread->count,
                                    &topk->staging.request->status) == STATUS_OK)
        decode_rows(topk, source);
    source->home->reading->unpin(source, &unread->pin);
    unread->table = NULL;
}

static enum status_code read_other_table(struct topk *topk, struct table *source)
{
    const struct table *table = topk->table;
    if (source->host.format.dim != table->host.format.dim)
        return status_fail(&topk->staging.request->status, STATUS_BAD_REQUEST,
                           "table \"%s\" has dim %u, but table \"%s\" has dim %u", source->name,
                           source->host.format.dim, table->name, table->host.format.dim);
    table_read_lock(source, TABLE_SLOW);
    find_query_rows(topk, source);
    table_read_unlock(source, TABLE_SLOW);
    topk_read_queries(topk);
    return topk->staging.request->status.code;
}

/* Rows of the searched table itself are read later, from the version that is searched. */
static enum status_code stage_query_ids(struct topk *topk, struct table *source)
{
    struct staging *staging = &topk->staging;
    struct status *status = &staging->request->status;
    const struct topk_args *args = topk_args_of(topk);
    const uint64_t bytes = topk->vector_count * topk->table->host.format.dim * sizeof(float);
    if (bytes > staging->lane->limits->message_bytes)
        return status_fail(status, STATUS_TOO_LARGE,
                           "query_ids stands for %" PRIu64
                           " bytes of queries, but the limit is %" PRIu64,
                           bytes, staging->lane->limits->message_bytes);
    TRY(keys_check(source ? source : topk->table, &args->query_ids, "query_ids", status));
    TRY(staging_to_host(staging, &args->query_ids, &topk->query_ids));
    if (source && read_other_table(topk, source) != STATUS_OK)
        return status_prefix(status, "query_table: ");
    return STATUS_OK;
}

/* The position that float32 cannot hold, or -1. Beside an element of its normal range, what smaller
 * ones lose is no more than that one's rounding. */
static int32_t find_beyond_float32(const struct tensor *queries, uint64_t query, uint32_t dim)
{
    int32_t rounded = -1;
    bool has_normal = false;
    for (uint32_t i = 0; i < dim; i++) {
        const double value = tensor_real(queries, query * dim + i);
        if (isfinite(value) && isinf((float)value))
            return (int32_t)i;
        if (isnan(value) || fabs(value) >= FLT_MIN)
            has_normal = true;
        else if (rounded < 0 && (float)value != value)
            rounded = (int32_t)i;
    }
    return has_normal ? -1 : rounded;
}

static enum status_code check_float64_queries(struct topk *topk)
{
    const uint32_t dim = topk->table->host.format.dim;
    struct tensor queries;
    TRY(staging_to_host(&topk->staging, &topk_args_of(topk)->queries, &queries));
    for (uint64_t query = 0; query < topk->vector_count; query++) {
        const int32_t column = find_beyond_float32(&queries, query, dim);
        if (column < 0)
            continue;
        const double value = tensor_real(&queries, query * dim + (uint32_t)column);
        return status_fail(&topk->staging.request->status, STATUS_BAD_REQUEST,
                           "queries[%" PRIu64 "][%d] is %g, %s for float32", query, column, value,
                           fabs(value) > 1 ? "which is too large"
                                           : "and the whole query is too small");
    }
    return STATUS_OK;
}

/* 16-bit queries on the device stay there: an aligned copy is gathered as if it were a table. */
static enum status_code stage_queries(struct topk *topk)
{
    struct staging *staging = &topk->staging;
    const struct tensor *queries = &topk_args_of(topk)->queries;
    const uint32_t count = (uint32_t)topk->vector_count;
    const uint32_t dim = topk->table->host.format.dim;
    if (queries->dtype == DTYPE_FLOAT64)
        TRY(check_float64_queries(topk));
    if (queries->memory != MEMORY_DEVICE && count > TOPK_RING_QUERIES && !topk->options.offsets) {
        topk->vectors = topk->ring =
            staging_take(staging, MEMORY_PINNED, sizeof(float) * dim * TOPK_RING_QUERIES);
        return topk->ring ? STATUS_OK : staging->request->status.code;
    }
    if (queries->memory != MEMORY_DEVICE || dtype_size(queries->dtype) != 2 || count == 0)
        return staging_floats(staging, queries, &topk->vectors);
    uint8_t *rows = staging_take(staging, MEMORY_DEVICE, tensor_bytes(queries));
    float *vectors = rows ? staging_take(staging, MEMORY_DEVICE, 2 * tensor_bytes(queries)) : NULL;
    uint32_t *ids = vectors ? staging_take(staging, MEMORY_PINNED, count * sizeof *ids) : NULL;
    if (!ids)
        return staging->request->status.code;
    for (uint32_t i = 0; i < count; i++)
        ids[i] = i;
    const enum row_type type = queries->dtype == DTYPE_FLOAT16 ? ROW_FLOAT16 : ROW_BFLOAT16;
    const struct gather_feature widening = {
        .table = {.format = row_format_of(type, dim),
                  .id_count = count,
                  .rows = rows,
                  .row_count = count},
        .ids = {ids, count, sizeof *ids},
        .out = vectors,
        .out_stride = dim,
        .out_dtype = DTYPE_FLOAT32,
    };
    staging->lane->ops->copy(staging->lane->stream, rows, queries->data, tensor_bytes(queries));
    staging->lane->ops->gather(staging->lane->stream, &widening, 1);
    topk->vectors = vectors;
    return STATUS_OK;
}

/* A cached table's tags and deleted rows are known only to the host, so its candidates are sifted
 * there. Kernels then read just the rows that are left. */
static enum status_code stage_lists(struct topk *topk)
{
    const struct topk_args *args = topk_args_of(topk);
    const bool resolves = topk->table->host.sparse || !table_has_rows_at_hand(topk->table);
    struct status *status = &topk->staging.request->status;
    TRY(keys_check(topk->table, &args->exclude.ids, "exclude.ids", status));
    TRY(keys_check(topk->table, &args->candidates.ids, "candidates.ids", status));
    TRY(row_lists_stage(&topk->staging, &args->exclude, "exclude", topk->query_count, resolves,
                        &topk->exclude));
    TRY(row_lists_stage(&topk->staging, &args->candidates, "candidates", topk->query_count,
                        resolves || topk->table->cached, &topk->candidates));
    topk->filter = topk->candidates.resolves ? (struct tag_filter){0} : args->filter;
    return STATUS_OK;
}

static enum status_code stage_stand_in(struct topk *topk)
{
    const uint32_t dim = topk->table->host.format.dim;
    float *stand_in = staging_take(&topk->staging, MEMORY_PINNED, dim * sizeof *stand_in);
    if (!stand_in)
        return topk->staging.request->status.code;
    topk_write_stand_in(topk_args_of(topk)->metric, dim, stand_in);
    topk->stand_in = stand_in;
    return STATUS_OK;
}

enum status_code topk_prepare(struct topk *topk, struct table *source)
{
    const struct topk_args *args = topk_args_of(topk);
    struct status *status = &topk->staging.request->status;
    TRY(check_queries(args, topk->table, status));
    TRY(ranked_check_k(&topk->staging, args->k));
    TRY(check_numbers(args, topk->staging.lane->limits, status));
    TRY(options_prepare(&topk->staging, topk->table, &topk->options));
    topk->query_count = topk_query_count(args);
    topk->vector_count = topk_vector_count(args);
    if (topk->options.offsets)
        TRY(stage_stand_in(topk));
    TRY(ranked_count(&topk->staging, topk->query_count, (uint64_t)args->k));
    TRY(stage_lists(topk));
    if (tensor_given(&args->query_ids))
        TRY(stage_query_ids(topk, source));
    else
        TRY(stage_queries(topk));
    return ranked_place(&topk->staging, &topk->targets);
}

enum status_code topk_bind(struct topk *topk)
{
    const struct table *table = topk->table;
    TRY(table_check_alive(table, &topk->staging.request->status));
    topk->staging.request->result.topk.version = table->version;
    TRY(keys_to_ids(&topk->staging, table, &topk->exclude.ids));
    TRY(keys_to_ids(&topk->staging, table, &topk->candidates.ids));
    if (tensor_given(&topk->query_ids) && !topk->rowless)
        return find_query_rows(topk, table);
    return STATUS_OK;
}

bool topk_fill_lists(struct topk *topk, struct reader *reader)
{
    if (topk_failed(topk) || reader_catch_up(reader, &topk->staging.request->status) != STATUS_OK)
        return true;
    return options_compile(&topk->staging, &reader->view, &topk->options) &&
           row_lists_fill(&topk->exclude, reader, (struct tag_filter){0}) &&
           row_lists_fill(&topk->candidates, reader, topk_args_of(topk)->filter);
}

static uint64_t offset_of(const struct topk *topk, uint64_t vector)
{
    return (topk->ring ? vector % TOPK_RING_QUERIES : vector) * topk->table->host.format.dim;
}

struct vector_staging {
    const struct topk *topk;
    uint64_t first;
};

static void stage_vectors_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct vector_staging *job = context;
    const uint32_t dim = job->topk->table->host.format.dim;
    for (uint64_t query = job->first + begin; query < job->first + end; query++)
        tensor_read_floats(&topk_args_of(job->topk)->queries, query * dim, dim,
                           job->topk->ring + offset_of(job->topk, query));
}

void topk_stage_vectors(const struct topk *topk, uint64_t first, uint64_t count)
{
    if (topk->ring)
        workers_run(topk->staging.lane->device->backend->workers, count,
                    PIECE_VALUES / topk->table->host.format.dim, stage_vectors_task,
                    &(struct vector_staging){topk, first});
}

/* A query without a vector has a stand-in. */
static float threshold_of(const struct topk *topk, uint64_t query)
{
    const struct topk_args *args = topk_args_of(topk);
    const float worst = score_worst(args->metric != METRIC_L2);
    if (!has_vector(topk, query))
        return -worst;
    return args->has_threshold ? (float)args->threshold : worst;
}

struct search_query topk_query(const struct topk *topk, uint64_t query)
{
    const uint32_t k = (uint32_t)topk_args_of(topk)->k;
    const uint64_t first = options_first_vector(&topk->options, query);
    const bool empty = first == options_first_vector(&topk->options, query + 1);
    return (struct search_query){
        .vector = empty ? topk->stand_in : topk->vectors + offset_of(topk, first),
        .k = k,
        .threshold = threshold_of(topk, query),
        .filter = topk->filter,
        .exclude = row_lists_at(&topk->exclude, query),
        .candidates = row_lists_at(&topk->candidates, query),
        .numbers = topk->targets.ids + query * k,
        .scores = topk->targets.scores + query * k,
        .count = topk->targets.counts + query,
    };
}

struct search_options topk_query_options(const struct topk *topk, uint64_t query)
{
    return has_vector(topk, query) ? options_at(&topk->options, topk_args_of(topk), query)
                                   : (struct search_options){.vector_count = 1};
}

void topk_refuse_nan(struct topk *topk, uint64_t query)
{
    struct status *status = &topk->staging.request->status;
    const uint32_t dim = topk->table->host.format.dim;
    const uint64_t first = first_true_vector(topk, query);
    const uint64_t count = (options_first_vector(&topk->options, query + 1) - first) * dim;
    struct tensor values = {.dtype = DTYPE_FLOAT32,
                            .memory = MEMORY_DEVICE,
                            .rank = 1,
                            .shape = {count},
                            .data = (void *)(topk->vectors + offset_of(topk, first))};
    if (staging_to_host(&topk->staging, &values, &values) != STATUS_OK)
        return;
    uint64_t at = 0;
    while (at + 1 < count && !isnan(tensor_real(&values, at)))
        at++;
    const uint64_t vector = first + at / dim;
    const unsigned column = (unsigned)(at % dim);
    if (topk->rowless)
        status_set(status, STATUS_BAD_REQUEST,
                   "query_ids[%" PRIu64 "] is %" PRId64 ", whose row has a NaN at position %u",
                   vector, tensor_integer(&topk->query_ids, vector), column);
    else
        status_set(status, STATUS_BAD_REQUEST, "queries[%" PRIu64 "][%u] is NaN", vector, column);
}

void topk_finish(struct topk *topk)
{
    struct request *request = topk->staging.request;
    struct lane *lane = topk->staging.lane;
    if (topk_failed(topk)) /* Its queries may still be on their way. */
        lane->ops->wait(lane->stream, &(struct status){0});
    else
        ranked_deliver(&topk->staging, topk->targets);
    lease_end(&topk->staging.lease);
    table_let_go(topk->table);
    request_finish(request, request->status.code);
}
