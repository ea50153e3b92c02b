/* A text file of string keys: one a line, or the column `id_column` of several. It has no numbers
 * to tell a header by, so the count of the table's rows does. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_KEYS_H
#define HOTROW_FORMATS_TEXT_KEYS_H

#include "common/formats/format.h"

/* Fills the layout's words. The file may be replaced. */
enum status_code text_keys_read(struct file *file, const char *id_column, struct layout *layout,
                                struct status *status);

#endif
