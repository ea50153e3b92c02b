/* The contents of a link's requests. Its inputs are one block: the offsets of each table's bags,
 * and then each slot's ids, values and queries. The link's thread only. */
#ifndef HOTROW_LOAD_REQUEST_H
#define HOTROW_LOAD_REQUEST_H

#include "clients/cli/load/target.h"

uint64_t request_input_bytes(const struct link *link);
/* `output_rows` + 1 of them. */
const int64_t *request_offsets(const struct link *link, uint32_t table);

/* Writes what stays the same into the inputs, and makes all slots free. False without memory. */
bool request_lay_out(struct link *link);
/* Chooses the slot's kind, and draws its inputs. */
void request_draw(struct link *link, struct slot *slot);
uint64_t request_id_count(const struct load *load, enum load_kind kind);
/* Ends a drawn request. `version` is that of a good reply to an update, and otherwise 0. */
void request_end(struct load *load, const struct slot *slot, uint64_t version);

#endif
