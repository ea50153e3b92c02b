#include "daemon/store/search_copy_memory.h"

#include "common/base/memory/host_memory.h"
#include "daemon/store/device/device.h"
#include "daemon/store/table.h"

enum {
    HEADROOM_SHARE = 16, /* of host memory, which a copy leaves available */
    CACHE_SHARE = 4,     /* of the budget, which the copy of a cached table leaves the caches */
};

/* Host memory is the process's, and so is this list. Its mutex comes before a copy's. */
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, copy_memory) on_host;
static _Thread_local bool growing;

static bool is_on_host(const struct copy_memory *memory)
{
    return memory->device->backend->shares_host_memory;
}

uint8_t *copy_memory_base(const struct copy_memory *memory)
{
    return is_on_host(memory) ? memory->pages.base : memory->spare.array.data;
}

uint64_t copy_memory_bytes(const struct copy_memory *memory)
{
    return memory->pages.bytes + memory->spare.array.bytes;
}

/* Needs its mutex. */
static void trim_pages(struct copy_memory *memory, uint64_t bytes)
{
    const uint64_t before = memory->pages.bytes;
    if (bytes == 0)
        pages_free(&memory->pages, memory->device->backend);
    else
        pages_trim(&memory->pages, memory->device->backend, bytes);
    host_memory_note_spare((int64_t)(memory->pages.bytes - before));
}

/* It may be called from within malloc(). One copy never takes the place of another. */
static void give_up_pages(uint64_t bytes)
{
    if (growing)
        return;
    pthread_mutex_lock(&list_mutex);
    for (struct copy_memory *memory = LIST_FIRST(&on_host); memory && bytes > 0;
         memory = LIST_NEXT(memory, link)) {
        pthread_mutex_lock(&memory->mutex);
        bytes -= min_u64(bytes, memory->pages.bytes);
        trim_pages(memory, 0);
        memory->lost(memory);
        pthread_mutex_unlock(&memory->mutex);
    }
    pthread_mutex_unlock(&list_mutex);
}

static void lose_spare(struct spare *spare)
{
    struct copy_memory *memory = (struct copy_memory *)spare;
    memory->lost(memory);
}

void copy_memory_open(struct copy_memory *memory)
{
    memory->spare = (struct spare){.mutex = &memory->mutex,
                                   .lost = lose_spare,
                                   .cache_bytes = memory->table->cached
                                                      ? memory->device->budget.limit / CACHE_SHARE
                                                      : UINT64_MAX,
                                   .array.elastic = memory->table->host.sparse};
    if (!is_on_host(memory))
        return;
    host_memory_on_shortage(give_up_pages);
    pthread_mutex_lock(&list_mutex);
    LIST_INSERT_HEAD(&on_host, memory, link);
    pthread_mutex_unlock(&list_mutex);
}

void copy_memory_close(struct copy_memory *memory)
{
    if (is_on_host(memory)) {
        pthread_mutex_lock(&list_mutex);
        LIST_REMOVE(memory, link);
        pthread_mutex_unlock(&list_mutex);
    }
    copy_memory_free(memory);
}

/* Needs its mutex. */
static bool pages_fit(const struct copy_memory *memory, uint64_t bytes)
{
    const struct memory_figures figures = host_memory_figures();
    return bytes + figures.total / HEADROOM_SHARE <= memory->pages.bytes + figures.available;
}

bool copy_memory_fits(struct copy_memory *memory, uint64_t bytes)
{
    if (!is_on_host(memory))
        return spare_fits(memory->device, &memory->spare, bytes);
    pthread_mutex_lock(&memory->mutex);
    const bool fits = pages_fit(memory, bytes);
    pthread_mutex_unlock(&memory->mutex);
    return fits;
}

/* Needs its mutex. */
static void grow_pages(struct copy_memory *memory, uint64_t bytes, uint64_t whole)
{
    const uint64_t before = memory->pages.bytes;
    if (bytes <= before || !pages_fit(memory, whole))
        return;
    memory->pages.elastic = true;
    growing = true;
    pages_grow(&memory->pages, memory->device->backend, bytes, &(struct status){0});
    growing = false;
    host_memory_note_spare((int64_t)(memory->pages.bytes - before));
}

void copy_memory_reserve(struct copy_memory *memory, uint64_t bytes, uint64_t whole)
{
    pthread_mutex_lock(&memory->mutex);
    if (is_on_host(memory))
        grow_pages(memory, bytes, whole);
    const bool resizes = !is_on_host(memory) && memory->spare.array.bytes != whole;
    pthread_mutex_unlock(&memory->mutex);
    if (resizes)
        spare_resize(memory->device, &memory->spare, whole);
}

void copy_memory_trim(struct copy_memory *memory, uint64_t bytes)
{
    pthread_mutex_lock(&memory->mutex);
    if (bytes < memory->pages.bytes)
        trim_pages(memory, bytes);
    pthread_mutex_unlock(&memory->mutex);
}

void copy_memory_free(struct copy_memory *memory)
{
    if (is_on_host(memory))
        copy_memory_trim(memory, 0);
    else
        spare_free(memory->device, &memory->spare);
}
