/* What a table may be called. Any thread. */
#ifndef HOTROW_PROTOCOL_NAME_H
#define HOTROW_PROTOCOL_NAME_H

#include "common/base/status.h"

enum status_code store_check_name(const char *name, struct status *status);

/* Stands in the message of each request that is refused because its table has string keys. By it,
 * the command learns to send as keys what it took for ids or words. */
#define NAME_HAS_STRING_KEYS "has string keys"

#endif
