/* Attributes in a safetensors file: each part of values.h is a 1-D tensor, named NAME:PART.
 * docs/reference/files.md gives the form. Any thread, and several at once. */
#ifndef HOTROW_FORMATS_ATTRIBUTES_TENSORS_H
#define HOTROW_FORMATS_ATTRIBUTES_TENSORS_H

#include "common/formats/format.h"
#include "common/formats/tensors/safetensors_header.h"

/* Indexed by `enum attribute_part`. */
extern const char *const attribute_part_names[VALUES_PARTS];

/* For a layout that has its rows: settles its schema, and finds each attribute's tensors. In a
 * snapshot, an attribute that has none is absent in every row. */
enum status_code attribute_tensors_choose(const struct safetensors_header *header,
                                          const struct source_options *options, bool is_snapshot,
                                          struct layout *layout, struct status *status);

#endif
