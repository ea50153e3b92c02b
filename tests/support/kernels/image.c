#include "tests/support/kernels/image.h"

#include <string.h>

#include "common/base/cpu_level.h"

enum {
    GAP = 48
};

static struct {
    uint8_t *device;
    uint8_t *host;
    uint8_t *uploaded;
    uint8_t *allowed; /* `uploaded`, with the writes that were allowed */
    size_t capacity;
    size_t used;
} image;

void image_open(enum memory_kind kind, size_t capacity)
{
    image.capacity = capacity = round_up(capacity, 256);
    image.device = device_alloc(kind, capacity);
    image.host = device_alloc(MEMORY_HOST, 3 * capacity);
    image.uploaded = image.host + capacity;
    image.allowed = image.uploaded + capacity;
    image_clear();
}

void image_clear(void)
{
    memset(image.host, DEVICE_POISON, GAP);
    image.used = GAP;
}

void *image_take(size_t bytes)
{
    const size_t taken = round_up(bytes, 16) + GAP;
    REQUIRE(taken <= image.capacity - image.used, "no room for %zu bytes in the image", bytes);
    image.used += taken;
    return memset(image.host + image.used - taken, DEVICE_POISON, taken);
}

void *image_zeroed(size_t bytes)
{
    return memset(image_take(bytes), 0, bytes);
}

void *image_device(const void *host)
{
    return host ? image.device + ((const uint8_t *)host - image.host) : NULL;
}

void *image_host(const void *device)
{
    const size_t offset = (uintptr_t)device - (uintptr_t)image.device;
    REQUIRE(!device || offset < image.used, "%p lies outside the image", device);
    return device ? image.host + offset : NULL;
}

struct table_view image_device_table(struct table_view table)
{
    table.rows = image_device(table.rows);
    table.host_rows = image_device(table.host_rows);
    table.fallback = image_device(table.fallback);
    table.deleted = image_device(table.deleted);
    table.slots = image_device(table.slots);
    table.index.entries = image_device(table.index.entries);
    table.touched = image_device(table.touched);
    table.overlay = image_device(table.overlay);
    return table;
}

void image_upload(void)
{
    memcpy(image.uploaded, image.host, image.used);
    memcpy(image.allowed, image.host, image.used);
    device_ops()->copy(device_stream(), image.device, image.uploaded, image.used);
}

void image_download(void)
{
    device_ops()->copy(device_stream(), image.host, image.device, image.used);
    device_wait();
}

void image_allow(const void *host, size_t bytes)
{
    if (host)
        memcpy(image.allowed + ((const uint8_t *)host - image.host), host, bytes);
}

void image_assert_rest_unchanged(void)
{
    if (memcmp(image.host, image.allowed, image.used) == 0)
        return;
    for (size_t at = 0; at < image.used; at++)
        REQUIRE(image.host[at] == image.allowed[at], "stray write: byte %zu of %zu is %#x, not %#x",
                at, image.used, image.host[at], image.allowed[at]);
}

void image_revert(void)
{
    memcpy(image.host, image.uploaded, image.used);
}

bool image_enter_level(int level)
{
    if (strcmp(suite_backend_name(), "cpu") != 0)
        return level == 0;
    cpu_level_set((enum cpu_level)level);
    return (int)cpu_level() == level;
}
