/* How many addresses an array that will grow may reserve ahead. Any thread.
 *
 * An array that outgrows its addresses has to be copied, and is there twice meanwhile. So it gets
 * all that it could ever use, unless thousands do the same. GPU memory has its addresses among the
 * process's too. */
#ifndef HOTROW_STORE_HOST_ADDRESS_SPACE_H
#define HOTROW_STORE_HOST_ADDRESS_SPACE_H

#include <stdint.h>

/* For an array of `bytes` that cannot pass `most`: a whole number of huge pages, at least `bytes`.
 */
uint64_t address_space_take(uint64_t bytes, uint64_t most);
void address_space_give(uint64_t taken);

#endif
