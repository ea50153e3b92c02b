/* Picking tables from among safetensors tensors, of one file or of several shards. Any thread.
 * Choosing and listing reorder the tensors. */
#ifndef HOTROW_FORMATS_TENSORS_SAFETENSORS_H
#define HOTROW_FORMATS_TENSORS_SAFETENSORS_H

#include "common/formats/format.h"
#include "common/formats/tensors/safetensors_header.h"

/* `chosen` gets the tensor of each part that there is. */
enum status_code safetensors_choose(struct safetensors_header *header,
                                    const struct source_options *options, struct layout *layout,
                                    const struct safetensors_tensor *chosen[PART_COUNT],
                                    struct status *status);

/* Fails `bad_request`, for a tensor that may hold ids which the options do not mention. */
enum status_code safetensors_refuse_ids(const struct safetensors_tensor *tensor,
                                        struct status *status);

/* See source_list_tables(). */
enum status_code safetensors_list(struct safetensors_header *header, const char *pattern,
                                  struct source_list *list, struct status *status);

#endif
