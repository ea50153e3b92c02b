/* Numbers in brackets that nest or span lines, as JSON and NumPy print them. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_UNWRAP_H
#define HOTROW_FORMATS_TEXT_UNWRAP_H

#include "common/formats/reading/file.h"

/* Whether the file starts as such text. */
bool unwrap_is_needed(const struct file *file);
/* If so, replaces it by a copy in which each innermost pair of brackets
 * has a line, with the number of the one that it started on. */
enum status_code unwrap_brackets(struct file *file, struct status *status);

#endif
