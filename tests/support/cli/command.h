/* Runs the hotrow command, or another program beside hotrow-tests, and keeps what it prints.
 * Every failure here fails the test. */
#ifndef HOTROW_TESTS_COMMAND_H
#define HOTROW_TESTS_COMMAND_H

#include <jansson.h>
#include <sys/types.h>

struct command {
    /* Set these first. */
    const char *socket;  /* becomes HOTROW_SOCKET; required */
    const char *program; /* NULL: hotrow */
    const char *folder;  /* the working directory; NULL: the test's */
    const char *input;   /* NULL: none */
    int out_to;          /* a descriptor for standard output; 0: keep it in `out` */
    int errors_to;       /* likewise */

    pid_t pid;
    int streams[3];
    char out[1 << 17];
    char errors[2048];
};

/* `line` is the arguments, split at each space. */
void command_start(struct command *command, const char *line);
/* Waits, and demands this exit status. */
void command_finish(struct command *command, int exit_status);
void command_run(struct command *command, const char *line, int exit_status);

/* Readable output must be `expected`, then " in " and a time. */
void command_expect_text(const struct command *command, const char *expected);
/* Readable output must hold these words. */
void command_expect_words(const struct command *command, const char *words);
/* The output, which must be one line of JSON. It lasts until the next call. */
json_t *command_json(const struct command *command);
/* The output must be one line of JSON that matches, as in tests/support/daemon/wire_json.h. */
void command_expect_json(const struct command *command, const char *expected);
void command_expect_error(const struct command *command, const char *words);

#endif
