/* Radix select and sort of 64-bit keys on one thread. Higher keys come first. Neither can fail. */
#ifndef HOTROW_KERNELS_CPU_SELECT_SELECT_KEYS_H
#define HOTROW_KERNELS_CPU_SELECT_SELECT_KEYS_H

#include <stdint.h>

/* Moves the best `wanted` keys (1 to `count`) to the front, and returns the lowest of them. */
uint64_t keys_select(uint64_t *keys, uint32_t count, uint32_t wanted);

/* `spare` has room for `count` keys. */
void keys_sort(uint64_t *keys, uint32_t count, uint64_t *spare);

#endif
