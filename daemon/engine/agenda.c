#include "daemon/engine/agenda.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/clock.h"

#define SHORT_STEPS 32    /* of a task, while short requests are about */
#define SHORT_SHARE 0.125 /* of a task's cost, for a request to count as short beside it */
#define LINGER_NS 500000  /* for a client to get its reply and ask again */
#define CROWDED_NS UINT64_C(10000000000)

static _Thread_local double waited_for; /* the cost of the last task, if a request waited for it */
static _Thread_local uint64_t crowded_until_ns;

static void start_step(struct task *task)
{
    if (task->cost > task->pace.shortest_step && clock_coarse_ns() < crowded_until_ns)
        task->step = fmin(task->step, fmax(task->cost / SHORT_STEPS, task->pace.shortest_step));
    task->phase = TASK_STEPPING;
    task->phase_start_ns = clock_ns();
}

static void begin(struct task *task)
{
    *task = (struct task){.lane = task->lane,
                          .waiting = task->waiting,
                          .pace = pace_of(task->lane->device->backend),
                          .kind = task->kind,
                          .outer = task->outer};
    if (!task->kind->begin(task))
        return;
    if (task->outer) /* The limit falls with each level, which bounds the depth. */
        task->passing = fmin(task->passing, task->outer->passing * TASK_PASSING_SHARE);
    if (waited_for > task->pace.shortest_step && task->cost <= waited_for * SHORT_SHARE)
        crowded_until_ns = clock_coarse_ns() + CROWDED_NS;
    task->step = task->pace.longest_step;
    start_step(task);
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

static void sort_out(struct task *task, struct request *requests)
{
    while (requests) {
        struct request *request = requests;
        const double cost = task->kind->cost_of(task->lane, request);
        requests = request->next;
        if (cost <= task->passing && !task->inner)
            task->inner = malloc(task->kind->size);
        if (cost > task->passing || !task->inner)
            append(&task->later, request);
        else
            append(cost > task->step ? &task->medium : &task->small, request);
    }
}

static void begin_pause(struct task *task)
{
    lane_note_progress();
    sort_out(task, take_all(&task->waiting));
    sort_out(task, take_all(&task->unsorted.first));
    sort_out(task, lane_take_round(task->lane));
    task->small_until_ns = 2 * clock_ns() - task->phase_start_ns;
}

/* A client that awaits each reply would otherwise get one request a step, and fall behind. */
static void linger(struct task *task)
{
    struct lane *lane = task->lane;
    const uint64_t now_ns = clock_ns();
    if (now_ns >= task->small_until_ns)
        return;
    const uint64_t limit_ns = min_u64(task->small_until_ns - now_ns, LINGER_NS);
    if (!lane->queue && !lane->backlogs)
        lane_await_work(lane, limit_ns, now_ns + limit_ns);
    sort_out(task, lane_take_round(lane));
}

/* Returns the inner task, with the requests whose turn it is; or else ends the pause. */
static struct task *continue_pause(struct task *task)
{
    const bool small = task->small.first != NULL;
    task->phase_start_ns = clock_ns();
    if (!small && (!task->medium.first || task->phase_start_ns < task->medium_due_ns)) {
        start_step(task);
        return task;
    }
    task->phase = small ? TASK_SERVING_SMALL : TASK_SERVING_MEDIUM;
    struct request *waiting = take_all(small ? &task->small.first : &task->medium.first);
    *task->inner =
        (struct task){.lane = task->lane, .waiting = waiting, .kind = task->kind, .outer = task};
    waited_for = task->cost;
    return task->inner;
}

/* Pauses take many rounds at once. Sessions still take turns, since the task's own goes last. */
static void return_to_round(struct task *task, struct request *requests)
{
    struct request_queue others = {0};
    struct request_queue own = {0};
    while (requests) {
        struct request *request = requests;
        requests = request->next;
        append(request->session == task->session ? &own : &others, request);
    }
    append_all(&others, own.first);
    task->waiting = others.first;
}

static void end(struct task *task)
{
    const struct lane *lane = task->lane;
    append_all(&task->later, task->medium.first);
    append_all(&task->later, task->unsorted.first);
    const bool left = task->later.first != NULL;
    if (task->outer)
        append_all(&task->outer->unsorted, task->later.first);
    else if (left) /* It has paused, so the round has no others. */
        return_to_round(task, task->later.first);
    waited_for = left || task->waiting || lane->backlogs || lane->queue ? task->cost : 0;
    free(task->inner);
    task->phase = TASK_NONE;
    task->kind->finish(task);
}

/* Returns the task that is then on top, or NULL once the round is served. */
static struct task *advance(struct task *task)
{
    switch (task->phase) {
    case TASK_NONE:
        if (!task->waiting)
            return task->outer;
        begin(task);
        break;
    case TASK_STEPPING:
        if (task->kind->step(task)) {
            begin_pause(task);
            return continue_pause(task);
        }
        end(task);
        break;
    case TASK_SERVING_SMALL:
        linger(task);
        return continue_pause(task);
    case TASK_SERVING_MEDIUM:
        task->medium_due_ns = 2 * clock_ns() - task->phase_start_ns;
        start_step(task);
        break;
    }
    return task;
}

void agenda_serve(struct lane *lane, const struct task_kind *kind, struct task *room,
                  struct request *round)
{
    *room = (struct task){.lane = lane, .waiting = round, .kind = kind};
    for (struct task *task = room; task;)
        task = advance(task);
}
