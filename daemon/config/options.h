/* The daemon's options: the defaults, then the configuration file, then the flags.
 * One thread at a time. A failure's message names the flag or the key, and the value at fault. */
#ifndef HOTROW_CONFIG_OPTIONS_H
#define HOTROW_CONFIG_OPTIONS_H

#include <stdio.h>

#include "daemon/config/settings.h"

/* Call options_free() whatever the outcome. */
enum status_code options_parse(int argc, char **argv, struct options *options,
                               struct status *status);
void options_free(struct options *options);

void options_print_help(FILE *stream);

#endif
