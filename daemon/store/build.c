#include "daemon/store/build.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/attributes/intern.h"
#include "daemon/store/build_keys.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/inherit.h"
#include "daemon/store/write/expiry.h"

#define MAX_TABLE_BYTES (UINT64_C(1) << 50)
#define DELETED_BLOCK 2048
#define ATTRIBUTE_BLOCK 4096
#define PIECE_BYTES (UINT64_C(2) << 20)
#define UNPACKED_STEP_BYTES (UINT64_C(32) << 20)
#define LEAST_GROWTH_BYTES (UINT64_C(4) << 20)
#define MOST_GROWTH_BYTES (UINT64_C(240) << 20) /* It fits one host piece. */

struct reading {
    const struct source *source;
    struct table *table;
    struct store *store;
    struct reservation *reservation;
    uint64_t first;    /* the row at which the workers' job starts */
    uint64_t room_due; /* the bytes that the rows are to grow to meanwhile */
    pthread_mutex_t mutex;
};

/* Workers read at once, and take turns to intern. */
static enum status_code store_values(struct reading *reading, const struct attribute_values *values,
                                     uint64_t first, uint64_t count, struct status *status)
{
    const struct host_tier *host = &reading->table->host;
    const enum column column = column_of_values(values->number);
    void *to = host_tier_value(host, column, first);
    if (attribute_is_number(values->type)) {
        memcpy(to, values->data, count * host->widths[column]);
        memcpy(host_tier_value(host, column_of_presence(values->number), first), values->present,
               count);
        return STATUS_OK;
    }
    pthread_mutex_lock(&reading->mutex);
    const enum status_code code = intern_values(reading->table, values, count, to, status);
    pthread_mutex_unlock(&reading->mutex);
    return code;
}

static enum status_code read_attributes(struct reading *reading, uint64_t first, uint64_t count,
                                        struct status *status)
{
    struct attribute_values values[SCHEMA_MOST];
    struct arena arena = {0};
    enum status_code code =
        source_read_attributes(reading->source, first, count, &arena, values, status);
    for (uint32_t i = 0; i < reading->source->schema->total && code == STATUS_OK; i++)
        code = store_values(reading, &values[i], first, count, status);
    arena_clear(&arena);
    return code;
}

static enum status_code read_piece(struct reading *reading, uint64_t first, uint64_t count,
                                   struct status *status)
{
    const struct source *source = reading->source;
    const struct host_tier *host = &reading->table->host;
    if (reading->store->closing)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
    if (source->has_ids)
        TRY(source_read_ids(source, first, count, host_tier_ids(host) + first, status));
    if (source->has_tags)
        TRY(source_read_tags(source, first, count, host_tier_tags(host) + first, status));
    if (source->has_times && host->order.kept)
        TRY(source_read_times(source, first, count, host_tier_times(host) + first, status));
    for (uint64_t done = 0; source->schema->total > 0 && done < count; done += ATTRIBUTE_BLOCK)
        TRY(read_attributes(reading, first + done, min_u64(ATTRIBUTE_BLOCK, count - done), status));
    if (!table_has_rows_at_hand(reading->table))
        return STATUS_OK;
    TRY(source_read_rows(source, first, count, host->format, host_tier_row(host, first), status));
    reading->reservation->rows_done += count;
    return STATUS_OK;
}

static enum status_code read_task(void *context, uint64_t begin, uint64_t end,
                                  struct status *status)
{
    struct reading *reading = context;
    return read_piece(reading, reading->first + begin, end - begin, status);
}

/* Only the checkpoint of a sparse table on disk has any. */
static bool is_gap(const struct host_tier *host, uint64_t row)
{
    return host->sparse && host_tier_deleted(host) && bitmap_get(host_tier_deleted(host), row);
}

static enum status_code index_ids(struct host_tier *host, uint64_t rows, struct status *status)
{
    const uint64_t *ids = host_tier_ids(host);
    for (uint64_t row = 0; row < rows; row++) {
        host_tier_prefetch(host, ids[min_u64(row + 16, rows - 1)]);
        if (is_gap(host, row)) {
            host->row_count++;
            continue;
        }
        if ((int64_t)ids[row] == ID_PADDING)
            return status_fail(status, STATUS_BAD_FILE,
                               "row %" PRIu64 " has id -1, which is kept for padding", row);
        const uint64_t earlier = host_tier_find(host, ids[row]);
        if (earlier != ROW_NONE)
            return status_fail(status, STATUS_BAD_FILE,
                               "rows %" PRIu64 " and %" PRIu64 " both have id %" PRId64, earlier,
                               row, (int64_t)ids[row]);
        host_tier_add(host, ids[row], row);
    }
    return STATUS_OK;
}

