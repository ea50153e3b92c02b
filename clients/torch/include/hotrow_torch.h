/* libhotrow_torch: loading it registers the operator hotrow::lookup with PyTorch. */
#ifndef HOTROW_TORCH_H
#define HOTROW_TORCH_H

#ifdef __cplusplus
extern "C" {
#endif

/* A lookup that fails gives NaN, since a compiled model cannot stop for it. This gives the cause of
 * the first that has failed on this thread since the last check, or NULL. It lasts until the next.
 *
 * What a GPU finds, such as an id out of bounds, is known once the lookup has ended there. So check
 * after waiting for the outputs. Such a cause is given once, to whichever thread checks first. */
__attribute__((visibility("default"))) const char *hotrow_torch_check(void);

/* For the Python package, which puts its own operator in this one's place. */
__attribute__((visibility("default"))) void hotrow_torch_unregister(void);

#ifdef __cplusplus
}
#endif
#endif
