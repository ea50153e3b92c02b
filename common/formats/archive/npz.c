/* NumPy's .npz: a zip archive of .npy files, which are picked as the tensors of a safetensors file
 * are. One pass reads their headers, and then only those that are needed are unpacked. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/npy.h"
#include "common/formats/tensors/delta.h"
#include "common/formats/tensors/safetensors.h"
#include "common/formats/text/dialect.h"

#define MOST_MEMBERS 512
#define SUFFIX ".npy"

struct member {
    char name[256];
    struct npy_header header;
};

struct contents {
    struct safetensors_header all;
    struct safetensors_tensor tensors[MOST_MEMBERS];
    struct member members[MOST_MEMBERS];
};

static bool recognise(const char *head, uint64_t file_bytes)
{
    (void)file_bytes;
    return archive_kind_of(head) == ARCHIVE_KIND_ZIP;
}

static const struct member *find_member(const struct contents *contents, const char *name)
{
    for (size_t i = 0; i < contents->all.count; i++)
        if (strcmp(contents->members[i].name, name) == 0)
            return &contents->members[i];
    return NULL;
}

static enum status_code add_member(struct unpacker *unpacker, struct contents *contents,
                                   struct status *status)
{
    struct member *member = &contents->members[contents->all.count];
    const size_t length = strlen(unpacker->member) - strlen(SUFFIX);
    if (!name_ends_with(unpacker->member, SUFFIX) || length >= sizeof member->name)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is not named as an array of an .npz file is");
    memcpy(member->name, unpacker->member, length);
    if (find_member(contents, member->name))
        return status_fail(status, STATUS_BAD_FILE, "it comes twice");
    TRY(unpacker_fill(unpacker, 1, status));
    TRY(npy_read_header(&unpacker->copy, &member->header, status));
    contents->tensors[contents->all.count++] =
        (struct safetensors_tensor){.name = member->name,
                                    .dtype = member->header.descr,
                                    .rank = member->header.rank,
                                    .array = member->header.array};
    return STATUS_OK;
}

static enum status_code add_members(struct unpacker *unpacker, struct contents *contents,
                                    struct status *status)
{
    contents->all.tensors = contents->tensors;
    while (unpacker->member) {
        if (contents->all.count == MOST_MEMBERS)
            return status_fail(status, STATUS_TOO_LARGE, "the limit is %d arrays", MOST_MEMBERS);
        if (add_member(unpacker, contents, status) != STATUS_OK)
            return status_prefix(status, "member \"%.128s\": ", unpacker->member);
        TRY(unpacker_next(unpacker, status));
    }
    return STATUS_OK;
}

/* The caller frees them, even after a failure. */
static enum status_code read_contents(const struct file *file, struct contents **contents,
                                      struct status *status)
{
    if (!(*contents = calloc(1, sizeof **contents)))
        return file_fail(ENOMEM, status);
    struct unpacker unpacker;
    enum status_code code = unpacker_open(file, ARCHIVE_KIND_ZIP, &unpacker, status);
    if (code == STATUS_OK)
        code = add_members(&unpacker, *contents, status);
    unpacker_close(&unpacker);
    return code;
}

static enum status_code unpack_member(const struct file *file, const struct contents *contents,
                                      const struct member *member, struct file *copy,
                                      struct status *status)
{
    struct unpacker unpacker;
    enum status_code code = unpacker_open(file, ARCHIVE_KIND_ZIP, &unpacker, status);
    for (const struct member *each = contents->members; each < member && code == STATUS_OK; each++)
        code = unpacker_next(&unpacker, status);
    if (code == STATUS_OK)
        code = unpacker_finish(&unpacker, array_extent(&member->header.stored), copy, status);
    unpacker_close(&unpacker);
    if (code == STATUS_OK && array_check_size(copy, &member->header.stored, status) == STATUS_OK)
        return STATUS_OK;
    return status_prefix(status, "array \"%.128s\": ", member->name);
}

/* Floats are mostly norms or biases, unless their name says otherwise. */
static bool may_hold_ids(const struct member *member)
{
    const struct element element = member->header.array.element;
    const struct field name = {{member->name, member->name + strlen(member->name)}, false};
    return element.bytes == 0 || element_is_integer(element) || columns_names_key(name);
}

