/* The input is a safetensors file, which may be a snapshot. */
#include <string.h>
#include <sys/param.h>

#include "common/formats/tensors/snapshot.h"
#include "tests/fuzz/reader.h"

static void seed_snapshot(enum row_type type, bool sparse)
{
    const struct schema schema = {
        1, 1, {{"a", (enum attribute_type)(type % (ATTRIBUTE_STRING_SET + 1))}}};
    const struct snapshot_shape shape = {.table = "t",
                                         .version = 7,
                                         .format = row_format_of(type, 3),
                                         .rows = 2,
                                         .deleted = !sparse,
                                         .ids = sparse,
                                         .tags = true,
                                         .schema = &schema,
                                         .extents = &(struct attribute_extent){2, 3}};
    char file[2 * SNAPSHOT_HEADER_BYTES + 256] = {0};
    snapshot_make_header(&shape, 0, file);
    fuzz_seed(file, snapshot_lay_out(&shape, NULL));
}

void fuzz_start(void)
{
    static const char *const dtypes[] = {"F32", "F16", "BF16", "F64", "I8", "U8", "I32", "BOOL"};
    static const double data[] = {1, -2.5, 1e30, 0, 65504, 1e-40};
    static const int64_t ids[] = {7, -2};
    for (unsigned i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        const struct files_tensor tensors[] = {
            {"rows", dtypes[i], 2, {2, 3}, data, false},
            {"ids", "I64", 1, {2}, ids, false},
            {"tags", "U32", 2, {2, 1}, ids, false},
        };
        fuzz_seed_file(files_write_safetensors("seed", tensors, 1 + i % 3));
    }
    for (enum row_type type = 0; type < ROW_TYPE_COUNT; type++)
        seed_snapshot(type, type % 2);
    fuzz_seed_file(files_write_safetensors_raw(
        "seed",
        "{\"__metadata__\":{\"format\":\"pt\"},"
        "\"a\\u00e9\":{\"dtype\":\"F32\",\"shape\":[3,4],\"data_offsets\":[0,48]},"
        "\"none\":{\"dtype\":\"F8_E4M3\",\"shape\":[0,1,2],\"data_offsets\":[48,48]}}  ",
        data, sizeof data));
}

/* Most changes to the header's text would otherwise only make its length wrong. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    uint64_t length = UINT64_MAX;
    if (size > sizeof length)
        memcpy(&length, data, sizeof length);
    if (seed % 4 == 0 || size > most || length == 0 || length > size - MIN(size, sizeof length))
        return LLVMFuzzerMutate(data, size, most);
    uint8_t *header = data + sizeof length;
    const size_t rest = size - sizeof length - length;
    memmove(data + most - rest, header + length, rest);
    length = LLVMFuzzerMutate(header, length, most - rest - sizeof length);
    memmove(header + length, data + most - rest, rest);
    memcpy(data, &length, sizeof length);
    return sizeof length + length + rest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader_try(data, size, (struct source_options){0});
    reader_try(data, size,
               (struct source_options){.format = "safetensors",
                                       .tensor = "rows",
                                       .ids_tensor = size % 2 ? "ids" : NULL,
                                       .tags_tensor = size % 3 ? "tags" : NULL});
    return 0;
}
