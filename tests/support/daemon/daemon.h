/* A real hotrowd for a test, on the backend under test, with a temporary folder for its socket and
 * its files. It dies with the process that started it. Every failure here fails the test.
 *
 * A daemon on CUDA is slow to start, so a suite shares one:
 *
 *     tcase_add_unchecked_fixture(tests, daemon_shared_start, daemon_shared_stop);
 */
#ifndef HOTROW_TESTS_DAEMON_H
#define HOTROW_TESTS_DAEMON_H

#include <stdbool.h>
#include <sys/types.h>

struct daemon {
    pid_t pid;       /* 0 while none runs */
    char root[64];   /* its working directory, and so its data root */
    char socket[96]; /* under the root */
    /* Optional, after daemon_prepare(): a line of shell that ends by running "$@". */
    const char *launcher;
    const char *program; /* NULL for hotrowd */
    /* It is told only its socket and backend, and so keeps a state, where its configuration says or
     * under DAEMON_STATE_HOME. Others keep none unless their arguments have a --state-dir. */
    bool default_flags;
};

#define DAEMON_STATE_HOME "state-home" /* its XDG_STATE_HOME, under the root */
#define DAEMON_FLAGS(...) ((const char *[]){__VA_ARGS__, NULL})

/* Makes the folder, for a test that has files to write before the start. */
void daemon_prepare(struct daemon *daemon);
/* `arguments` are further flags, ended by NULL; or NULL. These two prepare a daemon that is all
 * zeros. The first returns at once; the second waits until the socket accepts. */
void daemon_spawn(struct daemon *daemon, const char *const *arguments);
void daemon_start(struct daemon *daemon, const char *const *arguments);
/* Waits for the end, and keeps the folder. Returns the exit status, or 128 plus the signal. */
int daemon_wait(struct daemon *daemon);
/* Stops it by SIGSTOP, and waits until every thread has stopped; or lets it go on. Only for one
 * that this process has started, so not for a suite's shared one. */
void daemon_pause(const struct daemon *daemon, bool paused);
/* Sends SIGTERM if it runs, demands the exit status 0, and removes the folder. */
void daemon_stop(struct daemon *daemon);

/* Waits until the end of its log holds these words. */
void daemon_await_log(const struct daemon *daemon, const char *words);
/* Runs one that must end by itself, with these words in its log, and leave no socket. */
void daemon_expect_exit(const char *const *arguments, int exit_status, const char *words);

/* A connected, blocking socket, or -1. */
int daemon_connect(const struct daemon *daemon);

/* For one with --metrics 127.0.0.1:0: its port, a socket that has sent this text there, and the
 * whole response to a line such as "GET /metrics", which must have a status such as "200", in a
 * buffer that the next call overwrites. */
unsigned daemon_http_port(const struct daemon *daemon);
int daemon_send_http(unsigned port, const char *text);
const char *daemon_fetch(unsigned port, const char *line, const char *status);

/* Both return a buffer that the next call overwrites. */
const char *daemon_path(const struct daemon *daemon, const char *name); /* under the root */
const char *daemon_log(const struct daemon *daemon); /* the end of its output and errors */

extern struct daemon daemon_shared;
void daemon_shared_start(void);
void daemon_shared_stop(void);

#endif
