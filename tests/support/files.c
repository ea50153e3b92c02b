#include "tests/support/files.h"

#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/arena.h"

static char folder[40];
static struct arena memory;

static void setup_under(const char *parent)
{
    snprintf(folder, sizeof folder, "%s/hotrow-test-XXXXXX", parent);
    ck_assert_msg(mkdtemp(folder), "%s: %s", folder, strerror(errno));
}

void files_setup(void)
{
    setup_under("/tmp");
}

void files_setup_in_memory(void)
{
    setup_under(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *position)
{
    (void)info, (void)kind, (void)position;
    return remove(path);
}

void files_remove(const char *name)
{
    ck_assert_int_eq(nftw(files_path(name), remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

static size_t copied_prefix;
static const char *copy_name;

static int copy_entry(const char *path, const struct stat *info, int kind, struct FTW *position)
{
    (void)info, (void)position;
    char name[256];
    size_t bytes;
    snprintf(name, sizeof name, "%s%s", copy_name, path + copied_prefix);
    if (kind == FTW_D) {
        files_make_folder(name);
    } else {
        const void *data = files_read(path, &bytes);
        files_write(name, data, bytes);
    }
    return 0;
}

void files_copy(const char *from, const char *name)
{
    copied_prefix = strlen(from);
    copy_name = name;
    ck_assert_msg(nftw(from, copy_entry, 16, FTW_PHYS) == 0, "%s: %s", from, strerror(errno));
}

void files_teardown(void)
{
    files_remove("");
    arena_clear(&memory);
    folder[0] = '\0';
}

const char *files_folder(void)
{
    ck_assert_msg(folder[0], "files_setup() has not run");
    return folder;
}

static char *allocate(size_t bytes)
{
    char *block = arena_zeroed(&memory, bytes, 1);
    ck_assert_ptr_nonnull(block);
    return block;
}

const char *files_path(const char *name)
{
    const size_t size = sizeof folder + strlen(name) + 1;
    char *path = allocate(size);
    snprintf(path, size, "%s/%s", files_folder(), name);
    return path;
}

const char *files_make_folder(const char *name)
{
    const char *path = files_path(name);
    ck_assert_msg(mkdir(path, 0700) == 0, "%s: %s", path, strerror(errno));
    return path;
}

static const char *put(const char *path, const char *mode, const void *data, size_t bytes)
{
    FILE *file = fopen(path, mode);
    ck_assert_msg(file, "%s: %s", path, strerror(errno));
    const bool written = bytes == 0 || fwrite(data, bytes, 1, file) == 1;
    ck_assert_msg(fclose(file) == 0 && written, "%s: %s", path, strerror(errno));
    return path;
}

const char *files_write(const char *name, const void *data, size_t bytes)
{
    return put(files_path(name), "wb", data, bytes);
}

const char *files_write_safetensors_raw(const char *name, const char *header, const void *data,
                                        size_t bytes)
{
    const uint64_t length = strlen(header);
    const char *path = files_write(name, &length, sizeof length);
    put(path, "ab", header, length);
    return put(path, "ab", data, bytes);
}

const char *files_write_npy_raw(const char *name, unsigned version, const char *header,
                                const void *data, size_t bytes)
{
    const uint32_t length = (uint32_t)strlen(header);
    uint8_t start[12] = {0x93, 'N', 'U', 'M', 'P', 'Y', (uint8_t)version};
    memcpy(start + 8, &length, sizeof length);
    const char *path = files_write(name, start, version == 1 ? 10 : 12);
    put(path, "ab", header, length);
    return put(path, "ab", data, bytes);
}

/* The tensor's count of values, times the number in its dtype: bits in "F32", bytes in "<f4". */
static uint64_t size_of(const struct files_tensor *tensor)
{
    uint64_t size = strtoull(tensor->dtype + strcspn(tensor->dtype, "0123456789"), NULL, 10);
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        size *= tensor->shape[axis];
    return size;
}

const char *files_write_safetensors(const char *name, const struct files_tensor *tensors,
                                    size_t count)
{
    json_t *header = json_object();
    json_int_t end = 0;
    for (const struct files_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        json_t *shape = json_array();
        for (unsigned axis = 0; axis < tensor->rank; axis++)
            json_array_append_new(shape, json_integer((json_int_t)tensor->shape[axis]));
        const json_int_t begin = end;
        end += (json_int_t)(size_of(tensor) / 8);
        json_t *entry = json_pack("{s:s, s:o, s:[I,I]}", "dtype", tensor->dtype, "shape", shape,
                                  "data_offsets", begin, end);
        ck_assert_int_eq(json_object_set_new(header, tensor->name, entry), 0);
    }
    char *text = json_dumps(header, JSON_COMPACT);
    ck_assert_ptr_nonnull(text);
    const char *path = files_write_safetensors_raw(name, text, NULL, 0);
    free(text);
    json_decref(header);
    for (size_t i = 0; i < count; i++)
        put(path, "ab", tensors[i].data, size_of(&tensors[i]) / 8);
    return path;
}

const char *files_write_npy(const char *name, const struct files_tensor *tensor)
{
    char shape[72] = "";
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        snprintf(shape + strlen(shape), 24, "%" PRIu64 ", ", tensor->shape[axis]);
    char header[160];
    snprintf(header, sizeof header, "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n",
             tensor->dtype, tensor->fortran_order ? "True" : "False", shape);
    return files_write_npy_raw(name, 1, header, tensor->data, size_of(tensor));
}

const char *files_write_table(const char *name, uint64_t rows, uint32_t dim, const float *values)
{
    const char *ending = strrchr(name, '.');
    const bool npy = ending && strcmp(ending, ".npy") == 0;
    const struct files_tensor tensor = {.name = "rows",
                                        .dtype = npy ? "<f4" : "F32",
                                        .rank = 2,
                                        .shape = {rows, dim},
                                        .data = values};
    return npy ? files_write_npy(name, &tensor) : files_write_safetensors(name, &tensor, 1);
}

void *files_read(const char *path, size_t *bytes)
{
    struct stat info;
    ck_assert_msg(stat(path, &info) == 0, "%s: %s", path, strerror(errno));
    char *data = allocate((size_t)info.st_size + 1);
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "%s: %s", path, strerror(errno));
    *bytes = fread(data, 1, (size_t)info.st_size, file);
    fclose(file);
    ck_assert_uint_eq(*bytes, (size_t)info.st_size);
    return data;
}
