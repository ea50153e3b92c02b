/* Decodes each method's result map into its call's reply, copying all of it into the call's arena.
 * Unknown keys are passed over, and an absent figure or name is 0 or "". Tensors and lists are
 * checked against each other, so that a caller who trusts their sizes stays in bounds. Any thread.
 * A failure's message is a path and a fault, such as ".ids must be a map". */
#ifndef HOTROW_CLIENT_RESULTS_H
#define HOTROW_CLIENT_RESULTS_H

#include "clients/c/calls.h"
#include "protocol/unpack.h"

typedef enum status_code client_decoder(const msgpack_object *map, struct call *call,
                                        struct status *status);

/* results.c */
client_decoder client_decode_hello, client_decode_write, client_decode_tables,
    client_decode_prefetch, client_decode_stats, client_decode_alloc;

/* tensor_results.c */
client_decoder client_decode_lookup, client_decode_topk, client_decode_select, client_decode_labels,
    client_decode_get, client_decode_scan;

/* Zeroed room in the arena; NULL, with the status filled, without memory. */
void *client_result_alloc(struct arena *arena, size_t count, size_t size, struct status *status);
/* `value` may be NULL, which leaves `*number` alone. */
enum status_code client_read_unsigned(const msgpack_object *value, uint64_t *number,
                                      struct status *status);
/* An absent one is "". */
enum status_code client_read_text(const msgpack_object *value, struct arena *arena,
                                  const char **text, struct status *status);

#endif
