#include "common/base/spin.h"
#include "daemon/store/attach/gpu_share.h"

#define RECENT_NS UINT64_C(1000000000)

void fair_lock_init(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

/* Most writes and lookups are over before a sleeping thread could wake. */
static bool try_for_a_while(int (*try_lock)(pthread_rwlock_t *), pthread_rwlock_t *lock)
{
    for (struct spin spin = {0}; try_lock(lock) != 0;)
        if (!spin_turn(&spin, SPIN_NS))
            return false;
    return true;
}

static void write_lock(struct table *table, enum table_lock lock)
{
    if (!try_for_a_while(pthread_rwlock_trywrlock, &table->locks.each[lock]))
        pthread_rwlock_wrlock(&table->locks.each[lock]);
}

static void read_lock(struct table *table, enum table_lock lock)
{
    if (!try_for_a_while(pthread_rwlock_tryrdlock, &table->locks.each[lock]))
        pthread_rwlock_rdlock(&table->locks.each[lock]);
}

void table_read_lock(struct table *table, enum table_lock lock)
{
    read_lock(table, lock);
    if (lock == TABLE_BULK) {
        table->locks.bulk_readers++;
        read_lock(table, TABLE_SLOW);
    }
    if (lock != TABLE_HOST)
        gpu_shares_fold(table);
}

bool table_try_slow_lock(struct table *table)
{
    return pthread_rwlock_tryrdlock(&table->locks.each[TABLE_SLOW]) == 0;
}

void table_read_unlock(struct table *table, enum table_lock lock)
{
    if (lock == TABLE_BULK) {
        pthread_rwlock_unlock(&table->locks.each[TABLE_SLOW]);
        table->locks.bulk_read_ns = clock_coarse_ns();
        table->locks.bulk_readers--;
    }
    pthread_rwlock_unlock(&table->locks.each[lock]);
}

bool table_has_bulk_readers(const struct table *table)
{
    return table->locks.bulk_readers > 0 ||
           (table->locks.bulk_read_ns != 0 &&
            clock_coarse_ns() < table->locks.bulk_read_ns + RECENT_NS);
}

void table_write_lock_slow(struct table *table)
{
    pthread_rwlock_wrlock(&table->locks.each[TABLE_BULK]);
    pthread_rwlock_wrlock(&table->locks.each[TABLE_SLOW]);
    pthread_rwlock_unlock(&table->locks.each[TABLE_BULK]);
}

void table_write_lock_brief(struct table *table)
{
    write_lock(table, TABLE_BRIEF);
}

void table_write_lock(struct table *table)
{
    table_write_lock_slow(table);
    table_write_lock_brief(table);
}

void table_write_unlock_one(struct table *table, enum table_lock lock)
{
    pthread_rwlock_unlock(&table->locks.each[lock]);
}

void table_write_unlock(struct table *table)
{
    table_write_unlock_one(table, TABLE_BRIEF);
    table_write_unlock_one(table, TABLE_SLOW);
}

void table_host_lock(struct table *table)
{
    write_lock(table, TABLE_HOST);
}

void table_host_unlock(struct table *table)
{
    table_write_unlock_one(table, TABLE_HOST);
}

void table_await_host(struct table *table)
{
    table_read_lock(table, TABLE_HOST);
    table_read_unlock(table, TABLE_HOST);
}
