#include "clients/cli/output/output.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/output/text.h"

#define DUMP_FLAGS (JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(FLT_DECIMAL_DIG))

enum status_code output_summary(struct cli *cli, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    printf("%s in %s\n", text_plain(line).text, text_duration((double)cli->elapsed_ns).text);
    return STATUS_OK;
}

void output_daemon(const struct hotrow_hello_result *daemon)
{
    printf("daemon    hotrowd %s on %s", text_plain(daemon->version).text,
           text_plain(daemon->device).text);
    if (strcmp(daemon->backend, "cpu") != 0)
        printf(", %s, route %s", text_plain(daemon->gpu_sharing).text,
               text_plain(daemon->route).text);
    putchar('\n');
}

/* A failed write is not this function's to report: main() finds it on the stream. */
static enum status_code dump(struct cli *cli, json_t *value, size_t flags)
{
    const bool dumped = value && json_dumpf(value, stdout, DUMP_FLAGS | flags) == 0;
    json_decref(value);
    return dumped || ferror(stdout) ? STATUS_OK : cli_no_memory(cli);
}

enum status_code output_json_list(struct cli *cli, json_t *object, const char *key, uint64_t count,
                                  json_t *(*item)(const struct cli *cli, uint64_t index))
{
    object = output_set(object, "elapsed_us", output_unsigned(cli->elapsed_ns / 1000));
    if (!object)
        return cli_no_memory(cli);
    putchar('{');
    TRY(dump(cli, object, JSON_EMBED));
    if (key) {
        printf(",\"%s\":[", key);
        for (uint64_t i = 0; i < count; i++) {
            fputs(i ? "," : "", stdout);
            TRY(dump(cli, item(cli, i), 0));
        }
        putchar(']');
    }
    puts("}");
    return STATUS_OK;
}

enum status_code output_json(struct cli *cli, json_t *object)
{
    return output_json_list(cli, object, NULL, 0, NULL);
}

void output_json_error(const char *code, const char *message)
{
    json_t *object = json_pack("{s{ssso}}", "error", "code", code, "message", output_text(message));
    if (object && json_dumpf(object, stdout, DUMP_FLAGS) == 0)
        putchar('\n');
    json_decref(object);
}

json_t *output_text(const char *text)
{
    json_t *string = json_string(text);
    return string ? string : json_string(text_ascii(text).text); /* It was not UTF-8. */
}

json_t *output_unsigned(uint64_t value)
{
    return json_integer((json_int_t)value);
}

json_t *output_real(double value)
{
    if (isfinite(value))
        return json_real(value);
    if (isnan(value))
        return json_string("NaN");
    return json_string(value > 0 ? "Infinity" : "-Infinity");
}

json_t *output_figure(double value)
{
    return isnan(value) ? json_null() : output_real(round(value * 1e6) / 1e6);
}

static json_t *budget_json(uint64_t bytes)
{
    return bytes > 0 ? output_unsigned(bytes) : json_null();
}

static json_t *memory_json(const struct hotrow_memory_stats *memory)
{
    return json_pack("{sosososososososo}", "host_bytes", output_unsigned(memory->host_bytes),
                     "gpu_bytes", output_unsigned(memory->gpu_bytes), "gpu_budget_bytes",
                     budget_json(memory->gpu_budget_bytes), "gpu_scratch_bytes",
                     output_unsigned(memory->gpu_scratch_bytes), "gpu_bookkeeping_bytes",
                     output_unsigned(memory->gpu_bookkeeping_bytes), "host_buffer_bytes",
                     output_unsigned(memory->host_buffer_bytes), "gpu_buffer_bytes",
                     output_unsigned(memory->gpu_buffer_bytes), "connection_bytes",
                     output_unsigned(memory->connection_bytes));
}

static json_t *device_json(const struct hotrow_device_stats *device)
{
    return json_pack("{sosososososo}", "name", output_text(device->name), "requests",
                     output_unsigned(device->requests), "searches",
                     output_unsigned(device->searches), "gpu_bytes",
                     output_unsigned(device->gpu_bytes), "gpu_budget_bytes",
                     budget_json(device->gpu_budget_bytes), "gpu_buffer_bytes",
                     output_unsigned(device->gpu_buffer_bytes));
}

json_t *output_stats(const struct hotrow_stats_result *stats, json_t *methods, json_t *tables)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < stats->device_count; i++)
        devices = output_append(devices, device_json(stats->devices[i]));
    return json_pack("{sososososososo}", "connections", output_unsigned(stats->connections),
                     "tickets", output_unsigned(stats->tickets), "buffers",
                     output_unsigned(stats->buffers), "memory", memory_json(stats->memory),
                     "devices", devices, "methods", methods, "tables", tables);
}

/* Through its shortest text, so that 0.1 is not printed as 0.100000001. */
static json_t *element(const struct hotrow_tensor *tensor, uint64_t index)
{
    if (tensor->dtype == HOTROW_INT64)
        return json_integer(((const int64_t *)tensor->data)[index]);
    return output_real(strtod(text_float((float)hotrow_tensor_value(tensor, index)).text, NULL));
}

json_t *output_elements(const struct hotrow_tensor *tensor, uint64_t first, uint64_t count)
{
    json_t *array = json_array();
    for (uint64_t i = 0; array && i < count; i++)
        array = output_append(array, element(tensor, first + i));
    return array;
}

json_t *output_append(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *output_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, text_ascii(key).text, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}
