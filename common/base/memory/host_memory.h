/* The daemon's one account of host memory. Linux grants more than it has, and kills the process
 * that then uses it, so all memory is granted here first. Any thread.
 *
 * The heap needs no call: in hotrowd, malloc() and its kin ask the account, for the libraries too,
 * and return NULL when it refuses (daemon/service/allocator.c). Memory that is mapped, pinned or
 * put in a file is taken with host_memory_take(). Nothing is ever given back, since the kernel
 * tells.
 *
 * A reserve is left for small requests and for work that frees memory. */
#ifndef HOTROW_BASE_MEMORY_HOST_MEMORY_H
#define HOTROW_BASE_MEMORY_HOST_MEMORY_H

#include "common/base/memory/memory_account.h"
#include "common/base/status.h"

/* The total as the account last read it, which costs nothing. */
uint64_t host_memory_limit(void);

/* Grants memory that is not the heap's, or fails `out_of_memory`. Settle the same amount as soon as
 * each page has been written to, or will not be. */
enum status_code host_memory_take(uint64_t bytes, struct status *status);
void host_memory_settle(uint64_t bytes);

/* Fails as host_memory_take() would, and holds nothing. It is for refusing work before it starts,
 * and for whatever piles up small heap blocks beyond a request's end: those would otherwise use up
 * the reserve. It costs a few atomic operations while there is room. */
enum status_code host_memory_check(uint64_t bytes, struct status *status);
/* The same for memory that one request holds; small amounts always pass. */
enum status_code host_memory_check_request(uint64_t bytes, struct status *status);

/* Lets this thread use the reserve or not, and returns the setting to restore. */
bool host_memory_use_reserve(bool use);
/* The same in finer steps. */
enum memory_priority host_memory_set_priority(enum memory_priority priority);
/* Until this call every thread may use most of the reserve, so that what ran can start again. */
void host_memory_end_start(void);

/* For memory that the kernel has taken on the daemon's behalf, unasked. */
void host_memory_note(uint64_t bytes);
/* Each change in the memory that a driver has made for the daemon. The kernel charges no cgroup for
 * that, so the account holds it against their limits by itself. */
void host_memory_note_uncharged(int64_t change);
/* For the one owner of memory that can be done without: the function that frees some of it before
 * anything is refused, even from within malloc(), and then each change in how much there is. */
void host_memory_on_shortage(void (*give_up)(uint64_t bytes));
void host_memory_note_spare(int64_t change);
/* Whether the reserve is in use. It is cheap enough for every request. */
bool host_memory_is_short(void);
struct memory_figures host_memory_figures(void);

/* For the allocator: the account, and the priority of this thread's large blocks. */
struct memory_account *host_memory_account(void);
enum memory_priority host_memory_priority(void);

#endif
