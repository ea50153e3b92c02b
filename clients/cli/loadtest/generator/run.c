/* One run: connects, starts the threads, reports their progress, and adds up their results. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/worker.h"
#include "common/base/clock.h"

#define START_DELAY_NS 2000000 /* for the threads to start, so that no request begins late */
#define LAST_SLEEP_NS 2000000

struct crew {
    struct run run;
    struct link *links;
    struct pollfd *watched;
    struct worker *workers;
    uint32_t started;
    struct load_counters before;
    bool interrupted;
};

/* A link's ids depend on the seed, its number and the number of runs before, and on nothing else.
 */
static enum status_code connect_link(struct crew *crew, uint32_t index, struct status *status)
{
    struct load *load = crew->run.load;
    struct link *link = &crew->links[index];
    uint64_t random = mix_u64(mix_u64(load->plan.seed) + (load->runs << 32) + index);
    *link = (struct link){.load = load, .depth = crew->run.pace.depth};
    link->id_random = random_next(&random);
    link->kind_random = random_next(&random);
    link->gap_random = random_next(&random);
    link->query_random = random_next(&random);
    TAILQ_INIT(&link->free);
    TAILQ_INIT(&link->open);
    worker_schedule(&crew->run, link, index);
    return load->target->connect(link, status);
}

static enum status_code assemble(struct crew *crew, struct status *status)
{
    const struct load_pace *pace = &crew->run.pace;
    crew->links = calloc(pace->connections, sizeof *crew->links);
    crew->watched = calloc(pace->connections, sizeof *crew->watched);
    crew->workers = calloc(pace->threads, sizeof *crew->workers);
    if (!crew->links || !crew->watched || !crew->workers)
        return load_no_memory(status, "the connections");
    for (uint32_t i = 0; i < pace->connections; i++)
        TRY(connect_link(crew, i, status));
    for (uint32_t i = 0; i < pace->threads; i++) {
        struct worker *worker = &crew->workers[i];
        const uint64_t first = (uint64_t)i * pace->connections / pace->threads;
        worker->run = &crew->run;
        worker->links = crew->links + first;
        worker->watched = crew->watched + first;
        worker->link_count =
            (uint32_t)((i + UINT64_C(1)) * pace->connections / pace->threads - first);
        if (!verify_open(&worker->verifier, crew->run.load, &worker->result))
            return load_no_memory(status, "verifying");
    }
    return STATUS_OK;
}

static void disband(struct crew *crew)
{
    for (uint32_t i = 0; crew->links && i < crew->run.pace.connections && crew->links[i].load;
         i++) {
        crew->run.load->target->disconnect(&crew->links[i]);
        free(crew->links[i].slots);
    }
    for (uint32_t i = 0; crew->workers && i < crew->run.pace.threads; i++)
        verify_close(&crew->workers[i].verifier);
    free(crew->links);
    free(crew->watched);
    free(crew->workers);
}

static enum status_code count(struct load *load, struct load_counters *counters,
                              struct status *status)
{
    return load->target->count ? load->target->count(load, counters, status) : STATUS_OK;
}

static enum status_code start(struct crew *crew, struct status *status)
{
    struct run *run = &crew->run;
    TRY(count(run->load, &crew->before, status));
    run->start_ns = clock_ns() + (run->pace.rate > 0 ? START_DELAY_NS : 0);
    run->measure_ns = run->start_ns + (uint64_t)(run->pace.warmup_seconds * 1e9);
    run->end_ns = run->measure_ns + (uint64_t)(run->pace.seconds * 1e9);
    run->running = run->pace.threads;
    for (; crew->started < run->pace.threads; crew->started++) {
        struct worker *worker = &crew->workers[crew->started];
        const int error = pthread_create(&worker->thread, NULL, worker_main, worker);
        if (error)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot start a thread: %s",
                               strerror(error));
    }
    return STATUS_OK;
}

static struct load_stage take_progress(struct crew *crew, uint64_t last, uint64_t now)
{
    const struct run *run = &crew->run;
    const bool warming = now < run->measure_ns;
    const double from = (double)(warming ? run->start_ns : run->measure_ns);
    const double to = (double)(warming ? run->measure_ns : run->end_ns);
    struct load_stage progress = {.stage = warming ? "warming up" : "measuring",
                                  .done = MIN(((double)now - from) / MAX(to - from, 1), 1)};
    if (!warming && load_replays_once(&run->load->plan)) {
        const double replayed = (double)run->load->trace_position / (double)run->load->trace_end;
        progress.done = MIN(MAX(progress.done, replayed), 1);
    }
    double replies = 0;
    for (uint32_t i = 0; i < crew->started; i++) {
        struct worker_live *live = &crew->workers[i].live;
        const double max_us = (double)atomic_exchange(&live->max_ns, 0) / 1000;
        replies += (double)atomic_exchange(&live->replies, 0);
        progress.mean_us += (double)atomic_exchange(&live->total_ns, 0) / 1000;
        progress.max_us = MAX(progress.max_us, max_us);
    }
    progress.mean_us /= MAX(replies, 1);
    progress.throughput = replies * 1e9 / (double)(now - last);
    return progress;
}

static void report(struct crew *crew, uint64_t last, uint64_t now)
{
    const struct load_plan *plan = &crew->run.load->plan;
    const struct load_stage progress = take_progress(crew, last, now);
    if (plan->progress && !plan->progress(plan->context, &progress) && !crew->interrupted) {
        crew->interrupted = true;
        crew->run.end_ns = MIN(now, crew->run.end_ns);
    }
}

