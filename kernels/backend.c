#include "kernels/backend.h"

#include "kernels/cpu/interface.h"
#include "kernels/cuda/open.h"

const char *const backend_choice_names[] = {"auto", "cuda", "cpu", NULL};

#if !HOTROW_HAS_CUDA
enum status_code cuda_count(uint32_t *count, struct status *status)
{
    *count = 0;
    return status_fail(status, STATUS_UNAVAILABLE, "this build has no CUDA backend");
}

enum status_code cuda_open(uint32_t ordinal, struct workers *workers, struct backend **backend,
                           struct status *status)
{
    (void)workers;
    *backend = NULL;
    return cuda_count(&ordinal, status);
}
#endif

/* Replaces `all` and the default by ordinals. */
static enum status_code find_gpus(struct device_list *list, struct status *status)
{
    uint32_t count;
    if (cuda_count(&count, status) != STATUS_OK && list->count > 0)
        return status_prefix(status, "GPU %u does not exist: ", list->ordinals[0]);
    TRY(status->code);
    for (uint32_t i = 0; i < list->count; i++)
        if (list->ordinals[i] >= count)
            return status_fail(status, STATUS_UNAVAILABLE,
                               "GPU %u does not exist: the daemon sees %u, numbered from 0",
                               list->ordinals[i], count);
    if (list->all && count > DEVICE_LIMIT)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "there are %u GPUs, but a daemon serves at most %d", count,
                           DEVICE_LIMIT);
    if (list->count == 0)
        for (; list->count < (list->all ? count : 1); list->count++)
            list->ordinals[list->count] = list->count;
    return STATUS_OK;
}

/* A GPU that is named twice has no more memory for that. */
static void divide_free_bytes(const struct device_list *list, struct backend *backend)
{
    uint32_t times = 0;
    for (uint32_t i = 0; i < list->count; i++)
        times += list->ordinals[i] == backend->ordinal;
    backend->free_bytes /= max_u64(times, 1);
}

/* Host memory serves all the GPUs, so it is made in pieces only if each can read those. */
static void agree_on_host_pieces(struct backend *first)
{
    bool all = true;
    for (const struct backend *backend = first; backend; backend = backend->next)
        all &= backend->host_pieces != NULL;
    for (struct backend *backend = first; backend && !all; backend = backend->next)
        backend->host_pieces = NULL;
}

static enum status_code open_gpus(const struct device_list *list, struct workers *workers,
                                  struct backend **first, struct status *status)
{
    struct backend **next = first;
    for (uint32_t i = 0; i < list->count; i++, next = &(*next)->next) {
        if (cuda_open(list->ordinals[i], workers, next, status) != STATUS_OK) {
            if (list->count > 1)
                status_prefix(status, "GPU %u: ", list->ordinals[i]);
            return STATUS_UNAVAILABLE;
        }
        divide_free_bytes(list, *next);
    }
    agree_on_host_pieces(*first);
    return STATUS_OK;
}

static enum status_code open_cpus(uint32_t count, struct workers *workers, struct backend **next,
                                  struct status *status)
{
    for (uint32_t i = 0; i < max_u64(count, 1); i++, next = &(*next)->next) {
        TRY(cpu_open(workers, next, status));
        (*next)->shares_host_memory = count <= 1;
    }
    return STATUS_OK;
}

/* The CPU takes the place only of a GPU that nobody has named, and never of several. */
static enum status_code open_devices(enum backend_choice choice, struct device_list list,
                                     struct workers *workers, struct backend **first,
                                     struct status *gpu, struct status *status)
{
    const bool named = list.count > 0;
    if (choice == BACKEND_CPU)
        return open_cpus(list.count, workers, first, status);
    if (find_gpus(&list, gpu) == STATUS_OK && open_gpus(&list, workers, first, gpu) == STATUS_OK)
        return STATUS_OK;
    if (choice == BACKEND_AUTO && !named && list.count <= 1)
        return open_cpus(1, workers, first, status);
    return status_fail(status, STATUS_UNAVAILABLE, "cannot use the cuda backend: %s", gpu->message);
}

enum status_code backend_open_devices(enum backend_choice choice, const struct device_list *list,
                                      struct workers *workers, struct backend **first,
                                      struct status *status)
{
    struct status gpu = {0};
    *first = NULL;
    if (open_devices(choice, *list, workers, first, &gpu, status) != STATUS_OK) {
        backend_close_devices(*first);
        *first = NULL;
        return status->code;
    }
    const char *why = choice == BACKEND_AUTO ? "a GPU was found" : "as asked";
    status_set(status, STATUS_OK, "backend %s on %s: %s", (*first)->name, (*first)->device,
               gpu.message[0] ? gpu.message : why);
    return STATUS_OK;
}

enum status_code backend_open(enum backend_choice choice, struct workers *workers,
                              struct backend **backend, struct status *status)
{
    return backend_open_devices(choice, &(struct device_list){0}, workers, backend, status);
}

void backend_close_devices(struct backend *first)
{
    for (struct backend *next; first; first = next) {
        next = first->next;
        first->ops->close(first);
    }
}