/* A sparse table's list has row numbers, which are only marked here: see open_gaps(). */
static enum status_code delete_rows(const struct source *source, struct host_tier *host,
                                    struct status *status)
{
    uint64_t ids[DELETED_BLOCK];
    for (uint64_t i = 0; i < source->deleted; i++) {
        if (i % DELETED_BLOCK == 0)
            TRY(source_read_deleted(source, i, min_u64(DELETED_BLOCK, source->deleted - i), ids,
                                    status));
        const uint64_t id = ids[i % DELETED_BLOCK];
        if (host->sparse ? id >= source->rows : host_tier_find(host, id) == ROW_NONE)
            return status_fail(status, STATUS_BAD_FILE,
                               "deleted[%" PRIu64 "] is %" PRId64 ", which has no row", i,
                               (int64_t)id);
        if (host->sparse)
            bitmap_put(host_tier_deleted(host), id, true);
        else
            host_tier_remove(host, id, id);
    }
    return STATUS_OK;
}

/* Once the rows have their write order. The lowest gap is then the first to be filled. */
static void open_gaps(struct host_tier *host)
{
    for (uint64_t row = host->sparse && host_tier_deleted(host) ? host->row_count : 0; row-- > 0;)
        if (is_gap(host, row))
            host_tier_vacate(host, row);
}

static enum status_code index_rows(const struct source *source, struct table *table,
                                   struct status *status)
{
    struct host_tier *host = &table->host;
    TRY(delete_rows(source, host, status));
    if (!host->sparse)
        return STATUS_OK;
    if (source->words_are_keys)
        return build_keys_from_labels(table, status);
    TRY(index_ids(host, source->rows, status));
    return host->keyed ? build_keys_check(host, status) : STATUS_OK;
}

static uint64_t piece_rows(const struct reading *reading)
{
    return divide_up(PIECE_BYTES, reading->table->host.format.stride);
}

static enum status_code grow_or_read_task(void *context, uint64_t begin, uint64_t end,
                                          struct status *status)
{
    struct reading *reading = context;
    if (begin > 0)
        return read_task(reading, begin - piece_rows(reading), end - piece_rows(reading), status);
    return pages_grow(&reading->table->host.columns[COLUMN_ROWS], reading->store->backend,
                      reading->room_due, status);
}

/* The driver makes host pieces one at a time, and about as fast as a file is read. So one thread
 * has it make the next while the others fill the last. */
static enum status_code read_while_growing(struct reading *reading, struct status *status)
{
    const uint64_t rows = reading->source->rows;
    const uint64_t stride = reading->table->host.format.stride;
    const uint64_t ahead = piece_rows(reading);
    const uint64_t step =
        min_u64(max_u64(rows * stride / 4, LEAST_GROWTH_BYTES), MOST_GROWTH_BYTES) / stride;
    for (uint64_t ready = 0; reading->first < rows;) {
        const uint64_t next = min_u64(ready + step, rows);
        reading->room_due = next * stride;
        TRY(workers_try(reading->store->backend->workers, ahead + ready - reading->first, ahead,
                        grow_or_read_task, reading, status));
        reading->first = ready;
        ready = next;
    }
    return STATUS_OK;
}

/* Rows that were unpacked lie in memory already, so the table grows only as they are let go. */
static enum status_code read_steps(struct reading *reading, struct status *status)
{
    const struct source *source = reading->source;
    struct backend *backend = reading->store->backend;
    struct host_tier *host = &reading->table->host;
    const uint64_t stride = host->format.stride;
    const uint64_t step = source->in_memory ? UNPACKED_STEP_BYTES / stride : source->rows;
    if (!table_has_rows_at_hand(reading->table))
        return workers_try(backend->workers, source->rows, PIECE_BYTES / stride, read_task, reading,
                           status);
    if (host->columns[COLUMN_ROWS].in_pieces && !source->in_memory)
        return read_while_growing(reading, status);
    for (uint64_t end; reading->first < source->rows; reading->first = end) {
        end = min_u64(reading->first + step, source->rows);
        TRY(pages_grow(&host->columns[COLUMN_ROWS], backend, end * stride, status));
        TRY(workers_try(backend->workers, end - reading->first, PIECE_BYTES / stride, read_task,
                        reading, status));
        source_forget_rows(source, end);
    }
    return STATUS_OK;
}

