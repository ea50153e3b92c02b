#include "clients/c/attach/follow.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clients/c/client.h"
#include "common/base/descriptors.h"
#include "common/base/spin.h"

#define RETRY_NS UINT64_C(100000000)
#define HURRY_NS UINT64_C(2000000000)

enum {
    SLICE_MS = 100, /* after which the thread looks whether it is to stop */
    SLEEP_US = 50,
};

/* ---- fork(). A child inherits neither the thread nor the mappings, so it starts as after a loss.
 * The parent's layouts are left where they lie, since its thread may have been changing them. ----
 */

static pthread_mutex_t views_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, hotrow_view) views;

static void before_fork(void)
{
    struct hotrow_view *view;
    pthread_mutex_lock(&views_mutex);
    LIST_FOREACH(view, &views, link)
    pthread_mutex_lock(&view->mutex);
}

static void after_fork_in_parent(void)
{
    struct hotrow_view *view;
    LIST_FOREACH(view, &views, link)
    pthread_mutex_unlock(&view->mutex);
    pthread_mutex_unlock(&views_mutex);
}

static void after_fork_in_child(void)
{
    struct hotrow_view *view;
    LIST_FOREACH(view, &views, link)
    {
        if (view->channel >= 0)
            close(view->channel);
        if (view->reader)
            close(view->notes_file);
        view->reader = NULL;
        view->channel = -1;
        view->layouts[0] = view->layouts[1] = NULL;
        view->pins.counts[0] = view->pins.counts[1] = 0;
        view->has_thread = view->sweeper.exists = false;
        view->attempt_ns = 0;
        clock_cond_init(&view->changed);
    }
    after_fork_in_parent();
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void enlist(struct hotrow_view *view)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&views_mutex);
    LIST_INSERT_HEAD(&views, view, link);
    pthread_mutex_unlock(&views_mutex);
}

/* ---- The thread. ---- */

/* Returns the layout before, once no gather uses it. A GPU that has failed runs none at all. */
static struct layout *install(struct hotrow_view *view, struct layout *layout)
{
    const unsigned old = view->epoch & 1;
    if (view->reader)
        gpu_reader_show(view->reader, layout ? &layout->on_gpu : NULL, &(struct status){0});
    pthread_mutex_lock(&view->mutex);
    view->layouts[!old] = layout;
    view->epoch++;
    pthread_cond_broadcast(&view->changed);
    pthread_mutex_unlock(&view->mutex);
    for (struct spin spin = {0}; view->pins.counts[old] != 0;)
        if (!spin_turn(&spin, SPIN_NS))
            usleep(SLEEP_US);
    struct layout *before = view->layouts[old];
    view->layouts[old] = NULL;
    return before;
}

static void await_sweeper(struct sweeper sweeper)
{
    if (sweeper.exists)
        pthread_join(sweeper.thread, NULL);
}

static void *sweep(void *layout)
{
    await_sweeper(((struct layout *)layout)->earlier);
    layout_free(layout);
    return NULL;
}

/* The driver unmaps only once the process's work on the GPU has ended, which may take longer than
 * the daemon waits for an answer. So there another thread does it. */
static void replace_layout(struct hotrow_view *view, struct layout *layout)
{
    struct layout *before = install(view, layout);
    pthread_t thread;
    if (before)
        before->earlier = view->sweeper;
    if (before && view->reader && pthread_create(&thread, NULL, sweep, before) == 0)
        view->sweeper = (struct sweeper){true, thread};
    else
        layout_free(before);
}

/* If the daemon has hung up, the next update tells. */
static enum status_code take_update(struct hotrow_view *view, struct status *status)
{
    struct layout *layout;
    TRY(layout_receive(view->channel, view->layouts[view->epoch & 1], view->name_count,
                       view->reader, &layout, status));
    replace_layout(view, layout);
    send(view->channel, "", 1, MSG_NOSIGNAL);
    return STATUS_OK;
}

