#include "clients/c/attach/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/memory/shared_file.h"

/* The descriptors that came with a message. */
struct files {
    int descriptors[ATTACHED_FILES];
    size_t count;
    size_t taken;
};

static enum status_code no_memory(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for a view");
}

static enum status_code garbled(struct status *status)
{
    return status_fail(status, STATUS_INTERNAL, "the daemon sent a view what it does not expect");
}

/* Close the files even if it fails. */
static enum status_code receive(int channel, void *message, size_t bytes, struct files *files,
                                struct status *status)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof files->descriptors)];
    struct iovec room = {message, bytes};
    struct msghdr header = {.msg_iov = &room,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t got;
    do
        got = recvmsg(channel, &header, MSG_CMSG_CLOEXEC);
    while (got < 0 && errno == EINTR);
    if (got <= 0)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon closed the view");
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        files->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(files->descriptors, CMSG_DATA(rights), files->count * sizeof(int));
    }
    if (header.msg_flags & MSG_CTRUNC)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "a table's descriptors did not arrive; are too many files open?");
    return (size_t)got != bytes || header.msg_flags & MSG_TRUNC ? garbled(status) : STATUS_OK;
}

static void close_files(const struct files *files)
{
    for (size_t i = 0; i < files->count; i++)
        close(files->descriptors[i]);
}

static void release(struct mapping *mapping)
{
    if (!mapping || --mapping->references > 0)
        return;
    munmap(mapping->data, mapping->bytes);
    free(mapping);
}

/* Puts the next of the files in the place of `*mapping`, unless that is the same file. */
static enum status_code map_next(struct files *files, bool writable, struct mapping **mapping,
                                 struct status *status)
{
    struct stat about;
    if (files->taken == files->count || fstat(files->descriptors[files->taken], &about) != 0)
        return garbled(status);
    const int file = files->descriptors[files->taken++];
    const uint64_t bytes = (uint64_t)about.st_size;
    if (*mapping && (*mapping)->inode == about.st_ino && (*mapping)->bytes == bytes)
        return STATUS_OK;
    struct mapping *made = malloc(sizeof *made);
    void *data = made ? shared_file_map(file, bytes, writable) : NULL;
    if (!data) {
        status_set(status, STATUS_OUT_OF_MEMORY, "cannot map a table: %s", strerror(errno));
        free(made);
        return STATUS_OUT_OF_MEMORY;
    }
    *made = (struct mapping){data, bytes, about.st_ino, 1};
    release(*mapping);
    *mapping = made;
    return STATUS_OK;
}

static enum status_code map_opening(struct layout *layout, struct files *files,
                                    struct status *status)
{
    for (int i = 0; i < OPENING_FILES; i++)
        TRY(map_next(files, i == OPENING_READERS, &layout->mappings[i], status));
    layout->life = layout->mappings[OPENING_LIFE]->data;
    layout->readers = layout->mappings[OPENING_READERS]->data;
    return STATUS_OK;
}

static enum status_code receive_opening(int channel, struct layout *layout, struct status *status)
{
    struct attached_opening opening;
    struct files files = {0};
    enum status_code code = receive(channel, &opening, sizeof opening, &files, status);
    if (code == STATUS_OK)
        code = opening.name_count == layout->table_count ? map_opening(layout, &files, status)
                                                         : garbled(status);
    close_files(&files);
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
    table->overlay = (struct overlay){.index = {overlay_index, 0, told->overlay_seed},
                                      .moves = &table->header->moves};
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

static enum status_code apply(struct layout *layout, const struct attached_change *change,
                              struct files *files, struct status *status)
{
    if (change->position >= layout->table_count)
        return garbled(status);
    struct mapped_table *table = &layout->tables[change->position];
    free(table->refusal);
    table->refusal = NULL;
    table->header = NULL;
    for (int i = 0; i < ATTACHED_FILES; i++) {
        if (change->table.has_file[i]) {
            TRY(map_next(files, false, &table->mappings[i], status));
        } else {
            release(table->mappings[i]);
            table->mappings[i] = NULL;
        }
    }
    if (change->refusal.code != STATUS_OK)
        return refuse(table, &change->refusal, status);
    if (!table->mappings[ATTACHED_OVERLAY] || !table->mappings[ATTACHED_ROWS])
        return garbled(status);
    describe(table, &change->table);
    return STATUS_OK;
}

static enum status_code receive_changes(int channel, struct layout *layout, struct status *status)
{
    struct attached_change change = {0};
    enum status_code code = STATUS_OK;
    while (code == STATUS_OK && !change.last) {
        struct files files = {0};
        code = receive(channel, &change, sizeof change, &files, status);
        if (code == STATUS_OK)
            code = apply(layout, &change, &files, status);
        close_files(&files);
    }
    return code;
}

static void retain(struct mapping *const *mappings, int count)
{
    for (int i = 0; i < count; i++)
        if (mappings[i])
            mappings[i]->references++;
}

static enum status_code copy(struct layout *layout, const struct layout *old, struct status *status)
{
    *layout = *old;
    retain(layout->mappings, OPENING_FILES);
    for (size_t i = 0; i < old->table_count; i++) {
        layout->tables[i] = old->tables[i];
        retain(layout->tables[i].mappings, ATTACHED_FILES);
        if (old->tables[i].refusal)
            TRY(refuse(&layout->tables[i], old->tables[i].refusal, status));
    }
    return STATUS_OK;
}

enum status_code layout_receive(int channel, const struct layout *old, size_t name_count,
                                struct layout **made, struct status *status)
{
    struct layout *layout = calloc(1, sizeof *layout + name_count * sizeof *layout->tables);
    if (!layout)
        return no_memory(status);
    layout->table_count = name_count;
    enum status_code code =
        old ? copy(layout, old, status) : receive_opening(channel, layout, status);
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
    for (int i = 0; i < OPENING_FILES; i++)
        release(layout->mappings[i]);
    for (size_t i = 0; i < layout->table_count; i++) {
        for (int file = 0; file < ATTACHED_FILES; file++)
            release(layout->tables[i].mappings[file]);
        free(layout->tables[i].refusal);
    }
    free(layout);
}
