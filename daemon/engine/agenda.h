/* How the topk and select lanes keep a long request from stalling short ones.
 *
 * A long request is a task of several steps. At each pause between two, the lane takes what has
 * arrived, and sorts it by cost (see pace.h):
 *
 *   no more than a step     is served at once, and so are those that follow on its heels, for at
 *                           most as long as the last step took
 *   well below the task     is served too, but such requests get at most half of the lane's time
 *   the rest                waits for the task to end
 *
 * What is served in a pause is a task too, so tasks form a stack, whose top one loop steps. Steps
 * are long while nobody waits, since each has its overhead. For some seconds after a short request
 * has had to wait for a long one, they are a small part of their task. For the lane's own thread;
 * nothing here fails. */
#ifndef HOTROW_ENGINE_AGENDA_H
#define HOTROW_ENGINE_AGENDA_H

#include "daemon/engine/lane.h"
#include "daemon/engine/pace.h"

struct task;

struct task_kind {
    size_t size; /* of a struct that begins with a `struct task` */
    /* Of a request whose arguments need not have been checked. */
    double (*cost_of)(struct lane *lane, const struct request *request);
    /* Takes requests from `waiting`, and sets `session`, `cost` and `passing`. False if it has
     * finished them all at once. */
    bool (*begin)(struct task *task);
    /* False after the last. Each leaves no table locked, and the lane's stream idle. */
    bool (*step)(struct task *task);
    void (*finish)(struct task *task);
};

struct request_queue {
    struct request *first;
    struct request *last;
};

struct task {
    struct lane *lane;
    struct request *waiting;       /* the rest of a round, or of what one pause serves */
    const struct session *session; /* only compared */
    struct pace pace;
    double cost;
    double passing; /* the most that a request may cost to be served in a pause */
    double step;    /* what the next step may cost; it never rises */

    /* The agenda's own. */
    const struct task_kind *kind;
    enum {
        TASK_NONE,
        TASK_STEPPING,
        TASK_SERVING_SMALL,
        TASK_SERVING_MEDIUM
    } phase;
    struct task *outer;            /* the one in whose pause it runs */
    struct task *inner;            /* room for those in its pauses, or NULL */
    struct request_queue unsorted; /* left by those */
    struct request_queue small, medium, later;
    uint64_t phase_start_ns, small_until_ns, medium_due_ns;
};

/* Requests that cost this part of another may pass it. */
#define TASK_PASSING_SHARE 0.25

/* Serves a round, and what arrives in its pauses. `room` has the kind's size, and any content. */
void agenda_serve(struct lane *lane, const struct task_kind *kind, struct task *room,
                  struct request *round);

#endif
