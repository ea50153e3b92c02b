#include "tests/support/cli/command.h"

#include <regex.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/suite.h"

#define MAX_WORDS 64

static void open_streams(struct command *command, posix_spawn_file_actions_t *actions)
{
    const int chosen[] = {0, command->out_to, command->errors_to};
    for (int stream = 0; stream < 3; stream++) {
        command->streams[stream] = memfd_create("stream", MFD_CLOEXEC);
        ck_assert_int_ge(command->streams[stream], 0);
        posix_spawn_file_actions_adddup2(
            actions, chosen[stream] ? chosen[stream] : command->streams[stream], stream);
    }
    const char *input = command->input ? command->input : "";
    ck_assert_int_eq(pwrite(command->streams[0], input, strlen(input), 0), strlen(input));
}

void command_start(struct command *command, const char *line)
{
    char text[1024];
    ck_assert_uint_lt(snprintf(text, sizeof text, "%s", line), sizeof text);
    char *words[MAX_WORDS] = {
        (char *)suite_program_path(command->program ? command->program : "hotrow")};
    char *rest = NULL;
    for (size_t i = 1; (words[i] = strtok_r(i == 1 ? text : NULL, " ", &rest)); i++)
        ck_assert_uint_lt(i, MAX_WORDS - 1);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    open_streams(command, &actions);
    if (command->folder)
        posix_spawn_file_actions_addchdir_np(&actions, command->folder);
    ck_assert_int_eq(setenv("HOTROW_SOCKET", command->socket, 1), 0);
    ck_assert_int_eq(posix_spawn(&command->pid, words[0], &actions, NULL, words, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
}

static void read_stream(int descriptor, char *text, size_t size)
{
    const ssize_t got = pread(descriptor, text, size - 1, 0);
    ck_assert_int_ge(got, 0);
    text[got] = '\0';
}

void command_finish(struct command *command, int exit_status)
{
    int status;
    ck_assert_int_eq(waitpid(command->pid, &status, 0), command->pid);
    read_stream(command->streams[1], command->out, sizeof command->out);
    read_stream(command->streams[2], command->errors, sizeof command->errors);
    for (int stream = 0; stream < 3; stream++)
        close(command->streams[stream]);
    ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == exit_status,
                  "wait status %#x, not exit %d: %s", status, exit_status, command->errors);
    ck_assert_msg(exit_status != 0 || !command->errors[0], "a success printed %s", command->errors);
}

void command_run(struct command *command, const char *line, int exit_status)
{
    command_start(command, line);
    command_finish(command, exit_status);
}

void command_expect_text(const struct command *command, const char *expected)
{
    regex_t elapsed;
    ck_assert_int_eq(regcomp(&elapsed, "^ in [0-9.]+ (us|ms|s)\n$", REG_EXTENDED | REG_NOSUB), 0);
    const bool right = strncmp(command->out, expected, strlen(expected)) == 0 &&
                       regexec(&elapsed, command->out + strlen(expected), 0, NULL, 0) == 0;
    regfree(&elapsed);
    ck_assert_msg(right, "expected\n%s\nbut got\n%.2000s", expected, command->out);
}

void command_expect_words(const struct command *command, const char *words)
{
    ck_assert_msg(strstr(command->out, words), "no \"%s\" in: %.2000s", words, command->out);
}

json_t *command_json(const struct command *command)
{
    static json_t *value;
    json_decref(value);
    value = json_loads(command->out, JSON_REJECT_DUPLICATES, NULL);
    ck_assert_msg(value && strcspn(command->out, "\n") + 1 == strlen(command->out),
                  "not one line of JSON: %.2000s", command->out);
    return value;
}

void command_expect_json(const struct command *command, const char *expected)
{
    const json_t *value = command_json(command);
    wire_match(value, expected);
    ck_assert(json_object_get(value, "error") ||
              json_is_integer(json_object_get(value, "elapsed_us")));
}

void command_expect_error(const struct command *command, const char *words)
{
    ck_assert_msg(strstr(command->errors, words), "no \"%s\" in: %s", words, command->errors);
}
