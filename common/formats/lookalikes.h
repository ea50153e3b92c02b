/* Files that people mistake for a table, and the way on from each. Any thread. */
#ifndef HOTROW_FORMATS_LOOKALIKES_H
#define HOTROW_FORMATS_LOOKALIKES_H

#include "common/formats/archive/unpacker.h"

#define CONVERT_ADVICE "give it to python -m hotrow convert"

/* Fails for a file with such a start. `head` is as for a format. */
enum status_code lookalikes_refuse(const char *head, struct status *status);
/* Fails for a zip archive, but for one of arrays, as `*arrays` then says, and one of one file. */
enum status_code lookalikes_refuse_zip(const struct file *file, bool *arrays,
                                       struct status *status);

#endif
