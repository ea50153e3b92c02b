/* One number's text to its value. Any thread. The text is followed by a delimiter or a NUL.
 * Each reader returns NULL, or the fault in words that follow the quoted text. */
#ifndef HOTROW_PROTOCOL_TOKEN_H
#define HOTROW_PROTOCOL_TOKEN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

const char *token_integer(const char *text, size_t length, int64_t *value);
const char *token_real(const char *text, size_t length, float *value);

/* Whether it is how a spreadsheet or a data frame writes a missing value, such as "N/A". */
bool token_is_missing(const char *text, size_t length);

#endif
