/* The input is a .npy file. */
#include "tests/fuzz/reader.h"

void fuzz_start(void)
{
    static const char *const dtypes[] = {"<f2", "<f4", ">f4", "<f8", "|i1", "<u2", ">i4", "<i8"};
    static const double data[] = {1, -2.5, 1e30, 0, 65504, 1e-40};
    for (unsigned i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        const struct files_tensor tensor = {NULL, dtypes[i], 2, {2, 3}, data, i % 2};
        fuzz_seed_file(files_write_npy("seed", &tensor));
    }
    for (unsigned version = 1; version <= 3; version++)
        fuzz_seed_file(files_write_npy_raw(
            "seed", version, "{\"shape\": (6L,), 'fortran_order': False, 'descr': '=f8'}\n", data,
            sizeof data));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader_try(data, size, (struct source_options){.format = size % 2 ? "npy" : NULL});
    return 0;
}
