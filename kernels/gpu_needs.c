#include "kernels/gpu_needs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "kernels/backend.h"

#define LACKS(status, ...) status_fail(status, STATUS_UNAVAILABLE, __VA_ARGS__)

/* The errno, or 0. It opens the file, since access() does not see a cgroup's rules on devices. */
static int try_open(const char *root, const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    const int file = open(path, flags | O_CLOEXEC);
    if (file < 0)
        return errno;
    close(file);
    return 0;
}

void gpu_driver_inspect(const char *root, struct gpu_driver *driver)
{
    static const char *const nodes[] = {"/dev/nvidiactl", "/dev/nvidia-uvm"};
    /* A service may have either file hidden from it. */
    driver->has_module = try_open(root, "/sys/module/nvidia", O_PATH) != ENOENT ||
                         try_open(root, "/proc/driver/nvidia", O_PATH) != ENOENT;
    driver->node = NULL;
    for (size_t i = 0; i < sizeof nodes / sizeof *nodes && !driver->node; i++) {
        driver->node_error = try_open(root, nodes[i], O_RDWR);
        driver->node = driver->node_error ? nodes[i] : NULL;
    }
}

enum status_code gpu_driver_explain(const struct gpu_driver *driver, struct status *status)
{
    if (driver->version == 0 && !driver->has_module)
        return LACKS(status, "there is no NVIDIA driver");
    if (driver->version == 0)
        return LACKS(status, "the NVIDIA driver's library, libcuda.so.1, cannot be loaded");
    if (driver->version / 1000 < driver->runtime_version / 1000)
        return LACKS(status, "the NVIDIA driver is for CUDA %d.%d, but this build needs CUDA %d",
                     driver->version / 1000, driver->version % 1000 / 10,
                     driver->runtime_version / 1000);
    if (driver->node && driver->node_error != ENOENT)
        return LACKS(status, "cannot open the device node %s: %s (%s)", driver->node,
                     strerror(driver->node_error), driver->error);
    if (driver->node && !driver->has_module)
        return LACKS(status, "the kernel module nvidia is not loaded (%s)", driver->error);
    if (driver->node)
        return LACKS(status, "the device node %s is missing; nvidia-modprobe makes it (%s)",
                     driver->node, driver->error);
    if (driver->visible_devices)
        return LACKS(status, "no GPU was found, and CUDA_VISIBLE_DEVICES is \"%.200s\" (%s)",
                     driver->visible_devices, driver->error);
    return LACKS(status, "no GPU was found (%s)", driver->error);
}

enum status_code gpu_card_check(const struct gpu_card *card, struct status *status)
{
    if (card->capability < GPU_LEAST_CAPABILITY)
        return LACKS(status, "%s has compute capability %d.%d, but %d.%d or later is needed",
                     card->name, card->capability / 10, card->capability % 10,
                     GPU_LEAST_CAPABILITY / 10, GPU_LEAST_CAPABILITY % 10);
    if (card->prohibited)
        return LACKS(status, "%s has the compute mode \"prohibited\"", card->name);
    if (card->missing_function)
        return LACKS(status, "the NVIDIA driver lacks the function %s", card->missing_function);
    const struct {
        bool present;
        const char *name;
    } features[] = {
        {card->unified_addressing, "unified addressing"},
        {card->registers_host_memory, "host memory registration (cudaHostRegister)"},
        {card->keeps_host_addresses, "access to registered host memory at its own address"},
        {card->virtual_memory, "virtual memory management (cuMemMap)"},
    };
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (!features[i].present)
            return LACKS(status, "%s, or its driver, lacks %s", card->name, features[i].name);
    if (card->granularity == 0 || REGION_UNIT % card->granularity != 0)
        return LACKS(status, "%s maps memory in units of %zu bytes, which do not divide %zu",
                     card->name, card->granularity, REGION_UNIT);
    return STATUS_OK;
}

enum status_code gpu_card_check_buffers(const struct gpu_card *card, struct status *status)
{
    if (!card->exports_descriptors)
        return LACKS(status,
                     "%s, or its driver, cannot export memory as a POSIX file descriptor, so "
                     "there are no GPU buffers",
                     card->name);
    return STATUS_OK;
}

enum status_code gpu_card_check_host_pieces(const struct gpu_card *card, struct status *status)
{
    if (card->host_pieces_error)
        return LACKS(status,
                     "%s, or its driver, cannot make host memory (cuMemCreate with HOST_NUMA: %s), "
                     "so loading a cached table holds up lookups",
                     card->name, card->host_pieces_error);
    return STATUS_OK;
}

enum status_code gpu_kernel_check(const struct gpu_kernel *kernel, struct status *status)
{
    if (kernel->threads > kernel->thread_limit)
        return LACKS(status, "the GPU allows %u threads a block, but %u are needed by %s",
                     kernel->thread_limit, kernel->threads, kernel->name);
    if (kernel->static_bytes + kernel->dynamic_bytes > kernel->shared_limit)
        return LACKS(
            status, "the GPU has %zu bytes of shared memory a block, but %zu are needed by %s",
            kernel->shared_limit, kernel->static_bytes + kernel->dynamic_bytes, kernel->name);
    return STATUS_OK;
}
