/* Ids, lists and vectors from an argument, a file or standard input. Any thread. */
#ifndef HOTROW_CLI_INPUT_NUMBERS_H
#define HOTROW_CLI_INPUT_NUMBERS_H

#include "common/formats/text/list.h"

/* `source` is the text itself, "@" and a path, or "-" for standard input. */
enum status_code numbers_read(const char *source, enum numbers_kind kind, struct numbers *numbers,
                              struct status *status);

/* Copies the source to a file in memory, as a pipe has no offsets to read at. The caller closes
 * that, even after a failure. */
enum status_code numbers_open(const char *source, struct file *file, struct status *status);

/* The text of "@" and a path, or of "-", as UTF-8. The caller frees it, after a success. */
enum status_code numbers_read_text(const char *source, char **result, struct status *status);

/* Integers of 4 or 8 bytes with nothing between them, from "@" and a path or from "-". Those of 4
 * bytes are unsigned. */
enum status_code numbers_read_binary(const char *source, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status);

#endif