/* False if the view is being detached. */
static bool set_channel(struct hotrow_view *view, int channel)
{
    pthread_mutex_lock(&view->mutex);
    if (view->channel >= 0) {
        shutdown(view->channel, SHUT_RDWR); /* A child of fork() may have a copy. */
        close(view->channel);
    }
    view->channel = channel;
    const bool goes_on = !view->detaching;
    pthread_mutex_unlock(&view->mutex);
    return goes_on;
}

static bool is_detaching(struct hotrow_view *view)
{
    pthread_mutex_lock(&view->mutex);
    const bool detaching = view->detaching;
    pthread_mutex_unlock(&view->mutex);
    return detaching;
}

/* Whatever keeps a client from attaching, but not from making requests. */
static enum hotrow_code as_refusal(enum hotrow_code code)
{
    const bool refused = code == HOTROW_BAD_REQUEST || code == HOTROW_UNKNOWN_METHOD ||
                         code == HOTROW_OUT_OF_MEMORY || code == HOTROW_BUSY;
    return refused ? HOTROW_NOT_ATTACHABLE : code;
}

/* Takes the reply to `attach`, and the first update. */
static enum hotrow_code adopt(struct hotrow_view *view, struct hotrow_client *client,
                              struct hotrow_reply *reply)
{
    struct call *call = (struct call *)reply;
    const int channel = call->descriptor;
    struct status status;
    call->descriptor = -1;
    call_free(call);
    if (channel < 0)
        return client_fail(client, HOTROW_NOT_ATTACHABLE,
                           "the view's descriptor did not arrive; are too many files open?");
    if (!set_channel(view, channel))
        return client_fail(client, HOTROW_DISCONNECTED, "the view is being detached");
    if (view->reader)
        descriptors_send(channel, "", 1, &view->notes_file, 1);
    if (take_update(view, &status) == STATUS_OK)
        return HOTROW_OK;
    set_channel(view, -1);
    return client_fail(
        client, status.code == STATUS_UNAVAILABLE ? HOTROW_DISCONNECTED : HOTROW_NOT_ATTACHABLE,
        "%s", status.message);
}

static struct client_attach_args args_of(const struct hotrow_view *view, bool again)
{
    return (struct client_attach_args){view->names, view->name_count, ATTACHED_LAYOUT, again,
                                       view->reader ? view->gpu.text : NULL};
}

static const struct client_method *method_of(const struct hotrow_view *view)
{
    return view->reader ? &client_attach_gpu_method : &client_attach_method;
}

static enum hotrow_code attach_again(struct hotrow_view *view, struct hotrow_client *client)
{
    const struct client_attach_args args = args_of(view, true);
    struct hotrow_reply *reply;
    uint64_t call;
    enum hotrow_code code = client_send(client, method_of(view), &args, &call);
    if (code != HOTROW_OK)
        return code;
    do
        code = hotrow_wait(client, call, SLICE_MS, &reply);
    while (code == HOTROW_TIMED_OUT && !is_detaching(view));
    return code == HOTROW_OK ? adopt(view, client, reply) : as_refusal(code);
}

static void attempt(struct hotrow_view *view)
{
    const struct hotrow_options options = {
        .socket = view->address.sun_path, .timeout_ms = SLICE_MS, .spin_us = -1};
    struct hotrow_client *client;
    enum hotrow_code code = hotrow_connect(&options, &client);
    if (code == HOTROW_OK)
        code = attach_again(view, client);
    pthread_mutex_lock(&view->mutex);
    view->loss.code = code == HOTROW_TIMED_OUT ? HOTROW_DISCONNECTED : code;
    status_set(&view->loss.status, STATUS_UNAVAILABLE, "the view cannot attach again: %s",
               hotrow_message(client));
    view->attempts++;
    view->attempt_ns = 0;
    pthread_cond_broadcast(&view->changed);
    pthread_mutex_unlock(&view->mutex);
    hotrow_close(client);
}

