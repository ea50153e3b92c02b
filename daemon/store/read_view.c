#include "daemon/store/read_view.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"

#define MAX_SAVED_BYTES (UINT64_C(64) << 20) /* by a search */
#define PIECE_BYTES (UINT64_C(256) << 10)
#define PIECE_UNIT 32 /* so that no two pieces share a word of `skip` */

uint64_t read_view_row_bytes(const struct table *table)
{
    uint64_t bytes = sizeof(uint64_t);
    for (int column = 0; column < table->host.column_count; column++)
        if (column != COLUMN_ORDER && (column != COLUMN_TIMES || table->host.order.kept))
            bytes += table->host.widths[column];
    return bytes;
}

static bool resize(const struct read_view *view, struct row_copies *copies, uint64_t capacity)
{
    uint64_t *numbers = reallocarray(copies->numbers, capacity, sizeof *numbers);
    if (!numbers)
        return false;
    copies->numbers = numbers;
    for (int column = 0; column < view->table->host.column_count; column++) {
        if (view->widths[column] == 0)
            continue;
        uint8_t *values = reallocarray(copies->values[column], capacity, view->widths[column]);
        if (!values)
            return false;
        copies->values[column] = values;
    }
    copies->capacity = capacity;
    return true;
}

static void empty(struct row_copies *copies)
{
    free(copies->numbers);
    for (int column = 0; column < MOST_COLUMNS; column++)
        free(copies->values[column]);
    *copies = (struct row_copies){0};
}

/* Copies the table's rows from `first` on to this place. */
static void copy_out(const struct read_view *view, uint64_t first, uint64_t count,
                     const struct row_copies *to, uint64_t place)
{
    for (int column = 0; column < view->table->host.column_count; column++) {
        const uint64_t width = view->widths[column];
        if (width > 0)
            memcpy(to->values[column] + place * width,
                   host_tier_value(&view->table->host, column, first), count * width);
    }
}

static bool is_snapshot(const struct read_view *view)
{
    return view->piece_rows > 0;
}

static uint64_t piece_count(const struct read_view *view)
{
    return divide_up(view->row_count, view->piece_rows);
}

static void empty_pieces(struct read_view *view)
{
    for (uint64_t piece = 0; view->saved_by_piece && piece < piece_count(view); piece++)
        empty(&view->saved_by_piece[piece]);
}

void read_view_unpin(struct read_view *view)
{
    if (view->pinned)
        view->table->home->reading->unpin(view->table, &view->pin);
    view->pinned = false;
}

static void free_view(struct read_view *view)
{
    empty_pieces(view);
    empty(&view->saved);
    empty(&view->piece);
    free(view->saved_by_piece);
    free(view->places);
    free(view->skip);
    positions_free(&view->positions);
    read_view_unpin(view);
    for (uint32_t i = 0; i < view->table->host.schema->total; i++)
        dictionaries_release(&view->dictionaries[i]);
}

/* Needs the slow lock. */
static struct read_view present_version(struct table *table)
{
    const struct host_tier *host = &table->host;
    struct read_view view = {.table = table,
                             .version = table->version,
                             .row_count = host->row_count,
                             .deleted_count = host->deleted_count};
    for (int column = 0; !table->dropped && column < host->column_count; column++)
        view.widths[column] = host->columns[column].base ? host->widths[column] : 0;
    view.widths[COLUMN_ORDER] = 0;
    for (uint32_t i = 0; !table->dropped && i < host->schema->total; i++) {
        view.dictionaries[i] = dictionaries_retain(host->dictionaries[i]);
        view.extents[i] = host->extents[i];
    }
    return view;
}

static void pin_rows(struct read_view *view)
{
    view->pinned = !table_has_rows_at_hand(view->table) && !view->table->dropped;
    if (view->pinned)
        view->table->home->reading->pin(view->table, &view->pin, true);
}

/* Before the first change to the table. */
static bool start_skipping(struct read_view *view)
{
    const uint64_t words = bitmap_words(view->row_count);
    view->skip = calloc(words + 1, sizeof *view->skip);
    if (view->skip && view->deleted_count > 0)
        memcpy(view->skip, host_tier_deleted(&view->table->host), words * sizeof *view->skip);
    return view->skip != NULL;
}

