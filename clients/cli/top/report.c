/* A frame as text, in columns of fixed width so that they stand still, or as JSON. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"
#include "clients/cli/top/top.h"

#define ROW_FORMAT "%-*s %6s %6s %8s %8s %6s %6s %10s %10s\n"
#define FIGURES_WIDTH 68
#define LEAST_NAME_WIDTH 8
#define OTHER_LINES 6 /* the heading, the titles and the cursor's */

static void print_memory(const struct hotrow_memory_stats *memory)
{
    printf("memory    host %s", text_bytes(memory->host_bytes).text);
    if (memory->host_buffer_bytes > 0)
        printf(" and %s of buffers", text_bytes(memory->host_buffer_bytes).text);
    printf(", GPU %s", text_bytes(memory->gpu_bytes).text);
    if (memory->gpu_budget_bytes > 0)
        printf(" of %s", text_bytes(memory->gpu_budget_bytes).text);
}

static void print_methods(const struct top_frame *frame)
{
    bool idle = true;
    printf("requests ");
    for (size_t i = 0; i < frame->stats->method_count; i++) {
        const struct top_method *method = &frame->methods[i];
        if (method->requests == 0 || strcmp(method->name, "stats") == 0)
            continue;
        printf("%s %s %s/s", idle ? "" : ",", text_plain(method->name).text,
               text_count(method->requests).text);
        if (method->errors > 0)
            printf(" (%s/s refused)", text_count(method->errors).text);
        idle = false;
    }
    puts(idle ? " none" : "");
}

/* A single device has no line of its own. */
static int device_lines(const struct hotrow_stats_result *stats)
{
    return stats->device_count > 1 ? (int)stats->device_count : 0;
}

static void print_devices(const struct top_frame *frame)
{
    for (int i = 0; i < device_lines(frame->stats); i++) {
        const struct hotrow_device_stats *device = frame->stats->devices[i];
        printf("device %-2d %s", i, text_bytes(device->gpu_bytes).text);
        if (device->gpu_budget_bytes > 0)
            printf(" of %s", text_bytes(device->gpu_budget_bytes).text);
        printf(", %s requests/s, %" PRIu64 " searching\n",
               text_count(frame->device_requests[i]).text, device->searches);
    }
}

static bool has_disk_line(const struct hotrow_stats_result *stats)
{
    for (size_t i = 0; i < stats->table_count; i++)
        if (stats->tables[i]->on_disk)
            return true;
    return false;
}

static void print_disk(const struct top_frame *frame)
{
    uint64_t bytes = 0;
    double fetched = 0;
    double failures = 0;
    for (size_t i = 0; i < frame->stats->table_count; i++) {
        bytes += frame->tables[i].totals->disk_bytes;
        fetched += frame->tables[i].disk_fetched;
        failures += frame->tables[i].disk_failures;
    }
    printf("disk      %s, %s rows/s read", text_bytes(bytes).text, text_count(fetched).text);
    if (failures > 0)
        printf(", %s failures/s", text_count(failures).text);
    putchar('\n');
}

static void print_heading(const struct top_frame *frame, const struct hotrow_hello_result *daemon)
{
    const struct hotrow_stats_result *stats = frame->stats;
    output_daemon(daemon);
    print_memory(stats->memory);
    printf("; %" PRIu64 " connection%s, %" PRIu64 " ticket%s\n", stats->connections,
           text_plural(stats->connections), stats->tickets, text_plural(stats->tickets));
    print_devices(frame);
    if (has_disk_line(stats))
        print_disk(frame);
    print_methods(frame);
    putchar('\n');
}

static struct text_short latency(double microseconds)
{
    return isnan(microseconds) ? (struct text_short){"-"} : text_latency(microseconds);
}

/* A long name keeps its end, which is where related tables differ. */
static void print_table(const struct top_table *table, int width)
{
    struct text_long name = text_ascii(table->totals->name);
    const int surplus = MAX((int)strlen(name.text) - width, 0);
    if (surplus > 0)
        memset(name.text + surplus, '.', 2);
    printf(ROW_FORMAT, width, name.text + surplus, text_count(table->requests).text,
           text_count(table->ids).text, latency(table->p50_us).text, latency(table->p99_us).text,
           text_share(table->hit_rate).text, text_share(table->cpu_share).text,
           text_bytes(table->totals->host_bytes).text, text_bytes(table->totals->gpu_bytes).text);
}

void top_print(const struct top_frame *frame, const struct hotrow_hello_result *daemon,
               struct terminal_size room)
{
    const size_t count = frame->stats->table_count;
    const int other_lines = OTHER_LINES + device_lines(frame->stats) + has_disk_line(frame->stats);
    const size_t lines = (size_t)MAX(room.rows - other_lines, 2);
    const size_t shown = count <= lines ? count : lines - 1;
    int width = 0;
    for (size_t i = 0; i < shown; i++)
        width = MAX(width, (int)strlen(text_ascii(frame->tables[i].totals->name).text));
    width = MAX(MIN(width, room.columns - FIGURES_WIDTH), LEAST_NAME_WIDTH);
    print_heading(frame, daemon);
    printf(ROW_FORMAT, width, "table", "req/s", "ids/s", "p50", "p99", "hits", "on CPU", "host",
           "GPU");
    for (size_t i = 0; i < shown; i++)
        print_table(&frame->tables[i], width);
    if (shown < count)
        printf("and %zu more\n", count - shown);
}

static json_t *table_json(const struct top_table *table)
{
    json_t *object = json_pack(
        "{sososososososososo}", "requests_per_second", output_figure(table->requests),
        "ids_per_second", output_figure(table->ids), "fetched_per_second",
        output_figure(table->fetched), "p50_us", output_figure(table->p50_us), "p99_us",
        output_figure(table->p99_us), "hit_rate", output_figure(table->hit_rate), "cpu_share",
        output_figure(table->cpu_share), "host_bytes", output_unsigned(table->totals->host_bytes),
        "gpu_bytes", output_unsigned(table->totals->gpu_bytes));
    if (!table->totals->on_disk)
        return object;
    object = output_set(object, "disk_fetched_per_second", output_figure(table->disk_fetched));
    return output_set(object, "disk_failures_per_second", output_figure(table->disk_failures));
}

static json_t *method_json(const struct top_method *method)
{
    return json_pack("{soso}", "requests_per_second", output_figure(method->requests),
                     "errors_per_second", output_figure(method->errors));
}

json_t *top_json(const struct top_frame *frame)
{
    const struct hotrow_stats_result *stats = frame->stats;
    json_t *methods = json_object();
    json_t *tables = json_object();
    for (size_t i = 0; i < stats->method_count; i++)
        methods = output_set(methods, frame->methods[i].name, method_json(&frame->methods[i]));
    for (size_t i = 0; i < stats->table_count; i++)
        tables = output_set(tables, frame->tables[i].totals->name, table_json(&frame->tables[i]));
    json_t *whole = output_stats(stats, methods, tables);
    for (size_t i = 0; whole && i < stats->device_count; i++)
        json_object_set_new(json_array_get(json_object_get(whole, "devices"), i),
                            "requests_per_second", output_figure(frame->device_requests[i]));
    return output_set(whole, "seconds", output_figure(frame->seconds));
}
