#include "daemon/store/disk/row_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/portable.h"
#include "common/base/secret.h"
#include "common/formats/reading/checksum.h"

#define SPARE_SHARE 16                        /* A file grows by so much more than it must, */
#define MOST_SPARE_BYTES (UINT64_C(16) << 20) /* and at most by this. */

struct row_file_name {
    char text[32];
};

static struct row_file_name name_of(const struct row_file *file, bool kept)
{
    struct row_file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", file->number,
             kept ? ROW_FILE_SUFFIX : ROW_FILE_DRAFT_SUFFIX);
    return name;
}

static uint64_t bytes_for(const struct row_file *file, uint64_t rows)
{
    return round_up(rows * row_file_record_bytes(file->stride), ROW_FILE_BLOCK);
}

/* A file system that cannot do this serves the same calls through the page cache. */
static void bypass_page_cache(const struct row_file *file)
{
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    if (fcntl(file->descriptor, F_SETFL, O_DIRECT) != 0)
        posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_RANDOM);
}

enum status_code row_file_make(struct row_file *file, int folder, uint32_t stride, uint64_t rows,
                               struct status *status)
{
    *file = (struct row_file){.folder = folder,
                              .descriptor = -1,
                              .number = (uint64_t)secret_seed() << 32 | secret_seed() | 1,
                              .stride = stride};
    TRY(disk_check_room(folder, bytes_for(file, rows), "write its rows", status));
    file->descriptor =
        openat(folder, name_of(file, false).text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file->descriptor < 0 || flock(file->descriptor, LOCK_EX | LOCK_NB) != 0)
        return disk_fail(errno, "make the file of its rows", status);
    file->filling = (struct disk_stream){.descriptor = file->descriptor, .uncached = true};
    return STATUS_OK;
}

enum status_code row_file_open(struct row_file *file, int folder, uint64_t number, uint32_t stride,
                               uint64_t rows, struct status *status)
{
    struct stat about;
    *file = (struct row_file){.folder = folder, .number = number, .stride = stride, .kept = true};
    const struct row_file_name name = name_of(file, true);
    file->descriptor = openat(folder, name.text, O_RDWR | O_CLOEXEC);
    if (file->descriptor < 0 || fstat(file->descriptor, &about) != 0) {
        disk_fail(errno, "open it", status);
        return status_prefix(status, "file \"%s\": ", name.text);
    }
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "file \"%s\" is in use by another daemon, through a link to it",
                           name.text);
    file->bytes = (uint64_t)about.st_size;
    if (file->bytes < bytes_for(file, rows))
        return status_fail(status, STATUS_BAD_FILE,
                           "file \"%s\" is cut short: it has %" PRIu64 " of its %" PRIu64 " bytes",
                           name.text, (uint64_t)about.st_size, bytes_for(file, rows));
    bypass_page_cache(file);
    return STATUS_OK;
}

void row_file_close(struct row_file *file)
{
    disk_close(file->descriptor);
    if (file->descriptor >= 0 && !file->kept)
        disk_remove(file->folder, name_of(file, false).text);
    file->descriptor = -1;
}

/* It is never 0, so that a block of zeros is never sound. */
static uint32_t checksum_of(const struct row_file *file, uint64_t id, const uint8_t *row)
{
    const uint32_t checksum = (uint32_t)checksum_bytes(row, file->stride, file->number + id);
    return checksum != 0 ? checksum : 1;
}

void row_file_seal(const struct row_file *file, uint64_t id, const uint8_t *row, uint8_t *record)
{
    const uint32_t checksum = checksum_of(file, id, row);
    memmove(record, row, file->stride);
    memcpy(record + file->stride, &checksum, sizeof checksum);
}

bool row_file_is_sound(const struct row_file *file, uint64_t id, const uint8_t *record)
{
    uint32_t checksum;
    memcpy(&checksum, record + file->stride, sizeof checksum);
    return checksum == checksum_of(file, id, record);
}

static enum status_code append(struct row_file *file, const void *data, uint64_t bytes,
                               struct status *status)
{
    if (disk_stream_write(&file->filling, file->bytes, data, bytes, status) != STATUS_OK)
        return status_prefix(status, "the file of its rows: ");
    file->bytes += bytes;
    return STATUS_OK;
}

enum status_code row_file_append(struct row_file *file, const uint8_t *records, uint64_t count,
                                 struct status *status)
{
    return append(file, records, count * row_file_record_bytes(file->stride), status);
}

enum status_code row_file_end_filling(struct row_file *file, struct status *status)
{
    static const uint8_t zeros[ROW_FILE_BLOCK];
    TRY(append(file, zeros, round_up(file->bytes, ROW_FILE_BLOCK) - file->bytes, status));
    if (disk_sync(file->descriptor, status) != STATUS_OK)
        return status_prefix(status, "the file of its rows: ");
    bypass_page_cache(file);
    return STATUS_OK;
}

bool row_file_has_room(const struct row_file *file, uint64_t rows)
{
    return bytes_for(file, rows) <= file->bytes;
}

enum status_code row_file_grow(struct row_file *file, uint64_t rows, struct status *status)
{
    static const char action[] = "make room for its rows";
    const uint64_t needed = bytes_for(file, rows);
    if (needed <= file->bytes)
        return STATUS_OK;
    const uint64_t spare = min_u64(needed / SPARE_SHARE, MOST_SPARE_BYTES);
    const uint64_t more = round_up(needed + spare, ROW_FILE_BLOCK) - file->bytes;
    TRY(disk_check_room(file->descriptor, more, action, status));
    const int error =
        disk_allocate(file->descriptor, disk_is_in_memory(file->descriptor), file->bytes, more);
    if (error != 0)
        return disk_fail(error, action, status);
    file->bytes += more;
    return STATUS_OK;
}

static int move(const struct row_file *file, bool kept)
{
    return renameat(file->folder, name_of(file, !kept).text, file->folder,
                    name_of(file, kept).text);
}

/* A rename that reports a failure may have happened. */
static void note_name(struct row_file *file)
{
    file->kept = faccessat(file->folder, name_of(file, true).text, F_OK, 0) == 0;
}

enum status_code row_file_keep(struct row_file *file, struct status *status)
{
    const int error = file->kept || move(file, true) == 0 ? 0 : errno;
    note_name(file);
    return error == 0 ? disk_sync(file->folder, status)
                      : disk_fail(error, "name the file of a table's rows", status);
}

void row_file_unkeep(struct row_file *file)
{
    move(file, false);
    note_name(file);
}
