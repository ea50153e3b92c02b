/* A source whose name begins with "#" is a mark: a number that a client keeps with a table, and
 * that is no place in a stream. It differs only in how it is shown. */
#ifndef HOTROW_PROTOCOL_MARKS_H
#define HOTROW_PROTOCOL_MARKS_H

#include <stdbool.h>

static inline bool source_is_mark(const char *source)
{
    return source[0] == '#';
}

#endif
