#include "clients/c/attach/view.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/attach/follow.h"
#include "clients/c/client.h"
#include "protocol/name.h"

static _Thread_local char message[CLIENT_MESSAGE_BYTES];

const char *hotrow_view_message(void)
{
    return message;
}

enum hotrow_code view_fail(enum hotrow_code code, const char *format, ...)
{
    char text[sizeof message]; /* An argument may be the message before. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, sizeof text);
    return code;
}

static bool try_enter(struct hotrow_view *view, struct held_layout *held)
{
    held->copy = pins_take(&view->pins, &view->epoch);
    held->layout = view->layouts[held->copy];
    if (layout_is_sound(held->layout))
        return true;
    pins_give(&view->pins, held->copy);
    return false;
}

enum hotrow_code view_enter(struct hotrow_view *view, struct held_layout *held)
{
    if (try_enter(view, held))
        return HOTROW_OK;
    struct failure_note loss;
    view_hurry(view, &loss);
    return try_enter(view, held) ? HOTROW_OK : view_fail(loss.code, "%s", loss.status.message);
}

enum hotrow_code view_leave(struct hotrow_view *view, struct held_layout held,
                            enum hotrow_code code)
{
    if (!attached_daemon_lives(held.layout->life))
        code = view_fail(HOTROW_DISCONNECTED, "the daemon has ended");
    else if (held.layout->readers->cut_off)
        code = view_fail(HOTROW_TIMED_OUT, "the daemon has cut the view off, since it held up a "
                                           "write for longer than stall_timeout_ms");
    pins_give(&view->pins, held.copy);
    return code;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

size_t view_find(const struct hotrow_view *view, const char *name)
{
    const char **found =
        bsearch(&name, view->names, view->name_count, sizeof *view->names, compare_names);
    return found ? (size_t)(found - view->names) : SIZE_MAX;
}

enum hotrow_code view_check_table(const struct hotrow_view *view, const struct layout *layout,
                                  size_t position)
{
    const struct mapped_table *table = &layout->tables[position];
    if (!table->header)
        return view_fail(table->refusal->code == STATUS_NOT_FOUND ? HOTROW_NOT_FOUND
                                                                  : HOTROW_NOT_ATTACHABLE,
                         "%s", table->refusal->message);
    if (table->header->lacks_rows)
        return view_fail(HOTROW_UNAVAILABLE,
                         "table \"%s\" was made anew after the store lost it, and lacks rows",
                         view->names[position]);
    return HOTROW_OK;
}

static struct hotrow_view_table describe(const struct mapped_table *table)
{
    if (!table->header)
        return (struct hotrow_view_table){0};
    return (struct hotrow_view_table){.dim = table->view.format.dim,
                                      .rows = table->header->rows,
                                      .generation = table->generation,
                                      .version = table->header->versions[IMAGE_PLAIN],
                                      .sparse = table->view.index.entries != NULL};
}

enum hotrow_code hotrow_view_status(struct hotrow_view *view, struct hotrow_view_table *tables)
{
    struct held_layout held;
    enum hotrow_code code =
        view ? view_enter(view, &held) : view_fail(HOTROW_BAD_REQUEST, "the view is NULL");
    if (!view || code != HOTROW_OK)
        return code;
    /* Backwards, so that the first failure is the one that stays. */
    for (size_t i = view->asked_count; i-- > 0;) {
        const enum hotrow_code own = view_check_table(view, held.layout, view->asked[i]);
        code = own == HOTROW_OK ? code : own;
        if (tables)
            tables[i] = describe(&held.layout->tables[view->asked[i]]);
    }
    return view_leave(view, held, code);
}

static bool keep_names(struct hotrow_view *view, const char *const *tables, size_t count)
{
    view->names = arena_alloc(&view->arena, count, sizeof *view->names);
    view->asked = arena_alloc(&view->arena, count, sizeof *view->asked);
    if (!view->names || !view->asked)
        return false;
    memcpy(view->names, tables, count * sizeof *tables);
    qsort(view->names, count, sizeof *view->names, compare_names);
    for (size_t i = 0; i < count; i++) {
        const char *name = view->names[i];
        if (view->name_count > 0 && strcmp(name, view->names[view->name_count - 1]) == 0)
            continue;
        char *kept = arena_alloc(&view->arena, strlen(name) + 1, 1);
        if (!kept)
            return false;
        view->names[view->name_count++] = memcpy(kept, name, strlen(name) + 1);
    }
    for (view->asked_count = 0; view->asked_count < count; view->asked_count++)
        view->asked[view->asked_count] = view_find(view, tables[view->asked_count]);
    return true;
}

static void free_view(struct hotrow_view *view)
{
    if (view)
        arena_clear(&view->arena);
    free(view);
}

static enum hotrow_code check_attach(struct hotrow_client *client, const char *const *tables,
                                     int device, size_t *count)
{
    struct status status;
    for (*count = 0; tables && tables[*count]; ++*count)
        if (store_check_name(tables[*count], &status) != STATUS_OK)
            return client_fail(client, (enum hotrow_code)status.code, "tables[%zu]: %s", *count,
                               status.message);
    if (*count == 0)
        return client_fail(client, HOTROW_BAD_REQUEST, "tables must have at least one name");
    if (device < HOTROW_DEVICE_HOST)
        return client_fail(client, HOTROW_BAD_REQUEST, "device is %d, which is no device", device);
    if (device != HOTROW_DEVICE_HOST)
        return client_fail(client, HOTROW_NOT_ATTACHABLE,
                           "tables can be attached only on the host (HOTROW_DEVICE_HOST), and not "
                           "on GPU %d: look them up by request",
                           device);
    return HOTROW_OK;
}

enum hotrow_code hotrow_attach(struct hotrow_client *client, const char *const *tables, int device,
                               struct hotrow_view **view)
{
    size_t count;
    *view = NULL;
    enum hotrow_code code = check_attach(client, tables, device, &count);
    if (code != HOTROW_OK)
        return code;
    struct hotrow_view *made = calloc(1, sizeof *made);
    if (!made || !keep_names(made, tables, count)) {
        free_view(made);
        return client_fail(client, HOTROW_OUT_OF_MEMORY, "no memory for a view");
    }
    code = view_follow(made, client);
    if (code == HOTROW_OK)
        *view = made;
    else
        hotrow_detach(made);
    return code;
}

void hotrow_detach(struct hotrow_view *view)
{
    if (view)
        view_unfollow(view);
    free_view(view);
}
