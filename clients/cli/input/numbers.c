#include "clients/cli/input/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/formats/text/encoding.h"

struct text {
    char *bytes; /* followed by a NUL */
    size_t size;
};

static bool starts_with(const struct text *text, const char *mark)
{
    return strncmp(text->bytes, mark, strlen(mark)) == 0;
}

static enum status_code check_bare(const struct text *text, struct status *status)
{
    if (starts_with(text, "\xfd\x37zXZ") || starts_with(text, "\x1f\x8b\x08") ||
        starts_with(text, "\x28\xb5\x2f\xfd"))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is compressed; unpack it into a pipe, and give - as the file");
    if (starts_with(text, "\x93NUMPY"))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is a .npy file; save the numbers with numpy.savetxt");
    return STATUS_OK;
}

/* Any bytes would pass for ids, so a likely slip is told by its content. */
static enum status_code check_binary(const struct text *text, size_t width, struct status *status)
{
    if (text->size >= 8 && strspn(text->bytes, "0123456789-,; \t\r\n") == text->size)
        return status_fail(status, STATUS_BAD_FILE, "it is text, not binary");
    if (text->size % width != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "its %zu bytes are no whole number of %zu-byte ids", text->size, width);
    return STATUS_OK;
}

static enum status_code parse_binary(const struct text *text, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status)
{
    TRY(check_binary(text, width, status));
    const size_t count = text->size / width;
    uint64_t *ids = calloc(count + 1, sizeof *ids);
    if (!ids)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for %zu ids", count);
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            ids[i] = ids[i] << 8 |
                     (uint8_t)text->bytes[i * width + (big_endian ? byte : width - 1 - byte)];
    *numbers = (struct numbers){.data = ids, .count = count, .rows = count};
    return STATUS_OK;
}

/* A pipe has no offsets to read at, so the source is copied to a file in memory. */
static enum status_code spool(int from, struct file *file, struct status *status)
{
    char block[1 << 16];
    file->descriptor = memfd_create("hotrow-input", MFD_CLOEXEC);
    for (ssize_t got; (got = read(from, block, sizeof block)) != 0;)
        if (got < 0 || write(file->descriptor, block, (size_t)got) != got)
            return status_fail(status, STATUS_BAD_FILE, "%s", strerror(got < 0 ? errno : ENOMEM));
    return file_adopt(file->descriptor, file, status);
}

static enum status_code read_whole(const struct file *file, bool binary, struct text *text,
                                   struct status *status)
{
    *text = (struct text){calloc(file->bytes + 1, 1), file->bytes};
    if (!text->bytes)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for %zu bytes", text->size);
    TRY(file_read(file, 0, text->size, text->bytes, status));
    TRY(check_bare(text, status));
    const size_t start = binary ? 0 : encoding_start(text->bytes, text->size);
    text->size -= start;
    memmove(text->bytes, text->bytes + start, text->size + 1);
    return STATUS_OK;
}

static enum status_code read_source(const char *source, bool binary, struct text *text,
                                    struct status *status)
{
    const int from = source[0] == '@' ? open(source + 1, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    if (from < 0)
        return status_fail(status, STATUS_BAD_FILE, "%s", strerror(errno));
    struct file file;
    struct file converted = {.descriptor = -1};
    enum status_code code = spool(from, &file, status);
    close(from);
    if (code == STATUS_OK && !binary)
        code = encoding_convert(&file, UINT_MAX, &converted, status);
    if (code == STATUS_OK)
        code = read_whole(converted.descriptor < 0 ? &file : &converted, binary, text, status);
    file_close(&converted);
    file_close(&file);
    return code;
}

/* Frees the text, and names the source in a failure. */
static enum status_code end_source(const char *source, struct text *text, enum status_code code,
                                   struct status *status)
{
    free(text->bytes);
    if (code != STATUS_OK)
        status_prefix(status, "%s: ", source[0] == '@' ? source + 1 : "standard input");
    return code;
}

enum status_code numbers_read(const char *source, enum numbers_kind kind, struct numbers *numbers,
                              struct status *status)
{
    if (strcmp(source, "-") != 0 && source[0] != '@')
        return list_parse((struct slice){source, strchr(source, '\0')}, kind, false, numbers,
                          status);
    struct text text = {0};
    enum status_code code = read_source(source, false, &text, status);
    if (code == STATUS_OK)
        code = list_parse((struct slice){text.bytes, text.bytes + text.size}, kind, true, numbers,
                          status);
    return end_source(source, &text, code, status);
}

enum status_code numbers_read_text(const char *source, char **result, struct status *status)
{
    struct text text = {0};
    const enum status_code code = read_source(source, false, &text, status);
    if (code != STATUS_OK)
        return end_source(source, &text, code, status);
    *result = text.bytes;
    return STATUS_OK;
}

enum status_code numbers_read_binary(const char *source, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status)
{
    struct text text = {0};
    enum status_code code = read_source(source, true, &text, status);
    if (code == STATUS_OK)
        code = parse_binary(&text, width, big_endian, numbers, status);
    return end_source(source, &text, code, status);
}