/* Ids that were saved with the rows are not left behind without a word. */
static enum status_code check_no_ids(const struct contents *contents, uint64_t rows,
                                     const char *tags_tensor, struct status *status)
{
    for (size_t i = 0; i < contents->all.count; i++) {
        const struct member *member = &contents->members[i];
        if (member->header.rank == 1 && member->header.array.rows == rows && may_hold_ids(member) &&
            !(tags_tensor && strcmp(tags_tensor, member->name) == 0))
            return safetensors_refuse_ids(safetensors_find(&contents->all, member->name), status);
    }
    return STATUS_OK;
}

static enum status_code open_contents(const struct file *file, struct contents *contents,
                                      struct source_options options, struct layout *layout,
                                      struct status *status)
{
    const bool ids_open = source_leaves_ids_open(&options);
    const struct member *ids =
        options.ids_tensor ? find_member(contents, options.ids_tensor) : NULL;
    const bool strings = ids && npy_holds_strings(&ids->header);
    if (strings)
        options.ids_tensor = NULL;
    const struct safetensors_tensor *chosen[PART_COUNT] = {0};
    TRY(safetensors_choose(&contents->all, &options, layout, chosen, status));
    if (ids_open && !options.delta)
        TRY(check_no_ids(contents, layout->rows.rows, options.tags_tensor, status));
    for (int part = 0; part < PART_COUNT; part++)
        if (chosen[part])
            TRY(unpack_member(file, contents, find_member(contents, chosen[part]->name),
                              &layout->files[part], status));
    if (!strings)
        return STATUS_OK;
    if (ids->header.array.rows != layout->rows.rows)
        return status_fail(status, STATUS_BAD_FILE,
                           "ids_tensor \"%.128s\" has not one entry for each row", ids->name);
    TRY(unpack_member(file, contents, ids, &layout->files[PART_IDS], status));
    return npy_read_keys(&layout->files[PART_IDS], &ids->header, &options, &layout->labels, status);
}

static enum status_code take_deleted(const struct file *file, const struct contents *contents,
                                     const struct source_options *options, struct layout *layout,
                                     struct status *status)
{
    const struct safetensors_tensor *tensor;
    struct file *copy = &layout->files[PART_DELETED];
    TRY(delta_find_deleted(&contents->all, &tensor, status));
    if (!tensor)
        return STATUS_OK;
    const struct member *member = find_member(contents, tensor->name);
    const bool keyed = options->keys == SOURCE_KEYS_STRING;
    if (keyed && !npy_holds_strings(&member->header))
        return status_fail(status, STATUS_BAD_FILE,
                           "with string keys, array \"deleted\" must hold strings");
    if (!keyed)
        TRY(delta_take_deleted_ids(tensor, layout, status));
    TRY(unpack_member(file, contents, member, copy, status));
    return keyed ? npy_read_keys(copy, &member->header, options, &layout->deleted_keys, status)
                 : STATUS_OK;
}

static enum status_code open_delta(const struct file *file, struct contents *contents,
                                   const struct source_options *options, struct layout *layout,
                                   struct status *status)
{
    struct source_options named = *options;
    struct schema_text attributes;
    TRY(delta_check_single(&contents->all, options, status));
    delta_name_tensors(&contents->all, &named, &attributes);
    TRY(take_deleted(file, contents, options, layout, status));
    if (!delta_has_rows(&contents->all, options, layout))
        return STATUS_OK;
    TRY(open_contents(file, contents, named, layout, status));
    return delta_check_used(&contents->all, options, layout, status);
}

static enum status_code open_npz(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    struct contents *contents;
    enum status_code code = read_contents(file, &contents, status);
    if (code == STATUS_OK)
        code = options->delta ? open_delta(file, contents, options, layout, status)
                              : open_contents(file, contents, *options, layout, status);
    free(contents);
    return code;
}

static enum status_code list_npz(const struct file *file, const struct source_options *options,
                                 struct source_list *list, struct status *status)
{
    struct contents *contents;
    enum status_code code = read_contents(file, &contents, status);
    if (code == STATUS_OK)
        code = safetensors_list(&contents->all, options->tensor, list, status);
    free(contents);
    return code;
}

const struct format format_npz = {
    .name = "npz", .recognise = recognise, .open = open_npz, .list = list_npz};
