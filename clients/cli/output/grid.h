/* A table with aligned columns, filled cell by cell and row by row. Cells become plain text.
 * One thread. A cell that finds no memory fails grid_print(). Zero is an empty grid. */
#ifndef HOTROW_CLI_OUTPUT_GRID_H
#define HOTROW_CLI_OUTPUT_GRID_H

#include "clients/cli/cli.h"

struct grid {
    struct arena arena;
    struct grid_cell *first;
    struct grid_cell *last;
    size_t column;
    size_t columns;
    bool failed;
};

void grid_left(struct grid *grid, const char *text);
void grid_right(struct grid *grid, const char *format, ...) __attribute__((format(printf, 2, 3)));
void grid_unsigned(struct grid *grid, uint64_t value);
void grid_end_row(struct grid *grid);
/* A whole row. Titles are separated by '|', and one that starts with '<' stands at the left. */
void grid_titles(struct grid *grid, const char *titles);

/* Prints to standard output, and empties the grid. */
enum status_code grid_print(struct cli *cli, struct grid *grid);

#endif
