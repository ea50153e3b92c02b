/* Processes that a case starts. Each ends when the case does, and also if this program dies. */
#ifndef HOTROW_BENCH_CHILD_H
#define HOTROW_BENCH_CHILD_H

#include <stdio.h>
#include <sys/types.h>

#include "tests/bench/bench.h"

struct child {
    pid_t pid;
    FILE *channel; /* a socket that is its standard input, and that it may answer on */
    int signal;    /* that ends it; 0 for one that ends when its input does */
};

/* A new folder, which is removed with all that is in it. */
enum status_code child_folder(struct bench *bench, const char **folder);
/* What its files take of the disk. */
uint64_t child_folder_bytes(const char *folder);

/* It runs in `folder`, which is its MPS pipe directory too, and its output goes to a file there.
 * `command` ends with NULL. A program that is missing shows as one that ends at once. */
enum status_code child_start(struct bench *bench, const char *folder, const char *const *command,
                             int signal, struct child **child);
/* Sends a line, and reads one. False if it has ended. */
bool child_ask(const struct child *child, char *answer, int capacity);
/* Waits until it listens on a socket. False if it has ended. */
bool child_await_socket(const struct child *child, const char *path);

/* Each returns a buffer that its next call overwrites. */
const char *child_beside_program(const char *relative);
const char *child_last_output(const char *folder);

#endif
