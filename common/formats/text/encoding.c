#include "common/formats/text/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/memory/host_memory.h"
#include "common/base/portable.h"

#define BLOCK_BYTES (1 << 14)

size_t encoding_start(const char *head, size_t bytes)
{
    return bytes >= 3 && memcmp(head, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool encoding_is_utf16(const char head[2])
{
    return memcmp(head, "\xff\xfe", 2) == 0 || memcmp(head, "\xfe\xff", 2) == 0;
}

static enum status_code copy(const struct file *file, iconv_t converter, int descriptor,
                             struct status *status)
{
    char from[BLOCK_BYTES];
    char to[2 * BLOCK_BYTES];
    for (uint64_t offset = 0; offset < file->bytes;) {
        size_t left = min_u64(sizeof from, file->bytes - offset);
        size_t room = sizeof to;
        char *in = from;
        char *out = to;
        TRY(file_read(file, offset, left, from, status));
        iconv(converter, &in, &left, &out, &room);
        if (in == from)
            return status_fail(status, STATUS_BAD_FILE, "byte %" PRIu64 " cannot be read as UTF-16",
                               offset);
        if (host_memory_check((size_t)(out - to), status) != STATUS_OK)
            return status_prefix(status, "its copy in UTF-8 ");
        if (write(descriptor, to, (size_t)(out - to)) != out - to)
            return file_fail(ENOMEM, status);
        offset += (uint64_t)(in - from);
    }
    return STATUS_OK;
}

enum status_code encoding_convert(const struct file *file, unsigned most_mib,
                                  struct file *converted, struct status *status)
{
    char head[2] = {0};
    TRY(file_read(file, 0, min_u64(sizeof head, file->bytes), head, status));
    if (!encoding_is_utf16(head))
        return STATUS_OK;
    if (file->bytes > (uint64_t)most_mib << 20)
        return status_fail(status, STATUS_TOO_LARGE,
                           "it is UTF-16, and over %u MiB; save it as UTF-8", most_mib);
    converted->descriptor = memfd_create("hotrow-text", MFD_CLOEXEC);
    if (converted->descriptor < 0)
        return file_fail(errno, status);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return status_fail(status, STATUS_BAD_FILE, "it is UTF-16; save it as UTF-8");
    const enum status_code code = copy(file, converter, converted->descriptor, status);
    iconv_close(converter);
    return code == STATUS_OK ? file_adopt(converted->descriptor, converted, status) : code;
}
