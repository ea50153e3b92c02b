#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/interface.h"
#include "tests/support/stand_in/internal.h"

void stand_in_fault(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("stand-in GPU: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

bool stand_in_can_hide(void)
{
    const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key >= 0 && pkey_free(key) == 0;
}

static void close_backend(struct backend *backend)
{
    struct stand_in *device = stand_in_of(backend);
    struct workers *alone = device->cpu->workers;
    if (device->key >= 0)
        pkey_free(device->key);
    device->cpu->ops->close(device->cpu);
    workers_close(alone);
    free(device);
}

enum status_code stand_in_open(struct workers *workers, struct backend **backend,
                               struct status *status)
{
    struct stand_in *device = calloc(1, sizeof *device);
    struct workers *alone = workers_open(1);
    if (!device || !alone || cpu_open(alone, &device->cpu, status) != STATUS_OK) {
        if (alone)
            workers_close(alone);
        free(device);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the stand-in");
    }
    device->key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    device->pinned = &device->pinned_by_all;
    device->ops.close = close_backend;
    stand_in_set_memory_ops(&device->ops);
    stand_in_set_stream_ops(&device->ops);
    device->backend = (struct backend){.ops = &device->ops,
                                       .host_pieces = &stand_in_host_pieces,
                                       .name = device->cpu->name,
                                       .device = "a stand-in for a GPU",
                                       .free_bytes = device->cpu->free_bytes,
                                       .workers = workers};
    *backend = &device->backend;
    return STATUS_OK;
}

enum status_code stand_in_open_devices(uint32_t count, struct workers *workers,
                                       struct backend **first, struct status *status)
{
    for (struct backend **next = first; count > 0; count--, next = &(*next)->next) {
        TRY(stand_in_open(workers, next, status));
        stand_in_of(*next)->pinned = stand_in_of(*first)->pinned;
    }
    return STATUS_OK;
}
