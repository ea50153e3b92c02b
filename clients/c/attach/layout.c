#include "clients/c/attach/layout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static enum status_code no_memory(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for a view");
}

/* Close the files even if it fails. */
static enum status_code receive(int channel, void *message, size_t bytes, struct descriptors *files,
                                struct status *status)
{
    bool lost_files;
    const ssize_t got = descriptors_receive(channel, message, bytes, 0, files, &lost_files);
    if (got <= 0)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon closed the view");
    if (lost_files)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "a table's descriptors did not arrive; are too many files open?");
    return (size_t)got != bytes ? mapping_garbled(status) : STATUS_OK;
}

static enum status_code map_opening(struct layout *layout, struct descriptors *files,
                                    struct status *status)
{
    for (int i = 0; i < OPENING_FILES; i++)
        TRY(mapping_take_file(files, i == OPENING_READERS, layout->reader, &layout->mappings[i],
                              status));
    layout->life = layout->mappings[OPENING_LIFE]->data;
    layout->readers = layout->mappings[OPENING_READERS]->data;
    layout->on_gpu.life = (const uint32_t *)layout->mappings[OPENING_LIFE]->on_gpu.data;
    layout->on_gpu.signals = (struct gpu_signals *)layout->mappings[OPENING_READERS]->on_gpu.data;
    return STATUS_OK;
}

static enum status_code receive_opening(int channel, struct layout *layout, struct status *status)
{
    struct attached_opening opening;
    struct descriptors files = {0};
    enum status_code code = receive(channel, &opening, sizeof opening, &files, status);
    if (code == STATUS_OK)
        code = opening.name_count == layout->table_count ? map_opening(layout, &files, status)
                                                         : mapping_garbled(status);
    descriptors_close(&files);
    return code;
}

static void *data_of(const struct mapped_table *table, enum attached_file file)
{
    return table->mappings[file] ? table->mappings[file]->data : NULL;
}

static void describe(struct mapped_table *table, const struct attached_table *told)
{
    uint8_t *overlay = data_of(table, ATTACHED_OVERLAY);
    const uint8_t *overlay_rows = overlay + sizeof *table->header;
    const uint32_t stride = told->format.stride;
    void *overlay_index = overlay + attached_overlay_index_offset(told->overlay_row_room, stride);
    table->header = data_of(table, ATTACHED_OVERLAY);
    table->generation = told->generation;
    table->fallback_id = told->fallback_id;
    table->view =
        (struct table_view){.format = told->format,
                            .tag = told->tag,
                            .id_count = told->id_count,
                            .rows = data_of(table, ATTACHED_ROWS),
                            .row_count = table->mappings[ATTACHED_ROWS]->bytes / stride,
                            .host_rows = overlay_rows,
                            .host_row_count = told->overlay_row_room,
                            .deleted = data_of(table, ATTACHED_DELETED),
                            .index = {data_of(table, ATTACHED_INDEX), told->buckets, told->seed}};
    table->overlay =
        (struct overlay){.index.entries = overlay_index, .moves = &table->header->moves};
}

static enum status_code refuse(struct mapped_table *table, const struct status *refusal,
                               struct status *status)
{
    table->refusal = malloc(sizeof *refusal);
    if (!table->refusal)
        return no_memory(status);
    *table->refusal = *refusal;
    return STATUS_OK;
}

static enum status_code take_table(struct mapped_table *table, const struct attached_change *change,
                                   struct descriptors *files, struct status *status)
{
    table->header = NULL;
    for (int i = 0; i < ATTACHED_FILES; i++)
        if (change->table.has_file[i])
            TRY(mapping_take_file(files, false, NULL, &table->mappings[i], status));
        else
            mapping_set(&table->mappings[i], NULL);
    if (change->refusal.code != STATUS_OK)
        return STATUS_OK;
    if (!table->mappings[ATTACHED_OVERLAY] || !table->mappings[ATTACHED_ROWS])
        return mapping_garbled(status);
    describe(table, &change->table);
    return STATUS_OK;
}

static struct gpu_table *gpu_tables_of(struct layout *layout)
{
    return (struct gpu_table *)(layout->tables + layout->table_count);
}

/* `latest` has the last memory that has come for each part. */
static enum status_code take_gpu_table(struct layout *layout, const struct attached_change *change,
                                       struct mapping *const *latest, struct status *status)
{
    struct mapped_table *table = &layout->tables[change->position];
    struct gpu_table *on_gpu = &gpu_tables_of(layout)[change->position];
    const enum status_code refusal = change->refusal.code;
    *on_gpu =
        (struct gpu_table){.refusal = refusal == STATUS_OK          ? GPU_FAULT_NONE
                                      : refusal == STATUS_NOT_FOUND ? GPU_FAULT_NOT_FOUND
                                                                    : GPU_FAULT_NOT_ATTACHABLE,
                           .facts = change->on_gpu.facts};
    for (int i = 0; i < GPU_PARTS; i++) {
        const struct gpu_place place = change->on_gpu.parts[i];
        if (place.memory && (!latest[i] || latest[i]->identity != place.memory))
            return mapping_garbled(status);
        mapping_set(&table->mappings[i], place.memory ? latest[i] : NULL);
        on_gpu->parts[i] = place.memory ? latest[i]->on_gpu.data + place.offset : NULL;
    }
    layout->on_gpu.column = change->on_gpu.column;
    table->generation = on_gpu->facts.generation;
    table->view.format = on_gpu->facts.format;
    return STATUS_OK;
}

