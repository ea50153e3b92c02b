/* A user's table is checked against what it gave, one request at a time, before the load. */
#include <string.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/ids.h"
#include "clients/cli/loadtest/generator/target.h"

#define MOST_BYTES (UINT64_C(1) << 30)
#define READ_VALUES (UINT64_C(1) << 18) /* in one lookup */

/* The trace's ids, or else the hottest ranks. */
static int64_t *choose_ids(struct load *load, size_t *count)
{
    const struct load_plan *plan = &load->plan;
    const uint64_t most = MOST_BYTES / (plan->dim * sizeof(float) + sizeof(int64_t));
    const bool traced = plan->draw == LOAD_TRACE;
    const uint64_t drawn = traced ? plan->trace_count : MIN(plan->rows, most);
    int64_t *ids = arena_alloc(&load->arena, drawn, sizeof *ids);
    if (!ids)
        return NULL;
    for (uint64_t i = 0; i < drawn; i++)
        ids[i] = traced ? plan->trace[i] : (int64_t)zipf_id(i + 1, plan->rows);
    const size_t distinct = ids_make_set(ids, drawn);
    *count = MIN(distinct, most);
    return ids;
}

static enum status_code read_rows(struct load *load, const int64_t *ids, uint64_t count,
                                  float *rows, struct status *status)
{
    struct truth *truth = &load->tables[0].truth;
    const struct hotrow_feature feature = {.table = load->plan.table,
                                           .ids = hotrow_vector(HOTROW_INT64, ids, count)};
    const struct hotrow_lookup_args args = {.features = &feature,
                                            .feature_count = 1,
                                            .has_device = load->plan.has_device,
                                            .device = load->plan.device};
    struct hotrow_reply *reply;
    TRY(load_call(load, load->client, hotrow_lookup(load->client, &args, &reply), status));
    const struct hotrow_lookup_result *result = reply->lookup;
    const bool same = result->output_count == 1 && result->feature_count == 1 &&
                      verify_is_shaped(result->outputs, HOTROW_FLOAT32, count, truth->dim) &&
                      (truth->version == 0 || truth->version == result->versions[0]);
    if (same) {
        memcpy(rows, result->outputs[0].data, count * truth->dim * sizeof *rows);
        truth->version = result->versions[0];
        truth->copied_missing |= result->missing[0] > 0;
    }
    hotrow_reply_free(reply);
    return same ? STATUS_OK
                : load_fail(load, HOTROW_CONFLICT, status,
                            "table \"%s\" is being written, so it cannot be verified",
                            load->plan.table);
}

enum status_code copy_rows_to_check(struct load *load, struct status *status)
{
    struct truth *truth = &load->tables[0].truth;
    size_t count = 0;
    const int64_t *ids = choose_ids(load, &count);
    float *rows = arena_alloc(&load->arena, count, truth->dim * sizeof *rows);
    if (!ids || !rows)
        return load_no_memory(status, "a copy of the rows");
    const uint64_t step = MAX(MIN(READ_VALUES / truth->dim, load->hello->hello->limits->ids), 1);
    for (uint64_t first = 0; first < count; first += step) {
        TRY(read_rows(load, ids + first, MIN(step, count - first), rows + first * truth->dim,
                      status));
        TRY(load_report(load, "reading", (double)first / (double)count, status));
    }
    truth->copied_ids = ids;
    truth->copied_rows = rows;
    truth->copied_count = count;
    truth->copied_missing |= ids_find(ids, count, -1) != NULL;
    return STATUS_OK;
}
