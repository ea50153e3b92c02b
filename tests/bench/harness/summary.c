#include "tests/bench/harness/summary.h"

#include <math.h>
#include <stdlib.h>

size_t summary_calls(double budget_ms, double call_us, size_t least)
{
    const double calls = budget_ms * 1e3 / fmax(call_us, 1e-3);
    return (size_t)fmin(fmax(calls, (double)least), SUMMARY_MOST_CALLS);
}

double summary_quantile(const double *sorted, size_t count, double level)
{
    if (count == 0)
        return NAN;
    const double place = level * (double)(count - 1);
    const size_t below = (size_t)place;
    const size_t above = below + 1 < count ? below + 1 : below;
    return sorted[below] + (place - (double)below) * (sorted[above] - sorted[below]);
}

static int compare_times(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

struct summary summary_of(double *times, size_t count, const struct quantiles *quantiles)
{
    if (count > 0)
        qsort(times, count, sizeof *times, compare_times);
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += times[i];
    struct summary summary = {
        .median = summary_quantile(times, count, 0.5),
        .min = summary_quantile(times, count, 0),
        .mean = count > 0 ? total / (double)count : NAN,
    };
    for (size_t i = 0; i < quantiles->count; i++)
        summary.quantiles[i] = summary_quantile(times, count, quantiles->levels[i]);
    return summary;
}

bool summary_parse_quantiles(const char *text, struct quantiles *quantiles)
{
    for (quantiles->count = 0; quantiles->count < SUMMARY_QUANTILES;) {
        char *end;
        const double level = strtod(text, &end);
        if (end == text || !(level >= 0 && level <= 1))
            return false;
        quantiles->levels[quantiles->count++] = level;
        if (*end != ',')
            return *end == '\0';
        text = end + 1;
    }
    return false;
}
