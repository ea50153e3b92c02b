#include "clients/c/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>

/* The little of the driver's stable ABI that is used here, with device pointers as pointers. */
enum {
    HANDLE_POSIX_DESCRIPTOR = 1,
    ACCESS_READ_WRITE = 3,
};

struct location {
    int type;
    int ordinal;
};

struct allocation_properties {
    int type;
    int handle_types;
    struct location location;
    uint64_t rest[2];
};

struct access {
    struct location location;
    int flags;
};

static struct driver {
    int (*cuInit)(unsigned flags);
    int (*cuGetErrorString)(int error, const char **text);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuDevicePrimaryCtxRelease_v2)(int device);
    int (*cuCtxPushCurrent_v2)(void *context);
    int (*cuCtxPopCurrent_v2)(void **context);
    int (*cuMemImportFromShareableHandle)(uint64_t *handle, intptr_t descriptor, int type);
    int (*cuMemGetAllocationPropertiesFromHandle)(struct allocation_properties *properties,
                                                  uint64_t handle);
    int (*cuMemRelease)(uint64_t handle);
    int (*cuMemAddressReserve)(void **address, size_t bytes, size_t alignment, void *hint,
                               uint64_t flags);
    int (*cuMemAddressFree)(void *address, size_t bytes);
    int (*cuMemMap)(void *address, size_t bytes, size_t offset, uint64_t handle, uint64_t flags);
    int (*cuMemUnmap)(void *address, size_t bytes);
    int (*cuMemSetAccess)(void *address, size_t bytes, const struct access *access, size_t count);
    int (*cuMemcpy)(void *to, const void *from, size_t bytes);
    int (*cuStreamSynchronize)(void *stream);
} driver;

#define ENTRY(function)                                                                            \
    {                                                                                              \
#function, offsetof(struct driver, function)                                               \
    }

static const struct entry {
    const char *name;
    size_t offset;
} entries[] = {
    ENTRY(cuInit),
    ENTRY(cuGetErrorString),
    ENTRY(cuDeviceGet),
    ENTRY(cuDevicePrimaryCtxRetain),
    ENTRY(cuDevicePrimaryCtxRelease_v2),
    ENTRY(cuCtxPushCurrent_v2),
    ENTRY(cuCtxPopCurrent_v2),
    ENTRY(cuMemImportFromShareableHandle),
    ENTRY(cuMemGetAllocationPropertiesFromHandle),
    ENTRY(cuMemRelease),
    ENTRY(cuMemAddressReserve),
    ENTRY(cuMemAddressFree),
    ENTRY(cuMemMap),
    ENTRY(cuMemUnmap),
    ENTRY(cuMemSetAccess),
    ENTRY(cuMemcpy),
    ENTRY(cuStreamSynchronize),
};

static struct status load_status;

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        void *function = library ? dlsym(library, entries[i].name) : NULL;
        if (!function) {
            status_set(&load_status, STATUS_UNAVAILABLE, "cannot load the CUDA driver: %s",
                       dlerror());
            return;
        }
        memcpy((char *)&driver + entries[i].offset, &function, sizeof function);
    }
}

static enum status_code check(int error, const char *function, struct status *status)
{
    const char *text = NULL;
    if (error == 0)
        return STATUS_OK;
    driver.cuGetErrorString(error, &text);
    return status_fail(status, STATUS_UNAVAILABLE, "%s failed: %s", function,
                       text ? text : "an unknown error");
}

#define CALL(function, ...) check(driver.function(__VA_ARGS__), #function, status)

static enum status_code start_driver(struct status *status)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *status = load_status;
    return status->code == STATUS_OK ? CALL(cuInit, 0) : status->code;
}

static void leave_context(void)
{
    void *context;
    driver.cuCtxPopCurrent_v2(&context);
}

/* After a failure, driver_unmap() undoes what was done. */
static enum status_code map_handle(uint64_t handle, struct driver_mapping *mapping,
                                   struct status *status)
{
    struct allocation_properties properties;
    TRY(CALL(cuMemGetAllocationPropertiesFromHandle, &properties, handle));
    TRY(CALL(cuDeviceGet, &mapping->device, properties.location.ordinal));
    TRY(CALL(cuDevicePrimaryCtxRetain, &mapping->context, mapping->device));
    TRY(CALL(cuCtxPushCurrent_v2, mapping->context));
    const struct access access = {properties.location, ACCESS_READ_WRITE};
    enum status_code code = CALL(cuMemAddressReserve, &mapping->data, mapping->bytes, 0, NULL, 0);
    if (code == STATUS_OK)
        code = CALL(cuMemMap, mapping->data, mapping->bytes, 0, handle, 0);
    if (code == STATUS_OK)
        code = CALL(cuMemSetAccess, mapping->data, mapping->bytes, &access, 1);
    leave_context();
    return code;
}

enum status_code driver_map(int descriptor, uint64_t bytes, struct driver_mapping *mapping,
                            struct status *status)
{
    uint64_t handle;
    TRY(start_driver(status));
    TRY(CALL(cuMemImportFromShareableHandle, &handle, descriptor, HANDLE_POSIX_DESCRIPTOR));
    *mapping = (struct driver_mapping){.bytes = bytes};
    const enum status_code code = map_handle(handle, mapping, status);
    driver.cuMemRelease(handle); /* The mapping keeps the memory. */
    if (code != STATUS_OK)
        driver_unmap(mapping);
    return code;
}

void driver_unmap(struct driver_mapping *mapping)
{
    if (mapping->data) {
        driver.cuMemUnmap(mapping->data, mapping->bytes);
        driver.cuMemAddressFree(mapping->data, mapping->bytes);
    }
    if (mapping->context)
        driver.cuDevicePrimaryCtxRelease_v2(mapping->device);
    *mapping = (struct driver_mapping){0};
}

enum status_code driver_copy(const struct driver_mapping *mapping, void *to, const void *from,
                             uint64_t bytes, struct status *status)
{
    TRY(CALL(cuCtxPushCurrent_v2, mapping->context));
    enum status_code code = CALL(cuMemcpy, to, from, bytes);
    /* A copy from pageable memory returns before the GPU has all of it. */
    if (code == STATUS_OK)
        code = CALL(cuStreamSynchronize, NULL);
    leave_context();
    return code;
}
