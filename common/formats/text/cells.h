/* The cells of a text file's attribute columns, as values. docs/reference/files.md says how each
 * type may be written. Any thread, and several at once. */
#ifndef HOTROW_FORMATS_TEXT_CELLS_H
#define HOTROW_FORMATS_TEXT_CELLS_H

#include "common/formats/text/index.h"

/* Reads the cursor's next rows. `values` have their types, one for each of the schema's. */
enum status_code cells_read(struct text_cursor *cursor, const struct schema *schema, uint64_t count,
                            struct arena *arena, struct attribute_values *values,
                            struct status *status);

#endif
