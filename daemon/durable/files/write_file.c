#include "daemon/durable/files/write_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "common/base/disk.h"

static enum status_code fill(int descriptor, const struct bytes parts[WRITE_PARTS],
                             struct status *status)
{
    struct disk_stream stream = {.descriptor = descriptor, .uncached = true};
    for (uint64_t part = 0, offset = 0; part < WRITE_PARTS; offset += parts[part++].size)
        TRY(disk_stream_write(&stream, offset, parts[part].data, parts[part].size, status));
    return disk_sync(descriptor, status);
}

enum status_code write_file_make(struct directory *directory, const struct pending_write *write,
                                 const struct write_content *content, struct status *status)
{
    const uint64_t generation = write->table->generation;
    const struct file_name name = directory_write_name(generation, write->version);
    /* A crash may have left one, and a table that is set aside may share it. */
    write_file_remove(directory, generation, write->version);
    TRY(disk_check_room(directory->writes, write_batch_bytes(write->table, &write->batch),
                        "write the log", status));
    const int descriptor =
        openat(directory->writes, name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return disk_fail(errno, "make a file for the write", status);
    enum status_code code = fill(descriptor, content->parts, status);
    close(descriptor);
    if (code == STATUS_OK)
        code = disk_sync(directory->writes, status);
    if (code == STATUS_OK)
        directory->write_bytes += (int64_t)disk_file_bytes(directory->writes, name.text);
    else
        unlinkat(directory->writes, name.text, 0);
    return code;
}

static void remove_file(struct directory *directory, uint64_t generation, uint64_t version,
                        bool at_once)
{
    const struct file_name name = directory_write_name(generation, version);
    const uint64_t bytes = disk_file_bytes(directory->writes, name.text);
    if (at_once ? unlinkat(directory->writes, name.text, 0) == 0
                : disk_remove(directory->writes, name.text))
        directory->write_bytes -= (int64_t)bytes;
}

void write_file_remove(struct directory *directory, uint64_t generation, uint64_t version)
{
    remove_file(directory, generation, version, false);
}

void write_file_remove_at_once(struct directory *directory, uint64_t generation, uint64_t version)
{
    remove_file(directory, generation, version, true);
}

enum status_code write_file_open(const struct directory *directory, uint64_t generation,
                                 uint64_t version, uint64_t bytes, struct file *file,
                                 struct status *status)
{
    const struct file_name name = directory_write_name(generation, version);
    if (file_open(directory->writes, name.text, true, file, status) != STATUS_OK) {
        status->code = status->code == STATUS_NOT_FOUND ? STATUS_BAD_FILE : status->code;
        return status->code;
    }
    const uint64_t found = file->bytes;
    if (found == bytes)
        return STATUS_OK;
    file_close(file);
    return status_fail(status, STATUS_BAD_FILE,
                       "it is damaged: it has %" PRIu64 " bytes, not %" PRIu64, found, bytes);
}

struct linking {
    int from;
    int to;
    const struct table_record *table;
};

static enum status_code link_file(void *context, const char *name, struct status *status)
{
    const struct linking *linking = context;
    uint64_t generation;
    uint64_t version;
    if (!directory_parse_write_name(name, &generation, &version) ||
        !record_needs_write(linking->table, generation, version) ||
        linkat(linking->from, name, linking->to, name, 0) == 0 || errno == EEXIST)
        return STATUS_OK;
    return disk_fail(errno, "link a write", status);
}

enum status_code write_files_link(const struct directory *from, const struct table_record *table,
                                  struct directory *to, struct status *status)
{
    TRY(directory_upgrade(to, status));
    if (from->writes >= 0)
        TRY(disk_list(from->writes, link_file, &(struct linking){from->writes, to->writes, table},
                      status));
    return disk_sync(to->writes, status);
}
