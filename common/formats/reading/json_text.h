/* Parses JSON, which takes tens of times the memory of its text. Any thread. */
#ifndef HOTROW_FORMATS_READING_JSON_TEXT_H
#define HOTROW_FORMATS_READING_JSON_TEXT_H

#include <jansson.h>

#include "common/base/status.h"

/* Fails only `out_of_memory`. Text that is no JSON, or has a key twice, leaves `value` NULL and
 * fills `error`. */
enum status_code json_text_parse(const char *text, size_t bytes, json_t **value,
                                 json_error_t *error, struct status *status);

#endif
