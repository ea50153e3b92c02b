/* The load tester's plots. */
#include <stdlib.h>

#include "clients/cli/loadtest/bench.h"
#include "tests/support/suite.h"

static const struct plot rising = {
    .title = "Title",
    .x = {{{0, "left"}, {1, "right"}}, 2},
    .series = {{"rise", {{0, 10}, {1, 100}}, 2}, {"dot", {{0.5, 10}}, 1}},
    .series_count = 2,
};

/* For 0 columns, as SVG. */
static const char *render(const struct plot *plot, int columns)
{
    static char text[16384];
    text[0] = '\0';
    FILE *file = fmemopen(text, sizeof text, "w");
    ck_assert_ptr_nonnull(file);
    if (columns)
        plot_print(plot, columns, file);
    else
        plot_write_svg(plot, file);
    ck_assert_int_eq(fclose(file), 0);
    return text;
}

START_TEST(text_is_logarithmic_and_fits_its_columns)
{
    ck_assert_str_eq(render(&rising, 35), "Title:  * rise  o dot\n"
                                          " 100 us +                       **\n"
                                          "        |                     **\n"
                                          "        |                   **\n"
                                          "        |                 **\n"
                                          "  50 us +               **\n"
                                          "        |             **\n"
                                          "        |           **\n"
                                          "        |         **\n"
                                          "  20 us +       **\n"
                                          "        |     **\n"
                                          "        |   **\n"
                                          "        | **\n"
                                          "  10 us +*           o\n"
                                          "        ++-----------------------+\n"
                                          "       left                  right\n");
    ck_assert_str_eq(render(&(struct plot){.title = "Empty"}, 80), "");
}
END_TEST

START_TEST(svg_has_each_point_in_its_place)
{
    const char *svg = render(&rising, 0);
    ck_assert_ptr_nonnull(strstr(svg, "<polyline points='70.0,410.0 660.0,50.0 '/>"));
    ck_assert_ptr_nonnull(strstr(svg, "<circle cx='365.0' cy='410.0'"));
    ck_assert_ptr_nonnull(strstr(svg, "y='305.6' text-anchor='end'>20 us</text>"));
    ck_assert_ptr_nonnull(strstr(render(&(struct plot){.title = "Empty"}, 0), "</svg>\n"));
}
END_TEST

START_TEST(the_curve_passes_through_the_quantiles)
{
    static struct load_result result;
    static struct plot plot;
    for (int i = 1; i <= 5000; i++)
        histogram_add(&result.kinds[LOAD_TOPK].latency, i % 200 ? 20000 : 3000000);
    bench_plot(&(struct bench){.subjects = {{.result = &result}}, .subject_count = 1}, &plot);
    ck_assert_uint_eq(plot.series_count, 1);
    const struct plot_series *series = plot.series;
    ck_assert_str_eq(series->name, "topk");
    ck_assert_str_eq(plot.x.ticks[2].label, "p99");
    ck_assert_double_eq_tol(series->points[48].x, plot.x.ticks[2].place, 1e-9);
    ck_assert_double_eq_tol(series->points[48].y, 20, 0.2);
    ck_assert_double_eq_tol(series->points[72].y, 3000, 30);
    ck_assert_double_lt(series->points[series->count - 1].x, 1); /* There is no p99.99. */
}
END_TEST

SUITE(cli_plot)
{
    tcase_add_test(tests, text_is_logarithmic_and_fits_its_columns);
    tcase_add_test(tests, svg_has_each_point_in_its_place);
    tcase_add_test(tests, the_curve_passes_through_the_quantiles);
}
