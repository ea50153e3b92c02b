/* A line plot of latency on a logarithmic scale, or of percentages, as text or as SVG. Any thread.
 * Labels are the program's own words, and are not escaped. */
#ifndef HOTROW_CLI_LOADTEST_PLOT_H
#define HOTROW_CLI_LOADTEST_PLOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define PLOT_MOST_SERIES 6
#define PLOT_MOST_POINTS 97
#define PLOT_MOST_TICKS 16

struct plot_point {
    double x; /* from 0 to 1, rising */
    double y; /* microseconds, or percent */
};

struct plot_series {
    char name[32];
    struct plot_point points[PLOT_MOST_POINTS];
    size_t count;
};

struct plot_tick {
    double place; /* from 0 to 1 */
    char label[32];
};

struct plot_axis {
    struct plot_tick ticks[PLOT_MOST_TICKS];
    size_t count;
};

struct plot {
    const char *title;
    bool percent;
    struct plot_axis x;
    struct plot_series series[PLOT_MOST_SERIES];
    size_t series_count;
};

/* The upright axis: round figures around all points. */
struct plot_scale {
    bool percent;
    double low;
    double high;
    struct plot_axis axis; /* no ticks if there are no points */
};

struct plot_scale plot_scale(const struct plot *plot);
/* From 0 at the bottom to 1 at the top. */
double plot_height(const struct plot_scale *scale, double y);

/* Prints nothing if there are no points. */
void plot_print(const struct plot *plot, int columns, FILE *file);
void plot_write_svg(const struct plot *plot, FILE *file);

#endif
