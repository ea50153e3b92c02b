#include "clients/cli/input/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/reading/array.h"
#include "common/formats/text/encoding.h"

#define HEAD_BYTES 512

static bool is_typed(const char *source)
{
    return strcmp(source, "-") != 0 && source[0] != '@';
}

static bool starts_with(const char *head, const char *mark)
{
    return strncmp(head, mark, strlen(mark)) == 0;
}

static enum status_code check_bare(const struct file *file, struct status *status)
{
    char head[8] = {0};
    TRY(file_read(file, 0, min_u64(sizeof head, file->bytes), head, status));
    if (starts_with(head, "\xfd\x37zXZ") || starts_with(head, "\x1f\x8b\x08") ||
        starts_with(head, "\x28\xb5\x2f\xfd"))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is compressed; unpack it into a pipe, and give - as the file");
    if (starts_with(head, "\x93NUMPY"))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is a .npy file; save the numbers with numpy.savetxt");
    return STATUS_OK;
}

static enum status_code spool(int from, struct file *file, struct status *status)
{
    char block[1 << 16];
    for (ssize_t got = 1; got > 0;) {
        if (from < 0 || (got = read(from, block, sizeof block)) < 0)
            return status_fail(status, STATUS_BAD_FILE, "%s", strerror(errno));
        TRY(file_append(file, block, (size_t)got, status));
    }
    return check_bare(file, status);
}

static enum status_code blame(const char *source, enum status_code code, struct status *status)
{
    if (code != STATUS_OK && !is_typed(source))
        status_prefix(status, "%s: ", source[0] == '@' ? source + 1 : "standard input");
    return code;
}

enum status_code numbers_open(const char *source, struct file *file, struct status *status)
{
    *file = (struct file){.descriptor = -1};
    if (is_typed(source))
        return file_append(file, source, strlen(source), status);
    const int from = source[0] == '@' ? open(source + 1, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    const enum status_code code = spool(from, file, status);
    if (from >= 0)
        close(from);
    return blame(source, code, status);
}

enum status_code numbers_read(const char *source, enum numbers_kind kind, struct numbers *numbers,
                              struct status *status)
{
    struct file file;
    enum status_code code = numbers_open(source, &file, status);
    if (code == STATUS_OK && list_read(&file, kind, is_typed(source), numbers, status) != STATUS_OK)
        code = status->code = blame(source, STATUS_BAD_REQUEST, status);
    file_close(&file);
    return code;
}

static enum status_code read_text(struct file *file, char **result, struct status *status)
{
    TRY(encoding_convert(file, status));
    char *text = calloc(file->bytes + 1, 1);
    if (!text)
        return file_fail(ENOMEM, status);
    if (file_read(file, 0, file->bytes, text, status) != STATUS_OK) {
        free(text);
        return status->code;
    }
    const size_t start = encoding_start(text, file->bytes);
    *result = memmove(text, text + start, file->bytes + 1 - start);
    return STATUS_OK;
}

enum status_code numbers_read_text(const char *source, char **result, struct status *status)
{
    struct file file;
    enum status_code code = numbers_open(source, &file, status);
    if (code == STATUS_OK)
        code = blame(source, read_text(&file, result, status), status);
    file_close(&file);
    return code;
}

/* Any bytes would pass for ids, so a likely slip is told by its content. */
static enum status_code read_binary(const struct file *file, size_t width, bool big_endian,
                                    struct numbers *numbers, struct status *status)
{
    char head[HEAD_BYTES + 1] = {0};
    const size_t bytes = min_u64(HEAD_BYTES, file->bytes);
    TRY(file_read(file, 0, bytes, head, status));
    if (bytes >= 8 && strspn(head, "0123456789-,; \t\r\n") == bytes)
        return status_fail(status, STATUS_BAD_FILE, "it is text, not binary");
    if (file->bytes % width != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "its %" PRIu64 " bytes are no whole number of %zu-byte ids", file->bytes,
                           width);
    const size_t count = file->bytes / width;
    const struct array ids = {{ELEMENT_UNSIGNED, (unsigned)width, big_endian}, .rows = count};
    *numbers = (struct numbers){calloc(count + 1, sizeof(uint64_t)), count, count};
    const enum status_code code =
        numbers->data ? array_read_integers(file, &ids, 0, count, numbers->data, status)
                      : file_fail(ENOMEM, status);
    if (code != STATUS_OK)
        free(numbers->data);
    return code;
}

enum status_code numbers_read_binary(const char *source, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status)
{
    struct file file;
    enum status_code code = numbers_open(source, &file, status);
    if (code == STATUS_OK)
        code = blame(source, read_binary(&file, width, big_endian, numbers, status), status);
    file_close(&file);
    return code;
}
