#include "clients/cli/loadtest/generator/load.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clients/cli/loadtest/generator/cleaner.h"
#include "clients/cli/loadtest/generator/target.h"
#include "common/base/clock.h"
#include "common/base/half.h"

enum status_code load_call(struct load *load, const struct hotrow_client *client,
                           enum hotrow_code code, struct status *status)
{
    return code == HOTROW_OK ? STATUS_OK
                             : load_fail(load, code, status, "%s", hotrow_message(client));
}

enum status_code load_connect(struct load *load, struct hotrow_client **client,
                              struct status *status)
{
    const struct hotrow_options options = {.socket = load->plan.socket,
                                           .timeout_ms = load->plan.timeout_ms};
    const enum hotrow_code code = hotrow_connect(&options, client);
    if (code == HOTROW_BAD_REQUEST)
        return status_fail(status, STATUS_BAD_REQUEST, "%s", hotrow_message(*client));
    return load_call(load, *client, code, status);
}

enum status_code load_report(struct load *load, const char *stage, double done,
                             struct status *status)
{
    const uint64_t now = clock_ns();
    if (!load->plan.progress || now - load->progress_ns < LOAD_PROGRESS_NS)
        return STATUS_OK;
    load->progress_ns = now;
    if (load->plan.progress(load->plan.context, &(struct load_stage){.stage = stage, .done = done}))
        return STATUS_OK;
    return load_fail(load, HOTROW_UNAVAILABLE, status, "interrupted while %s", stage);
}

void load_narrow(const float *from, uint64_t count, enum hotrow_dtype dtype, void *to)
{
    uint16_t *halves = to;
    if (dtype == HOTROW_FLOAT32)
        memcpy(to, from, count * sizeof *from);
    else
        for (uint64_t i = 0; i < count; i++)
            halves[i] =
                dtype == HOTROW_FLOAT16 ? float16_narrow(from[i]) : bfloat16_narrow(from[i]);
}

enum status_code load_open(const struct load_plan *plan, struct load **load, struct status *status)
{
    struct load *fresh = calloc(1, sizeof *fresh);
    *load = fresh;
    if (!fresh)
        return load_no_memory(status, "a load");
    fresh->plan = *plan;
    fresh->target = plan->redis ? &target_redis : &target_daemon;
    snprintf(fresh->tag, sizeof fresh->tag, "%08" PRIx32,
             (uint32_t)mix_u64(clock_ns() ^ (uint64_t)getpid() << 40));
    TRY(plan_settle(&fresh->plan, status));
    return fresh->target->prepare(fresh, status);
}

const struct load_plan *load_settled_plan(const struct load *load)
{
    return &load->plan;
}

void load_set_cache_rows(struct load *load, uint64_t cache_rows)
{
    load->plan.options.cache_rows = cache_rows;
}

enum hotrow_code load_call_code(const struct load *load)
{
    return load ? load->call_code : HOTROW_OK;
}

const struct hotrow_hello_result *load_daemon(const struct load *load)
{
    return load->hello ? load->hello->hello : NULL;
}

enum status_code load_close(struct load *load, struct status *status)
{
    if (!load)
        return STATUS_OK;
    const enum status_code code =
        load->tables[0].made ? load->target->clean(load, status) : STATUS_OK;
    cleaner_finish(load, code == STATUS_OK);
    hotrow_reply_free(load->hello);
    hotrow_reply_free(load->listing);
    hotrow_close(load->client);
    arena_clear(&load->arena);
    free(load);
    return code;
}
