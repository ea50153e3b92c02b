#include "daemon/service/reload.h"

#include <signal.h>
#include <stdlib.h>

#include "daemon/config/tables.h"
#include "daemon/server/shared.h"
#include "daemon/server/systemd.h"

enum {
    EXTENSION_MS = 60000,
};

struct former_table {
    struct source_record source;
    struct former_table *next;
};

static atomic_bool signalled_early;

static void note_early_signal(int number)
{
    (void)number;
    signalled_early = true;
}

static struct configured_table *table_at(const struct reload *reload, size_t position)
{
    return (struct configured_table *)reload->options.tables.items + position;
}

void reload_prepare(struct reload *reload, const struct options *options)
{
    signal(SIGHUP, note_early_signal);
    *reload = (struct reload){.options = *options};
    reload->options.arena = (struct arena){0};
    for (size_t i = 0; i < options->tables.count; i++)
        table_at(reload, i)->loaded = tables_fingerprint(table_at(reload, i));
}

/* Without memory its file counts as changed, should the section come back. */
static void remember_former(struct reload *reload, const struct configured_table *table)
{
    log_write(LOG_LEVEL_WARNING,
              "table \"%s\" is no longer configured, but serves until it is dropped",
              table->load.table);
    struct former_table *former = table->history.source.generation ? malloc(sizeof *former) : NULL;
    if (!former)
        return;
    *former = (struct former_table){table->history.source, reload->former};
    reload->former = former;
}

static void welcome_back(struct reload *reload)
{
    for (struct former_table **link = &reload->former; *link;) {
        struct former_table *former = *link;
        struct configured_table *table =
            settings_find_table(&reload->options.tables, former->source.name);
        if (!table) {
            link = &former->next;
            continue;
        }
        table->history.source = former->source;
        *link = former->next;
        free(former);
    }
}

static enum status_code read_again(struct reload *reload, struct status *status)
{
    struct options old = reload->options;
    if (options_parse(old.argc, old.argv, &reload->options, status) != STATUS_OK) {
        options_free(&reload->options);
        reload->options = old;
        return status->code;
    }
    welcome_back(reload);
    for (size_t i = 0; i < old.tables.count; i++) {
        const struct configured_table *before = (struct configured_table *)old.tables.items + i;
        struct configured_table *now =
            settings_find_table(&reload->options.tables, before->load.table);
        if (now) {
            now->loaded = before->loaded;
            now->history = before->history;
        } else {
            remember_former(reload, before);
        }
    }
    options_free(&old);
    return STATUS_OK;
}

static void hand_back(struct request *request)
{
    struct reload *reload = request->owner;
    reload->ended = true;
    uv_async_send(&reload->loaded);
}

/* False if no more has changed. */
static bool load_next(struct reload *reload)
{
    for (; reload->position < reload->options.tables.count; reload->position++) {
        struct configured_table *table = table_at(reload, reload->position);
        reload->fingerprint = tables_fingerprint(table);
        table->history.section_changed = reload->fingerprint.section != table->loaded.section;
        if (!table->history.section_changed && !table->history.refused &&
            reload->fingerprint.file == table->loaded.file)
            continue;
        reload->request = (struct request){
            .kind = REQUEST_LOAD, .args.load = table->load, .done = hand_back, .owner = reload};
        reload->request.args.load.replace = true;
        reload->request.args.load.history = &table->history;
        engine_submit(reload->server->config.engine, &reload->request);
        return true;
    }
    return false;
}

static void fail(struct reload *reload, const char *message)
{
    log_write(LOG_LEVEL_ERROR, "cannot reload: %s", message);
    reload_channel_fail(&reload->channel, message);
    reload->failed++;
}

static void tell_outcome(struct reload *reload)
{
    uv_timer_stop(&reload->extension);
    reload->server->failed_reloads += reload->failed > 0;
    reload->server->last_reload_failed = reload->failed > 0;
    systemd_notify("READY=1\nSTATUS=Serving%s", reload->failed ? "; the last reload failed" : "");
    reload_channel_end(&reload->channel);
}

static void on_extension(uv_timer_t *timer)
{
    (void)timer;
    systemd_extend_timeout();
}

static bool begin(struct reload *reload)
{
    struct status status;
    reload->again = false;
    reload->position = reload->swapped = reload->failed = 0;
    reload_channel_begin(&reload->channel);
    if (read_again(reload, &status) != STATUS_OK) {
        fail(reload, status.message);
        tell_outcome(reload);
        return false;
    }
    systemd_notify("RELOADING=1\nSTATUS=Reloading the tables");
    uv_timer_start(&reload->extension, on_extension, 0, EXTENSION_MS);
    return true;
}

static void end(struct reload *reload)
{
    log_write(reload->failed ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
              "reloaded the tables: %zu loaded, %zu unchanged, %zu failed; other settings change "
              "only at a restart",
              reload->swapped, reload->options.tables.count - reload->swapped - reload->failed,
              reload->failed);
    tell_outcome(reload);
}

static void advance(struct reload *reload)
{
    while (!reload->server->stopping) {
        if (!reload->running)
            reload->running = reload->again && begin(reload);
        if (!reload->running || load_next(reload))
            return;
        end(reload);
        reload->running = false;
    }
}

static void on_loaded(uv_async_t *loaded)
{
    struct reload *reload = loaded->data;
    if (!atomic_exchange(&reload->ended, false))
        return;
    struct request *request = &reload->request;
    struct configured_table *table = table_at(reload, reload->position++);
    if (request->status.code == STATUS_OK) {
        table->loaded = reload->fingerprint;
        if (table->history.notice)
            reload_channel_tell(&reload->channel, table->history.notice);
        if (request->result.write.generation != 0) {
            server_note_load(reload->server, request);
            reload->swapped++;
        }
    } else {
        tables_locate(&reload->options, table, &request->status);
        fail(reload, request->status.message);
    }
    table->history.notice = NULL;
    arena_clear(&request->arena);
    advance(reload);
}

static void on_request(void *context)
{
    struct reload *reload = context;
    reload->again = true;
    if (!reload->running)
        advance(reload);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    on_request(handle->data);
}

enum status_code reload_listen(struct reload *reload, struct server *server, struct status *status)
{
    reload->server = server;
    reload->signal.data = reload->loaded.data = reload;
    reload->channel = (struct reload_channel){.on_request = on_request, .context = reload};
    uv_timer_init(&server->events, &reload->extension);
    if (reload_channel_open(&reload->channel, &server->events, status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "%s; SIGHUP still reloads", status->message);
    if (uv_async_init(&server->events, &reload->loaded, on_loaded) != 0 ||
        uv_signal_init(&server->events, &reload->signal) != 0 ||
        uv_signal_start(&reload->signal, on_signal, SIGHUP) != 0)
        return status_fail(status, STATUS_UNAVAILABLE, "cannot watch for SIGHUP");
    if (signalled_early)
        raise(SIGHUP);
    return STATUS_OK;
}

void reload_clear(struct reload *reload)
{
    for (struct former_table *next; reload->former; reload->former = next) {
        next = reload->former->next;
        free(reload->former);
    }
    reload_channel_close(&reload->channel);
    arena_clear(&reload->request.arena);
    options_free(&reload->options);
}
