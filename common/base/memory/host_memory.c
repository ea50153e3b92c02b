#include "common/base/memory/host_memory.h"

#include <inttypes.h>

#define UNCHECKED_REQUEST_BYTES (UINT64_C(1) << 20)

static struct memory_account account;
static atomic_bool started;
static _Thread_local enum memory_priority thread_priority;

static void open_account(void)
{
    memory_account_open(&account, "");
}

struct memory_account *host_memory_account(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_account);
    return &account;
}

uint64_t host_memory_limit(void)
{
    return host_memory_account()->total;
}

enum memory_priority host_memory_priority(void)
{
    return started ? thread_priority : PRIORITY_START;
}

enum memory_priority host_memory_set_priority(enum memory_priority priority)
{
    const enum memory_priority before = thread_priority;
    thread_priority = priority;
    return before;
}

bool host_memory_use_reserve(bool use)
{
    return host_memory_set_priority(use ? PRIORITY_ESSENTIAL : PRIORITY_ORDINARY) ==
           PRIORITY_ESSENTIAL;
}

void host_memory_end_start(void)
{
    host_memory_account();
    started = true;
}

enum status_code host_memory_take(uint64_t bytes, struct status *status)
{
    uint64_t most;
    if (memory_account_take(host_memory_account(), bytes, host_memory_priority(), &most))
        return STATUS_OK;
    return status_fail(status, STATUS_OUT_OF_MEMORY,
                       "needs %" PRIu64 " bytes of host memory, but only %" PRIu64 " are available",
                       bytes, most);
}

void host_memory_settle(uint64_t bytes)
{
    memory_account_settle(&account, bytes);
}

enum status_code host_memory_check(uint64_t bytes, struct status *status)
{
    TRY(host_memory_take(bytes, status));
    host_memory_settle(bytes);
    return STATUS_OK;
}

enum status_code host_memory_check_request(uint64_t bytes, struct status *status)
{
    if (bytes >= UNCHECKED_REQUEST_BYTES && host_memory_check(bytes, status) != STATUS_OK)
        return status_prefix(status, "the request ");
    return STATUS_OK;
}

void host_memory_note(uint64_t bytes)
{
    memory_account_note_taken(host_memory_account(), bytes);
}

void host_memory_note_uncharged(int64_t change)
{
    host_memory_account()->gauge.uncharged += (uint64_t)change;
}

void host_memory_on_shortage(void (*give_up)(uint64_t bytes))
{
    host_memory_account()->give_up = give_up;
}

void host_memory_note_spare(int64_t change)
{
    host_memory_account()->spare += (uint64_t)change;
}

bool host_memory_is_short(void)
{
    return memory_account_is_short(&account);
}

struct memory_figures host_memory_figures(void)
{
    return memory_account_figures(host_memory_account());
}
