/* The one place where bytes become text. ICU reads the byte-order mark, which Windows shells and
 * spreadsheets put before UTF-16. Without one, bytes stay as they are, since a word may hold any.
 * Any thread. */
#ifndef HOTROW_FORMATS_TEXT_ENCODING_H
#define HOTROW_FORMATS_TEXT_ENCODING_H

#include "common/formats/reading/file.h"

/* Where text starts: after its mark, if it has one. */
size_t encoding_start(const char *head, size_t bytes);

bool encoding_is_utf8(const struct file *file);
/* Replaces the file by a copy in UTF-8, unless it is that already. */
enum status_code encoding_convert(struct file *file, struct status *status);

#endif
