/* One number's text to its value. Any thread. The text is followed by a delimiter or a NUL.
 * Each function returns NULL, or the fault in words that follow the quoted text. */
#ifndef HOTROW_CLI_TOKEN_H
#define HOTROW_CLI_TOKEN_H

#include <stddef.h>
#include <stdint.h>

const char *token_integer(const char *text, size_t length, int64_t *value);
const char *token_real(const char *text, size_t length, float *value);

#endif
