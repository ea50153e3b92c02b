#include "clients/cli/output.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "clients/cli/text.h"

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

/* A failed write is not this function's to report: main() finds it on the stream. */
static enum status_code dump(struct cli *cli, json_t *value, size_t flags)
{
    const bool dumped = value && json_dumpf(value, stdout, DUMP_FLAGS | flags) == 0;
    json_decref(value);
    return dumped || ferror(stdout) ? STATUS_OK : cli_no_memory(cli);
}

enum status_code output_json_list(struct cli *cli, json_t *object, const char *key, uint64_t count,
                                  json_t *(*item)(const struct hotrow_reply *reply, uint64_t index))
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
            TRY(dump(cli, item(cli->reply, i), 0));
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
    for (uint64_t i = 0; i < count; i++) {
        if (json_array_append_new(array, element(tensor, first + i)) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

json_t *output_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, text_ascii(key).text, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}
