/* A temporary folder for each test, and table files to put in it. Any failure fails the test.
 * A suite that uses them calls tcase_add_checked_fixture(tests, files_setup, files_teardown), or
 * calls both from a fixture of its own. A test that fails leaves its folder behind. */
#ifndef HOTROW_TESTS_FILES_H
#define HOTROW_TESTS_FILES_H

#include "tests/support/suite.h"

void files_setup(void);
/* The same where syncs and removals cost nothing, for small files. */
void files_setup_in_memory(void);
void files_teardown(void);

/* Absolute, and short enough to hold a Unix socket. */
const char *files_folder(void);

/* Each returns the absolute path of `name` in the folder, which lasts until the teardown. */
const char *files_path(const char *name);
const char *files_make_folder(const char *name);
const char *files_write(const char *name, const void *data, size_t bytes);
/* Copies a folder with all that it holds, from anywhere. */
void files_copy(const char *from, const char *name);
/* A file, or a folder with all that it holds. */
void files_remove(const char *name);

struct files_tensor {
    const char *name;  /* safetensors only */
    const char *dtype; /* as the format spells it: "F32", "BF16", "I64"; "<f4", ">i2" */
    unsigned rank;
    uint64_t shape[3];
    const void *data;   /* written as it is */
    bool fortran_order; /* .npy only */
};

const char *files_write_safetensors(const char *name, const struct files_tensor *tensors,
                                    size_t count);
const char *files_write_npy(const char *name, const struct files_tensor *tensor);

/* A float32 table, as .npy if the name ends so, and otherwise as the safetensors tensor "rows". */
const char *files_write_table(const char *name, uint64_t rows, uint32_t dim, const float *values);

/* The same formats, with a header of the caller's making. */
const char *files_write_safetensors_raw(const char *name, const char *header, const void *data,
                                        size_t bytes);
const char *files_write_npy_raw(const char *name, unsigned version, const char *header,
                                const void *data, size_t bytes);

/* A whole file, with a zero byte after it, which lasts until the teardown. */
void *files_read(const char *path, size_t *bytes);

#endif
