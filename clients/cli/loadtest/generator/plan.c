/* Defaults and checks of a plan and of a pace, and the sizes that follow from them. */
#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/ids.h"
#include "clients/cli/loadtest/generator/internal.h"
#include "kernels/row_types.h"

#define MOST_IDS (UINT64_C(1) << 28)
#define MOST_ROWS (UINT64_C(1) << 40)
#define MOST_CONNECTIONS 65536
#define MOST_DEPTH 65536
#define MOST_EXPONENT 10

#define refuse(...) status_fail(status, STATUS_BAD_REQUEST, __VA_ARGS__)
#define DEFAULT(field, value) ((field) = (field) ? (field) : (value))

const char *const load_kind_names[] = {"lookup", "prefetch", "update", "topk", "ticket", NULL};
const char *const load_memory_names[] = {"inline", "host", "gpu", NULL};
const char *const load_draw_names[] = {"uniform", "zipf", "dlrm", "trace", NULL};

static enum status_code check_most(const char *name, uint64_t value, uint64_t most,
                                   struct status *status)
{
    return value <= most ? STATUS_OK
                         : refuse("%s is %" PRIu64 "; the most is %" PRIu64, name, value, most);
}

static enum status_code check_sizes(const struct load_plan *plan, struct status *status)
{
    TRY(check_most("rows", plan->rows, MOST_ROWS, status));
    TRY(check_most("dim", plan->dim, LIMIT_DIM, status));
    TRY(check_most("ids", plan->ids, MOST_IDS, status));
    TRY(check_most("k", plan->k, UINT64_C(1) << 24, status));
    TRY(check_most("queries", plan->queries, UINT64_C(1) << 16, status));
    if (plan->bag && plan->ids % plan->bag)
        return refuse("%" PRIu64 " ids do not make whole bags of %" PRIu32, plan->ids, plan->bag);
    if (!(plan->exponent > 0 && plan->exponent <= MOST_EXPONENT))
        return refuse("the exponent must be above 0 and at most %d, not %g", MOST_EXPONENT,
                      plan->exponent);
    return STATUS_OK;
}

bool load_replays_once(const struct load_plan *plan)
{
    const uint32_t *mix = plan->mix;
    const bool takes_ids = mix[LOAD_LOOKUP] || mix[LOAD_PREFETCH] || mix[LOAD_UPDATE];
    return plan->draw == LOAD_TRACE && !plan->loop && takes_ids;
}

static enum status_code check_choices(const struct load_plan *plan, struct status *status)
{
    const bool updates = plan->mix[LOAD_UPDATE] > 0;
    if (plan->table && updates && !plan->overwrite)
        return refuse("updates would replace rows of \"%s\" with generated values for good; allow "
                      "that with --overwrite, or name no table",
                      plan->table);
    if (plan->table && updates && plan->verify)
        return refuse("updates can be verified only on a generated table; name none");
    if (plan->draw == LOAD_DLRM && (plan->table || plan->bag))
        return refuse("the dlrm distribution has tables and bags of its own");
    if (plan->draw == LOAD_TRACE && plan->trace_count == 0)
        return refuse("the trace has no ids");
    if (load_replays_once(plan) && plan->trace_count < plan->bag)
        return refuse("the trace's %zu ids do not fill a bag of %" PRIu32, plan->trace_count,
                      plan->bag);
    if (plan->redis && (updates || plan->mix[LOAD_PREFETCH] || plan->mix[LOAD_TOPK]))
        return refuse("Redis is a baseline for lookups only");
    return STATUS_OK;
}

enum status_code plan_settle(struct load_plan *plan, struct status *status)
{
    DEFAULT(plan->timeout_ms, 30000);
    DEFAULT(plan->rows, 1000000);
    DEFAULT(plan->dim, 128);
    DEFAULT(plan->options.row_type, "float16");
    DEFAULT(plan->ids, 256);
    DEFAULT(plan->k, 10);
    DEFAULT(plan->queries, 1);
    DEFAULT(plan->exponent, 1.05);
    if (!plan->mix[LOAD_PREFETCH] && !plan->mix[LOAD_UPDATE] && !plan->mix[LOAD_TOPK])
        DEFAULT(plan->mix[LOAD_LOOKUP], 1);
    if (plan->redis)
        plan->table = NULL;
    TRY(check_sizes(plan, status));
    return check_choices(plan, status);
}

static enum status_code choose_dtype(struct load *load, struct status *status)
{
    static const char *const names[] = {
        [HOTROW_FLOAT32] = "float32", [HOTROW_FLOAT16] = "float16", [HOTROW_BFLOAT16] = "bfloat16"};
    struct load_plan *plan = &load->plan;
    for (enum hotrow_dtype dtype = 0; dtype <= HOTROW_BFLOAT16; dtype++)
        if (strcmp(plan->dtype ? plan->dtype : plan->options.row_type, names[dtype]) == 0)
            load->dtype = dtype;
    if (plan->dtype && strcmp(plan->dtype, names[load->dtype]) != 0)
        return refuse("dtype must be float32, float16 or bfloat16, not \"%s\"", plan->dtype);
    plan->dtype = names[load->dtype];
    load->row_bytes = plan->dim * (load->dtype == HOTROW_FLOAT32 ? 4 : 2);
    return STATUS_OK;
}

