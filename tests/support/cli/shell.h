/* The hotrow command and a daemon of its own. Both work in files_folder(). */
#ifndef HOTROW_TESTS_SHELL_H
#define HOTROW_TESTS_SHELL_H

#include "tests/support/cli/command.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

extern struct daemon shell_daemon;
extern struct command shell_command;

/* Call files_setup() first. The flag may be NULL. */
void shell_start(const char *flag, const char *value);
/* Stops the daemon, and removes the folder. */
void shell_teardown(void);

void shell_write_text(const char *name, const char *text);
/* The line must succeed with --json, and print what matches. */
void shell_expect(const char *line, const char *json);
void shell_expect_refusal(const char *line, int exit_status, const char *words);

#endif
