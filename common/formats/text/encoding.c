#include "common/formats/text/encoding.h"

#include <iconv.h>
#include <inttypes.h>
#include <string.h>
#include <unicode/ucnv.h>

#include "common/base/portable.h"

#define BLOCK_BYTES (1 << 14)

static const char *charset_of(const char *head, size_t bytes, int32_t *mark_bytes)
{
    return ucnv_detectUnicodeSignature(head, (int32_t)min_u64(bytes, 4), mark_bytes,
                                       &(UErrorCode){U_ZERO_ERROR});
}

size_t encoding_start(const char *head, size_t bytes)
{
    int32_t mark_bytes;
    return charset_of(head, bytes, &mark_bytes) ? (size_t)mark_bytes : 0;
}

static enum status_code convert(const struct file *file, uint64_t offset, const char *charset,
                                iconv_t converter, struct file *copy, struct status *status)
{
    do {
        char from[BLOCK_BYTES];
        char to[2 * BLOCK_BYTES];
        size_t left = min_u64(sizeof from, file->bytes - offset);
        char *in = from;
        char *out = to;
        TRY(file_read(file, offset, left, from, status));
        if (iconv(converter, &in, &left, &out, &(size_t){sizeof to}) != 0 && in == from)
            return status_fail(status, STATUS_BAD_FILE, "byte %" PRIu64 " cannot be read as %s",
                               offset, charset);
        TRY(file_append(copy, to, (size_t)(out - to), status));
        offset += (uint64_t)(in - from);
    } while (offset < file->bytes);
    return STATUS_OK;
}

/* NULL for UTF-8. A file that cannot be read fails again for its reader. */
static const char *other_charset(const struct file *file, int32_t *mark_bytes)
{
    char head[4] = {0};
    file_read(file, 0, min_u64(sizeof head, file->bytes), head, &(struct status){0});
    const char *charset = charset_of(head, file->bytes, mark_bytes);
    return charset && strcmp(charset, "UTF-8") != 0 ? charset : NULL;
}

bool encoding_is_utf8(const struct file *file)
{
    return !other_charset(file, &(int32_t){0});
}

enum status_code encoding_convert(struct file *file, struct status *status)
{
    int32_t mark_bytes;
    const char *charset = other_charset(file, &mark_bytes);
    if (!charset)
        return STATUS_OK;
    iconv_t converter = iconv_open("UTF-8", charset);
    if ((intptr_t)converter == -1)
        return status_fail(status, STATUS_BAD_FILE, "it is %s; save it as UTF-8", charset);
    struct file copy = {.descriptor = -1};
    const enum status_code code =
        convert(file, (uint64_t)mark_bytes, charset, converter, &copy, status);
    iconv_close(converter);
    return file_replace(file, &copy, code);
}