static void unlink_view(struct read_view **list, const struct read_view *view)
{
    while (*list != view)
        list = &(*list)->next;
    *list = view->next;
}

void read_view_begin_search(struct read_view *view, struct residency *residency)
{
    if (!residency->search_views)
        pthread_rwlock_rdlock(&residency->view_lock);
    table_read_lock(residency->table, TABLE_SLOW);
    *view = present_version(residency->table);
    pin_rows(view);
    view->residency = residency;
    view->next = residency->search_views;
    residency->search_views = view;
}

static enum status_code start_snapshot(struct read_view *view, struct table *table,
                                       struct status *status)
{
    TRY(table_check_alive(table, status));
    *view = present_version(table);
    pin_rows(view);
    if (!table->host.tagged)
        view->widths[COLUMN_TAGS] = 0;
    view->piece_rows = round_up(PIECE_BYTES / read_view_row_bytes(table), PIECE_UNIT);
    view->saved_by_piece = calloc(piece_count(view) + 1, sizeof *view->saved_by_piece);
    if (!view->saved_by_piece || !start_skipping(view) ||
        !table_copy_positions(table, NULL, &view->positions) ||
        !resize(view, &view->piece, view->piece_rows)) {
        free_view(view);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory to copy the table out");
    }
    pthread_mutex_lock(&table->snapshot_mutex);
    view->next = table->snapshot_views;
    table->snapshot_views = view;
    table->snapshots_begun++;
    pthread_mutex_unlock(&table->snapshot_mutex);
    return STATUS_OK;
}

/* A table that has been replaced loses its rows even while writes are paused. */
enum status_code read_view_begin_snapshot(struct read_view *view, struct table *table,
                                          struct status *status)
{
    table_read_lock(table, TABLE_SLOW);
    const enum status_code code = start_snapshot(view, table, status);
    table_read_unlock(table, TABLE_SLOW);
    return code;
}

void read_view_end(struct read_view *view)
{
    struct table *table = view->table;
    if (is_snapshot(view)) {
        pthread_mutex_lock(&table->snapshot_mutex);
        unlink_view(&table->snapshot_views, view);
        pthread_mutex_unlock(&table->snapshot_mutex);
    } else {
        unlink_view(&view->residency->search_views, view);
        table_read_unlock(table, TABLE_SLOW);
        if (!view->residency->search_views)
            pthread_rwlock_unlock(&view->residency->view_lock);
    }
    free_view(view);
}

static enum status_code copy_piece(const struct read_view *view, struct status *status)
{
    const struct host_tier *host = &view->table->host;
    table_read_lock(view->table, TABLE_SLOW);
    const enum status_code code = table_check_alive(view->table, status);
    /* The table may have shrunk. What it had beyond its present end has been saved. */
    if (code == STATUS_OK && view->cursor < host->row_count)
        copy_out(view, view->cursor, min_u64(view->piece.count, host->row_count - view->cursor),
                 &view->piece, 0);
    table_read_unlock(view->table, TABLE_SLOW);
    return code;
}

static void put_back(struct read_view *view, const struct row_copies *saved, uint64_t first)
{
    for (uint64_t i = 0; i < saved->count; i++) {
        for (int column = 0; column < view->table->host.column_count; column++) {
            const uint64_t width = view->widths[column];
            if (width > 0)
                memcpy(view->piece.values[column] + (saved->numbers[i] - first) * width,
                       saved->values[column] + i * width, width);
        }
        bitmap_put(view->skip, saved->numbers[i], false);
    }
}

enum status_code read_view_read(const struct read_view *view, struct row_place *places,
                                uint64_t count, struct status *status)
{
    return view->table->home->reading->read(view->table, &view->pin, places, count, status);
}

