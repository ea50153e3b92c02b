/* The configuration file: INI, with a section [daemon] and a section [table NAME] for each table.
 * One thread at a time. A failure's message gives the file, the line and the key. */
#ifndef HOTROW_CONFIG_CONFIG_H
#define HOTROW_CONFIG_CONFIG_H

#include "daemon/config/settings.h"

/* Both read into `options`, which start as settings_defaults(), and whose arena the caller clears
 * whatever the outcome. Relative paths start at the folder of `path`. */
enum status_code config_read(const char *path, struct options *options, struct status *status);
/* The same for a file's contents, which may be any bytes. */
enum status_code config_parse(const char *path, const char *text, size_t bytes,
                              struct options *options, struct status *status);

#endif
