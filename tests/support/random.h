/* Seeded random numbers for tests. */
#include "common/base/random.h"
