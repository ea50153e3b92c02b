/* How TorchRec names and saves its tables among a checkpoint's tensors. Any thread. */
#ifndef HOTROW_FORMATS_TENSORS_TORCHREC_H
#define HOTROW_FORMATS_TENSORS_TORCHREC_H

#include "common/formats/format.h"
#include "common/formats/tensors/safetensors_header.h"

/* In <module>.embedding_bags.<table>.weight, where <table> starts; NULL for any other name. */
const char *torchrec_bag_name(const char *tensor);
/* Such a tensor, or that of a sequence table: <module>.embeddings.<table>.weight. */
bool torchrec_is_table(const char *tensor);
/* Whether it holds the scales or the biases of `table`, or of any table if that is NULL. */
bool torchrec_is_scale(const char *tensor, const char *table);

/* For a layout that has its rows: finds their scales and biases, if those lie apart. Quantised rows
 * without a packing are refused. */
enum status_code torchrec_choose(const struct safetensors_header *header, enum packing packing,
                                 struct layout *layout,
                                 const struct safetensors_tensor *chosen[PART_COUNT],
                                 struct status *status);

#endif
