/* Compressed text, which can only be read from its start. One pass parses it into arrays in memory,
 * while the next stretch is unpacked and the last is let go. */
#ifndef HOTROW_FORMATS_TEXT_STREAM_H
#define HOTROW_FORMATS_TEXT_STREAM_H

#include "common/formats/format.h"
#include "common/formats/text/dialect.h"

/* Reads all of the layout's unpacker. */
enum status_code text_stream_read(const struct source_options *options, struct dialect_hints hints,
                                  struct layout *layout, struct status *status);

#endif
