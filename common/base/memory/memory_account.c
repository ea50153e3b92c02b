#include "common/base/memory/memory_account.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/portable.h"

#define MOST_RESERVE (UINT64_C(256) << 20)
/* Other processes take memory too, so an amount this large needs a recent reading. */
#define LARGE_BYTES (UINT64_C(1) << 20)
#define RECENT_NS UINT64_C(100000000)
/* How long a shortage is believed without a new reading. */
#define SHORTAGE_NS UINT64_C(10000000)
#define LEAST_TRIM_BYTES (UINT64_C(1) << 20)
/* Figures that took a hard look stand for this many times as long as it took. */
#define FIGURES_REST 50
/* Page tables take half of this share. */
#define BYTES_AN_OVERHEAD_BYTE 256

static uint64_t less(uint64_t bytes, uint64_t taken)
{
    return bytes - min_u64(bytes, taken);
}

static uint64_t unwritten_bytes(struct watched_block block)
{
    unsigned char resident[4096];
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    const uintptr_t end = (block.start + block.bytes) / page * page;
    uint64_t unwritten = 0;
    for (uintptr_t at = round_up(block.start, page), bytes; at < end; at += bytes) {
        bytes = min_u64(end - at, sizeof resident * page);
        if (mincore((void *)at, bytes, resident) != 0) /* NOLINT(performance-no-int-to-ptr) */
            return block.bytes;
        for (uint64_t i = 0; i < bytes / page; i++)
            unwritten += resident[i] & 1 ? 0 : page;
    }
    return unwritten;
}

/* Blocks that have been written whole need no more watching. */
static uint64_t survey_watched(struct memory_account *account)
{
    uint64_t sum = 0;
    for (unsigned i = account->watched_count; i-- > 0;) {
        const uint64_t unwritten = unwritten_bytes(account->watched[i]);
        if (unwritten == 0)
            account->watched[i] = account->watched[--account->watched_count];
        sum += unwritten;
    }
    return sum;
}

static uint64_t watched_bytes(const struct memory_account *account)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < account->watched_count; i++)
        sum += account->watched[i].bytes;
    return sum;
}

/* What the kernel does not count yet is summed first, so that a page that is written meanwhile
 * counts twice rather than never. */
static uint64_t read_room(struct memory_account *account, bool exact)
{
    account->credit = 0;
    const uint64_t unseen =
        account->granted + (exact ? survey_watched(account) : watched_bytes(account));
    const struct memory_reading reading = memory_gauge_read(&account->gauge);
    account->total = reading.total;
    account->reserve = min_u64(reading.total / 16, MOST_RESERVE);
    account->read_ns = clock_ns();
    const uint64_t room = less(reading.available, unseen);
    account->room = room;
    return room;
}

static void renew_credit(struct memory_account *account, uint64_t room)
{
    account->credit = less(room, account->reserve) / 4;
    account->is_short = room < account->reserve;
}

void memory_account_open(struct memory_account *account, const char *root)
{
    *account = (struct memory_account){.mutex = PTHREAD_MUTEX_INITIALIZER};
    memory_gauge_open(&account->gauge, root);
    renew_credit(account, read_room(account, false));
}

void memory_account_close(struct memory_account *account)
{
    memory_gauge_close(&account->gauge);
}

static uint64_t most_for(const struct memory_account *account, uint64_t room,
                         enum memory_priority priority)
{
    static const unsigned quarters_left[] = {[PRIORITY_ORDINARY] = 4,
                                             [PRIORITY_PREFERRED] = 3,
                                             [PRIORITY_ESSENTIAL] = 2,
                                             [PRIORITY_START] = 1,
                                             [PRIORITY_SMALL] = 2};
    const uint64_t spare = less(room, account->reserve / 4 * quarters_left[priority]);
    return spare - spare / BYTES_AN_OVERHEAD_BYTE;
}

/* Makes malloc() give its free pages back. False if that is not worth its time. */
static bool trim_heap(struct memory_account *account)
{
    if (account->freed < LEAST_TRIM_BYTES)
        return false;
    account->freed = 0;
    return malloc_trim(0) != 0;
}

/* Looks harder only while `bytes` would take some of the reserve. */
static uint64_t find_room(struct memory_account *account, uint64_t bytes)
{
    uint64_t room = read_room(account, false);
    if (bytes >= most_for(account, room, PRIORITY_ORDINARY) && account->watched_count > 0)
        room = read_room(account, true);
    if (bytes >= most_for(account, room, PRIORITY_ORDINARY) && trim_heap(account))
        room = read_room(account, true);
    return room;
}

/* Spare memory stays if even with it there could be no room. Lets go of the mutex meanwhile. */
static uint64_t make_room(struct memory_account *account, uint64_t bytes)
{
    const uint64_t room = find_room(account, bytes);
    const uint64_t spare = account->spare;
    if (spare == 0 || bytes > room + spare || bytes < most_for(account, room, PRIORITY_ORDINARY))
        return room;
    const uint64_t needed = bytes + 2 * (bytes / BYTES_AN_OVERHEAD_BYTE) + account->reserve;
    pthread_mutex_unlock(&account->mutex);
    account->give_up(less(needed, room) + 1);
    pthread_mutex_lock(&account->mutex);
    return find_room(account, bytes);
}