static enum status_code read_source(struct store *store, const struct source *source,
                                    struct table *table, struct reservation *reservation,
                                    struct status *status)
{
    struct host_tier *host = &table->host;
    struct reading reading = {.source = source,
                              .table = table,
                              .store = store,
                              .reservation = reservation,
                              .mutex = PTHREAD_MUTEX_INITIALIZER};
    TRY(read_steps(&reading, status));
    TRY(index_rows(source, table, status));
    for (uint32_t i = 0; i < host->schema->total; i++) {
        const struct attribute_column column = host_tier_attribute(host, i);
        host->extents[i] =
            attribute_measure(&column, (struct row_selection){.count = host->row_count});
    }
    intern_sweep_if_due(table, true);
    return STATUS_OK;
}

static enum status_code check_options(const struct table_options *options, bool sparse, bool keyed,
                                      uint64_t rows, struct status *status)
{
    if (!sparse && (options->ttl_s.given || options->max_rows.given))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "%s goes only with sparse or string keys, but these are dense",
                           options->ttl_s.given ? "ttl_s" : "max_rows");
    const struct optional fallback = options->fallback_id;
    if (fallback.given && keyed)
        return status_fail(status, STATUS_BAD_REQUEST, "fallback_id does not go with string keys");
    if (fallback.given && (int64_t)fallback.value == ID_PADDING)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "fallback_id is -1, which is kept for padding");
    if (fallback.given && !sparse && fallback.value >= rows)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "fallback_id is %" PRId64 ", but the ids are 0 to %" PRIu64,
                           (int64_t)fallback.value, rows - 1);
    return STATUS_OK;
}

enum status_code build_check_file(const struct table_options *options, const struct source *source,
                                  struct status *status)
{
    const struct schema *schema = source->schema;
    const bool keyed = source->words_are_keys || (schema && schema->total > schema->count);
    return check_options(options, source->has_ids || keyed, keyed, source->rows, status);
}

static enum status_code check_size(const struct host_tier *host, uint64_t rows,
                                   const struct table_options *options, struct status *status)
{
    const uint64_t most = host->sparse ? SPARSE_MAX_ROWS : MAX_TABLE_BYTES / host->format.stride;
    if (rows > most)
        return status_fail(status, STATUS_TOO_LARGE,
                           "rows is %" PRIu64 ", but at most %" PRIu64 " fit", rows, most);
    if (!host->sparse && rows == 0)
        return status_fail(status, STATUS_BAD_FILE, "the file has no rows");
    return check_options(options, host->sparse, host->keyed, rows, status);
}

/* Rows that are to grow as they are read get only addresses here: see read_steps(). */
static enum status_code grow(struct host_tier *host, struct host_shape shape,
                             const struct source *source, bool is_read, struct backend *backend,
                             struct status *status)
{
    const bool in_steps = source->in_memory || (is_read && host->columns[COLUMN_ROWS].pinned);
    if (!shape.has[COLUMN_ROWS] || !in_steps || source->rows <= SPARSE_LEAST_CAPACITY)
        return host_tier_grow(host, shape, backend, status);
    TRY(pages_reserve(&host->columns[COLUMN_ROWS], backend,
                      host_shape_bytes(host, shape, COLUMN_ROWS), status));
    shape.has[COLUMN_ROWS] = false;
    return host_tier_grow(host, shape, backend, status);
}