/* A generated table has one row for each of the trace's ids. */
static enum status_code renumber_trace(struct load *load, struct status *status)
{
    struct load_plan *plan = &load->plan;
    int64_t *ids = arena_alloc(&load->arena, plan->trace_count, sizeof *ids);
    if (!ids)
        return load_no_memory(status, "the trace");
    memcpy(ids, plan->trace, plan->trace_count * sizeof *ids);
    plan->rows = ids_make_dense(ids, plan->trace_count);
    load->trace = ids;
    return plan->rows ? STATUS_OK : load_no_memory(status, "the trace");
}

static enum status_code lay_out_table(struct load *load, uint32_t index, struct status *status)
{
    const struct load_plan *plan = &load->plan;
    const bool dlrm = plan->draw == LOAD_DLRM;
    struct load_table *table = &load->tables[index];
    if (plan->table)
        snprintf(table->name, sizeof table->name, "%s", plan->table);
    else
        snprintf(table->name, sizeof table->name, LOAD_PREFIX "/%s/%" PRIu32, load->tag, index);
    table->rows = dlrm ? MIN(dlrm_table_rows[index], plan->rows) : plan->rows;
    table->bag = dlrm ? dlrm_bag_ids[index] : plan->bag;
    table->id_count = load->output_rows * MAX(table->bag, 1);
    table->first_id = load->lookup_ids;
    load->lookup_ids += table->id_count;
    table->truth.dim = plan->dim;
    table->truth.salt = mix_u64(index + 1);
    _Static_assert(ROW_TYPE_COUNT == 6, "a row type must hold the truth, or verify.c allow for it");
    table->truth.quantised = strncmp(plan->options.row_type, "int", 3) == 0;
    if ((dlrm || plan->draw == LOAD_ZIPF) &&
        !zipf_init(&table->zipf, table->rows, plan->exponent, &load->arena))
        return load_no_memory(status, "the distribution");
    return STATUS_OK;
}

enum status_code plan_lay_out(struct load *load, struct status *status)
{
    const struct load_plan *plan = &load->plan;
    TRY(choose_dtype(load, status));
    load->trace = plan->trace;
    load->trace_end = load_replays_once(plan)
                          ? plan->trace_count - plan->trace_count % MAX(plan->bag, 1)
                          : UINT64_MAX;
    if (plan->draw == LOAD_TRACE && !plan->table)
        TRY(renumber_trace(load, status));
    load->output_rows = plan->ids / MAX(plan->bag, 1);
    load->table_count = plan->draw == LOAD_DLRM ? DLRM_TABLES : 1;
    for (uint32_t index = 0; index < load->table_count; index++)
        TRY(lay_out_table(load, index, status));
    TRY(check_most("the number of ids in a request", load->lookup_ids, MOST_IDS, status));
    if (!plan->verify || !plan->mix[LOAD_UPDATE])
        return STATUS_OK;
    struct load_table *table = &load->tables[0];
    table->truth.rows = arena_zeroed(&load->arena, table->rows, sizeof *table->truth.rows);
    return table->truth.rows ? STATUS_OK : load_no_memory(status, "the record of updates");
}

static uint32_t default_threads(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? MAX(CPU_COUNT(&allowed) / 3, 1)
                                                               : 1;
}

enum status_code load_settle_pace(struct load_pace *pace, struct status *status)
{
    DEFAULT(pace->connections, 1);
    DEFAULT(pace->depth, pace->rate > 0 ? LOAD_OPEN_DEPTH : 1);
    DEFAULT(pace->threads, default_threads());
    DEFAULT(pace->seconds, 1);
    pace->threads = MIN(pace->threads, pace->connections);
    TRY(check_most("connections", pace->connections, MOST_CONNECTIONS, status));
    TRY(check_most("depth", pace->depth, MOST_DEPTH, status));
    if (pace->rate != 0 && !(pace->rate >= 0.001 && pace->rate <= LOAD_MOST_RATE))
        return refuse("the rate must be from 0.001 to %.0f, not %g", LOAD_MOST_RATE, pace->rate);
    if (!(pace->seconds >= 0.001 && pace->seconds <= LOAD_MOST_SECONDS))
        return refuse("the duration must be from 0.001 to %.0f seconds, not %g", LOAD_MOST_SECONDS,
                      pace->seconds);
    if (!(pace->warmup_seconds >= 0 && pace->warmup_seconds <= LOAD_MOST_SECONDS))
        return refuse("the warm-up must be from 0 to %.0f seconds, not %g", LOAD_MOST_SECONDS,
                      pace->warmup_seconds);
    return STATUS_OK;
}
