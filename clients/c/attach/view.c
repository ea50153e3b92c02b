#include "clients/c/attach/view.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clients/c/attach/follow.h"
#include "clients/c/client.h"
#include "common/base/memory/shared_file.h"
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

enum hotrow_code view_fail_as(const struct status *status)
{
    return view_fail((enum hotrow_code)status->code, "%s", status->message);
}

enum hotrow_code view_refuse_lost(bool is_cut_off)
{
    if (!is_cut_off)
        return view_fail(HOTROW_DISCONNECTED, "the daemon has ended");
    return view_fail(HOTROW_TIMED_OUT, "the daemon has cut the view off, since it held up a write "
                                       "for longer than stall_timeout_ms");
}

enum hotrow_code view_refuse_lacking(const char *name)
{
    return view_fail(HOTROW_UNAVAILABLE,
                     "table \"%s\" was made anew after the store lost it, and lacks rows", name);
}

enum hotrow_code view_refuse_generation(const char *name, uint64_t asked, uint64_t found)
{
    return view_fail(HOTROW_CONFLICT,
                     "if_generation is %" PRIu64 ", but table \"%s\" has generation %" PRIu64,
                     asked, name, found);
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
    if (view->is_on_gpu && !view->reader)
        return view_fail(HOTROW_NOT_ATTACHABLE, "a child of fork() cannot use a view on a GPU");
    struct failure_note loss;
    view_hurry(view, &loss);
    return try_enter(view, held) ? HOTROW_OK : view_fail(loss.code, "%s", loss.status.message);
}

enum hotrow_code view_leave(struct hotrow_view *view, struct held_layout held,
                            enum hotrow_code code)
{
    if (!layout_is_sound(held.layout))
        code = view_refuse_lost(attached_daemon_lives(held.layout->life));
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

static uint64_t signal_of(const struct layout *layout, uint32_t column, size_t position)
{
    struct gpu_signals *signals = (struct gpu_signals *)layout->readers;
    return SHARED_LOAD(gpu_signals_column(signals, layout->table_count, column)[position]);
}

static bool lacks_rows(const struct layout *layout, size_t position)
{
    if (!layout->reader)
        return layout->tables[position].header->lacks_rows;
    const uint64_t word = signal_of(layout, layout->on_gpu.column, position);
    return gpu_word_state(word, gpu_word_joints(word)).lacks_rows;
}

enum hotrow_code view_check_table(const struct hotrow_view *view, const struct layout *layout,
                                  size_t position)
{
    const struct status *refusal = layout->tables[position].refusal;
    if (refusal)
        return view_fail(refusal->code == STATUS_NOT_FOUND ? HOTROW_NOT_FOUND
                                                           : HOTROW_NOT_ATTACHABLE,
                         "%s", refusal->message);
    return lacks_rows(layout, position) ? view_refuse_lacking(view->names[position]) : HOTROW_OK;
}

static struct hotrow_view_table describe(const struct hotrow_view *view,
                                         const struct layout *layout, size_t position)
{
    const struct mapped_table *table = &layout->tables[position];
    if (table->refusal)
        return (struct hotrow_view_table){0};
    struct hotrow_view_table about = {.dim = table->view.format.dim,
                                      .generation = table->generation};
    if (!layout->reader) {
        about.rows = table->header->rows;
        about.version = table->header->versions[IMAGE_PLAIN];
        about.sparse = table->view.index.entries != NULL;
        return about;
    }
    about.rows = signal_of(layout, GPU_COLUMN_ROWS, position);
    about.version = signal_of(layout, GPU_COLUMN_VERSIONS, position);
    about.sparse = table->mappings[GPU_PART_INDEX] != NULL;
    about.cached = layout->on_gpu.tables[position].facts.cached;
    about.ids = SHARED_LOAD(gpu_notes_counts(view->notes, position)[ATTACHED_IDS]);
    about.misses = SHARED_LOAD(gpu_notes_counts(view->notes, position)[ATTACHED_MISSES]);
    return about;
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
            tables[i] = describe(view, held.layout, view->asked[i]);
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

static enum status_code open_reader(struct hotrow_view *view, int device, struct status *status)
{
    const uint64_t bytes = gpu_notes_bytes(view->name_count);
    view->is_on_gpu = true;
    view->notes = shared_file_make(bytes, &view->notes_file);
    if (!view->notes)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot make shared memory: %s",
                           strerror(errno));
    enum status_code code = STATUS_OUT_OF_MEMORY;
    if (shared_file_seal(view->notes_file, bytes, false)) {
        code =
            gpu_reader_open(device, (uint32_t)view->name_count, view->notes, &view->reader, status);
    } else {
        status_set(status, code, "cannot seal shared memory: %s", strerror(errno));
        munmap(view->notes, bytes);
    }
    if (code == STATUS_OK)
        view->gpu = gpu_name_of(gpu_reader_uuid(view->reader));
    else
        close(view->notes_file);
    return code;
}

static void free_view(struct hotrow_view *view)
{
    if (view && view->reader) {
        gpu_reader_close(view->reader);
        close(view->notes_file);
    }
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
    struct status status;
    if (device != HOTROW_DEVICE_HOST && open_reader(made, device, &status) != STATUS_OK) {
        free_view(made);
        return client_fail(client, HOTROW_NOT_ATTACHABLE, "cannot attach on GPU %d: %s", device,
                           status.message);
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
