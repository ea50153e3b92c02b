#include "tests/support/kernels/device.h"

#include <stdlib.h>
#include <string.h>

struct allocation {
    enum memory_kind kind;
    void *memory;
    struct allocation *next;
};

static struct stream *stream;
static struct allocation *allocations;

const struct backend_ops *device_ops(void)
{
    return suite_backend()->ops;
}

struct stream *device_stream(void)
{
    return stream;
}

void device_wait(void)
{
    struct status status;
    ASSERT_OK(device_ops()->wait(stream, &status), &status);
}

void device_setup(void)
{
    struct status status;
    ASSERT_OK(device_ops()->stream_open(suite_backend(), false, &stream, &status), &status);
}

void device_teardown(void)
{
    device_release();
    device_ops()->stream_close(stream);
}

void device_release(void)
{
    device_wait();
    while (allocations) {
        struct allocation *allocation = allocations;
        allocations = allocation->next;
        if (allocation->kind == MEMORY_HOST)
            free(allocation->memory);
        else
            device_ops()->free(suite_backend(), allocation->kind, allocation->memory);
        free(allocation);
    }
}

static void *allocate(enum memory_kind kind, size_t bytes)
{
    struct status status;
    void *memory = NULL;
    bytes = max_u64(bytes, 1);
    if (kind == MEMORY_HOST)
        memory = malloc(bytes);
    else
        ASSERT_OK(device_ops()->alloc(suite_backend(), kind, bytes, &memory, &status), &status);
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!memory || !allocation)
        abort();
    *allocation = (struct allocation){kind, memory, allocations};
    allocations = allocation;
    return memory;
}

void *device_alloc(enum memory_kind kind, size_t bytes)
{
    uint8_t *memory = allocate(kind, bytes);
    if (kind != MEMORY_DEVICE)
        return memset(memory, DEVICE_POISON, bytes);
    static uint8_t poison[1 << 16];
    memset(poison, DEVICE_POISON, sizeof poison);
    device_ops()->copy(stream, memory, poison, min_u64(bytes, sizeof poison));
    for (size_t done = sizeof poison; done < bytes; done *= 2)
        device_ops()->copy(stream, memory + done, memory, min_u64(done, bytes - done));
    device_wait();
    return memory;
}

void *device_zeroed(size_t bytes)
{
    void *memory = allocate(MEMORY_DEVICE, bytes);
    device_ops()->clear(stream, memory, bytes);
    return memory;
}

void *device_upload(const void *data, size_t bytes)
{
    void *memory = allocate(MEMORY_DEVICE, round_up(bytes, 16));
    device_ops()->copy(stream, memory, data, bytes);
    device_wait();
    return memory;
}

void *device_download(const void *data, size_t bytes)
{
    void *memory = allocate(MEMORY_HOST, bytes);
    device_ops()->copy(stream, memory, data, bytes);
    device_wait();
    return memory;
}
