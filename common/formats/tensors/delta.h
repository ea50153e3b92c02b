/* Delta files: which of a file's named tensors hold the changes to a table. They are named as in a
 * snapshot, and in a file for several tables each name has its table's stem and a dot before it.
 * docs/reference/files.md gives the format. Any thread. */
#ifndef HOTROW_FORMATS_TENSORS_DELTA_H
#define HOTROW_FORMATS_TENSORS_DELTA_H

#include "common/formats/format.h"
#include "common/formats/tensors/safetensors_header.h"

/* Refuses a file for several tables that is to be merged into one, unless the options pick from it.
 */
enum status_code delta_check_single(const struct safetensors_header *header,
                                    const struct source_options *options, struct status *status);

/* Leaves only the tensors of the options' stem, if they have one, and takes that off their names.
 * Then the options name those tensors that have the usual names, and in `attributes`, which they
 * point to, those of the table's attributes that the file has. */
void delta_name_tensors(struct safetensors_header *header, struct source_options *options,
                        struct schema_text *attributes);

/* False if it has neither rows nor ids for any. The layout then has an empty table. */
bool delta_has_rows(const struct safetensors_header *header, const struct source_options *options,
                    struct layout *layout);

/* Finds the tensor of the ids or keys that are deleted; NULL if there are none. */
enum status_code delta_find_deleted(const struct safetensors_header *header,
                                    const struct safetensors_tensor **deleted,
                                    struct status *status);
enum status_code delta_take_deleted_ids(const struct safetensors_tensor *deleted,
                                        struct layout *layout, struct status *status);

/* Refuses a tensor that the layout does not use, since its changes would be lost. `given` are the
 * client's options: one that picks its `tensor` may pass others over. */
enum status_code delta_check_used(const struct safetensors_header *header,
                                  const struct source_options *given, const struct layout *layout,
                                  struct status *status);

/* Lists the stems as each table's `tensor`: all, or those that match the pattern. */
enum status_code delta_list(const struct safetensors_header *header, const char *pattern,
                            struct source_list *list, struct status *status);

#endif