/* Once the piece has its other columns. */
static enum status_code read_pinned_rows(struct read_view *view, uint64_t first,
                                         struct status *status)
{
    const uint64_t stride = view->table->host.format.stride;
    const uint64_t *ids = (const uint64_t *)view->piece.values[COLUMN_IDS];
    uint8_t **rows = &view->piece.values[COLUMN_ROWS];
    if (first == 0) {
        *rows = calloc(view->piece_rows, stride);
        view->places = calloc(view->piece_rows, sizeof *view->places);
    }
    if (!*rows || !view->places)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory to copy the table out");
    uint64_t count = 0;
    for (uint64_t i = 0; i < view->piece.count; i++)
        if (!bitmap_get(view->skip, first + i))
            view->places[count++] =
                (struct row_place){first + i, ids ? ids[i] : first + i, *rows + i * stride};
    const enum status_code code = read_view_read(view, view->places, count, status);
    if (code == STATUS_UNAVAILABLE)
        view->unreadable_count = row_places_keep_failed(view->places, count);
    return code;
}

/* Writes go on saving a piece's rows until it has been copied, so none that changed is missed. */
enum status_code read_view_advance(struct read_view *view, struct status *status)
{
    const uint64_t first = view->cursor;
    view->unreadable_count = 0;
    view->piece.count = min_u64(view->piece_rows, view->row_count - first);
    if (view->piece.count == 0)
        return STATUS_OK;
    TRY(copy_piece(view, status));

    pthread_mutex_lock(&view->table->snapshot_mutex);
    struct row_copies saved = view->saved_by_piece[first / view->piece_rows];
    view->saved_by_piece[first / view->piece_rows] = (struct row_copies){0};
    view->cursor += view->piece.count;
    const bool starved = view->starved;
    pthread_mutex_unlock(&view->table->snapshot_mutex);
    put_back(view, &saved, first);
    empty(&saved);
    if (starved)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "no memory for the rows that changed while the table was copied out");
    return view->pinned ? read_pinned_rows(view, first, status) : STATUS_OK;
}

struct attribute_column read_view_attribute(const struct read_view *view,
                                            const struct row_copies *copies, uint32_t attribute)
{
    const struct host_tier *host = &view->table->host;
    const enum column values = column_of_values(attribute);
    const enum column presence = column_of_presence(attribute);
    return (struct attribute_column){
        .type = host->schema->items[attribute].type,
        .values = copies ? copies->values[values] : host->columns[values].base,
        .present = copies ? copies->values[presence] : host->columns[presence].base,
        .strings = view->dictionaries[attribute].strings,
        .sets = view->dictionaries[attribute].sets};
}

static bool needs_saving(const struct read_view *view, uint64_t row)
{
    return row >= view->cursor && row < view->row_count && !bitmap_get(view->skip, row);
}

static void save(struct read_view *view, struct row_copies *saved, uint64_t row)
{
    copy_out(view, row, 1, saved, saved->count);
    saved->numbers[saved->count++] = row;
    bitmap_put(view->skip, row, true);
}

/* All of the rows, or none. */
static bool save_for_search(struct read_view *view, const uint64_t *rows, uint64_t count,
                            bool bounded)
{
    if (!view->skip && !start_skipping(view))
        return false;
    uint64_t needed = view->saved.count;
    for (uint64_t i = 0; i < count; i++)
        needed += needs_saving(view, rows[i]);
    const uint64_t most =
        max_u64(MAX_SAVED_BYTES / read_view_row_bytes(view->table), bounded ? 0 : needed);
    if (needed > view->saved.capacity &&
        (needed > most || !resize(view, &view->saved, min_u64(2 * needed, most))))
        return false;
    for (uint64_t i = 0; i < count; i++)
        if (needs_saving(view, rows[i]))
            save(view, &view->saved, rows[i]);
    return true;
}

/* Small writes go on while memory is short, and a checkpoint must be able to end beside them. */
static bool grow_for_snapshot(const struct read_view *view, struct row_copies *saved)
{
    struct status status;
    const uint64_t capacity = (saved->count + 1) * 3 / 2;
    const uint64_t bytes = (capacity - saved->capacity) * read_view_row_bytes(view->table);
    const enum memory_priority before = host_memory_set_priority(PRIORITY_PREFERRED);
    const bool grew =
        host_memory_check(bytes, &status) == STATUS_OK && resize(view, saved, capacity);
    host_memory_set_priority(before);
    return grew;
}

