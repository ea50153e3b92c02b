/* One run of the hotrow command: its command line, its connection and its outcome. One thread.
 *
 * A command reads all its input, connects, makes its call and prints. A function that fails leaves
 * the cause in `status` and returns its code, and main() reports it. */
#ifndef HOTROW_CLI_CLI_H
#define HOTROW_CLI_CLI_H

#include "clients/c/include/hotrow.h"
#include "clients/cli/input/options.h"
#include "common/base/arena.h"

enum cli_exit {
    CLI_EXIT_DONE,
    CLI_EXIT_FAILED,
    CLI_EXIT_USAGE,
    CLI_EXIT_CONNECTION,
};

struct cli {
    struct cli_line line; /* its operands start after the command's name */
    const char *table;    /* the first of them */
    bool json;
    bool input_taken; /* standard input has been read */
    struct hotrow_options connection;
    struct hotrow_client *client;
    struct hotrow_reply *reply;
    struct hotrow_reply *names; /* see words.h, also for the next five */
    const char *const *words;
    uint64_t word_count;
    bool keys_expected;
    bool ids_from_file;
    uint64_t word_generation;
    enum hotrow_code call_code;
    bool reported; /* the output is complete, though the command fails */
    uint64_t started_ns;
    uint64_t elapsed_ns;
    struct arena arena; /* lasts for the run */
    struct status status;
};

struct cli_command {
    const char *name;
    const char *usage; /* what follows the name */
    const char *summary;
    const char *examples;
    const char *notes;  /* for --help; may be NULL */
    option_set options; /* beside the common ones */
    size_t least_operands;
    size_t most_operands;
    enum status_code (*run)(struct cli *cli);
};

extern const struct cli_command command_tables, command_create, command_load, command_drop,
    command_rename, command_snapshot, command_lookup, command_prefetch, command_update,
    command_delete, command_get, command_scan, command_topk, command_stats, command_top,
    command_bench, command_publish, command_unpublish, command_accept_loss;

#define cli_refuse(cli, ...) status_fail(&(cli)->status, STATUS_BAD_REQUEST, __VA_ARGS__)
#define cli_no_memory(cli) status_fail(&(cli)->status, STATUS_OUT_OF_MEMORY, "out of memory")

/* Connects, if that is still to do, and starts the clock. */
enum status_code cli_begin_call(struct cli *cli);
/* Stops the clock, and takes the code that the library gave. */
enum status_code cli_end_call(struct cli *cli, enum hotrow_code code);
/* Both, around a call of the library. Like TRY, it returns from the caller after a failure. */
#define TRY_CALL(cli, call)                                                                        \
    do {                                                                                           \
        TRY(cli_begin_call(cli));                                                                  \
        TRY(cli_end_call((cli), (call)));                                                          \
    } while (0)

void cli_close(struct cli *cli);

#endif
