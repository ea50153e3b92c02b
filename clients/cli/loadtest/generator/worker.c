/* With a rate, a request that finds its link full is sent late, but is timed from when it was due.
 * So a stall shows in every request that it held up, and not only in those that were open. */
#include "clients/cli/loadtest/generator/worker.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "clients/cli/loadtest/generator/request.h"
#include "common/base/spin.h"

#define REPLY_SPIN_NS 1000000 /* after the last work, as libhotrow does */
#define LONGEST_SLEEP_NS 20000000
#define CATCH_UP_NS 250000000 /* after the end, for requests that are overdue */
#define NEVER UINT64_MAX

static double draw_gap(const struct load_pace *pace, struct link *link)
{
    const double mean = 1e9 * pace->connections / pace->rate;
    return pace->poisson ? -mean * log1p(-(double)(random_next(&link->gap_random) >> 11) * 0x1p-53)
                         : mean;
}

void worker_schedule(const struct run *run, struct link *link, uint32_t index)
{
    const struct load_pace *pace = &run->pace;
    if (pace->rate > 0)
        link->due_ns = pace->poisson ? draw_gap(pace, link) : 1e9 * index / pace->rate;
}

/* When the link's next request is due; NEVER if the run has no more for it. */
static uint64_t next_due(const struct run *run, const struct link *link, uint64_t now)
{
    const uint64_t due = run->pace.rate > 0 ? run->start_ns + (uint64_t)link->due_ns : now;
    const uint64_t end = run->end_ns;
    return due < end && now < end + CATCH_UP_NS ? due : NEVER;
}

static enum status_code send_slot(struct worker *worker, struct link *link, struct slot *slot)
{
    slot->least_version = link->load->tables[0].truth.version;
    slot->reply = NULL;
    TAILQ_INSERT_TAIL(&link->open, slot, entry);
    return link->load->target->send(link, slot, &worker->status);
}

static enum status_code make_ready(struct worker *worker, struct link *link)
{
    link->spent = !request_draw(link, TAILQ_FIRST(&link->free));
    if (link->spent)
        return STATUS_OK;
    link->ready = TAILQ_FIRST(&link->free);
    TAILQ_REMOVE(&link->free, link->ready, entry);
    return link->load->target->stage(link, link->ready, &worker->status);
}

static enum status_code send_ready(struct worker *worker, struct link *link, uint64_t due,
                                   uint64_t now)
{
    const struct run *run = worker->run;
    struct slot *slot = link->ready;
    link->ready = NULL;
    slot->due_ns = due;
    slot->sent_ns = now;
    slot->counted = due >= run->measure_ns;
    worker->result.sent_ids += slot->id_count;
    if (run->pace.rate > 0 && slot->counted)
        histogram_add(&worker->result.lag, now - due);
    TRY(send_slot(worker, link, slot));
    if (run->pace.rate > 0)
        link->due_ns += draw_gap(&run->pace, link);
    return STATUS_OK;
}

/* Sends what is due and has a slot. Lowers `*wake` to the time of a request that is ready. */
static enum status_code offer(struct worker *worker, struct link *link, uint64_t *wake)
{
    while (link->ready || !TAILQ_EMPTY(&link->free)) {
        if (!link->ready)
            TRY(make_ready(worker, link));
        if (link->spent)
            break;
        const uint64_t now = clock_ns();
        const uint64_t due = next_due(worker->run, link, now);
        if (due > now) {
            *wake = MIN(*wake, due);
            break;
        }
        TRY(send_ready(worker, link, due, now));
    }
    return STATUS_OK;
}

static void count_arrival(struct worker *worker, const struct slot *slot)
{
    const struct run *run = worker->run;
    const struct load *load = run->load;
    if (slot->answered_ns < run->measure_ns || slot->answered_ns >= run->end_ns)
        return;
    worker->replies += slot->kind != LOAD_TICKET;
    worker->ids += request_id_count(slot);
    const uint64_t rows =
        load->plan.redis ? slot->id_count : load->table_count * request_output_rows(load, slot);
    if (slot->kind == LOAD_LOOKUP || slot->kind == LOAD_TICKET)
        worker->bytes += rows * load->row_bytes;
}

static void count_live(struct worker_live *live, uint64_t latency)
{
    atomic_fetch_add_explicit(&live->replies, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&live->total_ns, latency, memory_order_relaxed);
    if (latency > atomic_load_explicit(&live->max_ns, memory_order_relaxed))
        atomic_store_explicit(&live->max_ns, latency, memory_order_relaxed);
}

static void record(struct worker *worker, const struct slot *slot)
{
    struct load_result *result = &worker->result;
    const uint64_t latency = slot->answered_ns - slot->due_ns;
    if (!slot->reply) {
        result->kinds[slot->kind].errors += slot->counted;
        if (slot->counted && !result->first_error[0])
            snprintf(result->first_error, sizeof result->first_error, "%.500s",
                     worker->status.message);
        return;
    }
    if (slot->counted)
        histogram_add(&result->kinds[slot->kind].latency, latency);
    if (slot->kind != LOAD_TICKET)
        count_live(&worker->live, latency);
    count_arrival(worker, slot);
}

/* Frees the slot, or has it look up the ticket that it got. */
static enum status_code settle(struct worker *worker, struct link *link, struct slot *slot)
{
    struct verifier *verifier = link->load->plan.verify ? &worker->verifier : NULL;
    const bool redeems = slot->kind == LOAD_PREFETCH && slot->reply;
    TRY(link->load->target->finish(link, slot, verifier, &worker->status));
    if (!redeems) {
        TAILQ_INSERT_HEAD(&link->free, slot, entry);
        return STATUS_OK;
    }
    slot->kind = LOAD_TICKET;
    slot->due_ns = slot->sent_ns = clock_ns();
    return send_slot(worker, link, slot);
}

