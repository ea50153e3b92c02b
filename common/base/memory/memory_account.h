/* The arithmetic behind host_memory.h. Any thread; nothing here allocates.
 *
 * The kernel knows what is in use, whoever took it, but only once it has been written to. So
 *
 *     room = what the gauge shows - open grants - unwritten pages of large heap blocks
 *
 * Reading the gauge is slow. Each reading therefore leaves a credit, a quarter of the room above
 * the reserve, and requests are granted from that until it runs out. Freed memory never adds to
 * the credit, since malloc() may keep it: it shows in the next reading. */
#ifndef HOTROW_BASE_MEMORY_MEMORY_ACCOUNT_H
#define HOTROW_BASE_MEMORY_MEMORY_ACCOUNT_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "common/base/memory/memory_gauge.h"

#define ACCOUNT_WATCHED_BLOCKS 256

/* How much of the reserve a grant must leave. Other processes may take all of it, so small blocks
 * may still overdraw by an eighth of the reserve, and essential work by a sixteenth. That is repaid
 * with memory_account_note_freed(). */
enum memory_priority {
    PRIORITY_ORDINARY,  /* all */
    PRIORITY_PREFERRED, /* three quarters */
    PRIORITY_ESSENTIAL, /* half */
    PRIORITY_START,     /* a quarter */
    PRIORITY_SMALL,     /* half */
};

struct memory_account {
    atomic_bool is_short; /* the last reading was below the reserve */
    struct memory_gauge gauge;
    _Atomic uint64_t credit;
    _Atomic uint64_t granted; /* and not yet settled */
    _Atomic uint64_t overdraft;
    _Atomic uint64_t freed; /* since malloc() last gave its free pages back */
    _Atomic uint64_t read_ns;
    _Atomic uint64_t room;  /* at that time */
    _Atomic uint64_t total; /* likewise */
    _Atomic uint64_t refusals;
    /* Memory that is in use, but that its owner gives up before the reserve is touched. The
     * function frees so many bytes if it can. It is called without the mutex, on any thread. */
    _Atomic uint64_t spare;
    void (*_Atomic give_up)(uint64_t bytes);

    pthread_mutex_t mutex; /* guards the rest, and is held during a reading */
    uint64_t reserve;
    uint64_t shown_room;     /* by the last figures */
    uint64_t shown_until_ns; /* and by the next ones, until then */
    unsigned watched_count;
    struct watched_block {
        uintptr_t start;
        uint64_t bytes;
    } watched[ACCOUNT_WATCHED_BLOCKS];
};

struct memory_figures {
    uint64_t total;
    uint64_t available; /* for ordinary requests */
    uint64_t refusals;
};

void memory_account_open(struct memory_account *account, const char *root);
void memory_account_close(struct memory_account *account);

/* Grants `bytes`, until they are settled. If it cannot, `most` is set to what it could. */
bool memory_account_take(struct memory_account *account, uint64_t bytes,
                         enum memory_priority priority, uint64_t *most);
/* The bytes have been written to, or are watched, or will not be used. */
void memory_account_settle(struct memory_account *account, uint64_t bytes);
void memory_account_note_freed(struct memory_account *account, uint64_t bytes);
/* For memory that the kernel has taken on the process's behalf, unasked. */
void memory_account_note_taken(struct memory_account *account, uint64_t bytes);
/* Whether the reserve is in use. Only a yes takes more than a load. */
bool memory_account_is_short(struct memory_account *account);

/* Counts a block's unwritten pages as used, until it is forgotten. False if too many are watched:
 * the caller then writes to each page. */
bool memory_account_watch(struct memory_account *account, struct watched_block block);
void memory_account_forget(struct memory_account *account, struct watched_block block);

struct memory_figures memory_account_figures(struct memory_account *account);

#endif