/* `source` gives the shape in either case, and is read if it is open. */
static enum status_code fill(struct store *store, const struct streams *streams,
                             struct building *building, const struct source *source,
                             struct status *status)
{
    const struct build *build = building->build;
    struct reservation *reservation = &building->reservation;
    struct table *table = building->table;
    struct host_tier *host = &table->host;
    const enum placement wanted = inherit_placement(building->old, &build->options, table->home);
    const struct host_shape shape = {
        .capacity = max_u64(source->rows, host->sparse ? SPARSE_LEAST_CAPACITY : 0),
        .has = {[COLUMN_ROWS] = table_has_rows_at_hand(table),
                [COLUMN_TAGS] = source->has_tags,
                [COLUMN_IDS] = host->sparse,
                [COLUMN_TIMES] = host->order.kept,
                [COLUMN_ORDER] = host->order.kept,
                [COLUMN_DELETED] = source->deleted > 0},
    };
    host->tagged = source->has_tags;
    if (building->old)
        TRY(inherit_check(building->old, host, status));
    TRY(check_size(host, source->rows, &table->options, status));
    TRY(table_start_positions(table, source->positions, status));
    TRY(table->home->open(building, source->rows, status));
    const uint64_t row_bytes =
        source->in_memory || !shape.has[COLUMN_ROWS] ? 0 : source->rows * host->format.stride;
    TRY(host_memory_check(row_bytes, status));
    reservation->rows = build->file ? source->rows : 0;
    if (build->file)
        TRY(source_verify(source, store->backend->workers, status));
    if (source->has_labels) {
        TRY(host_memory_check(row_bytes + source->rows * LABELS_INDEX_BYTES_A_ROW, status));
        TRY(source_take_labels(source, &table->labels, status));
    }
    TRY(table->home->place(building, streams, shape, wanted, status));
    share_plan(store, table);
    TRY(grow(host, shape, source, build->file != NULL, store->backend, status));
    if (host->sparse)
        TRY(host_index_build(&host->index, &(struct host_index){.pages = host->index.pages},
                             shape.capacity, store->backend, status));
    else
        host->row_count = source->rows;
    if (build->file)
        TRY(read_source(store, source, table, reservation, status));
    return table->home->fill(building, source, status);
}

/* The table whose attributes a file must have, or NULL. */
static const struct table *model_for(const struct building *building)
{
    const struct build *build = building->build;
    return build->file && !build->file->attributes && !build->options.complete ? building->old
                                                                               : NULL;
}

static enum status_code declare(const struct building *building, const struct source *source,
                                struct status *status)
{
    const struct build *build = building->build;
    struct schema created;
    TRY(schema_parse(build->attributes, &created, status));
    const struct schema *schema = build->file && source->schema ? source->schema : &created;
    const bool keyed = build->keyed || source->words_are_keys || schema->total > schema->count;
    if (build->options.remote || build->options.once_renamed.remote)
        TRY(schema_check_remote(schema, keyed, status));
    if (model_for(building))
        TRY(inherit_check_attributes(building->old, schema, status));
    building->table->host.keyed = keyed;
    return table_declare(building->table, schema, status);
}

static enum status_code make(struct store *store, const struct streams *streams,
                             struct building *building, const struct source *source,
                             struct status *status)
{
    const struct build *build = building->build;
    const struct table_options options = inherit_options(building->old, build->options);
    const enum row_type type = options.row_type.given ? options.row_type.value : source->row_type;
    struct table *table =
        table_new(store->devices, store->device_count, build->name,
                  row_format_of(type, source->dim), source->has_ids || source->words_are_keys);
    if (!table)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a table");
    table->home = table_options_mean_disk(&options) ? &disk_home : &memory_home;
    table->options = options;
    table->options.once_renamed = build->options.once_renamed;
    expiry_declare(table, source->clock_ahead_ns);
    table->owner = build->owner;
    table->bounded_ids = build->bounded_ids;
    building->table = table;
    if (declare(building, source, status) != STATUS_OK ||
        fill(store, streams, building, source, status) != STATUS_OK ||
        placement_upload(table, streams, status) != STATUS_OK)
        return status_prefix(status, "table \"%s\": ", build->name);
    expiry_begin(table, source->has_times);
    open_gaps(&table->host);
    table_show(table);
    return STATUS_OK;
}

