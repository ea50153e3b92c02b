/* hotrowd's malloc(): the C library's, behind the account of host_memory.h. Defined in the program,
 * it also serves msgpack-c, LMDB, Jansson, hiredis and the GPU's driver. A sanitizer brings its
 * own, so such a build leaves this file out.
 *
 * A small block only moves its thread's balance, and the account hears of that a step at a time.
 * It may use the reserve. A larger one is granted by itself, and must then come to count as used
 * although its owner may write to it much later: the largest are watched, and the others are
 * written to here if memory is scarce. */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "common/base/memory/host_memory.h"
#include "common/base/portable.h"
#include "common/base/standard_streams.h"
#include "daemon/service/heap.h"

#define LEAST_PAGE_BYTES ((size_t)4096)
#define STEP_BYTES ((int64_t)128 << 10)
#define SMALL_BYTES ((size_t)256 << 10)
#define WATCHED_BYTES ((size_t)1 << 20)
#define SCARCE_BYTES (UINT64_C(2) << 30)
/* From this size on, glibc always maps a block by itself, and grows it without a copy. */
#define MOST_MMAP_THRESHOLD ((size_t)32 << 20)

static struct {
    void *(*malloc)(size_t bytes);
    void *(*calloc)(size_t count, size_t size);
    void *(*realloc)(void *block, size_t bytes);
    void *(*memalign)(size_t alignment, size_t bytes);
    void (*free)(void *block);
} next;

static struct memory_account *account; /* NULL until just before main() */
static size_t mapped_bytes = MOST_MMAP_THRESHOLD;
/* What this thread has allocated, less what it has freed and what the account has granted it. */
static _Thread_local int64_t balance;

/* The first allocation comes before any second thread. An older dlsym() allocates too, and bears a
 * failure. */
static bool find_next(void)
{
    static bool finding;
    if (finding)
        return false;
    finding = true;
    next.malloc = dlsym(RTLD_NEXT, "malloc");
    next.calloc = dlsym(RTLD_NEXT, "calloc");
    next.realloc = dlsym(RTLD_NEXT, "realloc");
    next.memalign = dlsym(RTLD_NEXT, "memalign");
    next.free = dlsym(RTLD_NEXT, "free");
    return true;
}

/* Left alone, glibc keeps up to 64 MiB at the top of each thread's arena, which not even
 * malloc_trim() gives back. That is also where malloc_trim() would merge the fast bins into. */
static void limit_what_is_kept(uint64_t total)
{
    if (total / 256 >= MOST_MMAP_THRESHOLD)
        return;
    mapped_bytes = max_u64(total / 256, WATCHED_BYTES);
    mallopt(M_MMAP_THRESHOLD, (int)mapped_bytes);
    mallopt(M_MXFAST, 0);
    mallopt(M_TRIM_THRESHOLD, 2 * (int)mapped_bytes);
}

__attribute__((constructor)) static void start_counting(void)
{
    standard_streams_reserve();
    limit_what_is_kept(host_memory_limit());
    heap_start(mapped_bytes);
    account = host_memory_account();
}

static bool take(size_t bytes, enum memory_priority priority)
{
    uint64_t most;
    if (memory_account_take(account, bytes, priority, &most))
        return true;
    errno = ENOMEM;
    return false;
}

static bool admit_slowly(size_t bytes)
{
    if (!next.free && !find_next())
        return false;
    if (!account)
        return true;
    heap_note_thread();
    if (bytes >= SMALL_BYTES)
        return take(bytes, host_memory_priority());
    const size_t owed = (size_t)(balance + (int64_t)bytes);
    if (!take(owed, host_memory_priority() == PRIORITY_START ? PRIORITY_START : PRIORITY_SMALL))
        return false;
    memory_account_settle(account, owed);
    balance -= (int64_t)owed;
    return true;
}

/* After a yes, conclude() must follow with the same `bytes`. */
static inline bool admit(size_t bytes)
{
    return (bytes < SMALL_BYTES && balance + (int64_t)bytes < STEP_BYTES && next.free) ||
           admit_slowly(bytes);
}

static void write_pages(volatile char *block, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LEAST_PAGE_BYTES)
        block[at] = block[at];
}

static void make_known(void *block, size_t size)
{
    if (size >= WATCHED_BYTES
            ? !memory_account_watch(account, (struct watched_block){(uintptr_t)block, size})
            : account->room < SCARCE_BYTES)
        write_pages(block, size);
}

static inline void *conclude(void *block, size_t bytes)
{
    const size_t size = malloc_usable_size(block);
    if (size > LEAST_PAGE_BYTES && account)
        make_known(block, size);
    if (bytes < SMALL_BYTES)
        balance += (int64_t)size;
    else if (account)
        memory_account_settle(account, bytes);
    return block;
}

static inline void count_as_freed(uintptr_t start, size_t size)
{
    if (size >= WATCHED_BYTES && account)
        memory_account_forget(account, (struct watched_block){start, size});
    balance -= (int64_t)size;
    if (balance > -STEP_BYTES || !account)
        return;
    if (size >= SMALL_BYTES)
        heap_note_large_free(size);
    memory_account_note_freed(account, (uint64_t)-balance);
    balance = 0;
}

void *malloc(size_t size)
{
    return admit(size) ? conclude(next.malloc(size), size) : NULL;
}

static size_t product_or_most(size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? PTRDIFF_MAX : bytes;
}

void *calloc(size_t nmemb, size_t size)
{
    const size_t bytes = product_or_most(nmemb, size);
    return admit(bytes) ? conclude(next.calloc(nmemb, size), bytes) : NULL;
}

void *realloc(void *ptr, size_t size)
{
    const uintptr_t old_start = (uintptr_t)ptr;
    const size_t old_size = malloc_usable_size(ptr);
    /* A block that shrinks, or that is mapped by itself, is not there twice. */
    const size_t kept = size <= old_size || old_size >= mapped_bytes ? min_u64(size, old_size) : 0;
    const size_t bytes = size - kept;
    if (!admit(bytes))
        return NULL;
    void *block = conclude(next.realloc(ptr, size), bytes);
    if (block && bytes >= SMALL_BYTES)
        balance += (int64_t)kept;
    if (block || size == 0)
        count_as_freed(old_start, old_size);
    return block;
}

void *memalign(size_t alignment, size_t size)
{
    return admit(size) ? conclude(next.memalign(alignment, size), size) : NULL;
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return memalign(alignment, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    if (alignment < sizeof(void *) || (alignment & (alignment - 1)) != 0)
        return EINVAL;
    void *block = memalign(alignment, size);
    if (block)
        *memptr = block;
    return block ? 0 : ENOMEM;
}

void free(void *ptr)
{
    if (!ptr)
        return;
    count_as_freed((uintptr_t)ptr, malloc_usable_size(ptr));
    next.free(ptr);
}
