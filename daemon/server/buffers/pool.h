/* The memory that all connections together may hold for messages, calls and replies.
 *
 * Each connection has POOL_ALLOWANCE of its own, so small requests never wait, and borrows the
 * rest. Requests that are half received could fill the pool and wait for each other, and one may be
 * larger than the pool. So one connection at a time may overdraw it, for one request.
 * The pool is for any thread, and a share for one. */
#ifndef HOTROW_SERVER_BUFFERS_POOL_H
#define HOTROW_SERVER_BUFFERS_POOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define POOL_ALLOWANCE (UINT64_C(256) << 10)

struct pool {
    _Alignas(64) _Atomic uint64_t lent;
    atomic_bool overdrawn;
    atomic_uint waiters; /* shares that can do nothing until memory is returned */
    uint64_t limit;
};

/* Zero is an empty one. */
struct pool_share {
    uint64_t borrowed;
    bool overdraws;
    bool waits;
    bool has_repaid; /* all that it had borrowed, at some time: its client does read */
};

/* Lets a share hold `bytes` in all, if it can. An `idle` one has no call running and no reply
 * unsent. Only that may overdraw; and after a refusal it waits, until it asks again with success.
 */
bool pool_borrow(struct pool *pool, struct pool_share *share, uint64_t bytes, bool idle);
/* Returns what a share has beyond `bytes`. True if that may help one that waits. */
bool pool_repay(struct pool *pool, struct pool_share *share, uint64_t bytes);
void pool_stop_waiting(struct pool *pool, struct pool_share *share);

static inline bool pool_is_debtor(const struct pool_share *share)
{
    return share->borrowed > 0 || share->overdraws;
}

#endif