static enum status_code take_pieces(const struct layout *layout,
                                    const struct attached_change *change,
                                    const struct descriptors *files, struct mapping **latest,
                                    struct status *status)
{
    const struct gpu_pieces *pieces = &change->pieces;
    if (!layout->reader || (unsigned)pieces->part >= GPU_PARTS)
        return mapping_garbled(status);
    if (pieces->offset == 0)
        mapping_set(&latest[pieces->part], layout->tables[change->position].mappings[pieces->part]);
    return mapping_take_pieces(pieces, files, layout->reader, &latest[pieces->part], status);
}

static enum status_code apply(struct layout *layout, const struct attached_change *change,
                              struct descriptors *files, struct mapping **latest,
                              struct status *status)
{
    if (change->position >= layout->table_count)
        return mapping_garbled(status);
    if (change->has_pieces)
        return take_pieces(layout, change, files, latest, status);
    struct mapped_table *table = &layout->tables[change->position];
    free(table->refusal);
    table->refusal = NULL;
    TRY(layout->reader ? take_gpu_table(layout, change, latest, status)
                       : take_table(table, change, files, status));
    return change->refusal.code == STATUS_OK ? STATUS_OK : refuse(table, &change->refusal, status);
}

static void set_mappings(struct mapping **places, struct mapping *const *mappings, int count)
{
    for (int i = 0; i < count; i++)
        mapping_set(&places[i], mappings ? mappings[i] : NULL);
}

static enum status_code receive_changes(int channel, struct layout *layout, struct status *status)
{
    struct mapping *latest[GPU_PARTS] = {0};
    struct attached_change change = {0};
    enum status_code code = STATUS_OK;
    while (code == STATUS_OK && !change.last) {
        struct descriptors files = {0};
        code = receive(channel, &change, sizeof change, &files, status);
        if (code == STATUS_OK)
            code = apply(layout, &change, &files, latest, status);
        descriptors_close(&files);
        if (code == STATUS_OK && change.has_pieces) /* So the daemon goes on waiting. */
            send(channel, "+", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    set_mappings(latest, NULL, GPU_PARTS);
    return code;
}

static enum status_code copy(struct layout *layout, const struct layout *old, struct status *status)
{
    layout->life = old->life;
    layout->readers = old->readers;
    layout->on_gpu = old->on_gpu;
    set_mappings(layout->mappings, old->mappings, OPENING_FILES);
    if (layout->reader)
        memcpy(gpu_tables_of(layout), old->on_gpu.tables,
               old->table_count * sizeof(struct gpu_table));
    for (size_t i = 0; i < old->table_count; i++) {
        struct mapped_table *table = &layout->tables[i];
        *table = old->tables[i];
        memset(table->mappings, 0, sizeof table->mappings);
        set_mappings(table->mappings, old->tables[i].mappings, TABLE_MAPPINGS);
        if (table->refusal)
            TRY(refuse(table, old->tables[i].refusal, status));
    }
    return STATUS_OK;
}

enum status_code layout_receive(int channel, const struct layout *old, size_t name_count,
                                struct gpu_reader *reader, struct layout **made,
                                struct status *status)
{
    const size_t name_bytes = sizeof(struct mapped_table) + (reader ? sizeof(struct gpu_table) : 0);
    struct layout *layout = calloc(1, sizeof *layout + name_count * name_bytes);
    if (!layout)
        return no_memory(status);
    layout->table_count = name_count;
    layout->reader = reader;
    enum status_code code =
        old ? copy(layout, old, status) : receive_opening(channel, layout, status);
    layout->on_gpu.tables = gpu_tables_of(layout);
    if (code == STATUS_OK)
        code = receive_changes(channel, layout, status);
    if (code == STATUS_OK)
        *made = layout;
    else
        layout_free(layout);
    return code;
}

void layout_free(struct layout *layout)
{
    if (!layout)
        return;
    set_mappings(layout->mappings, NULL, OPENING_FILES);
    for (size_t i = 0; i < layout->table_count; i++) {
        set_mappings(layout->tables[i].mappings, NULL, TABLE_MAPPINGS);
        free(layout->tables[i].refusal);
    }
    free(layout);
}
