/* A lookup of several tables sees all of a joint write or none. One that misses gathers from the
 * tables in memory first, and reads those on disk a little later. If a joint write has come
 * between, it does both again under one hold of the locks, which none can part. For the deferred
 * lane, with a request whose subject is a `struct lookup`. */
#ifndef HOTROW_ENGINE_MISS_REGATHER_H
#define HOTROW_ENGINE_MISS_REGATHER_H

#include "daemon/engine/miss/deferred.h"

/* Once its fetch buffers have been filled. */
bool regather_is_due(const struct deferred *deferred);
/* The first step of an `ask`. It leaves remote tables to the rest of that. */
enum status_code regather(struct deferred *deferred);

#endif
