#include "daemon/service/reload.h"

#include <signal.h>

#include "daemon/config/tables.h"
#include "daemon/server/state.h"
#include "daemon/systemd.h"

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

static enum status_code read_again(struct reload *reload, struct status *status)
{
    struct options old = reload->options;
    if (options_parse(old.argc, old.argv, &reload->options, status) != STATUS_OK) {
        options_free(&reload->options);
        reload->options = old;
        return status->code;
    }
    for (size_t i = 0; i < old.tables.count; i++) {
        const struct configured_table *before = (struct configured_table *)old.tables.items + i;
        struct configured_table *now =
            settings_find_table(&reload->options.tables, before->load.table);
        if (now)
            now->loaded = before->loaded;
        else
            log_write(LOG_LEVEL_WARNING,
                      "table \"%s\" is no longer configured, but serves until it is dropped",
                      before->load.table);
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
        const struct configured_table *table = table_at(reload, reload->position);
        reload->fingerprint = tables_fingerprint(table);
        const bool same_section = reload->fingerprint.section == table->loaded.section;
        if (same_section && reload->fingerprint.file == table->loaded.file)
            continue;
        reload->request = (struct request){
            .kind = REQUEST_LOAD, .args.load = table->load, .done = hand_back, .owner = reload};
        reload->request.args.load.replace = true;
        reload->request.args.load.unless_stored = same_section;
        systemd_extend_timeout();
        engine_submit(reload->server->config.engine, &reload->request);
        return true;
    }
    return false;
}

static bool begin(struct reload *reload)
{
    struct status status;
    reload->again = false;
    if (read_again(reload, &status) != STATUS_OK) {
        log_write(LOG_LEVEL_ERROR, "cannot reload: %s", status.message);
        systemd_notify("READY=1\nSTATUS=Serving; the last reload failed");
        return false;
    }
    systemd_notify("RELOADING=1\nSTATUS=Reloading the tables");
    reload->position = reload->swapped = reload->failed = 0;
    return true;
}

static void end(const struct reload *reload)
{
    log_write(reload->failed ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
              "reloaded the tables: %zu loaded, %zu unchanged, %zu failed; other settings change "
              "only at a restart",
              reload->swapped, reload->options.tables.count - reload->swapped - reload->failed,
              reload->failed);
    systemd_notify("READY=1\nSTATUS=Serving%s", reload->failed ? "; the last reload failed" : "");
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
        if (request->result.write.generation != 0) {
            server_note_load(reload->server, request);
            reload->swapped++;
        }
    } else {
        tables_locate(&reload->options, table, &request->status);
        log_write(LOG_LEVEL_ERROR, "cannot reload: %s", request->status.message);
        reload->failed++;
    }
    arena_clear(&request->arena);
    advance(reload);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    struct reload *reload = handle->data;
    reload->again = true;
    if (!reload->running)
        advance(reload);
}

enum status_code reload_listen(struct reload *reload, struct server *server, struct status *status)
{
    reload->server = server;
    reload->signal.data = reload->loaded.data = reload;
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
    arena_clear(&reload->request.arena);
    options_free(&reload->options);
}