static bool overdraw(struct memory_account *account, uint64_t bytes, enum memory_priority priority)
{
    if (priority != PRIORITY_SMALL && priority != PRIORITY_ESSENTIAL)
        return false;
    const uint64_t most = account->reserve / (priority == PRIORITY_SMALL ? 8 : 16);
    if (bytes > less(most, account->overdraft))
        return false;
    account->overdraft += bytes;
    return true;
}

static bool take_by_reading(struct memory_account *account, uint64_t bytes,
                            enum memory_priority priority, uint64_t *most)
{
    pthread_mutex_lock(&account->mutex);
    const uint64_t room = make_room(account, bytes);
    *most = most_for(account, room, priority);
    if (room >= account->reserve)
        account->overdraft = 0;
    const bool granted = bytes <= *most || overdraw(account, bytes, priority);
    if (granted)
        account->granted += bytes;
    else
        account->refusals++;
    renew_credit(account, less(room, granted ? bytes : 0));
    pthread_mutex_unlock(&account->mutex);
    return granted;
}

/* The grant comes first, so that a reading sees it whenever it has had the credit. */
static bool take_credit(struct memory_account *account, uint64_t bytes)
{
    uint64_t credit = account->credit;
    if (bytes > credit || (bytes >= LARGE_BYTES && clock_ns() > account->read_ns + RECENT_NS))
        return false;
    account->granted += bytes;
    while (bytes <= credit)
        if (atomic_compare_exchange_weak(&account->credit, &credit, credit - bytes))
            return true;
    account->granted -= bytes;
    return false;
}

bool memory_account_take(struct memory_account *account, uint64_t bytes,
                         enum memory_priority priority, uint64_t *most)
{
    return take_credit(account, bytes) || take_by_reading(account, bytes, priority, most);
}

void memory_account_settle(struct memory_account *account, uint64_t bytes)
{
    account->granted -= bytes;
}

void memory_account_note_freed(struct memory_account *account, uint64_t bytes)
{
    account->freed += bytes;
    uint64_t owed = account->overdraft;
    while (owed > 0 && !atomic_compare_exchange_weak(&account->overdraft, &owed, less(owed, bytes)))
        ;
}

static void read_again(struct memory_account *account)
{
    pthread_mutex_lock(&account->mutex);
    renew_credit(account, make_room(account, 0));
    pthread_mutex_unlock(&account->mutex);
}

void memory_account_note_taken(struct memory_account *account, uint64_t bytes)
{
    if (take_credit(account, bytes))
        memory_account_settle(account, bytes);
    else
        read_again(account);
}

bool memory_account_is_short(struct memory_account *account)
{
    if (account->is_short && clock_ns() > account->read_ns + SHORTAGE_NS)
        read_again(account);
    return account->is_short;
}

bool memory_account_watch(struct memory_account *account, struct watched_block block)
{
    pthread_mutex_lock(&account->mutex);
    if (account->watched_count == ACCOUNT_WATCHED_BLOCKS)
        survey_watched(account);
    const bool fits = account->watched_count < ACCOUNT_WATCHED_BLOCKS;
    if (fits)
        account->watched[account->watched_count++] = block;
    pthread_mutex_unlock(&account->mutex);
    return fits;
}

void memory_account_forget(struct memory_account *account, struct watched_block block)
{
    pthread_mutex_lock(&account->mutex);
    for (unsigned i = 0; i < account->watched_count; i++) {
        if (account->watched[i].start == block.start && account->watched[i].bytes == block.bytes) {
            account->watched[i] = account->watched[--account->watched_count];
            break;
        }
    }
    pthread_mutex_unlock(&account->mutex);
}

/* Looking harder takes time, so the figure is exact only where it is low. Any client may ask for
 * it, so those looks get only a small share of the time. */
static void renew_shown_room(struct memory_account *account)
{
    const uint64_t start_ns = clock_ns();
    if (start_ns < account->shown_until_ns)
        return;
    const uint64_t low = account->total / 8;
    uint64_t room = read_room(account, false);
    if (low >= most_for(account, room, PRIORITY_ORDINARY)) {
        room = find_room(account, low);
        account->shown_until_ns = start_ns + (clock_ns() - start_ns) * FIGURES_REST;
    }
    account->shown_room = room;
    renew_credit(account, room);
}

struct memory_figures memory_account_figures(struct memory_account *account)
{
    pthread_mutex_lock(&account->mutex);
    renew_shown_room(account);
    const struct memory_figures figures = {
        account->total, most_for(account, account->shown_room, PRIORITY_ORDINARY),
        account->refusals};
    pthread_mutex_unlock(&account->mutex);
    return figures;
}