/* The table that has the name now, or NULL. */
static enum status_code find_old(struct store *store, const struct build *build, struct table **old,
                                 struct status *status)
{
    *old = NULL;
    if (!build->replace)
        return STATUS_OK;
    /* A temporary table never takes the place of a public one. */
    const enum status_code code =
        build->owner == OWNER_PUBLIC || store_peek(store, build->owner, build->name).temporary
            ? store_find(store, build->owner, build->name, build->if_generation, old, status)
            : table_not_found(build->name, status);
    if (*old && (*old)->options.remote != build->options.remote)
        return status_fail(
            status, STATUS_BAD_REQUEST,
            build->options.remote
                ? "table \"%s\" is local: drop it before joining the store's"
                : "table \"%s\" is remote: give remote too, to replace it for every sidecar",
            build->name);
    return code == STATUS_NOT_FOUND && !build->if_generation.given ? STATUS_OK : code;
}

static enum status_code open_file(const struct building *building, struct source *source,
                                  struct status *status)
{
    struct source_options file = *building->build->file;
    struct schema_text inherited;
    file.row_type = inherit_options(building->old, building->build->options).row_type;
    if (building->old && building->old->host.keyed && !building->build->options.complete)
        file.keys = SOURCE_KEYS_STRING;
    if (model_for(building)) {
        schema_print(building->old->host.schema, &inherited);
        file.default_attributes = inherited.text;
    }
    TRY(source_open(&file, source, status));
    source->dim = file.without_rows ? building->build->dim : source->dim;
    return STATUS_OK;
}

static enum status_code open_and_make(struct store *store, const struct streams *streams,
                                      struct building *building, struct status *status)
{
    const struct build *build = building->build;
    struct source source = {.rows = build->rows, .dim = build->dim, .has_ids = build->sparse};
    TRY(find_old(store, build, &building->old, status));
    if (build->file)
        TRY(open_file(building, &source, status));
    const enum status_code code = make(store, streams, building, &source, status);
    if (build->file)
        source_close(&source);
    return code;
}

void build_abandon(struct store *store, struct building *building)
{
    if (building->table)
        store_free_rows(store, building->table);
    store_settle(store, &building->reservation, NULL, NULL);
}

enum status_code build_begin(struct store *store, const struct streams *streams,
                             const struct build *build, struct building *building,
                             struct status *status)
{
    const enum reservation_kind kind = build->options.remote ? RESERVATION_JOIN : RESERVATION_LOCAL;
    *building = (struct building){
        .store = store,
        .build = build,
        .reservation = {
            .name = build->name, .owner = build->owner, .kind = kind, .replaces = build->replace}};
    if (build->if_generation.given && !build->replace)
        return status_fail(status, STATUS_BAD_REQUEST, "if_generation goes only with replace");
    TRY(placement_check(&build->options, status));
    TRY(store_reserve(store, &building->reservation, status));
    const enum status_code code = open_and_make(store, streams, building, status);
    if (code != STATUS_OK) {
        build_abandon(store, building);
        build_end(building);
    }
    return code;
}

/* Meanwhile the old table may have been dropped, or been given tags. */
static enum status_code take_name(struct store *store, struct building *building,
                                  struct table_info *info, struct status *status)
{
    struct table *table = building->table;
    if (building->old)
        table_release(building->old);
    TRY(find_old(store, building->build, &building->old, status));
    if (building->catch_up)
        TRY(building->catch_up(building->context, status));
    if ((building->old && inherit_check(building->old, &table->host, status) != STATUS_OK) ||
        (model_for(building) &&
         inherit_check_attributes(building->old, table->host.schema, status) != STATUS_OK))
        return status_prefix(status, "table \"%s\": ", table->name);
    if (table->generation == 0)
        store_stamp(store, table, building->old);
    if (building->record)
        TRY(building->record(building->context, status));
    store_settle(store, &building->reservation, table, building->old);
    table_describe(table, info);
    return STATUS_OK;
}

enum status_code build_commit(struct store *store, struct building *building,
                              struct table_info *info, struct status *status)
{
    store_pause_writes(store);
    const enum status_code code = take_name(store, building, info, status);
    store_resume_writes(store);
    if (code != STATUS_OK)
        build_abandon(store, building);
    else if (building->old)
        store_retire(building->old);
    return code;
}

void build_end(struct building *building)
{
    if (building->table && building->old && building->old->successor == building->table)
        store_free_host(building->store, building->old);
    if (building->table)
        table_release(building->table);
    if (building->old)
        table_release(building->old);
}
