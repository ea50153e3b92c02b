/* malloc_trim() leaves the top of each thread's arena alone, and that may be 64 MiB. glibc trims it
 * only when 64 KiB or more are freed in that arena. So each thread leaves a small block here, its
 * anchor: realloc() stays in a block's arena whoever calls it, and frees what it cuts off. */
#include "daemon/service/heap.h"

#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define LEAST_FREED_BYTES (UINT64_C(4) << 20)

enum {
    QUIET_US = 500000,
    MOST_ANCHORS = 1024,
    ANCHOR_BYTES = 2048, /* too large for a thread's cache, which mixes arenas */
    GROWN_ANCHOR_BYTES = 96 << 10,
};

static void *_Atomic anchors[MOST_ANCHORS];
static atomic_uint anchor_count;
static _Atomic uint64_t freed; /* in large blocks, since the last trim */
static sem_t due;
static int mmap_threshold;

void heap_note_thread(void)
{
    static _Thread_local bool noted;
    if (noted)
        return;
    noted = true;
    const unsigned place = anchor_count++;
    if (place < MOST_ANCHORS)
        anchors[place] = malloc(ANCHOR_BYTES);
}

void heap_note_large_free(size_t bytes)
{
    const uint64_t before = atomic_fetch_add(&freed, bytes);
    if (before < LEAST_FREED_BYTES && before + bytes >= LEAST_FREED_BYTES)
        sem_post(&due);
}

static void *resize(void *block, size_t bytes)
{
    void *resized = realloc(block, bytes);
    return resized ? resized : block;
}

/* Setting a threshold stops glibc from raising them, so both end where it would have led them. */
static void trim(void)
{
    mallopt(M_MMAP_THRESHOLD, mmap_threshold);
    mallopt(M_TRIM_THRESHOLD, 0);
    for (unsigned i = 0; i < MOST_ANCHORS; i++)
        if (anchors[i])
            anchors[i] = resize(resize(anchors[i], GROWN_ANCHOR_BYTES), ANCHOR_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * mmap_threshold);
    malloc_trim(0);
}

static void wait_for_quiet(void)
{
    uint64_t seen;
    do {
        seen = freed;
        usleep(QUIET_US);
    } while (!atomic_compare_exchange_strong(&freed, &seen, 0));
}

static void *run(void *unused)
{
    for (;;) {
        if (sem_wait(&due) != 0)
            continue;
        wait_for_quiet();
        trim();
    }
    return unused;
}

/* Without the thread, the daemon only keeps more memory. */
void heap_start(size_t mapped_bytes)
{
    sigset_t all, before;
    pthread_t thread;
    mmap_threshold = (int)mapped_bytes;
    sem_init(&due, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run, NULL) == 0) {
        pthread_setname_np(thread, "heap");
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
