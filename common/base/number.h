/* The one parser of the numbers that people write, in files, settings and arguments. Any thread.
 * A real is rounded once, to the nearest value of its type. `mark` is its decimal mark. */
#ifndef HOTROW_BASE_NUMBER_H
#define HOTROW_BASE_NUMBER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum number_result {
    NUMBER_OK,
    NUMBER_NONE,
    NUMBER_TOO_LARGE,
};

/* The real that starts the text: returns where it ends, or NULL. One too large is infinite. */
const char *number_scan(const char *text, const char *end, char mark, float *value);
const char *number_scan_double(const char *text, const char *end, double *value);

/* Up to `most` finite reals, each followed by one delimiter or by the end: nearly all of a file.
 * Returns how many, and moves `text` to the end of the last. */
size_t number_scan_run(const char **text, const char *end, char mark, char delimiter, float *values,
                       size_t most);

/* A real that fills the text, "nan" and "inf" included. */
enum number_result number_real(const char *text, const char *end, char mark, float *value);

/* An integer that fills the text, which a delimiter or a NUL follows. Those from 2^63 keep their
 * bits. Returns NULL, or the fault in words that follow the quoted text. */
const char *number_integer(const char *text, size_t length, int64_t *value);

/* Such words for a text that is no number. */
const char *number_fault(const char *text, size_t length);

#ifdef __cplusplus
}
#endif

#endif
