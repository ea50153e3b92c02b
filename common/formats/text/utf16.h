/* UTF-16, which Windows shells and spreadsheets save. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_UTF16_H
#define HOTROW_FORMATS_TEXT_UTF16_H

#include "common/formats/reading/file.h"

bool utf16_has_mark(const char head[2]);

/* If `file` starts with the mark, makes `converted` a copy in memory, as UTF-8. The caller closes
 * that, even after a failure. */
enum status_code utf16_convert(const struct file *file, struct file *converted,
                               struct status *status);

#endif
