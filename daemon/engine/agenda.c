#include "daemon/engine/agenda.h"

#include <math.h>

#include "common/base/clock.h"

#define SHORT_STEPS 32    /* of a task, while short requests are about */
#define SHORT_SHARE 0.125 /* of a task's cost, for a request to count as short beside it */
#define LINGER_NS 500000  /* for a client to get its reply and ask again */
#define CROWDED_NS UINT64_C(10000000000)

static _Thread_local double waited_for; /* the cost of the last task, if a request waited for it */
static _Thread_local uint64_t crowded_until_ns;

static void fit_step(struct task *task)
{
    if (task->cost > task->pace.shortest_step && clock_coarse_ns() < crowded_until_ns)
        task->step = fmin(task->step, fmax(task->cost / SHORT_STEPS, task->pace.shortest_step));
}

struct task task_begin(struct agenda *agenda, const struct session *session, double cost,
                       double passing)
{
    struct task task = {
        .agenda = agenda,
        .session = session,
        .pace = pace_of(agenda->lane->device->backend),
        .cost = cost,
        .step_start_ns = clock_ns(),
        /* The limit falls with each level, which bounds the depth. */
        .passing =
            agenda->paused ? fmin(passing, agenda->paused->passing * TASK_PASSING_SHARE) : passing,
    };
    if (waited_for > task.pace.shortest_step && cost <= waited_for * SHORT_SHARE)
        crowded_until_ns = clock_coarse_ns() + CROWDED_NS;
    task.step = task.pace.longest_step;
    fit_step(&task);
    return task;
}

static void append(struct request_queue *queue, struct request *request)
{
    request->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = request;
    queue->last = request;
}

static struct request *take_all(struct request **list)
{
    struct request *first = *list;
    *list = NULL;
    return first;
}

static void append_all(struct request_queue *queue, struct request *requests)
{
    while (requests) {
        struct request *request = requests;
        requests = request->next;
        append(queue, request);
    }
}

static void sort_out(struct task *task, struct request *requests, struct request_queue *small)
{
    while (requests) {
        struct request *request = requests;
        const double cost = task->agenda->cost_of(task->agenda->lane, request);
        requests = request->next;
        if (cost > task->passing)
            append(&task->later, request);
        else
            append(cost > task->step ? &task->medium : small, request);
    }
}

static void serve_in_pause(struct task *task, struct request_queue *queue)
{
    struct agenda inner = *task->agenda;
    inner.waiting = take_all(&queue->first);
    inner.paused = task;
    waited_for = task->cost;
    inner.serve(&inner);
}

/* A client that awaits each reply would otherwise get one request a step, and fall behind. */
static void serve_small(struct task *task, struct request_queue *small)
{
    struct lane *lane = task->agenda->lane;
    const uint64_t until_ns = 2 * clock_ns() - task->step_start_ns;
    while (small->first) {
        serve_in_pause(task, small);
        const uint64_t now_ns = clock_ns();
        if (now_ns >= until_ns)
            return;
        const uint64_t limit_ns = min_u64(until_ns - now_ns, LINGER_NS);
        if (!lane->queue && !lane->backlogs)
            lane_await_work(lane, limit_ns, now_ns + limit_ns);
        sort_out(task, lane_take_round(lane), small);
    }
}

void task_pause(struct task *task)
{
    struct request_queue small = {0};
    lane_note_progress();
    sort_out(task, take_all(&task->agenda->waiting), &small);
    sort_out(task, take_all(&task->unsorted.first), &small);
    sort_out(task, lane_take_round(task->agenda->lane), &small);
    serve_small(task, &small);
    const uint64_t start_ns = task->medium.first ? clock_ns() : 0;
    if (task->medium.first && start_ns >= task->medium_due_ns) {
        serve_in_pause(task, &task->medium);
        task->medium_due_ns = 2 * clock_ns() - start_ns;
    }
    fit_step(task);
    task->step_start_ns = clock_ns();
}

/* Pauses take many rounds at once. Sessions still take turns, since the task's own goes last. */
static void return_to_round(const struct task *task, struct request *requests)
{
    struct request_queue others = {0};
    struct request_queue own = {0};
    while (requests) {
        struct request *request = requests;
        requests = request->next;
        append(request->session == task->session ? &own : &others, request);
    }
    append_all(&others, own.first);
    task->agenda->waiting = others.first;
}

void task_end(struct task *task)
{
    struct agenda *agenda = task->agenda;
    const struct lane *lane = agenda->lane;
    append_all(&task->later, task->medium.first);
    append_all(&task->later, task->unsorted.first);
    const bool left = task->later.first != NULL;
    if (agenda->paused)
        append_all(&agenda->paused->unsorted, task->later.first);
    else if (left) /* It has paused, so the round has no others. */
        return_to_round(task, task->later.first);
    waited_for = left || agenda->waiting || lane->backlogs || lane->queue ? task->cost : 0;
}
