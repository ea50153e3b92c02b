#include "tests/bench/harness/python.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The child's standard input is `channel`, and it answers there. Returns an errno. */
static int spawn_runner(const char *interpreter, int channel, pid_t *child)
{
    char self[PATH_MAX] = {0};
    char script[PATH_MAX + 32];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return errno;
    snprintf(script, sizeof script, "%s/peers/runner.py", dirname(self));
    char *const arguments[] = {(char *)interpreter, "-B", script, NULL};
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
    if (!error)
        error = posix_spawnp(child, interpreter, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

void python_start(struct python *python)
{
    if (python->child || python->why[0])
        return;
    const char *chosen = getenv("HOTROW_PYTHON");
    const char *interpreter = chosen ? chosen : "python3";
    int ends[2];
    int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
    if (!error) {
        python->replies = fdopen(ends[0], "r");
        error = python->replies ? spawn_runner(interpreter, ends[1], &python->child) : ENOMEM;
        if (!python->replies)
            close(ends[0]);
        close(ends[1]);
    }
    if (error)
        snprintf(python->why, sizeof python->why, "cannot start %s: %s", interpreter,
                 strerror(error));
}

json_t *python_ask(struct python *python, const json_t *request)
{
    python_start(python);
    if (python->why[0])
        return NULL;
    char *text = json_dumps(request, JSON_COMPACT);
    char *line = NULL;
    size_t capacity = 0;
    json_t *reply = NULL;
    const int channel = fileno(python->replies);
    if (text && send(channel, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text) &&
        send(channel, "\n", 1, MSG_NOSIGNAL) == 1 && getline(&line, &capacity, python->replies) > 0)
        reply = json_loads(line, 0, NULL);
    free(text);
    free(line);
    if (!reply)
        snprintf(python->why, sizeof python->why, "the Python process stopped answering");
    return reply;
}

void python_stop(struct python *python)
{
    if (python->replies)
        fclose(python->replies);
    if (python->child > 0) {
        kill(python->child, SIGKILL); /* It holds nothing, and may still be importing. */
        waitpid(python->child, NULL, 0);
    }
    *python = (struct python){0};
}
