/* The lines of UTF-8 text, whatever ends them. Each reader belongs to one thread. */
#ifndef HOTROW_FORMATS_TEXT_LINES_H
#define HOTROW_FORMATS_TEXT_LINES_H

#include "common/formats/reading/window.h"

#define LINE_CONTINUED '\f' /* starts a row that unwrap.c took from the line before */

/* Close the window afterwards. */
struct lines {
    struct window window;
    char newline;
    uint64_t number; /* of the latest, from 1 */
    bool has_text;   /* A field may start with "# ", so no line ends in a comment. */
};

/* Starts at the first line. Unless `any_length`, a line is held to the window's limit. */
enum status_code lines_open(const struct file *file, bool any_length, struct lines *lines,
                            struct status *status);
/* Without spaces at its end, or a comment after its numbers. */
enum status_code lines_next(struct lines *lines, struct slice *line, struct status *status);
/* For text that has no comments: only without a CR. */
enum status_code lines_next_whole(struct lines *lines, struct slice *line, struct status *status);
/* Puts the latest line's number before a failure. */
enum status_code lines_blame(const struct lines *lines, struct status *status);

/* Whether it has nothing but what numbers, and the marks around them, are written with. */
bool line_is_numeric(struct slice line);
bool line_is_comment(struct slice line);

#endif
