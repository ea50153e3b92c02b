#include "tests/support/cli/load_spy.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "clients/cli/loadtest/generator/request.h"
#include "common/base/clock.h"

#define MOST_TRIES 5

struct load_spy spy;

static enum status_code spy_connect(struct link *link, struct status *status)
{
    spy.connections++;
    link->descriptor = eventfd(1, EFD_CLOEXEC); /* always readable */
    link->inputs = calloc(1, request_input_bytes(link));
    return link->inputs && request_lay_out(link) ? STATUS_OK : load_no_memory(status, "a link");
}

static void spy_disconnect(struct link *link)
{
    close(link->descriptor);
    free(link->inputs);
}

static enum status_code spy_send(struct link *link, struct slot *slot, struct status *status)
{
    (void)status;
    if (spy.request_count < SPY_MOST_REQUESTS)
        spy.requests[spy.request_count++] = (struct spy_request){link, slot->due_ns};
    for (uint64_t i = 0; i < request_id_count(slot); i++)
        if (spy.id_count < SPY_MOST_IDS)
            spy.ids[spy.id_count++] = slot->ids[i];
    uint32_t open = 0;
    for (const struct slot *other = TAILQ_FIRST(&link->open); other;
         other = TAILQ_NEXT(other, entry))
        open++;
    spy.most_open = MAX(spy.most_open, open);
    return STATUS_OK;
}

static enum status_code spy_receive(struct link *link, struct slot **slot, struct status *status)
{
    struct slot *oldest = TAILQ_FIRST(&link->open);
    *slot = clock_ns() - oldest->sent_ns >= spy.service_ns ? oldest : NULL;
    if (*slot && spy.refuses)
        status_set(status, STATUS_BUSY, "busy: not now");
    else if (*slot)
        oldest->reply = &spy;
    return STATUS_OK;
}

static enum status_code spy_stage(struct link *link, const struct slot *slot, struct status *status)
{
    (void)link, (void)slot, (void)status;
    return STATUS_OK;
}

static enum status_code spy_finish(struct link *link, struct slot *slot, struct verifier *verifier,
                                   struct status *status)
{
    (void)verifier;
    return spy_stage(link, slot, status);
}

void spy_open(struct load_plan plan)
{
    static const struct target target = {.connect = spy_connect,
                                         .disconnect = spy_disconnect,
                                         .stage = spy_stage,
                                         .send = spy_send,
                                         .receive = spy_receive,
                                         .finish = spy_finish};
    struct status status;
    spy_close();
    spy.load = calloc(1, sizeof *spy.load);
    ck_assert_ptr_nonnull(spy.load);
    spy.load->plan = plan;
    spy.load->target = &target;
    ASSERT_OK(plan_settle(&spy.load->plan, &status), &status);
    ASSERT_OK(plan_lay_out(spy.load, &status), &status);
}

void spy_close(void)
{
    struct status status;
    ASSERT_OK(load_close(spy.load, &status), &status);
    memset(&spy, 0, sizeof spy);
}

void spy_run(struct load_pace pace)
{
    struct status status;
    const uint64_t runs = spy.load->runs;
    const uint64_t position = spy.load->trace_position;
    pace.threads = 1;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        spy.load->runs = runs;
        spy.load->trace_position = position;
        spy.request_count = spy.id_count = spy.connections = spy.most_open = 0;
        ASSERT_OK(load_run(spy.load, &pace, &spy.result, &status), &status);
        if (spy.result.unsent == 0 || spy.service_ns > 0)
            return;
    }
    ck_abort_msg("the generator cannot keep up with %g requests/s", pace.rate);
}
