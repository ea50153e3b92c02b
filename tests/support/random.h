/* Seeded random numbers for tests. */
#include "kernels/random.h"
