/* The positions that a safetensors file has in its metadata, as the text of a JSON object.
 * Any thread. */
#ifndef HOTROW_FORMATS_TENSORS_POSITIONS_H
#define HOTROW_FORMATS_TENSORS_POSITIONS_H

#include "common/formats/tensors/safetensors_header.h"
#include "protocol/positions.h"

/* Adds them to the list. Fails `bad_file` for any that a write could not have given. */
enum status_code positions_read_metadata(const struct safetensors_header *header,
                                         struct positions *positions, struct status *status);
/* Writes a comma and the member, unless there are none, and returns the end. The object takes at
 * most positions_most_bytes(), and what surrounds it 32 more. */
char *positions_put_metadata(char *text, const struct positions *positions);

#endif
