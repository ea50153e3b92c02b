#include "clients/cli/input/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/numbers.h"
#include "common/formats/text/encoding.h"
#include "common/formats/text/fields.h"
#include "common/formats/text/lines.h"
#include "protocol/name.h"

struct words {
    const char **items;
    size_t count;
    size_t capacity;
};

static bool is_file(const char *source)
{
    return strcmp(source, "-") == 0 || (source[0] == '@' && source[1]);
}

static enum status_code add_word(struct cli *cli, struct words *words, struct slice text)
{
    text = slice_trim(text);
    if (text.start == text.end)
        return STATUS_OK;
    if (words->count == words->capacity) {
        const char **items = reallocarray(words->items, words->capacity * 2 + 16, sizeof *items);
        if (!items)
            return cli_no_memory(cli);
        *words = (struct words){items, words->count, words->capacity * 2 + 16};
    }
    char *word = arena_zeroed(&cli->arena, slice_length(text) + 1, 1);
    if (!word)
        return cli_no_memory(cli);
    words->items[words->count++] = memcpy(word, text.start, slice_length(text));
    return STATUS_OK;
}

static enum status_code add_lines(struct cli *cli, struct file *file, struct words *words)
{
    struct lines lines;
    TRY(encoding_convert(file, &cli->status));
    enum status_code code = lines_open(file, true, &lines, &cli->status);
    for (struct slice line; code == STATUS_OK && !window_at_end(&lines.window);)
        if ((code = lines_next(&lines, &line, &cli->status)) == STATUS_OK)
            code = add_word(cli, words, line);
    window_close(&lines.window);
    return code;
}

static enum status_code add_typed(struct cli *cli, const char *text, struct words *words)
{
    const char separator = text[strspn(text, ",")] ? ',' : '\0';
    for (const char *end; *text; text = end + (*end != '\0'))
        TRY(add_word(cli, words, (struct slice){text, end = strchrnul(text, separator)}));
    return STATUS_OK;
}

static enum status_code add_source(struct cli *cli, const char *source, struct words *words)
{
    if (!is_file(source))
        return add_typed(cli, source, words);
    struct file file;
    enum status_code code = numbers_open(source, &file, &cli->status);
    if (code == STATUS_OK)
        code = add_lines(cli, &file, words);
    file_close(&file);
    return code;
}

static enum status_code keep_ids(struct cli *cli, const char *table, const struct words *words,
                                 const struct hotrow_labels_result *result,
                                 struct hotrow_tensor *ids)
{
    int64_t *data = arena_alloc(&cli->arena, words->count, sizeof *data);
    if (!data)
        return cli_no_memory(cli);
    for (size_t i = 0; i < words->count; i++) {
        data[i] = i < result->ids.shape[0] ? ((const int64_t *)result->ids.data)[i] : -1;
        if (data[i] == -1) {
            cli->call_code = HOTROW_NOT_FOUND;
            return status_fail(&cli->status, STATUS_NOT_FOUND,
                               "table \"%s\" has no word \"%.100s\"", table, words->items[i]);
        }
    }
    *ids = hotrow_vector(HOTROW_INT64, data, words->count);
    if (strcmp(table, cli->table) == 0)
        cli->word_generation = result->generation;
    return STATUS_OK;
}

static bool met_string_keys(const struct cli *cli)
{
    return cli->call_code == HOTROW_BAD_REQUEST &&
           strstr(cli->status.message, NAME_HAS_STRING_KEYS);
}

static enum status_code keep_keys(struct cli *cli, const struct words *words,
                                  struct hotrow_tensor *ids)
{
    const char **keys = arena_alloc(&cli->arena, words->count, sizeof *keys);
    cli->call_code = HOTROW_OK;
    if (!keys)
        return cli_no_memory(cli);
    *ids = hotrow_strings(memcpy(keys, words->items, words->count * sizeof *keys), words->count);
    return STATUS_OK;
}