static enum status_code supervise(struct crew *crew, struct status *status)
{
    struct run *run = &crew->run;
    bool warming = run->measure_ns > run->start_ns;
    uint64_t last = run->start_ns;
    for (uint64_t now = clock_ns(); run->running > 0; now = clock_ns()) {
        if (warming && now >= run->measure_ns) {
            warming = false;
            TRY(count(run->load, &crew->before, status));
        }
        if (now >= last + LOAD_PROGRESS_NS) {
            report(crew, last, now);
            last = now;
        }
        const uint64_t turn = warming ? MIN(run->measure_ns, run->end_ns) : run->end_ns;
        const uint64_t wake = MIN(last + LOAD_PROGRESS_NS, turn > now ? turn : now + LAST_SLEEP_NS);
        nanosleep(&(struct timespec){0, (long)(wake - now)}, NULL);
    }
    return STATUS_OK;
}

static void add_totals(struct load_totals *totals, const struct load_totals *other)
{
    histogram_merge(&totals->latency, &other->latency);
    totals->errors += other->errors;
}

static void add_worker(struct load_result *result, const struct worker *worker)
{
    const struct load_result *part = &worker->result;
    const double per_second = result->seconds > 0 ? 1 / result->seconds : 0;
    add_totals(&result->all, &part->all);
    for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++)
        add_totals(&result->kinds[kind], &part->kinds[kind]);
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++)
        add_totals(&result->all, &part->kinds[kind]);
    result->all.errors += part->kinds[LOAD_TICKET].errors;
    histogram_merge(&result->lag, &part->lag);
    result->throughput += (double)worker->replies * per_second;
    result->ids_per_second += (double)worker->ids * per_second;
    result->bytes_per_second += (double)worker->bytes * per_second;
    result->busy = MAX(result->busy, part->busy);
    result->sent_ids += part->sent_ids;
    result->unsent += part->unsent;
    result->checked += part->checked;
    result->unchecked += part->unchecked;
    result->wrong += part->wrong;
    if (!result->first_error[0])
        memcpy(result->first_error, part->first_error, sizeof result->first_error);
    if (!result->first_wrong[0])
        memcpy(result->first_wrong, part->first_wrong, sizeof result->first_wrong);
}

/* A trace that was sent to its end stops the clock with its last reply. */
static uint64_t find_end(const struct crew *crew)
{
    uint64_t sent_ids = 0;
    uint64_t last_answer_ns = 0;
    for (uint32_t i = 0; i < crew->started; i++) {
        sent_ids += crew->workers[i].result.sent_ids;
        last_answer_ns = MAX(last_answer_ns, crew->workers[i].last_answer_ns);
    }
    const uint64_t end_ns = crew->run.end_ns;
    return sent_ids == crew->run.load->trace_end ? MIN(last_answer_ns, end_ns) : end_ns;
}

static enum status_code add_up(const struct crew *crew, struct load_result *result,
                               struct status *status)
{
    const struct run *run = &crew->run;
    const uint64_t end_ns = find_end(crew);
    result->pace = run->pace;
    result->seconds = (double)(MAX(end_ns, run->measure_ns) - run->measure_ns) / 1e9;
    result->interrupted = crew->interrupted;
    for (uint32_t i = 0; i < crew->started; i++) {
        if (crew->workers[i].status.code != STATUS_OK)
            return (*status = crew->workers[i].status).code;
        add_worker(result, &crew->workers[i]);
    }
    if (result->sent_ids == run->load->trace_end && !crew->interrupted &&
        result->all.latency.count + result->all.errors == 0)
        return load_fail(run->load, HOTROW_BAD_REQUEST, status,
                         "the trace ended during the warm-up; shorten that");
    struct load_counters after = {0};
    TRY(count(run->load, &after, status));
    /* A table that was replaced meanwhile counts from zero again. */
    result->hits = after.hits - MIN(after.hits, crew->before.hits);
    result->misses = after.misses - MIN(after.misses, crew->before.misses);
    result->cpu_routed = after.cpu_routed - MIN(after.cpu_routed, crew->before.cpu_routed);
    return STATUS_OK;
}

static enum status_code work(struct crew *crew, struct status *status)
{
    enum status_code code = start(crew, status);
    if (code == STATUS_OK)
        code = supervise(crew, status);
    if (code != STATUS_OK)
        crew->run.failed = true;
    for (uint32_t i = 0; i < crew->started; i++)
        pthread_join(crew->workers[i].thread, NULL);
    return code;
}

static enum status_code rewind_trace(struct load *load, struct status *status)
{
    load->trace_position = 0;
    return load->runs > 0 && load->target->renew ? load->target->renew(load, status) : STATUS_OK;
}

enum status_code load_run(struct load *load, const struct load_pace *pace,
                          struct load_result *result, struct status *status)
{
    struct crew crew = {.run = {.load = load, .pace = *pace}};
    memset(result, 0, sizeof *result);
    load->call_code = HOTROW_OK;
    TRY(load_settle_pace(&crew.run.pace, status));
    if (load_replays_once(&load->plan))
        TRY(rewind_trace(load, status));
    enum status_code code = assemble(&crew, status);
    if (code == STATUS_OK)
        code = work(&crew, status);
    if (code == STATUS_OK)
        code = add_up(&crew, result, status);
    disband(&crew);
    load->runs++;
    return code;
}
