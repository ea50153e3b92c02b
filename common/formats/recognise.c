/* From a path to an open file and its format. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "common/formats/format.h"
#include "common/formats/lookalikes.h"
#include "common/formats/reading/roots.h"

#define FIRST_UNPACKED_BYTES (1 << 20)

static const struct format *const formats[] = {
    &format_npy,      &format_safetensors,     &format_safetensors_index,
    &format_npz,      &format_word2vec_binary, &format_fbin,
    &format_fvecs,    &format_bvecs,           &format_u8bin,
    &format_i8bin,    &format_f16bin,          &format_csv,
    &format_tsv,      &format_glove,           &format_word2vec,
    &format_fasttext, &format_hugectr,         NULL};

/* Those that have a signature, the surest first; and those that go by the ending of their name. */
static const struct format *const signed_formats[] = {
    &format_npy, &format_safetensors, &format_safetensors_index, &format_word2vec_binary, NULL};
static const struct format *const named_formats[] = {&format_bvecs, &format_u8bin, &format_i8bin,
                                                     &format_f16bin, NULL};

/* The files that make a folder a table. */
static const struct {
    const char *name;
    const struct format *format;
} members[] = {
    {"emb_vector", &format_hugectr},
    {"model.safetensors.index.json", &format_safetensors_index},
    {"model.safetensors", &format_safetensors},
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

/* Whether the path ends in the format's name, or in that and one more ending, such as ".gz". */
static bool is_named_for(const char *path, const struct format *format)
{
    char pattern[32];
    snprintf(pattern, sizeof pattern, "*.%s?(.*([a-z0-9]))", format->name);
    return fnmatch(pattern, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A lookalike may pass for text, or for the counts that start a file of vectors. */
static enum status_code guess(const char *head, uint64_t bytes, const char *path,
                              const struct format **format, struct status *status)
{
    for (const struct format *const *each = signed_formats; (*format = *each); each++)
        if ((*each)->recognise(head, bytes))
            return STATUS_OK;
    if (!vecs_is_whole_fbin(head, bytes)) {
        for (const struct format *const *each = named_formats; (*format = *each); each++)
            if (is_named_for(path, *each) && (*each)->recognise(head, bytes))
                return STATUS_OK;
        TRY(lookalikes_refuse(head, status));
    }
    *format = vecs_is_whole_fbin(head, bytes) ? &format_fbin : vecs_guess(head, bytes);
    *format = !*format && format_csv.recognise(head, bytes) ? &format_csv : *format;
    if (*format)
        return STATUS_OK;
    size_t text = 0;
    while (!iscntrl((unsigned char)head[text]) || isspace((unsigned char)head[text]))
        text++;
    status_set(
        status, STATUS_BAD_FILE,
        "its first bytes are those of no known format, and the one at offset %zu is not text",
        text);
    return list_formats(status);
}

static enum status_code read_head(const struct file *file, char head[FORMAT_HEAD_BYTES + 1],
                                  struct status *status)
{
    memset(head, 0, FORMAT_HEAD_BYTES + 1);
    if (file->bytes == 0)
        return status_fail(status, STATUS_BAD_FILE, "it is empty");
    return file_read(file, 0, min_u64(FORMAT_HEAD_BYTES, file->bytes), head, status);
}

/* Of a compressed file, the head is that of its content, whose size may not be known yet. */
static enum status_code choose(const struct file *file, const char *path, const char *name,
                               struct layout *layout, struct status *status)
{
    char head[FORMAT_HEAD_BYTES + 1];
    struct unpacker *unpacker = &layout->unpacker;
    uint64_t bytes = file->bytes;
    bool arrays = false;
    TRY(read_head(file, head, status));
    if (name)
        TRY(find_named(name, &layout->format, status));
    const bool raw = layout->format == &format_hugectr || vecs_is_whole_fbin(head, bytes);
    const enum archive_kind kind = raw ? ARCHIVE_KIND_NONE : archive_kind_of(head);
    if (kind == ARCHIVE_KIND_ZIP)
        TRY(lookalikes_refuse_zip(file, &arrays, status));
    if (kind != ARCHIVE_KIND_NONE && !arrays) {
        TRY(unpacker_open(file, kind, unpacker, status));
        TRY(unpacker_fill(unpacker, FIRST_UNPACKED_BYTES, status));
        TRY(read_head(&unpacker->copy, head, status));
        bytes = unpacker->ended ? unpacker->copy.bytes : UINT64_MAX;
        path = kind == ARCHIVE_KIND_ZIP ? unpacker->member : path;
    }
    if (name && !layout->format->recognise(head, bytes))
        return status_fail(status, STATUS_BAD_FILE, "its first bytes are not those of format %s",
                           name);
    if (arrays && !name)
        layout->format = &format_npz;
    else if (!name)
        TRY(guess(head, bytes, path, &layout->format, status));
    if (unpacker->decoder && layout->format == &format_safetensors_index)
        return status_fail(status, STATUS_BAD_FILE, "it is compressed JSON; " CONVERT_ADVICE);
    return STATUS_OK;
}

enum status_code format_find(const struct source_options *options, struct file *file,
                             char path[PATH_MAX], struct layout *layout, struct status *status)
{
    snprintf(path, PATH_MAX, "%s", options->path);
    const enum status_code code = open_path(options, options->path, file, status);
    for (size_t i = 0; code == STATUS_BAD_FILE && i < sizeof members / sizeof *members; i++) {
        struct status inner;
        if (snprintf(path, PATH_MAX, "%s/%s", options->path, members[i].name) >= PATH_MAX)
            break;
        const enum status_code found = open_path(options, path, file, &inner);
        if (found == STATUS_OK)
            return choose(file, path, options->format ? options->format : members[i].format->name,
                          layout, status);
        if (found == STATUS_DENIED) {
            *status = inner;
            return status_prefix(status, "%s: ", members[i].name);
        }
    }
    if (code == STATUS_BAD_FILE && strstr(status->message, "a folder"))
        return status_fail(status, code,
                           "it is a folder, not a regular file, and holds no checkpoint that load "
                           "reads; if it has parts or a distributed checkpoint, " CONVERT_ADVICE);
    return code == STATUS_OK ? choose(file, path, options->format, layout, status) : code;
}
