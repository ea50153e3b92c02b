/* The loss of the GPU. After a fault, such as an illegal access, CUDA refuses all further work of
 * the process, so this state is the process's too. Any thread. */
#ifndef HOTROW_KERNELS_FAULT_H
#define HOTROW_KERNELS_FAULT_H

#ifdef __cplusplus
extern "C" {
#endif

/* For a backend, before it returns the failure. Only the first report counts. */
void fault_report(const char *message);
/* That report, or NULL. */
const char *fault_message(void);

/* Has `notice` called at the fault, on the thread that meets it, or at once if it has happened.
 * It must not block. There is one watcher; NULL removes it. */
void fault_watch(void (*notice)(void *context), void *context);

#ifdef __cplusplus
}
#endif
#endif
