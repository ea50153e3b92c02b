/* What a table may be called. Any thread. */
#ifndef HOTROW_PROTOCOL_NAME_H
#define HOTROW_PROTOCOL_NAME_H

#include "common/base/status.h"

enum status_code store_check_name(const char *name, struct status *status);

#endif