/* False if the view is being detached. */
static bool await_turn(struct hotrow_view *view, uint64_t pause_ns)
{
    const struct timespec deadline = clock_deadline(clock_ns() + pause_ns);
    pthread_mutex_lock(&view->mutex);
    while (!view->detaching && !view->attempt_wanted &&
           pthread_cond_timedwait(&view->changed, &view->mutex, &deadline) == 0)
        ;
    const bool goes_on = !view->detaching;
    view->attempt_wanted = false;
    view->attempt_ns = clock_ns();
    pthread_mutex_unlock(&view->mutex);
    return goes_on;
}

static void *follow(void *context)
{
    struct hotrow_view *view = context;
    for (;;) {
        struct status ignored;
        while (view->channel >= 0 && take_update(view, &ignored) == STATUS_OK)
            ;
        /* Gathers end before the channel does, since the daemon then heeds no pins. */
        if (view->layouts[view->epoch & 1])
            replace_layout(view, NULL);
        set_channel(view, -1);
        if (!await_turn(view, RETRY_NS))
            return NULL;
        attempt(view);
    }
}

/* With the mutex. The thread takes none of the program's signals. */
static bool start_thread(struct hotrow_view *view)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    view->has_thread = pthread_create(&view->thread, NULL, follow, view) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (view->has_thread)
        pthread_setname_np(view->thread, "hotrow-view");
    return view->has_thread;
}

enum hotrow_code view_follow(struct hotrow_view *view, struct hotrow_client *client)
{
    const struct client_attach_args args = args_of(view, false);
    struct hotrow_reply *reply;
    view->channel = -1;
    view->address = client->address;
    pthread_mutex_init(&view->mutex, NULL);
    clock_cond_init(&view->changed);
    enlist(view);
    enum hotrow_code code = client_call(client, method_of(view), &args, &reply);
    code = code == HOTROW_OK ? adopt(view, client, reply) : as_refusal(code);
    if (code != HOTROW_OK)
        return code;
    pthread_mutex_lock(&view->mutex);
    const bool started = start_thread(view);
    pthread_mutex_unlock(&view->mutex);
    return started ? HOTROW_OK
                   : client_fail(client, HOTROW_NOT_ATTACHABLE, "cannot start the view's thread");
}

void view_unfollow(struct hotrow_view *view)
{
    pthread_mutex_lock(&view->mutex);
    view->detaching = true;
    if (view->channel >= 0)
        shutdown(view->channel, SHUT_RDWR);
    pthread_cond_broadcast(&view->changed);
    pthread_mutex_unlock(&view->mutex);
    if (view->has_thread)
        pthread_join(view->thread, NULL);
    layout_free(install(view, NULL));
    set_channel(view, -1);
    await_sweeper(view->sweeper);
    pthread_mutex_lock(&views_mutex);
    LIST_REMOVE(view, link);
    pthread_mutex_unlock(&views_mutex);
    pthread_cond_destroy(&view->changed);
    pthread_mutex_destroy(&view->mutex);
}

/* An attempt that is under way may have begun before the daemon was back, so it takes the next one
 * to fail. A daemon that is slow to answer holds gathers up only at the start of its attempt. */
void view_hurry(struct hotrow_view *view, struct failure_note *loss)
{
    pthread_mutex_lock(&view->mutex);
    const uint64_t last = view->attempts + (view->attempt_ns ? 2 : 1);
    const struct timespec deadline =
        clock_deadline((view->attempt_ns ? view->attempt_ns : clock_ns()) + HURRY_NS);
    bool waits = view->has_thread || start_thread(view);
    view->attempt_wanted = true;
    pthread_cond_broadcast(&view->changed);
    while (waits && !layout_is_sound(view->layouts[view->epoch & 1]) && view->attempts < last)
        waits = pthread_cond_timedwait(&view->changed, &view->mutex, &deadline) == 0;
    if (view->attempts >= last && view->loss.code != HOTROW_OK)
        *loss = view->loss;
    else
        *loss = (struct failure_note){
            HOTROW_DISCONNECTED,
            {.message = "the view has lost the daemon, and is attaching again"}};
    pthread_mutex_unlock(&view->mutex);
}
