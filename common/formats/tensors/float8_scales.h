/* The tensor that a checkpoint keeps beside one of F8_E4M3, and by which its values are multiplied.
 * Any thread. */
#ifndef HOTROW_FORMATS_TENSORS_FLOAT8_SCALES_H
#define HOTROW_FORMATS_TENSORS_FLOAT8_SCALES_H

#include "common/formats/format.h"
#include "common/formats/tensors/safetensors_header.h"

/* Whether a tensor is named as the scale of `table`. */
bool float8_is_scale(const char *tensor, const char *table);
/* In a checkpoint that has float8, sets `is_scale` of the tensors that are named so. */
void float8_mark_scales(struct safetensors_header *header);
/* If the chosen rows are float8 and have a scale, has the layout apply it. */
enum status_code float8_choose_scale(const struct safetensors_header *header, struct layout *layout,
                                     const struct safetensors_tensor *chosen[PART_COUNT],
                                     struct status *status);

#endif
