/* What the requests that make tables share. Any thread. */
#ifndef HOTROW_ENGINE_ADMIN_BUILDS_H
#define HOTROW_ENGINE_ADMIN_BUILDS_H

#include "daemon/engine/lane.h"

enum status_code builds_check_shape(const struct create_args *args, const struct limits *limits,
                                    struct status *status);
/* For a load with `all`. */
enum status_code builds_check_all(const struct load_args *args, struct status *status);
/* A load's options for its file, with those that the engine adds. */
struct source_options builds_file_options(const struct lane *lane, const struct load_args *args);
/* Gives the request its result, and logs the new table. */
void builds_report(struct request *request, const struct table_info *info);

#endif
