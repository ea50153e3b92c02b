/* The end of a command's output: a line with the call's time, or one JSON object.
 * The JSON helpers take over the values that they are given, and pass a NULL on. */
#ifndef HOTROW_CLI_OUTPUT_OUTPUT_H
#define HOTROW_CLI_OUTPUT_OUTPUT_H

#include <jansson.h>

#include "clients/cli/cli.h"

/* Prints the line, as plain text, with " in <elapsed time>" after it. */
enum status_code output_summary(struct cli *cli, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The line that opens a longer report. */
void output_daemon(const struct hotrow_hello_result *daemon);

/* Prints `object` with `elapsed_us` added. */
enum status_code output_json(struct cli *cli, json_t *object);
/* The same, with an array under `key` whose items are made and printed one by one, since a tree of
 * a large result would take many times its size. */
enum status_code output_json_list(struct cli *cli, json_t *object, const char *key, uint64_t count,
                                  json_t *(*item)(const struct cli *cli, uint64_t index));
void output_json_error(const char *code, const char *message);

json_t *output_text(const char *text);
json_t *output_unsigned(uint64_t value);
/* A string where it is not finite. */
json_t *output_real(double value);
/* A measured figure, to six decimals; null for NaN. */
json_t *output_figure(double value);
/* The daemon's totals, with these two objects. */
json_t *output_stats(const struct hotrow_stats_result *stats, json_t *methods, json_t *tables);
/* Elements of a tensor of floats, or of int64. */
json_t *output_elements(const struct hotrow_tensor *tensor, uint64_t first, uint64_t count);
/* Both return their first argument, or NULL after releasing it. */
json_t *output_append(json_t *array, json_t *value);
json_t *output_set(json_t *object, const char *key, json_t *value);

#endif
