#include "tests/support/archives.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_BYTES (4 << 20)
#define FRAMES 4096

const char *const archives_methods[] = {"gzip", "bzip2", "xz", "zstd", "zip"};

static struct archive *start(const char *name, const char *method)
{
    struct archive *archive = archive_write_new();
    const bool zip = strcmp(method, "zip") == 0;
    ck_assert_int_eq(archive_write_set_format_by_name(archive, zip ? "zip" : "raw"), ARCHIVE_OK);
    ck_assert(zip || archive_write_add_filter_by_name(archive, method) == ARCHIVE_OK);
    ck_assert_int_eq(archive_write_set_options(archive, "compression-level=1"), ARCHIVE_OK);
    ck_assert(strcmp(method, "gzip") != 0 ||
              archive_write_set_options(archive, "!timestamp") == ARCHIVE_OK);
    ck_assert_int_eq(archive_write_open_filename(archive, files_path(name)), ARCHIVE_OK);
    return archive;
}

static void add(struct archive *archive, const char *path)
{
    size_t bytes;
    const void *data = files_read(path, &bytes);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, path + strlen(files_folder()) + 1);
    archive_entry_set_filetype(entry, AE_IFREG);
    ck_assert_int_eq(archive_write_header(archive, entry), ARCHIVE_OK);
    ck_assert(archive_write_data(archive, data, bytes) == (la_ssize_t)bytes);
    archive_entry_free(entry);
}

const char *archives_pack(const char *name, const char *method, const char *path)
{
    struct archive *archive = start(name, method);
    add(archive, path);
    ck_assert_int_eq(archive_write_free(archive), ARCHIVE_OK);
    return files_path(name);
}

const char *archives_pack_vast(const char *name, const char *path, const char *filler, size_t bytes)
{
    char *plain = malloc(FRAME_BYTES);
    const size_t length = FRAME_BYTES / bytes * bytes;
    for (size_t at = 0; at < length; at++)
        plain[at] = filler[at % bytes];
    size_t size;
    const void *frame =
        files_read(archives_pack("frame", "zstd", files_write("filler", plain, length)), &size);
    free(plain);
    FILE *file = fopen(archives_pack(name, "zstd", path), "ae");
    for (int i = 0; i < FRAMES; i++)
        fwrite(frame, 1, size, file);
    ck_assert(!ferror(file) && fclose(file) == 0);
    return files_path(name);
}

const char *archives_zip(const char *name, const char *const *members)
{
    struct archive *archive = start(name, "zip");
    for (; *members; members++)
        add(archive, files_path(*members));
    ck_assert_int_eq(archive_write_free(archive), ARCHIVE_OK);
    return files_path(name);
}
