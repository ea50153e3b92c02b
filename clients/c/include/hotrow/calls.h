/* Calls: each method, blocking or pipelined. */
#ifndef HOTROW_CALLS_H
#define HOTROW_CALLS_H

#include <stdbool.h>
#include <stdint.h>

#include "arguments.h"
#include "client.h"
#include "results.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Blocking calls. After a time-out the late reply is discarded, and the client serves on;
 * only a request that was cut off half sent costs the connection. ---- */

enum hotrow_code hotrow_hello(struct hotrow_client *client, struct hotrow_reply **reply);
enum hotrow_code hotrow_create(struct hotrow_client *client, const struct hotrow_create_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_load(struct hotrow_client *client, const struct hotrow_load_args *args,
                             struct hotrow_reply **reply);
enum hotrow_code hotrow_drop(struct hotrow_client *client, const struct hotrow_drop_args *args,
                             struct hotrow_reply **reply);
enum hotrow_code hotrow_rename(struct hotrow_client *client, const struct hotrow_rename_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_labels(struct hotrow_client *client, const struct hotrow_labels_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_get(struct hotrow_client *client, const struct hotrow_get_args *args,
                            struct hotrow_reply **reply);
enum hotrow_code hotrow_scan(struct hotrow_client *client, const struct hotrow_scan_args *args,
                             struct hotrow_reply **reply);
enum hotrow_code hotrow_snapshot(struct hotrow_client *client,
                                 const struct hotrow_snapshot_args *args,
                                 struct hotrow_reply **reply);
enum hotrow_code hotrow_tables(struct hotrow_client *client, struct hotrow_reply **reply);
enum hotrow_code hotrow_lookup(struct hotrow_client *client, const struct hotrow_lookup_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_prefetch(struct hotrow_client *client,
                                 const struct hotrow_prefetch_args *args,
                                 struct hotrow_reply **reply);
enum hotrow_code hotrow_release(struct hotrow_client *client,
                                const struct hotrow_release_args *args,
                                struct hotrow_reply **reply);
enum hotrow_code hotrow_update(struct hotrow_client *client, const struct hotrow_update_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_delete(struct hotrow_client *client, const struct hotrow_delete_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_topk(struct hotrow_client *client, const struct hotrow_topk_args *args,
                             struct hotrow_reply **reply);
enum hotrow_code hotrow_select(struct hotrow_client *client, const struct hotrow_select_args *args,
                               struct hotrow_reply **reply);
enum hotrow_code hotrow_stats(struct hotrow_client *client, struct hotrow_reply **reply);

/* ---- Pipelined calls. A send gives the call's number, which is never 0 and never used again.
 * While the socket is full it takes replies in, so any number of calls may be open. With NULL for
 * `call`, the reply is discarded. ---- */

enum hotrow_code hotrow_send_hello(struct hotrow_client *client, uint64_t *call);
enum hotrow_code hotrow_send_create(struct hotrow_client *client,
                                    const struct hotrow_create_args *args, uint64_t *call);
enum hotrow_code hotrow_send_load(struct hotrow_client *client, const struct hotrow_load_args *args,
                                  uint64_t *call);
enum hotrow_code hotrow_send_drop(struct hotrow_client *client, const struct hotrow_drop_args *args,
                                  uint64_t *call);
enum hotrow_code hotrow_send_rename(struct hotrow_client *client,
                                    const struct hotrow_rename_args *args, uint64_t *call);
enum hotrow_code hotrow_send_labels(struct hotrow_client *client,
                                    const struct hotrow_labels_args *args, uint64_t *call);
enum hotrow_code hotrow_send_get(struct hotrow_client *client, const struct hotrow_get_args *args,
                                 uint64_t *call);
enum hotrow_code hotrow_send_scan(struct hotrow_client *client, const struct hotrow_scan_args *args,
                                  uint64_t *call);
enum hotrow_code hotrow_send_snapshot(struct hotrow_client *client,
                                      const struct hotrow_snapshot_args *args, uint64_t *call);
enum hotrow_code hotrow_send_tables(struct hotrow_client *client, uint64_t *call);
enum hotrow_code hotrow_send_lookup(struct hotrow_client *client,
                                    const struct hotrow_lookup_args *args, uint64_t *call);
enum hotrow_code hotrow_send_prefetch(struct hotrow_client *client,
                                      const struct hotrow_prefetch_args *args, uint64_t *call);
enum hotrow_code hotrow_send_release(struct hotrow_client *client,
                                     const struct hotrow_release_args *args, uint64_t *call);
enum hotrow_code hotrow_send_update(struct hotrow_client *client,
                                    const struct hotrow_update_args *args, uint64_t *call);
enum hotrow_code hotrow_send_delete(struct hotrow_client *client,
                                    const struct hotrow_delete_args *args, uint64_t *call);
enum hotrow_code hotrow_send_topk(struct hotrow_client *client, const struct hotrow_topk_args *args,
                                  uint64_t *call);
enum hotrow_code hotrow_send_select(struct hotrow_client *client,
                                    const struct hotrow_select_args *args, uint64_t *call);
enum hotrow_code hotrow_send_stats(struct hotrow_client *client, uint64_t *call);

#define HOTROW_FOREVER (-1)

/* Waits up to `timeout_ms` for the call's reply; 0 only looks. After HOTROW_TIMED_OUT the call is
 * still open. Any other code ends it. */
enum hotrow_code hotrow_wait(struct hotrow_client *client, uint64_t call, int timeout_ms,
                             struct hotrow_reply **reply);

/* The same for whichever open call is answered first. `*call` is the call that ended, well or
 * badly, or 0 if none did. With no call open, the code is HOTROW_BAD_REQUEST. */
enum hotrow_code hotrow_wait_any(struct hotrow_client *client, uint64_t *call, int timeout_ms,
                                 struct hotrow_reply **reply);

/* Whether an open call's reply is in already, so that a wait for any would not touch the socket. */
bool hotrow_answered(const struct hotrow_client *client);

/* Ends an open call without its reply. The daemon still carries it out. If it is a prefetch, its
 * ticket is released with the first request after the reply. */
void hotrow_abandon(struct hotrow_client *client, uint64_t call);

#ifdef __cplusplus
}
#endif
#endif