/* All replies that are in get their times before any is checked. */
static enum status_code collect(struct worker *worker, struct link *link, bool *found)
{
    struct slot_queue answered = TAILQ_HEAD_INITIALIZER(answered);
    enum status_code code = STATUS_OK;
    struct slot *slot;
    while (!TAILQ_EMPTY(&link->open) &&
           (code = link->load->target->receive(link, &slot, &worker->status)) == STATUS_OK &&
           slot) {
        slot->answered_ns = worker->last_answer_ns = clock_ns();
        record(worker, slot);
        TAILQ_REMOVE(&link->open, slot, entry);
        TAILQ_INSERT_TAIL(&answered, slot, entry);
        *found = true;
    }
    while ((slot = TAILQ_FIRST(&answered))) {
        TAILQ_REMOVE(&answered, slot, entry);
        if (code == STATUS_OK)
            code = settle(worker, link, slot);
        else
            link->load->target->finish(link, slot, NULL, &(struct status){0});
    }
    return code;
}

/* Marks the links that may have replies. A lone link is simply tried, which saves a system call. */
static void watch(struct worker *worker, uint64_t sleep_ns)
{
    for (uint32_t i = 0; i < worker->link_count; i++) {
        const struct link *link = &worker->links[i];
        worker->watched[i] = (struct pollfd){.fd = TAILQ_EMPTY(&link->open) ? -1 : link->descriptor,
                                             .events = POLLIN};
    }
    if (worker->link_count == 1 && sleep_ns == 0)
        worker->watched[0].revents = POLLIN;
    else
        ppoll(worker->watched, worker->link_count, &(struct timespec){0, (long)sleep_ns}, NULL);
}

static enum status_code check_timeout(struct worker *worker, uint64_t now, bool *open)
{
    struct load *load = worker->run->load;
    for (uint32_t i = 0; i < worker->link_count; i++) {
        const struct slot *oldest = TAILQ_FIRST(&worker->links[i].open);
        *open |= oldest != NULL;
        if (oldest && now - oldest->sent_ns > load->plan.timeout_ms * UINT64_C(1000000))
            return load_fail(load, HOTROW_TIMED_OUT, &worker->status,
                             "no reply to %s within %" PRIu32 " ms", load_kind_names[oldest->kind],
                             load->plan.timeout_ms);
    }
    return STATUS_OK;
}

static uint64_t sleep_time(uint64_t now, struct spin *idle, uint64_t wake)
{
    if (wake <= now + SPIN_NS || spin_yield(idle, REPLY_SPIN_NS))
        return 0;
    return MIN(wake - now - SPIN_NS, LONGEST_SLEEP_NS);
}

/* Until a reply has come, a request is due, or a sleep has ended. */
static enum status_code await(struct worker *worker, uint64_t idle_since, uint64_t wake)
{
    bool found = false;
    struct spin idle = {0};
    for (uint64_t now = idle_since, sleep_ns = 0; !found && sleep_ns == 0;) {
        sleep_ns = sleep_time(now, &idle, wake);
        watch(worker, sleep_ns);
        const uint64_t watched = clock_ns();
        uint64_t ignored = NEVER;
        for (uint32_t i = 0; i < worker->link_count; i++) {
            if (!worker->watched[i].revents)
                continue;
            TRY(collect(worker, &worker->links[i], &found));
            if (found)
                TRY(offer(worker, &worker->links[i], &ignored));
        }
        const uint64_t later = found ? watched : clock_ns();
        worker->waited_ns += later - now;
        now = later;
        found |= now >= wake;
    }
    return STATUS_OK;
}

static enum status_code drive(struct worker *worker)
{
    while (!worker->run->failed) {
        uint64_t wake = NEVER;
        bool open = false;
        for (uint32_t i = 0; i < worker->link_count; i++)
            TRY(offer(worker, &worker->links[i], &wake));
        const uint64_t now = clock_ns();
        TRY(check_timeout(worker, now, &open));
        if (!open && wake == NEVER)
            break;
        TRY(await(worker, now, wake));
    }
    return STATUS_OK;
}

/* Leaving these out would hide the worst of an overload. They have waited at least this long. */
static void count_unsent(struct worker *worker, struct link *link, uint64_t now)
{
    const struct run *run = worker->run;
    bool drawn = link->ready != NULL;
    for (uint64_t due; (due = run->start_ns + (uint64_t)link->due_ns) < MIN(run->end_ns, now);) {
        if (!drawn && !request_skip(run->load))
            break;
        drawn = false;
        link->due_ns += draw_gap(&run->pace, link);
        if (due < run->measure_ns)
            continue;
        worker->result.unsent++;
        histogram_add(&worker->result.all.latency, now - due);
        histogram_add(&worker->result.lag, now - due);
    }
}

void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct run *run = worker->run;
    prctl(PR_SET_TIMERSLACK, 1UL);
    worker->status.code = drive(worker);
    if (worker->status.code != STATUS_OK)
        run->failed = true;
    const uint64_t now = clock_ns();
    worker->result.busy = 1 - (double)worker->waited_ns / (double)MAX(now - run->start_ns, 1);
    for (uint32_t i = 0; i < worker->link_count; i++) {
        struct link *link = &worker->links[i];
        if (link->ready)
            request_end(run->load, link->ready, 0);
        if (run->pace.rate > 0 && !run->failed)
            count_unsent(worker, link, now);
    }
    run->running--;
    return NULL;
}
