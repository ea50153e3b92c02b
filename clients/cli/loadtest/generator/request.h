/* The contents of a link's requests. Its inputs are one block: the offsets of each table's bags,
 * and then each slot's ids, values and queries. The link's thread only. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_REQUEST_H
#define HOTROW_CLI_LOADTEST_GENERATOR_REQUEST_H

#include "clients/cli/loadtest/generator/target.h"

uint64_t request_input_bytes(const struct link *link);
/* `output_rows` + 1 of them. */
const int64_t *request_offsets(const struct link *link, uint32_t table);

/* Writes what stays the same into the inputs, and makes all slots free. False without memory. */
bool request_lay_out(struct link *link);
/* Chooses the slot's kind, and draws its inputs. False at the trace's end. */
bool request_draw(struct link *link, struct slot *slot);
/* Passes over a request that will never be sent. False at the trace's end. */
bool request_skip(struct load *load);
/* The ids that the request carries. */
uint64_t request_id_count(const struct slot *slot);
/* Of a lookup, a prefetch or its ticket: one feature's ids, and each feature's rows of output. */
uint64_t request_feature_ids(const struct load *load, const struct slot *slot, uint32_t table);
uint64_t request_output_rows(const struct load *load, const struct slot *slot);
/* Ends a drawn request. `version` is that of a good reply to an update, and otherwise 0. */
void request_end(struct load *load, const struct slot *slot, uint64_t version);

#endif
