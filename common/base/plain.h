/* Text that quotes a client or a file, made safe for a log, a terminal or a `str`. Any thread. */
#ifndef HOTROW_BASE_PLAIN_H
#define HOTROW_BASE_PLAIN_H

#include <stdbool.h>
#include <stddef.h>

/* Puts ? for each byte that is no part of a printable UTF-8 character. */
void plain_text(char *text);
/* Whether it would change none of these bytes. */
bool plain_holds(const char *text, size_t length);
/* Whether they are UTF-8 at all, printable or not. */
bool plain_is_utf8(const char *text, size_t length);

#endif
