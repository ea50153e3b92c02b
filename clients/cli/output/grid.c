#include "clients/cli/output/grid.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "clients/cli/output/text.h"

#define GUTTER 2

struct grid_cell {
    struct grid_cell *next;
    uint32_t column;
    bool left;
    char text[];
};

/* Only ASCII, so that a cell's width is its length. */
static void add_cell(struct grid *grid, const char *text, bool left)
{
    const struct text_long plain = text_ascii(text);
    const size_t bytes = strlen(plain.text) + 1;
    struct grid_cell *cell = arena_alloc(&grid->arena, 1, sizeof *cell + bytes);
    if (!cell) {
        grid->failed = true;
        return;
    }
    *cell = (struct grid_cell){.column = (uint32_t)grid->column++, .left = left};
    memcpy(cell->text, plain.text, bytes);
    *(grid->last ? &grid->last->next : &grid->first) = cell;
    grid->last = cell;
    if (grid->column > grid->columns)
        grid->columns = grid->column;
}

void grid_left(struct grid *grid, const char *text)
{
    add_cell(grid, text, true);
}

void grid_right(struct grid *grid, const char *format, ...)
{
    char text[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    add_cell(grid, text, false);
}

void grid_unsigned(struct grid *grid, uint64_t value)
{
    grid_right(grid, "%" PRIu64, value);
}

void grid_end_row(struct grid *grid)
{
    grid->column = 0;
}

void grid_titles(struct grid *grid, const char *titles)
{
    while (*titles) {
        const bool left = *titles == '<';
        const size_t length = strcspn(titles, "|");
        char title[32];
        snprintf(title, sizeof title, "%.*s", (int)length - left, titles + left);
        add_cell(grid, title, left);
        titles += length + (titles[length] == '|');
    }
    grid_end_row(grid);
}

static void print_cells(const struct grid *grid, int *widths)
{
    for (const struct grid_cell *cell = grid->first; cell; cell = cell->next)
        if ((int)strlen(cell->text) > widths[cell->column])
            widths[cell->column] = (int)strlen(cell->text);
    for (const struct grid_cell *cell = grid->first; cell; cell = cell->next) {
        const bool ends_row = !cell->next || cell->next->column == 0;
        const int left_width = ends_row ? 0 : -widths[cell->column];
        printf("%*s%*s%s", cell->column ? GUTTER : 0, "",
               cell->left ? left_width : widths[cell->column], cell->text, ends_row ? "\n" : "");
    }
}

enum status_code grid_print(struct cli *cli, struct grid *grid)
{
    int *widths = grid->failed ? NULL : arena_zeroed(&grid->arena, grid->columns, sizeof *widths);
    const bool printable = widths != NULL;
    if (printable)
        print_cells(grid, widths);
    arena_clear(&grid->arena);
    *grid = (struct grid){0};
    return printable ? STATUS_OK : cli_no_memory(cli);
}
