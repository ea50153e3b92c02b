/* What the plot shows: latency by percentile, or for a sweep by rate; or hits by cache size. */
#include <math.h>
#include <sys/param.h>

#include "clients/cli/loadtest/bench.h"
#include "clients/cli/output/text.h"

#define NINES 4 /* the axis ends at p99.99, and gives each nine the same room */

static struct plot_series *add_series(struct plot *plot, const char *name, const char *suffix)
{
    struct plot_series *series = &plot->series[plot->series_count++];
    snprintf(series->name, sizeof series->name, "%s%s", name, suffix);
    return series;
}

static void add_tick(struct plot *plot, double place, const char *label)
{
    struct plot_tick *tick = &plot->x.ticks[plot->x.count++];
    tick->place = place;
    snprintf(tick->label, sizeof tick->label, "%s", label);
}

/* The curve ends where the requests are too few to have a further quantile. */
static void add_percentiles(struct plot *plot, const char *name, const struct histogram *latency)
{
    if (latency->count == 0)
        return;
    struct plot_series *series = add_series(plot, name, "");
    for (int i = 0; i < PLOT_MOST_POINTS; i++) {
        const double x = (double)i / (PLOT_MOST_POINTS - 1);
        const double tail = pow(10, -NINES * x);
        series->points[series->count++] =
            (struct plot_point){x, histogram_quantile_us(latency, 1 - tail)};
        if (tail * (double)latency->count < 1)
            break;
    }
}

static void plot_percentiles(const struct bench *bench, struct plot *plot)
{
    plot->title = "Latency by percentile";
    for (size_t i = 0; i < BENCH_QUANTILES; i++)
        add_tick(plot, -log10(1 - bench_quantiles[i].share) / NINES, bench_quantiles[i].name);
    add_tick(plot, 1, "p99.99");
    const struct load_result *own = bench->subjects[0].result;
    if (own && bench->subject_count == 1 && own->unsent == 0) {
        for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++)
            add_percentiles(plot, load_kind_names[kind], &own->kinds[kind].latency);
        return;
    }
    for (size_t i = 0; i < bench->subject_count && bench->subjects[i].result; i++)
        add_percentiles(plot, bench->subjects[i].name, &bench->subjects[i].result->all.latency);
}

static void add_steps(struct plot_series *series, const struct subject *subject, double quantile,
                      double most_rate)
{
    for (size_t i = 0; i < subject->step_count; i++) {
        const struct load_result *step = subject->steps[i];
        if (step->all.latency.count > 0)
            series->points[series->count++] = (struct plot_point){
                step->pace.rate / most_rate, histogram_quantile_us(&step->all.latency, quantile)};
    }
}

/* Returns the rate at the end of the axis. */
static double add_rate_ticks(const struct bench *bench, struct plot *plot)
{
    double most = 1;
    for (const struct subject *subject = bench->subjects;
         subject < bench->subjects + bench->subject_count; subject++)
        if (subject->step_count > 0)
            most = fmax(most, subject->steps[subject->step_count - 1]->pace.rate);
    const double decade = pow(10, floor(log10(most)));
    const double unit = most > 5 * decade ? 2 * decade : most > 2 * decade ? decade : decade / 2;
    const int units = (int)ceil(most / unit);
    for (int i = 0; i <= units; i++)
        add_tick(plot, (double)i / units, text_count(i * unit).text);
    return units * unit;
}

static void plot_sweep(const struct bench *bench, struct plot *plot)
{
    plot->title = "Latency by requests/s";
    const double most_rate = add_rate_ticks(bench, plot);
    for (size_t i = 0; i < bench->subject_count; i++) {
        const struct subject *subject = &bench->subjects[i];
        add_steps(add_series(plot, subject->name, " p99"), subject, 0.99, most_rate);
        add_steps(add_series(plot, subject->name, " p50"), subject, 0.5, most_rate);
    }
    struct plot_series *limit = add_series(plot, "limit", "");
    for (; limit->count < 2; limit->count++)
        limit->points[limit->count] = (struct plot_point){(double)limit->count, bench->limit_us};
}

/* Each doubling of the size gets the same room. */
static void plot_hits(const struct bench *bench, struct plot *plot)
{
    const struct subject *subject = &bench->subjects[0];
    const double least = (double)bench->cache_sizes[0];
    const double span = log((double)bench->cache_sizes[bench->cache_size_count - 1] / least);
    struct plot_series *series = add_series(plot, "hits", "");
    plot->title = "Hit rate by cache rows";
    plot->percent = true;
    for (size_t i = 0; i < subject->step_count; i++) {
        const double rows = (double)bench->cache_sizes[i];
        const struct plot_point point = {log(rows / least) / span,
                                         bench_hit_percent(subject->steps[i])};
        add_tick(plot, point.x, text_count(rows).text);
        if (!isnan(point.y))
            series->points[series->count++] = point;
    }
}

void bench_plot(const struct bench *bench, struct plot *plot)
{
    *plot = (struct plot){0};
    if (bench->limit_us > 0)
        plot_sweep(bench, plot);
    else if (bench->cache_size_count > 0)
        plot_hits(bench, plot);
    else
        plot_percentiles(bench, plot);
}