static void save_for_snapshot(struct read_view *view, const uint64_t *rows, uint64_t count)
{
    for (uint64_t i = 0; i < count && !view->starved; i++) {
        if (!needs_saving(view, rows[i]))
            continue;
        struct row_copies *saved = &view->saved_by_piece[rows[i] / view->piece_rows];
        view->starved = saved->count == saved->capacity && !grow_for_snapshot(view, saved);
        if (view->starved)
            empty_pieces(view); /* now, since the reader may be waiting for its disk */
        else
            save(view, saved, rows[i]);
    }
}

/* A device's searches may begin inside each other, on any tables. So one lock for all devices could
 * leave two of them and two writers waiting in a circle. In this order, a search waits only for
 * those of later devices. */
void read_views_lock(const struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        pthread_rwlock_wrlock(&each->view_lock);
}

void read_views_unlock(const struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        pthread_rwlock_unlock(&each->view_lock);
}

void exclude_all_readers(struct table *table)
{
    read_views_lock(table);
    table_write_lock(table);
    read_views_unlock(table);
}

/* Returns how many snapshots had begun by then. */
static uint64_t save_for_snapshots(struct table *table, const uint64_t *rows, uint64_t count)
{
    pthread_mutex_lock(&table->snapshot_mutex);
    for (struct read_view *view = table->snapshot_views; view; view = view->next)
        save_for_snapshot(view, rows, count);
    const uint64_t begun = table->snapshots_begun;
    pthread_mutex_unlock(&table->snapshot_mutex);
    return begun;
}

/* Returns the first table with a search that cannot take its rows, or NULL. */
static struct table *save_for_searches(const struct changed_rows *list)
{
    for (const struct changed_rows *each = list; each; each = each->next) {
        struct host_tier *host = &each->table->host;
        host->saved_rows = 0;
        for (uint32_t device = 0; device < each->table->residency_count; device++) {
            struct read_view *view = each->table->residencies[device].search_views;
            for (; view; view = view->next) {
                if (!save_for_search(view, each->rows, each->count, !list->next))
                    return each->table;
                host->saved_rows = max_u64(host->saved_rows, view->saved.count);
            }
        }
    }
    return NULL;
}

static void lock_slow(const struct changed_rows *list)
{
    for (; list; list = list->next)
        table_write_lock_slow(list->table);
}

void exclude_slow_readers_of(struct changed_rows *list)
{
    for (struct changed_rows *each = list; each; each = each->next)
        each->snapshots_begun = save_for_snapshots(each->table, each->rows, each->count);
    lock_slow(list);
    for (struct table *searched; (searched = save_for_searches(list));) {
        for (const struct changed_rows *each = list; each; each = each->next)
            table_write_unlock_one(each->table, TABLE_SLOW);
        read_views_lock(searched);
        lock_slow(list);
        read_views_unlock(searched);
    }
    /* A backing's writes are never paused, so one may have begun while this waited for the lock. */
    for (const struct changed_rows *each = list; each; each = each->next)
        if (each->table->snapshots_begun != each->snapshots_begun)
            save_for_snapshots(each->table, each->rows, each->count);
}

void exclude_readers_of(struct table *table, const uint64_t *rows, uint64_t count)
{
    exclude_slow_readers_of(&(struct changed_rows){.table = table, .rows = rows, .count = count});
    table_write_lock_brief(table);
}

bool read_view_any_search(const struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        if (pthread_rwlock_trywrlock(&each->view_lock) != 0)
            return true;
        pthread_rwlock_unlock(&each->view_lock);
    }
    return false;
}

bool read_view_may_overfill(const struct table *table, uint64_t count)
{
    return (table->host.saved_rows + count) * read_view_row_bytes(table) > MAX_SAVED_BYTES / 2 &&
           read_view_any_search(table);
}
