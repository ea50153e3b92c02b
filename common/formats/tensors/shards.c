/* A sharded safetensors checkpoint: a JSON index whose weight_map gives the file of each tensor.
 * If the table is named, only the shards that it needs are opened. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/lookalikes.h"
#include "common/formats/reading/json_text.h"
#include "common/formats/tensors/float8_scales.h"
#include "common/formats/tensors/safetensors.h"
#include "common/formats/tensors/torchrec.h"
#include "common/formats/text/encoding.h"

#define ROWS_ADVICE "; if it holds rows, " CONVERT_ADVICE

enum {
    MOST_INDEX_MIB = 16,
    MOST_SHARDS = 512,
};

struct shard {
    const char *name;
    struct file file;
    struct safetensors_header header;
};

struct checkpoint {
    json_t *index;
    struct safetensors_header all; /* the tensors of the open shards */
    size_t count;
    struct shard shards[MOST_SHARDS];
};

static bool recognise(const char *head, uint64_t file_bytes)
{
    head += encoding_start(head, file_bytes);
    head += strspn(head, " \t\r\n");
    return head[0] == '{' && head[1 + strspn(head + 1, " \t\r\n")] == '"';
}

static enum status_code read_index(const struct file *file, json_t **index, struct status *status)
{
    if (file->bytes > MOST_INDEX_MIB << 20)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is JSON, but over %d MiB, so no index of shards" ROWS_ADVICE,
                           MOST_INDEX_MIB);
    struct window window = {.file = file};
    const char *text;
    json_error_t error;
    enum status_code code = window_take(&window, file->bytes, &text, status);
    if (code == STATUS_OK) {
        const size_t start = encoding_start(text, file->bytes);
        code = json_text_parse(text + start, file->bytes - start, index, &error, status);
    }
    window_close(&window);
    if (code != STATUS_OK || *index)
        return code;
    return status_fail(status, STATUS_BAD_FILE,
                       "line %d: it is no JSON index of shards: %s" ROWS_ADVICE, error.line,
                       error.text);
}

static enum status_code find_shard(struct checkpoint *checkpoint,
                                   const struct source_options *options, const char *name,
                                   const struct shard **found, struct status *status)
{
    for (*found = checkpoint->shards; *found < checkpoint->shards + checkpoint->count; ++*found)
        if (strcmp((*found)->name, name) == 0)
            return STATUS_OK;
    if (checkpoint->count == MOST_SHARDS)
        return status_fail(status, STATUS_TOO_LARGE, "the limit is %d shards; name the tensor",
                           MOST_SHARDS);
    struct shard *shard = &checkpoint->shards[checkpoint->count];
    if (strchr(name, '/'))
        return status_fail(status, STATUS_BAD_FILE, "it must lie beside the index");
    TRY(format_open_beside(options, name, &shard->file, status));
    shard->name = name;
    checkpoint->count++;
    return safetensors_header_read(&shard->file, &shard->header, status);
}

static enum status_code add_tensor(struct checkpoint *checkpoint,
                                   const struct source_options *options, const char *name,
                                   const char *shard_name, struct status *status)
{
    const struct shard *shard;
    TRY(find_shard(checkpoint, options, shard_name, &shard, status));
    for (size_t i = 0; i < shard->header.count; i++) {
        if (strcmp(shard->header.tensors[i].name, name) == 0) {
            checkpoint->all.tensors[checkpoint->all.count++] = shard->header.tensors[i];
            return STATUS_OK;
        }
    }
    return status_fail(status, STATUS_BAD_FILE,
                       "it lacks tensor \"%.128s\", which the index promises", name);
}

static bool is_named(const char *name, const struct source_options *options)
{
    return strcmp(name, options->tensor) == 0 || torchrec_is_scale(name, options->tensor) ||
           float8_is_scale(name, options->tensor) ||
           (options->ids_tensor && strcmp(name, options->ids_tensor) == 0) ||
           (options->tags_tensor && strcmp(name, options->tags_tensor) == 0);
}

static enum status_code gather(const struct file *file, const struct source_options *options,
                               struct checkpoint *checkpoint, struct status *status)
{
    TRY(read_index(file, &checkpoint->index, status));
    json_t *map = json_object_get(checkpoint->index, "weight_map");
    if (!json_is_object(map))
        return status_fail(
            status, STATUS_BAD_FILE,
            "it is JSON, but has not the weight_map of an index of shards" ROWS_ADVICE);
    checkpoint->all.tensors = calloc(json_object_size(map) + 1, sizeof *checkpoint->all.tensors);
    if (!checkpoint->all.tensors)
        return file_fail(ENOMEM, status);
    const bool named = options->tensor && json_object_get(map, options->tensor);
    for (void *entry = json_object_iter(map); entry; entry = json_object_iter_next(map, entry)) {
        const char *name = json_object_iter_key(entry);
        const char *shard = json_string_value(json_object_iter_value(entry));
        if (!shard)
            return status_fail(status, STATUS_BAD_FILE, "weight_map names no file for \"%.128s\"",
                               name);
        if ((!named || is_named(name, options)) &&
            add_tensor(checkpoint, options, name, shard, status) != STATUS_OK)
            return status_prefix(status, "shard \"%.128s\": ", shard);
    }
    return STATUS_OK;
}

static void free_checkpoint(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->count; i++) {
        file_close(&checkpoint->shards[i].file);
        safetensors_header_free(&checkpoint->shards[i].header);
    }
    safetensors_header_free(&checkpoint->all);
    json_decref(checkpoint->index);
}

static enum status_code open_shards(const struct file *file, const struct source_options *options,
                                    struct layout *layout, struct status *status)
{
    if (options->delta)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "it is an index of shards, but a delta is one file");
    struct checkpoint checkpoint = {0};
    const struct safetensors_tensor *chosen[PART_COUNT] = {0};
    enum status_code code = gather(file, options, &checkpoint, status);
    if (code == STATUS_OK)
        code = safetensors_choose(&checkpoint.all, options, layout, chosen, status);
    for (int part = 0; part < PART_COUNT && code == STATUS_OK; part++)
        if (chosen[part])
            code = file_duplicate(chosen[part]->file, &layout->files[part], status);
    free_checkpoint(&checkpoint);
    return code;
}

static enum status_code list_shards(const struct file *file, const struct source_options *options,
                                    struct source_list *list, struct status *status)
{
    struct checkpoint checkpoint = {0};
    enum status_code code = gather(file, options, &checkpoint, status);
    if (code == STATUS_OK)
        code = safetensors_list(&checkpoint.all, options->tensor, list, status);
    free_checkpoint(&checkpoint);
    return code;
}

const struct format format_safetensors_index = {
    .name = "safetensors_index", .recognise = recognise, .open = open_shards, .list = list_shards};
