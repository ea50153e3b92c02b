/* What commands that run for a while need of the terminal. The main thread only. */
#ifndef HOTROW_CLI_OUTPUT_TERMINAL_H
#define HOTROW_CLI_OUTPUT_TERMINAL_H

#include <stdbool.h>
#include <stdint.h>

struct terminal_size {
    int columns;
    int rows;
};

/* 80 by 24 if it is no terminal. */
struct terminal_size terminal_size(int descriptor);

/* A line on standard error that is drawn over. Zero is one that has not been drawn. */
struct terminal_line {
    int drawn; /* its width on the screen */
};

/* A bar that is `share` full, its percentage, and the text. */
void terminal_draw_bar(struct terminal_line *line, int width, double share, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void terminal_erase(struct terminal_line *line);

/* From now on, a signal to stop only sets the flag, so that the command can clean up. The same
 * signal again ends the process. A closed pipe sets the flag each time. */
void terminal_catch_signals(void);
bool terminal_interrupted(void);

/* Between these two, keys are neither shown nor held back until Enter, if standard input is this
 * process's terminal. */
void terminal_take_keys(void);
void terminal_release_keys(void);
/* Sleeps until this time on clock_ns(). False if a signal or the key q says to stop. */
bool terminal_wait(uint64_t until_ns);

#endif
