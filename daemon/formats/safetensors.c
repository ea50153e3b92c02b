/* safetensors: the header's length in 8 bytes, the header in JSON, then the tensors' bytes.
 * This file picks the table, its ids and its tags from among the tensors. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/formats/snapshot.h"

enum {
    ANY_RANK = -1,
    LIST_BYTES = 360, /* of names in a message, which has the path and the cause to hold too */
};

struct list {
    char text[LIST_BYTES + 32];
};

static bool recognise(const char *head)
{
    /* The top bytes of any real length are zero, which no text file has. */
    return head[SAFETENSORS_HEADER_OFFSET] == '{' && head[SAFETENSORS_HEADER_OFFSET - 1] == 0;
}

/* In a checkpoint the embedding tables have the most rows, so a list that is cut still has them. */
static int compare_heights(const void *left, const void *right)
{
    const struct safetensors_tensor *a = left;
    const struct safetensors_tensor *b = right;
    if (a->array.rows != b->array.rows)
        return a->array.rows > b->array.rows ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* The names of the tensors with this rank, or as many as fit. */
static const char *list_tensors(const struct safetensors_header *header, int rank,
                                struct list *list)
{
    size_t length = 0;
    size_t left_out = 0;
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_tensor *tensor = &header->tensors[i];
        if (rank != ANY_RANK && tensor->rank != (size_t)rank)
            continue;
        if (length + strlen(tensor->name) + 4 > LIST_BYTES)
            left_out++;
        else
            length += (size_t)snprintf(list->text + length, sizeof list->text - length, "%s\"%s\"",
                                       length ? ", " : "", tensor->name);
    }
    if (left_out)
        snprintf(list->text + length, sizeof list->text - length, " and %zu more", left_out);
    return length || left_out ? list->text : "none";
}

static enum status_code find_named(const struct safetensors_header *header, const char *argument,
                                   const char *name, int rank,
                                   const struct safetensors_tensor **found, struct status *status)
{
    struct list list;
    const struct safetensors_tensor *tensor = header->tensors;
    while (tensor < header->tensors + header->count && strcmp(tensor->name, name) != 0)
        tensor++;
    if (tensor == header->tensors + header->count)
        return status_fail(status, STATUS_NOT_FOUND, "it has no %s \"%.128s\"; %d-D tensors: %s",
                           argument, name, rank, list_tensors(header, rank, &list));
    if (tensor->rank != (size_t)rank)
        return status_fail(status, STATUS_BAD_FILE, "%s \"%.128s\" is %zu-D, but must be %d-D",
                           argument, name, tensor->rank, rank);
    *found = tensor;
    return STATUS_OK;
}

static enum status_code find_only_matrix(const struct safetensors_header *header,
                                         const struct safetensors_tensor **found,
                                         struct status *status)
{
    struct list list;
    size_t matrices = 0;
    for (size_t i = 0; i < header->count; i++) {
        if (header->tensors[i].rank == 2) {
            *found = &header->tensors[i];
            matrices++;
        }
    }
    if (matrices == 0)
        return status_fail(status, STATUS_BAD_FILE, "it has no 2-D tensor; its tensors: %s",
                           list_tensors(header, ANY_RANK, &list));
    if (matrices > 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "it has %zu 2-D tensors, so tensor must name one: %s", matrices,
                           list_tensors(header, 2, &list));
    return STATUS_OK;
}

static enum status_code choose_rows(const struct safetensors_header *header, const char *name,
                                    struct array *rows, struct status *status)
{
    const struct safetensors_tensor *tensor = NULL;
    TRY(name ? find_named(header, "tensor", name, 2, &tensor, status)
             : find_only_matrix(header, &tensor, status));
    if (tensor->array.element.bytes == 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"%.128s\" has dtype \"%.32s\"; a table needs F64, F32, F16, "
                           "BF16 or integers",
                           tensor->name, tensor->dtype);
    *rows = tensor->array;
    return STATUS_OK;
}

/* One integer for each row. */
static enum status_code choose_column(const struct safetensors_header *header, const char *argument,
                                      const char *name, uint64_t rows, struct array *column,
                                      struct status *status)
{
    if (!name)
        return STATUS_OK;
    const struct safetensors_tensor *tensor;
    TRY(find_named(header, argument, name, 1, &tensor, status));
    if (!element_is_integer(tensor->array.element))
        return status_fail(status, STATUS_BAD_FILE,
                           "%s \"%.128s\" has dtype \"%.32s\", but must hold integers", argument,
                           name, tensor->dtype);
    if (tensor->array.rows != rows)
        return status_fail(status, STATUS_BAD_FILE,
                           "%s \"%.128s\" has %" PRIu64 " entries, but the table has %" PRIu64
                           " rows",
                           argument, name, tensor->array.rows, rows);
    *column = tensor->array;
    return STATUS_OK;
}

static enum status_code choose_all(const struct safetensors_header *header,
                                   const struct source_options *options, struct layout *layout,
                                   struct status *status)
{
    TRY(choose_rows(header, options->tensor, &layout->rows, status));
    const uint64_t rows = layout->rows.rows;
    TRY(choose_column(header, "ids_tensor", options->ids_tensor, rows, &layout->ids, status));
    TRY(choose_column(header, "tags_tensor", options->tags_tensor, rows, &layout->tags, status));
    return snapshot_recognise(header, layout, status);
}

static enum status_code open_safetensors(const struct file *file,
                                         const struct source_options *options,
                                         struct layout *layout, struct status *status)
{
    struct safetensors_header header = {0};
    enum status_code code = safetensors_header_read(file, &header, status);
    if (code == STATUS_OK) {
        qsort(header.tensors, header.count, sizeof *header.tensors, compare_heights);
        code = choose_all(&header, options, layout, status);
    }
    safetensors_header_free(&header);
    return code;
}

const struct format format_safetensors = {
    .name = "safetensors", .names_tensors = true, .recognise = recognise, .open = open_safetensors};
