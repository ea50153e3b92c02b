/* The one place where bytes become text. Text is UTF-8, unless its byte-order mark says UTF-16, as
 * Windows shells and spreadsheets save it. Nothing is guessed from the content, and bytes that are
 * no UTF-8 stay as they are, since a word may hold any. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_ENCODING_H
#define HOTROW_FORMATS_TEXT_ENCODING_H

#include "common/formats/reading/file.h"

/* Where UTF-8 text starts: after its mark, if it has one. */
size_t encoding_start(const char *head, size_t bytes);

bool encoding_is_utf16(const char head[2]);

/* If `file` is UTF-16, of up to `most_mib`, makes `converted` a copy in memory, as UTF-8. The
 * caller closes that, even after a failure. */
enum status_code encoding_convert(const struct file *file, unsigned most_mib,
                                  struct file *converted, struct status *status);

#endif
