#include "tests/support/cli/shell.h"

#include <string.h>

struct daemon shell_daemon;
struct command shell_command;

void shell_start(const char *flag, const char *value)
{
    daemon_start(&shell_daemon, DAEMON_FLAGS("--data-root", files_folder(), flag, value));
    shell_command = (struct command){.socket = shell_daemon.socket, .folder = files_folder()};
}

void shell_teardown(void)
{
    daemon_stop(&shell_daemon);
    files_teardown();
}

void shell_write_text(const char *name, const char *text)
{
    files_write(name, text, strlen(text));
}

void shell_expect(const char *line, const char *json)
{
    command_run(&shell_command, wire_format("%s --json", line), 0);
    command_expect_json(&shell_command, json);
}

void shell_expect_refusal(const char *line, int exit_status, const char *words)
{
    command_run(&shell_command, line, exit_status);
    command_expect_error(&shell_command, words);
}
