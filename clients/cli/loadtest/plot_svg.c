#include "clients/cli/loadtest/plot.h"

enum {
    WIDTH = 800,
    HEIGHT = 450,
    LEFT = 70,
    RIGHT = 660,
    TOP = 50,
    BOTTOM = 410,
    LEGEND_STEP = 22,
    MOST_DOTTED_POINTS = 16,
};

/* Okabe and Ito's, which the colour-blind can tell apart. */
static const char *const colours[PLOT_MOST_SERIES] = {"#0072b2", "#d55e00", "#009e73",
                                                      "#cc79a7", "#e69f00", "#56b4e9"};

static double across(double place)
{
    return LEFT + place * (RIGHT - LEFT);
}

static double down(double place)
{
    return BOTTOM - place * (BOTTOM - TOP);
}

static void write_text(FILE *file, double x, double y, const char *anchor, const char *text)
{
    fprintf(file, "<text x='%.1f' y='%.1f' text-anchor='%s'>%s</text>\n", x, y, anchor, text);
}

static void write_axes(const struct plot_axis *x, const struct plot_axis *y, FILE *file)
{
    for (const struct plot_tick *tick = x->ticks; tick < x->ticks + x->count; tick++) {
        fprintf(file, "<path d='M%.1f %dV%d' stroke='#ddd'/>\n", across(tick->place), TOP, BOTTOM);
        write_text(file, across(tick->place), BOTTOM + 20, "middle", tick->label);
    }
    for (const struct plot_tick *tick = y->ticks; tick < y->ticks + y->count; tick++) {
        fprintf(file, "<path d='M%d %.1fH%d' stroke='#ddd'/>\n", LEFT, down(tick->place), RIGHT);
        write_text(file, LEFT - 8, down(tick->place) + 4, "end", tick->label);
    }
    fprintf(file, "<path d='M%d %dV%dH%d' stroke='#444' fill='none'/>\n", LEFT, TOP, BOTTOM, RIGHT);
}

static void write_series(const struct plot *plot, size_t index, const struct plot_scale *scale,
                         FILE *file)
{
    const struct plot_series *series = &plot->series[index];
    const struct plot_point *end = series->points + series->count;
    const double legend_y = TOP + 10 + LEGEND_STEP * (double)index;
    fprintf(file, "<g stroke='%s' stroke-width='2' fill='none'>\n<polyline points='",
            colours[index]);
    for (const struct plot_point *point = series->points; point < end; point++)
        fprintf(file, "%.1f,%.1f ", across(point->x), down(plot_height(scale, point->y)));
    fputs("'/>\n", file);
    for (const struct plot_point *point = series->points;
         point < end && series->count <= MOST_DOTTED_POINTS; point++)
        fprintf(file, "<circle cx='%.1f' cy='%.1f' r='2'/>\n", across(point->x),
                down(plot_height(scale, point->y)));
    fprintf(file, "<path d='M%d %.1fh20'/>\n</g>\n", RIGHT + 16, legend_y);
    write_text(file, RIGHT + 42, legend_y + 4, "start", series->name);
}

void plot_write_svg(const struct plot *plot, FILE *file)
{
    const struct plot_scale scale = plot_scale(plot);
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='13'>\n<title>%s</title>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='30' font-size='16'>%s</text>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT, plot->title, LEFT, plot->title);
    write_axes(&plot->x, &scale.axis, file);
    for (size_t i = 0; i < plot->series_count; i++)
        write_series(plot, i, &scale, file);
    fputs("</svg>\n", file);
}
