/* Waits for a load, and meanwhile draws its progress if standard error is a terminal. */
#ifndef HOTROW_CLI_OUTPUT_PROGRESS_H
#define HOTROW_CLI_OUTPUT_PROGRESS_H

#include "clients/cli/cli.h"

/* Gives what hotrow_wait() gives, within the run's time-out. Trouble with the bar only stops it. */
enum hotrow_code progress_wait(struct cli *cli, uint64_t call);

#endif
