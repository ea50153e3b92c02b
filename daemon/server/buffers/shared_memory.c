#include "daemon/server/buffers/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/memory/host_memory.h"

uint64_t shared_memory_unit(enum memory_kind kind)
{
    return kind == MEMORY_DEVICE ? REGION_UNIT : (uint64_t)sysconf(_SC_PAGESIZE);
}

/* A client that could shrink the file would kill the daemon with SIGBUS. Filling it now means that
 * a lack of memory is an error here, and that no request waits for a page. */
static bool size_and_seal(int descriptor, uint64_t bytes)
{
    int error;
    do
        error = posix_fallocate(descriptor, 0, (off_t)bytes);
    while (error == EINTR);
    errno = error;
    return error == 0 &&
           fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
}

static enum status_code open_host(struct shared_memory *memory, struct status *status)
{
    struct backend *backend = memory->backend;
    void *data = MAP_FAILED;
    if (host_memory_take(memory->bytes, status) != STATUS_OK)
        return status_prefix(status, "the buffer ");
    const int descriptor = memfd_create("hotrow-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor >= 0 && size_and_seal(descriptor, memory->bytes))
        data = mmap(NULL, memory->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                    descriptor, 0);
    host_memory_settle(memory->bytes);
    if (data == MAP_FAILED) {
        status_set(status, errno == EMFILE || errno == ENFILE ? STATUS_BUSY : STATUS_OUT_OF_MEMORY,
                   "cannot make a host buffer of %" PRIu64 " bytes: %s", memory->bytes,
                   strerror(errno));
        goto close_file;
    }
    if (backend->ops->pin(backend, data, memory->bytes, status) != STATUS_OK)
        goto unmap;
    memory->data = data;
    memory->descriptor = descriptor;
    return STATUS_OK;

unmap:
    munmap(data, memory->bytes);
close_file:
    if (descriptor >= 0)
        close(descriptor);
    return status->code;
}

static enum status_code open_gpu(struct shared_memory *memory, struct status *status)
{
    struct backend *backend = memory->backend;
    if (engine_charge_gpu(memory->engine, memory->device, memory->bytes, status) != STATUS_OK)
        return status_prefix(status, "the buffer ");
    const enum status_code code = backend->ops->shared_open(backend, memory->bytes, &memory->region,
                                                            &memory->descriptor, status);
    if (code != STATUS_OK)
        engine_refund_gpu(memory->engine, memory->device, memory->bytes);
    memory->data = memory->region.base;
    return code;
}

enum status_code shared_memory_open(struct shared_memory *memory, struct status *status)
{
    return memory->kind == MEMORY_DEVICE ? open_gpu(memory, status) : open_host(memory, status);
}

void shared_memory_close(struct shared_memory *memory)
{
    struct backend *backend = memory->backend;
    if (memory->descriptor >= 0)
        close(memory->descriptor);
    if (memory->kind == MEMORY_DEVICE) {
        backend->ops->region_close(backend, &memory->region);
        if (memory->engine)
            engine_refund_gpu(memory->engine, memory->device, memory->bytes);
    } else {
        backend->ops->unpin(backend, memory->data);
        munmap(memory->data, memory->bytes);
    }
}
