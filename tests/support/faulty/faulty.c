/* Makes hotrowd-faulty: the daemon, linked with a backend that breaks once its working directory
 * has a file named "fault". On CUDA a kernel then makes a real illegal access. */
#include <unistd.h>

#include "kernels/backend.h"
#include "kernels/fault.h"

static struct backend_ops real;
static struct backend_ops faulty;
static bool is_cpu;

static enum status_code strike(struct stream *stream, struct status *status)
{
    if (access("fault", F_OK) != 0)
        return STATUS_OK;
    if (!is_cpu) {
        void *nowhere = (void *)4096; /* NOLINT(performance-no-int-to-ptr) */
        real.copy_rows(stream, &(struct row_copy){.to = nowhere,
                                                  .to_count = 1,
                                                  .from = nowhere,
                                                  .from_count = 1,
                                                  .count = 1,
                                                  .stride = 16});
        return STATUS_OK;
    }
    status_set(status, STATUS_UNAVAILABLE, "the GPU failed: an illegal memory access");
    fault_report(status->message);
    return status->code;
}

static enum status_code strike_and_wait(struct stream *stream, struct status *status)
{
    TRY(strike(stream, status));
    return real.wait(stream, status);
}

static enum status_code strike_and_collect(struct stream *stream,
                                           struct kernel_counters *counter_sets, uint32_t count,
                                           struct status *status)
{
    TRY(strike(stream, status));
    return real.collect(stream, counter_sets, count, status);
}

/* The linker's names for backend_open_devices() and for what takes its place. */
__typeof__(backend_open_devices) __real_backend_open_devices, __wrap_backend_open_devices;

enum status_code __wrap_backend_open_devices(enum backend_choice choice,
                                             const struct device_list *list,
                                             struct workers *workers, struct backend **backend,
                                             struct status *status)
{
    TRY(__real_backend_open_devices(choice, list, workers, backend, status));
    is_cpu = !(*backend)->is_gpu;
    faulty = real = *(*backend)->ops;
    faulty.wait = strike_and_wait;
    faulty.collect = strike_and_collect;
    (*backend)->ops = &faulty;
    return STATUS_OK;
}
