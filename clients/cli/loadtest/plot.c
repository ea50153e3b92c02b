/* The scale, and the plot as text. */
#include "clients/cli/loadtest/plot.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/output/text.h"

#define ROWS 13
#define LEAST_WIDTH 20
#define MOST_WIDTH 88
#define MARGIN 9 /* for the labels and the axis */
#define LEAST_US 0.01

static const char marks[PLOT_MOST_SERIES] = {'*', 'o', '+', 'x', '#', '@'};

/* The series 1, 2, 5, 10, 20, ..., in which step 0 is LEAST_US. */
static double round_figure(int step)
{
    static const double leads[] = {1, 2, 5};
    const int decade = step / 3;
    return LEAST_US * leads[step % 3] * pow(10, decade);
}

double plot_height(const struct plot_scale *scale, double y)
{
    if (scale->percent)
        return y / 100;
    return log(fmax(y, scale->low) / scale->low) / log(scale->high / scale->low);
}

static struct plot_scale percent_scale(void)
{
    struct plot_scale scale = {.percent = true};
    for (int percent = 0; percent <= 100; percent += 25) {
        struct plot_tick *tick = &scale.axis.ticks[scale.axis.count++];
        tick->place = plot_height(&scale, percent);
        snprintf(tick->label, sizeof tick->label, "%d%%", percent);
    }
    return scale;
}

struct plot_scale plot_scale(const struct plot *plot)
{
    double least = INFINITY;
    double most = 0;
    for (size_t i = 0; i < plot->series_count; i++) {
        for (size_t point = 0; point < plot->series[i].count; point++) {
            least = fmin(least, plot->series[i].points[point].y);
            most = fmax(most, plot->series[i].points[point].y);
        }
    }
    if (least > most)
        return (struct plot_scale){0};
    if (plot->percent)
        return percent_scale();
    int low = 0;
    while (round_figure(low + 1) <= least)
        low++;
    int high = low + 1;
    while (round_figure(high) < most)
        high++;
    struct plot_scale scale = {.low = round_figure(low), .high = round_figure(high)};
    for (int step = low; step <= high && scale.axis.count < PLOT_MOST_TICKS; step++) {
        if (high - low > 6 && step % 3 != 0)
            continue;
        struct plot_tick *tick = &scale.axis.ticks[scale.axis.count++];
        tick->place = plot_height(&scale, round_figure(step));
        snprintf(tick->label, sizeof tick->label, "%s", text_latency(round_figure(step)).text);
    }
    return scale;
}

static int cell(double place, int cells)
{
    return (int)lround(place * (cells - 1));
}

/* Each column between two points gets the height of the straight line. */
static void draw_series(char canvas[ROWS][MOST_WIDTH], int width, const struct plot_scale *scale,
                        const struct plot_series *series, char mark)
{
    for (size_t i = 0; i < series->count; i++) {
        const struct plot_point *from = &series->points[i ? i - 1 : 0];
        const struct plot_point *to = &series->points[i];
        const int first = cell(from->x, width);
        const int last = cell(to->x, width);
        const double start = plot_height(scale, from->y);
        const double rise = plot_height(scale, to->y) - start;
        for (int column = MIN(first + 1, last); column <= last; column++) {
            const double along = column < last ? (double)(column - first) / (last - first) : 1;
            canvas[cell(start + along * rise, ROWS)][column] = mark;
        }
    }
}

static void print_row(const char *cells, int width, const struct plot_axis *axis, int row,
                      FILE *file)
{
    const char *label = "";
    for (size_t i = 0; i < axis->count; i++)
        if (cell(axis->ticks[i].place, ROWS) == row)
            label = axis->ticks[i].label;
    while (width > 0 && cells[width - 1] == ' ')
        width--;
    fprintf(file, "%*s %c%.*s\n", MARGIN - 2, label, label[0] ? '+' : '|', width, cells);
}

/* A label that would run into the one before it is left out. */
static void print_axis(const struct plot_axis *axis, int width, FILE *file)
{
    char line[MOST_WIDTH];
    memset(line, '-', sizeof line);
    for (size_t i = 0; i < axis->count; i++)
        line[cell(axis->ticks[i].place, width)] = '+';
    fprintf(file, "%*s%.*s\n", MARGIN, "+", width, line);
    int used = 0;
    for (size_t i = 0; i < axis->count; i++) {
        const int length = (int)strlen(axis->ticks[i].label);
        const int end = MARGIN + MIN(cell(axis->ticks[i].place, width) + (length + 1) / 2, width);
        if (end - length > used)
            used += fprintf(file, "%*s", end - used, axis->ticks[i].label);
    }
    fputc('\n', file);
}

void plot_print(const struct plot *plot, int columns, FILE *file)
{
    const struct plot_scale scale = plot_scale(plot);
    if (scale.axis.count == 0)
        return;
    const int width = MIN(MAX(columns - MARGIN - 1, LEAST_WIDTH), MOST_WIDTH);
    char canvas[ROWS][MOST_WIDTH];
    memset(canvas, ' ', sizeof canvas);
    for (size_t i = plot->series_count; i-- > 0;)
        draw_series(canvas, width, &scale, &plot->series[i], marks[i]);
    fprintf(file, "%s:", plot->title);
    for (size_t i = 0; i < plot->series_count; i++)
        fprintf(file, "  %c %s", marks[i], plot->series[i].name);
    fputc('\n', file);
    for (int row = ROWS - 1; row >= 0; row--)
        print_row(canvas[row], width, &scale.axis, row, file);
    print_axis(&plot->x, width, file);
}
