#include "daemon/server/buffers/pool.h"

/* In whole allowances, so that a stream of small calls seldom touches the pool. */
static uint64_t debt_for(uint64_t bytes)
{
    return bytes == 0 ? 0 : (bytes - 1) / POOL_ALLOWANCE * POOL_ALLOWANCE;
}

static bool take(struct pool *pool, uint64_t bytes, uint64_t ceiling)
{
    uint64_t lent = pool->lent;
    do {
        if (lent > ceiling || bytes > ceiling - lent)
            return false;
    } while (!atomic_compare_exchange_weak(&pool->lent, &lent, lent + bytes));
    return true;
}

/* Those that wait go first. */
static bool overdraw(struct pool *pool, struct pool_share *share)
{
    if (!share->overdraws && (share->waits || pool->waiters == 0) && !pool->overdrawn)
        share->overdraws = !atomic_exchange(&pool->overdrawn, true);
    return share->overdraws;
}

static bool lend(struct pool *pool, struct pool_share *share, uint64_t debt, bool idle)
{
    if (debt <= share->borrowed)
        return true;
    /* Clients that never read cannot have the last quarter. */
    const uint64_t ceiling = idle && share->has_repaid ? pool->limit : pool->limit / 4 * 3;
    if (!take(pool, debt - share->borrowed, ceiling))
        return idle && overdraw(pool, share);
    share->borrowed = debt;
    return true;
}

bool pool_borrow(struct pool *pool, struct pool_share *share, uint64_t bytes, bool idle)
{
    if (lend(pool, share, debt_for(bytes), idle)) {
        pool_stop_waiting(pool, share);
        return true;
    }
    if (idle && !share->waits) {
        share->waits = true;
        pool->waiters++;
    }
    return false;
}

bool pool_repay(struct pool *pool, struct pool_share *share, uint64_t bytes)
{
    const uint64_t debt = debt_for(bytes);
    if (debt > share->borrowed || (debt == share->borrowed && !share->overdraws))
        return false;
    pool->lent -= share->borrowed - debt;
    if (share->overdraws)
        pool->overdrawn = false;
    share->borrowed = debt;
    share->overdraws = false;
    share->has_repaid |= debt == 0;
    return pool->waiters > 0;
}

void pool_stop_waiting(struct pool *pool, struct pool_share *share)
{
    if (share->waits)
        pool->waiters--;
    share->waits = false;
}
