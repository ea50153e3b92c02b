/* Who may touch a table's rows when.
 *
 * A reader holds one of four locks, and sees one version for as long as it does. Lookups take the
 * brief one; prefetches and the steps of a search take the slow one. A writer takes the slow lock
 * before the brief one, so while it waits for a slow reader, lookups still pass. Lookups on the CPU
 * route take the host lock, which a writer takes last, and never holds while it waits for the GPU.
 * Heavy lookups and prefetches take the bulk lock, which includes the slow one. A writer waits for
 * them before it asks for any other lock, so that meanwhile it holds back no small reader.
 * A writer that only overwrites rows gives up the brief lock before it changes the host's, so a
 * lookup that has the brief lock calls table_await_host() before it reads those.
 * A write to a table that is attached on a GPU may reach that copy late. Taking any lock but the
 * host lock brings it up to date.
 */
#ifndef HOTROW_STORE_TABLE_LOCKS_H
#define HOTROW_STORE_TABLE_LOCKS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct table;

enum table_lock {
    TABLE_SLOW,
    TABLE_BRIEF,
    TABLE_HOST,
    TABLE_BULK,
    TABLE_LOCK_COUNT,
};

struct table_locks {
    pthread_rwlock_t each[TABLE_LOCK_COUNT];
    _Atomic unsigned bulk_readers;
    _Atomic uint64_t bulk_read_ns; /* when the last of them ended; 0 if there was none */
};

/* A read-write lock at which a waiting writer holds new readers back. */
void fair_lock_init(pthread_rwlock_t *lock);

void table_read_lock(struct table *table, enum table_lock lock);
/* The slow lock, for reading the host tier, unless a writer has it or waits for it. One who has
 * another of the table's locks may try this. */
bool table_try_slow_lock(struct table *table);
void table_read_unlock(struct table *table, enum table_lock lock);
/* True if one holds the bulk lock, or did within a second. A write may then have to wait long. */
bool table_has_bulk_readers(const struct table *table);
/* The slow and the brief lock. Changing the host tier needs the host lock on top. */
void table_write_lock(struct table *table);
/* Its two halves. A writer of several tables takes each kind of lock in all before the next kind.
 */
void table_write_lock_slow(struct table *table);
void table_write_lock_brief(struct table *table);
void table_write_unlock(struct table *table);
void table_write_unlock_one(struct table *table, enum table_lock lock);
void table_host_lock(struct table *table);
void table_host_unlock(struct table *table);
void table_await_host(struct table *table);

#endif
