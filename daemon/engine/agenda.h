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
 * What is served in a pause may be a task itself, and pause in turn. Steps are long while nobody
 * waits, since each has its overhead. For some seconds after a short request has had to wait for a
 * long one, they are a small part of their task. For the lane's own thread; nothing here fails. */
#ifndef HOTROW_ENGINE_AGENDA_H
#define HOTROW_ENGINE_AGENDA_H

#include "daemon/engine/lane.h"
#include "daemon/engine/pace.h"

/* The requests that a lane is to serve: a round, or those of one pause. */
struct agenda {
    struct lane *lane;
    struct request *waiting;
    /* Of a request whose arguments need not have been checked. */
    double (*cost_of)(struct lane *lane, const struct request *request);
    /* Takes requests from `waiting`, and serves them, until there are none. */
    void (*serve)(struct agenda *agenda);
    struct task *paused; /* NULL for a round */
};

struct request_queue {
    struct request *first;
    struct request *last;
};

struct task {
    struct agenda *agenda;
    const struct session *session; /* only compared */
    struct pace pace;
    double cost;
    double passing;                /* the most that a request may cost to be served in a pause */
    double step;                   /* what the next step may cost; it never rises */
    struct request_queue unsorted; /* left by the tasks in its pauses */
    struct request_queue medium;
    struct request_queue later;
    uint64_t medium_due_ns;
    uint64_t step_start_ns;
};

/* Requests that cost this part of another may pass it. */
#define TASK_PASSING_SHARE 0.25

struct task task_begin(struct agenda *agenda, const struct session *session, double cost,
                       double passing);
/* With no table locked, and the lane's stream idle. */
void task_pause(struct task *task);
/* Before its requests are finished. */
void task_end(struct task *task);

#endif
