/* What a fuzz target, fuzz_<name>.c, provides and may use. It has the folder of
 * tests/support/files.h, and Check's assertions, whose failure is a finding. */
#ifndef HOTROW_TESTS_FUZZ_H
#define HOTROW_TESTS_FUZZ_H

#include "tests/support/files.h"

/* The target's. The first runs once, and gives the seeds to the functions below. */
void fuzz_start(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Each adds an input to the folder that --seeds=FOLDER names, if there is such a flag. */
void fuzz_seed(const void *data, size_t bytes);
void fuzz_seed_file(const char *path);
unsigned fuzz_seed_count(void);

/* A failure must be the input's fault, and say something. */
void fuzz_check_failure(const struct status *status);

/* libFuzzer's. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

#endif
