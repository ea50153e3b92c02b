/* A terminal for a command to draw on. Every failure here fails the test. */
#ifndef HOTROW_TESTS_SCREEN_H
#define HOTROW_TESTS_SCREEN_H

#include <stddef.h>

struct screen {
    int device; /* give this to the command */
    int master;
    char text[16384];
    size_t bytes;
};

void screen_open(struct screen *screen, int columns, int rows);
/* Reads on until `text` holds these words. */
void screen_await(struct screen *screen, const char *words);
void screen_close(struct screen *screen);

#endif