/* `*has_words` tells a word that is not there from a table that has none. */
static enum status_code translate(struct cli *cli, const char *table, const struct words *words,
                                  bool are_numbers, struct hotrow_tensor *ids, bool *has_words)
{
    if (words->count == 0)
        return cli_refuse(cli, "there are no words");
    const struct hotrow_labels_args args = {
        .table = table,
        .if_generation = strcmp(table, cli->table) == 0 ? cli->word_generation : 0,
        .names = words->items,
        .name_count = words->count};
    struct hotrow_reply *reply;
    TRY(cli_begin_call(cli));
    enum status_code code = cli_end_call(cli, hotrow_labels(cli->client, &args, &reply));
    *has_words = code == STATUS_OK || met_string_keys(cli);
    if (code != STATUS_OK)
        return *has_words ? keep_keys(cli, words, ids) : code;
    if (!are_numbers)
        code = keep_ids(cli, table, words, reply->labels, ids);
    hotrow_reply_free(reply);
    return code;
}

/* Of a source that is no list of numbers. A SKU may start with a digit, but an exponent is no word.
 */
static bool looks_like_word(const char *source)
{
    if (is_file(source) || strchr("+-[({\"'", source[0]))
        return false;
    bool has_letter = !isdigit((unsigned char)source[0]);
    for (const char *at = source; *at; at++)
        has_letter |= isalpha((unsigned char)*at) && !strchr("eExX", *at);
    return has_letter;
}

static enum status_code point_to_words(struct cli *cli, enum status_code code)
{
    const struct status cause = cli->status;
    if (code == STATUS_OK)
        return code;
    return status_fail(&cli->status, code, "%.400s (words and keys may need --words)",
                       cause.message);
}

enum status_code words_read(struct cli *cli, const char *table, const char *const *sources,
                            size_t count, enum status_code numbers_code, struct hotrow_tensor *ids)
{
    const bool asked = cli->line.values[OPTION_WORDS] != NULL;
    const bool are_numbers = !asked && numbers_code == STATUS_OK;
    cli->ids_from_file |= is_file(sources[0]);
    if (!asked && !cli->keys_expected && (are_numbers || !looks_like_word(sources[0])))
        return point_to_words(cli, numbers_code);
    const struct status as_numbers = cli->status;
    struct words words = {0};
    bool has_words = false;
    enum status_code code = STATUS_OK;
    for (size_t i = 0; i < count && code == STATUS_OK; i++)
        code = add_source(cli, sources[i], &words);
    if (code == STATUS_OK)
        code = translate(cli, table, &words, are_numbers, ids, &has_words);
    free(words.items);
    if (asked || has_words ||
        (code != STATUS_OK && cli->call_code != HOTROW_OK && cli->call_code != HOTROW_BAD_REQUEST))
        return code;
    cli->status = as_numbers;
    cli->call_code = HOTROW_OK;
    return numbers_code;
}

bool words_try_as_keys(struct cli *cli)
{
    if (!met_string_keys(cli) || cli->keys_expected)
        return false;
    if (cli->input_taken || cli->ids_from_file) { /* A pipe cannot be read again. */
        status_prefix(&cli->status, "give --words to send numbers as keys: ");
        return false;
    }
    cli->keys_expected = true;
    cli->call_code = HOTROW_OK;
    return true;
}

static bool words_in_use(const struct cli *cli)
{
    return cli->word_generation != 0 || cli->line.values[OPTION_WORDS];
}

/* The time that a command reports is that of its own request. */
enum status_code words_name(struct cli *cli, const struct hotrow_tensor *ids)
{
    if (ids->dtype == HOTROW_STRING) {
        cli->words = ids->data;
        cli->word_count = ids->shape[0];
        return STATUS_OK;
    }
    if (!words_in_use(cli))
        return STATUS_OK;
    const uint64_t elapsed_ns = cli->elapsed_ns;
    const struct hotrow_labels_args args = {
        .table = cli->table,
        .if_generation = cli->word_generation,
        .ids = hotrow_vector(ids->dtype, ids->data,
                             ids->shape[0] * (ids->rank == 2 ? ids->shape[1] : 1))};
    TRY(cli_end_call(cli, hotrow_labels(cli->client, &args, &cli->names)));
    cli->elapsed_ns = elapsed_ns;
    cli->words = cli->names->labels->names;
    cli->word_count = cli->names->labels->name_count;
    return STATUS_OK;
}

const char *words_at(const struct cli *cli, uint64_t index)
{
    return index < cli->word_count && cli->words[index] ? cli->words[index] : "";
}
