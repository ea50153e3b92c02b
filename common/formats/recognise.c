/* From a path to an open file and its format. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/formats/format.h"
#include "common/formats/reading/roots.h"

/* In the order in which they are tried: the surest signature first. Those after csv are chosen only
 * by name. */
static const struct format *const formats[] = {&format_npy,
                                               &format_safetensors,
                                               &format_safetensors_index,
                                               &format_word2vec_binary,
                                               &format_fbin,
                                               &format_fvecs,
                                               &format_csv,
                                               &format_tsv,
                                               &format_glove,
                                               &format_word2vec,
                                               &format_fasttext,
                                               &format_hugectr,
                                               NULL};

/* The files that make a folder a table. */
static const struct {
    const char *name;
    const struct format *format;
} members[] = {
    {"emb_vector", &format_hugectr},
    {"model.safetensors.index.json", &format_safetensors_index},
    {"model.safetensors", &format_safetensors},
};

/* Files that people mistake for a table. */
static const struct {
    const char *start;
    const char *advice;
} lookalikes[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with git lfs pull"},
    {"PK\3\4", "a zip archive, as .npz, .pt and .xlsx files are; save the table as .npy, "
               "safetensors or CSV, or give a .pt file to python -m hotrow convert"},
    {"PAR1\x15", "a Parquet file; give it to python -m hotrow convert first"},
    {"\x89HDF", "an HDF5 file; save the table as .npy or safetensors"},
    {"\xba\x16\x4f\x2f", "a fastText model; load its .vec file"},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"BZh91AY", "compressed with bzip2; unpack it first"},
    {"\3757zXZ", "compressed with xz; unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
};

static enum status_code open_path(const struct source_options *options, const char *path,
                                  struct file *file, struct status *status)
{
    if (options->trusted)
        return file_open(AT_FDCWD, path, true, file, status);
    return roots_open(options->roots, options->root_count, path, options->guard, file, status);
}

enum status_code format_open_beside(const struct source_options *options, const char *name,
                                    struct file *file, struct status *status)
{
    char path[PATH_MAX];
    const char *slash = strrchr(options->path, '/');
    const int folder = slash ? (int)(slash + 1 - options->path) : 0;
    if (snprintf(path, sizeof path, "%.*s%s", folder, options->path, name) >= PATH_MAX)
        return file_fail(ENAMETOOLONG, status);
    return open_path(options, path, file, status);
}

static enum status_code list_formats(struct status *status)
{
    for (const struct format *const *format = formats; *format; format++) {
        const size_t length = strlen(status->message);
        snprintf(status->message + length, sizeof status->message - length, "%s%s",
                 format == formats ? "; the formats are " : ", ", (*format)->name);
    }
    return status->code;
}

static enum status_code find_named(const char *name, const struct format **format,
                                   struct status *status)
{
    for (const struct format *const *each = formats; *each; each++) {
        *format = *each;
        if (strcmp(name, (*each)->name) == 0)
            return STATUS_OK;
    }
    status_set(status, STATUS_BAD_REQUEST, "format \"%.64s\" is unknown", name);
    return list_formats(status);
}

/* A lookalike may pass for text, or for the counts that start a file of vectors. */
static enum status_code choose(const struct file *file, const char *name,
                               const struct format **format, struct status *status)
{
    char head[FORMAT_HEAD_BYTES + 1] = {0};
    if (file->bytes == 0)
        return status_fail(status, STATUS_BAD_FILE, "it is empty");
    TRY(file_read(file, 0, min_u64(FORMAT_HEAD_BYTES, file->bytes), head, status));
    if (name) {
        TRY(find_named(name, format, status));
        if ((*format)->recognise(head, file->bytes))
            return STATUS_OK;
        return status_fail(status, STATUS_BAD_FILE, "its first bytes are not those of format %s",
                           name);
    }
    for (const struct format *const *each = formats; *each != &format_tsv; each++) {
        *format = *each;
        for (size_t i = 0; *each == &format_fvecs && i < sizeof lookalikes / sizeof *lookalikes;
             i++)
            if (strncmp(head, lookalikes[i].start, strlen(lookalikes[i].start)) == 0)
                return status_fail(status, STATUS_BAD_FILE, "it is %s", lookalikes[i].advice);
        if ((*each)->recognise(head, file->bytes))
            return STATUS_OK;
    }
    size_t text = 0;
    while (!iscntrl((unsigned char)head[text]) || isspace((unsigned char)head[text]))
        text++;
    status_set(
        status, STATUS_BAD_FILE,
        "its first bytes are those of no known format, and the one at offset %zu is not text",
        text);
    return list_formats(status);
}

enum status_code format_find(const struct source_options *options, struct file *file,
                             char path[PATH_MAX], const struct format **format,
                             struct status *status)
{
    snprintf(path, PATH_MAX, "%s", options->path);
    const enum status_code code = open_path(options, options->path, file, status);
    for (size_t i = 0; code == STATUS_BAD_FILE && i < sizeof members / sizeof *members; i++) {
        struct status inner;
        if (snprintf(path, PATH_MAX, "%s/%s", options->path, members[i].name) >= PATH_MAX)
            break;
        const enum status_code found = open_path(options, path, file, &inner);
        if (found == STATUS_OK)
            return choose(file, options->format ? options->format : members[i].format->name, format,
                          status);
        if (found == STATUS_DENIED) {
            *status = inner;
            return status_prefix(status, "%s: ", members[i].name);
        }
    }
    return code == STATUS_OK ? choose(file, options->format, format, status) : code;
}
