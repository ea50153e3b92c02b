/* What the requests that make tables share. Any thread. */
#ifndef HOTROW_ENGINE_ADMIN_BUILDS_H
#define HOTROW_ENGINE_ADMIN_BUILDS_H

#include "daemon/engine/request.h"

enum status_code builds_check_shape(const struct create_args *args, const struct limits *limits,
                                    struct status *status);
/* Gives the request its result, and logs the new table. */
void builds_report(struct request *request, const struct table_info *info);

#endif
