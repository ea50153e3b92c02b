#include "clients/cli/input/values.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/words.h"
#include "clients/cli/output/text.h"

static enum status_code take_source(struct cli *cli, const char *name, const char *source)
{
    if (strcmp(source, "-") != 0)
        return STATUS_OK;
    if (cli->input_taken)
        return cli_refuse(cli, "%s: standard input can be read only once", name);
    cli->input_taken = true;
    return STATUS_OK;
}

static enum status_code read_tensor(struct cli *cli, const char *name, const char *source,
                                    enum numbers_kind kind, struct hotrow_tensor *tensor)
{
    TRY(take_source(cli, name, source));
    struct numbers numbers;
    const enum status_code code = numbers_read(source, kind, &numbers, &cli->status);
    if (code != STATUS_OK) {
        status_prefix(&cli->status, "%s: ", name);
        return code;
    }
    const size_t size = kind == NUMBERS_INTEGERS ? sizeof(int64_t) : sizeof(float);
    void *data = arena_alloc(&cli->arena, numbers.count, size);
    if (data && numbers.count > 0)
        memcpy(data, numbers.data, numbers.count * size);
    free(numbers.data);
    if (!data)
        return cli_no_memory(cli);
    if (!numbers_are_vectors(kind))
        *tensor = hotrow_vector(kind == NUMBERS_INTEGERS ? HOTROW_INT64 : HOTROW_FLOAT32, data,
                                numbers.count);
    else if (numbers.rows > 0)
        *tensor = hotrow_matrix(HOTROW_FLOAT32, data, numbers.rows, numbers.count / numbers.rows);
    else
        return cli_refuse(cli, "%s: there are no numbers", name);
    return STATUS_OK;
}

enum status_code cli_tensor(struct cli *cli, enum cli_option option, enum numbers_kind kind,
                            struct hotrow_tensor *tensor)
{
    const char *source = cli->line.values[option];
    return source ? read_tensor(cli, cli_options[option].name, source, kind, tensor) : STATUS_OK;
}

/* Numbers in several sources are one list. */
static enum status_code read_ids(struct cli *cli, const char *name, const char *table,
                                 const char *const *sources, size_t count,
                                 struct hotrow_tensor *ids)
{
    size_t bytes = 1;
    for (size_t i = 0; i < count; i++)
        bytes += strlen(sources[i]) + 1;
    char *text = arena_zeroed(&cli->arena, bytes, 1);
    if (!text)
        return cli_no_memory(cli);
    char *end = text;
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i > 0 ? " " : ""), sources[i]);
    const enum status_code code = cli->line.values[OPTION_WORDS]
                                      ? STATUS_OK
                                      : read_tensor(cli, name, text, NUMBERS_INTEGERS, ids);
    return words_read(cli, table, sources, count, code, ids);
}

enum status_code cli_ids(struct cli *cli, struct hotrow_tensor *ids)
{
    TRY(read_ids(cli, "ids", cli->table, (const char *const *)cli->line.operands + 1,
                 cli->line.operand_count - 1, ids));
    return ids->shape[0] > 0 ? STATUS_OK : cli_refuse(cli, "ids: there are no numbers");
}

enum status_code cli_option_ids(struct cli *cli, enum cli_option option, const char *table,
                                struct hotrow_tensor *ids)
{
    const char *const *source = &cli->line.values[option];
    return *source ? read_ids(cli, cli_options[option].name, table, source, 1, ids) : STATUS_OK;
}

enum status_code cli_generation(struct cli *cli, uint64_t *if_generation)
{
    TRY(cli_positive(cli, OPTION_IF_GENERATION, if_generation));
    if (*if_generation == 0)
        *if_generation = cli->word_generation;
    return STATUS_OK;
}

/* Copies the option's one number, of `size` bytes. */
static enum status_code read_one(struct cli *cli, enum cli_option option, enum numbers_kind kind,
                                 void *value, size_t size)
{
    const char *text = cli->line.values[option];
    struct hotrow_tensor tensor = {0};
    const enum status_code code = cli_tensor(cli, option, kind, &tensor);
    if (code == STATUS_BAD_REQUEST && isdigit((unsigned char)text[0]) &&
        isalpha((unsigned char)text[strspn(text, "0123456789")]) && !strpbrk(text, "xXeE"))
        return cli_refuse(cli, "%s takes no unit, so write \"%s\" out in digits",
                          cli_options[option].name, text);
    TRY(code);
    if (!tensor.data)
        return STATUS_OK;
    if (tensor.shape[0] != 1)
        return cli_refuse(cli, "%s takes one number, not \"%s\"", cli_options[option].name,
                          cli->line.values[option]);
    memcpy(value, tensor.data, size);
    return STATUS_OK;
}

enum status_code cli_integer(struct cli *cli, enum cli_option option, int64_t *value)
{
    return read_one(cli, option, NUMBERS_INTEGERS, value, sizeof *value);
}

enum status_code cli_mask(struct cli *cli, enum cli_option option, uint64_t *value)
{
    return read_one(cli, option, NUMBERS_INTEGERS, value, sizeof *value);
}

