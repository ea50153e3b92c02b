#include "kernels/backend.h"

#include "kernels/cpu/interface.h"
#include "kernels/cuda/open.h"

const char *const backend_choice_names[] = {"auto", "cuda", "cpu", NULL};

static enum status_code open_gpu(struct workers *workers, struct backend **backend,
                                 struct status *status)
{
#if HOTROW_HAS_CUDA
    return cuda_open(workers, backend, status);
#else
    (void)workers;
    (void)backend;
    return status_fail(status, STATUS_UNAVAILABLE, "this build has no CUDA backend");
#endif
}

enum status_code backend_open(enum backend_choice choice, struct workers *workers,
                              struct backend **backend, struct status *status)
{
    struct status gpu = {0};
    if (choice == BACKEND_CPU || open_gpu(workers, backend, &gpu) != STATUS_OK) {
        if (choice == BACKEND_CUDA)
            return status_fail(status, STATUS_UNAVAILABLE, "cannot use the cuda backend: %s",
                               gpu.message);
        TRY(cpu_open(workers, backend, status));
    }
    const char *why = choice == BACKEND_AUTO ? "a GPU was found" : "as asked";
    status_set(status, STATUS_OK, "backend %s on %s: %s", (*backend)->name, (*backend)->device,
               gpu.message[0] ? gpu.message : why);
    return STATUS_OK;
}
