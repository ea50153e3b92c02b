/* The process that times the Python peers: peers/runner.py, beside this program. It lives for the
 * whole run, because importing PyTorch takes seconds. A request and its reply are a line of JSON
 * each. Main thread only. */
#ifndef HOTROW_BENCH_PYTHON_H
#define HOTROW_BENCH_PYTHON_H

#include <jansson.h>
#include <stdio.h>
#include <sys/types.h>

/* Zero is one that has not been started. */
struct python {
    pid_t child;
    FILE *replies; /* of the socket that requests go to, too */
    char why[256]; /* it cannot answer; empty while it can */
};

/* Does nothing the second time. It does not wait for the imports. */
void python_start(struct python *python);
/* The reply, or NULL with `why` set. */
json_t *python_ask(struct python *python, const json_t *request);
void python_stop(struct python *python);

#endif
