/* What the targets of the file formats share. */
#ifndef HOTROW_TESTS_FUZZ_READER_H
#define HOTROW_TESTS_FUZZ_READER_H

#include "common/formats/source.h"
#include "tests/fuzz/fuzz.h"

/* Opens the bytes as a file with these options, less the path, and reads all that it holds. */
/* If the options have a path, the input is that table's file of ids. */
void reader_try_any(const uint8_t *data, size_t size, struct source_options options);
/* Passes over a compressed file, whose decoder may take a window beyond these targets' limit. */
void reader_try(const uint8_t *data, size_t size, struct source_options options);

/* The same for files that the target has filled itself, with `size` bytes in all. */
void reader_try_path(size_t size, struct source_options options);
void reader_fill(int file, const uint8_t *data, size_t size);

#endif
