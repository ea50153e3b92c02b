/* A number's text to the float32 that strtod() and then a cast would give. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_DECIMAL_H
#define HOTROW_FORMATS_TEXT_DECIMAL_H

#include "common/formats/reading/window.h"

enum decimal_result {
    DECIMAL_OK,
    DECIMAL_NO_NUMBER,
    DECIMAL_TOO_LARGE,
};

/* The usual number, quickly: returns where it ends, or NULL if only decimal_parse() can tell.
 * `mark` is the decimal mark. A byte that is no part of a number must follow. */
const char *decimal_scan(const char *text, char mark, float *value);

/* Any number that fills `text`, "nan" and "inf" included. */
enum decimal_result decimal_parse(struct slice text, char mark, float *value);

#endif
