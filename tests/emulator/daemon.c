/* Makes hotrowd-emulated: the daemon, on a CPU backend that keeps copies of its tables as a GPU
 * does. Its regions consist of files of memory, which the emulator's clients can map. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/backend.h"
#include "tests/emulator/card.h"

static struct backend_ops emulated;

/* A piece is one unit, and `state` has the file of each. */
static int *files_of(const struct region *region)
{
    return region->state;
}

static enum status_code region_open(struct backend *backend, struct region *region, size_t reserved,
                                    struct status *status)
{
    (void)backend;
    reserved = round_up(reserved, REGION_UNIT);
    void *base = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *region = (struct region){base, reserved, 0, calloc(reserved / REGION_UNIT, sizeof(int))};
    if (base == MAP_FAILED || !region->state)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot reserve %zu bytes", reserved);
    return STATUS_OK;
}

static enum status_code region_resize(struct backend *backend, struct region *region, size_t bytes,
                                      struct status *status)
{
    (void)backend;
    while (region->bytes >= bytes + REGION_UNIT) {
        region->bytes -= REGION_UNIT;
        close(files_of(region)[region->bytes / REGION_UNIT]);
        if (mmap(region->base + region->bytes, REGION_UNIT, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
            abort();
    }
    for (; region->bytes < bytes; region->bytes += REGION_UNIT) {
        const int file = bytes <= region->reserved ? memfd_create("emulated-gpu", MFD_CLOEXEC) : -1;
        if (file < 0 || ftruncate(file, REGION_UNIT) != 0 ||
            mmap(region->base + region->bytes, REGION_UNIT, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
        files_of(region)[region->bytes / REGION_UNIT] = file;
    }
    return STATUS_OK;
}

static void region_close(struct backend *backend, struct region *region)
{
    region_resize(backend, region, 0, &(struct status){0});
    munmap(region->base, region->reserved);
    free(region->state);
    *region = (struct region){0};
}

static enum status_code region_share(struct backend *backend, const struct region *region,
                                     size_t offset, size_t *bytes, int *descriptor,
                                     struct status *status)
{
    (void)backend;
    *bytes = REGION_UNIT;
    *descriptor = fcntl(files_of(region)[offset / REGION_UNIT], F_DUPFD_CLOEXEC, 0);
    return *descriptor >= 0 ? STATUS_OK
                            : status_fail(status, STATUS_OUT_OF_MEMORY, "too many files are open");
}

/* The linker's names for backend_open_devices() and for what takes its place. */
__typeof__(backend_open_devices) __real_backend_open_devices, __wrap_backend_open_devices;

enum status_code __wrap_backend_open_devices(enum backend_choice choice,
                                             const struct device_list *list,
                                             struct workers *workers, struct backend **backend,
                                             struct status *status)
{
    TRY(__real_backend_open_devices(choice, list, workers, backend, status));
    emulated = *(*backend)->ops;
    emulated.region_open = region_open;
    emulated.region_resize = region_resize;
    emulated.region_close = region_close;
    emulated.region_share = region_share;
    for (struct backend *each = *backend; each; each = each->next) {
        each->ops = &emulated;
        each->shares_host_memory = false;
        memset(each->uuid, EMULATED_UUID_BYTE + (int)each->ordinal, sizeof each->uuid);
    }
    return STATUS_OK;
}