enum status_code cli_positive(struct cli *cli, enum cli_option option, uint64_t *value)
{
    const char *text = cli->line.values[option];
    TRY(cli_mask(cli, option, value));
    if (text && (*value == 0 || (*value > INT64_MAX && strchr(text, '-'))))
        return cli_refuse(cli, "%s must be 1 or more, not %s", cli_options[option].name, text);
    return STATUS_OK;
}

static enum status_code read_position(struct cli *cli, enum cli_option option, uint64_t *value)
{
    TRY(cli_mask(cli, option, value));
    if (*value > INT64_MAX)
        return cli_refuse(cli, "%s must be from 0 to 2^63 - 1, not %s", cli_options[option].name,
                          cli->line.values[option]);
    return STATUS_OK;
}

enum status_code cli_device(struct cli *cli, uint64_t *device, bool *has_device)
{
    int64_t number = 0;
    TRY(cli_integer(cli, OPTION_DEVICE, &number));
    if (number < 0)
        return cli_refuse(cli, "--device must not be negative");
    *device = (uint64_t)number;
    *has_device = cli->line.values[OPTION_DEVICE] != NULL;
    return STATUS_OK;
}

enum status_code cli_position(struct cli *cli, const char **source, uint64_t *position,
                              uint64_t *if_position, bool *has_if_position)
{
    *source = cli->line.values[OPTION_SOURCE];
    *has_if_position = cli->line.values[OPTION_IF_POSITION] != NULL;
    if (!*source != !cli->line.values[OPTION_POSITION])
        return cli_refuse(cli, "--source and --position go together: give both or neither");
    TRY(read_position(cli, OPTION_POSITION, position));
    return read_position(cli, OPTION_IF_POSITION, if_position);
}

enum status_code cli_real(struct cli *cli, enum cli_option option, double *value)
{
    float single = 0;
    TRY(read_one(cli, option, NUMBERS_REALS, &single, sizeof single));
    if (cli->line.values[option])
        *value = single;
    return STATUS_OK;
}

enum status_code cli_decimal(struct cli *cli, enum cli_option option, double *value)
{
    TRY(cli_real(cli, option, value));
    if (cli->line.values[option])
        *value = strtod(text_float((float)*value).text, NULL);
    return STATUS_OK;
}

enum status_code cli_choice(struct cli *cli, enum cli_option option, const char *const *names,
                            unsigned *choice)
{
    const char *text = cli->line.values[option];
    if (!text)
        return STATUS_OK;
    char list[128] = "";
    for (unsigned i = 0; names[i]; i++) {
        if (text[0] && strcmp(text, names[i]) == 0) {
            *choice = i;
            return STATUS_OK;
        }
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? ", " : "", names[i]);
    }
    return cli_refuse(cli, "%s must be one of %s, not \"%s\"", cli_options[option].name, list,
                      text);
}

enum status_code cli_text(struct cli *cli, enum cli_option option, const char **text)
{
    const char *source = cli->line.values[option];
    *text = source;
    if (!source || (source[0] != '@' && strcmp(source, "-") != 0))
        return STATUS_OK;
    char *read;
    TRY(take_source(cli, cli_options[option].name, source));
    if (numbers_read_text(source, &read, &cli->status) != STATUS_OK)
        return status_prefix(&cli->status, "%s: ", cli_options[option].name);
    char *kept = arena_alloc(&cli->arena, strlen(read) + 1, 1);
    *text = kept ? memcpy(kept, read, strlen(read) + 1) : NULL;
    free(read);
    return kept ? STATUS_OK : cli_no_memory(cli);
}

enum status_code cli_table_options(struct cli *cli, struct hotrow_table_options *options)
{
    const char *const *values = cli->line.values;
    options->row_type = values[OPTION_ROW_TYPE];
    options->placement = values[OPTION_PLACEMENT];
    options->policy = values[OPTION_POLICY];
    options->search_copy = values[OPTION_SEARCH_COPY];
    options->has_fallback_id = values[OPTION_FALLBACK_ID] != NULL;
    TRY(cli_integer(cli, OPTION_FALLBACK_ID, &options->fallback_id));
    TRY(cli_positive(cli, OPTION_TTL, &options->ttl_s));
    TRY(cli_positive(cli, OPTION_MAX_ROWS, &options->max_rows));
    return cli_positive(cli, OPTION_CACHE_ROWS, &options->cache_rows);
}

enum status_code cli_orient_vectors(struct cli *cli, struct hotrow_tensor *vectors)
{
    if (vectors->shape[1] != 1 || vectors->shape[0] == 1)
        return STATUS_OK;
    struct hotrow_reply *reply;
    TRY_CALL(cli, hotrow_tables(cli->client, &reply));
    for (size_t i = 0; i < reply->tables->table_count; i++) {
        const struct hotrow_table *table = reply->tables->tables[i];
        if (strcmp(table->name, cli->table) == 0 && table->dim != 1)
            *vectors = hotrow_matrix(vectors->dtype, vectors->data, 1, vectors->shape[0]);
    }
    hotrow_reply_free(reply);
    return STATUS_OK;
}
