/* inih takes lines from next_line() and hands their keys to on_key(). Headings are read here, since
 * it cuts a section's name at 49 bytes and says nothing of a section without keys. So are the
 * comments after values, since it knows nothing of quotes. */
#include "daemon/config/config.h"

#include <ctype.h>
#include <fcntl.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/checksum.h"
#include "common/formats/text/encoding.h"

enum {
    MOST_FILE_BYTES = 4 << 20,
    MOST_LINE_BYTES = 64 << 10,
};

static const char blanks[] = " \t\r\v\f";

struct parser {
    const char *next;
    const char *end;
    const char *folder;
    unsigned line;
    struct options *options;
    struct configured_table *table;      /* of this section; NULL in [daemon] */
    unsigned table_lines[SETTINGS_MOST]; /* of each row's key, or 0 */
    struct status *status;
};

static bool spells(const char *key, const char *name)
{
    while (*key && (*key == *name || (strchr("-_", *key) && *name && strchr("-_", *name)))) {
        key++;
        name++;
    }
    return *key == *name;
}

static const struct setting *find(const struct setting *settings, const char *key)
{
    for (; settings->name; settings++)
        if (!settings->flag_only && spells(key, settings->name))
            return settings;
    return NULL;
}

static enum status_code refuse_key(const struct parser *parser, const char *key)
{
    if (find(parser->table ? daemon_settings : table_settings, key))
        return status_fail(parser->status, STATUS_BAD_REQUEST, " belongs under [%s]",
                           parser->table ? "daemon" : "table NAME");
    return status_fail(parser->status, STATUS_BAD_REQUEST, " is an unknown key");
}

static bool is_end_of_line(const char *rest)
{
    return strchr(";#", rest[strspn(rest, blanks)]) != NULL;
}

/* Drops the quotes and the comment, and returns the length of what is left. */
static size_t find_value(const char **text)
{
    const char *start = *text;
    const char *quote = *start == '"' ? strchr(start + 1, '"') : NULL;
    if (quote && is_end_of_line(quote + 1))
        return (size_t)(quote - ++*text);
    const char *end = start;
    while (!is_end_of_line(end)) {
        end += strspn(end, blanks);
        end += strcspn(end, blanks);
    }
    return (size_t)(end - start);
}

static enum status_code read_key(struct parser *parser, const char *key, const char *text)
{
    const struct setting *settings = parser->table ? table_settings : daemon_settings;
    const struct setting *setting = find(settings, key);
    struct status *status = parser->status;
    if (!setting)
        return refuse_key(parser, key);
    unsigned *line =
        (parser->table ? parser->table_lines : parser->options->lines) + (setting - settings);
    if (*line && !setting->repeatable)
        return status_fail(status, STATUS_BAD_REQUEST, " is set on line %u already", *line);
    *line = parser->line;
    const size_t length = find_value(&text);
    if (length == 0)
        return status_fail(status, STATUS_BAD_REQUEST, " needs a value");
    if (parser->table)
        parser->table->digest += checksum_bytes(text, length, (uint64_t)(setting - settings));
    char *target = parser->table ? (char *)&parser->table->load : (char *)parser->options;
    struct arena *arena = &parser->options->arena;
    const struct setting_value value = {setting, setting_copy(text, length, arena, status),
                                        parser->folder, target + setting->offset, arena};
    return value.text ? setting->read(&value, status) : status->code;
}

static int on_key(void *context, const char *section, const char *key, const char *text)
{
    (void)section;
    struct parser *parser = context;
    if (read_key(parser, key, text) != STATUS_OK)
        status_prefix(parser->status, "%.64s", *key ? key : "\"\"");
    return parser->status->code == STATUS_OK;
}

static enum status_code end_section(struct parser *parser)
{
    const struct configured_table *table = parser->table;
    parser->table = NULL;
    if (!table || table->load.file.path || table->load.options.remote)
        return STATUS_OK;
    parser->line = table->line;
    return status_fail(parser->status, STATUS_BAD_REQUEST, "[table %s] has no path",
                       table->load.table);
}

static enum status_code start_table(struct parser *parser, const char *text)
{
    struct options *options = parser->options;
    struct status *status = parser->status;
    const char *name = setting_copy(text, strlen(text), &options->arena, status);
    if (!name)
        return status->code;
    const struct configured_table *earlier = settings_find_table(&options->tables, name);
    if (earlier)
        return status_fail(status, STATUS_BAD_REQUEST, " is on line %u already", earlier->line);
    TRY(settings_add_table(&options->tables, name, &options->arena, &parser->table, status));
    parser->table->line = parser->line;
    memset(parser->table_lines, 0, sizeof parser->table_lines);
    return STATUS_OK;
}

/* `line` starts with [. */
static enum status_code read_heading(struct parser *parser, char *line)
{
    struct status *status = parser->status;
    TRY(end_section(parser));
    char *close = strchr(line, ']');
    if (!close || !is_end_of_line(close + 1))
        return status_fail(status, STATUS_BAD_REQUEST, "a heading must end with ]");
    while (isspace((unsigned char)close[-1]))
        close--;
    *close = '\0';
    const char *title = line + 1 + strspn(line + 1, blanks);
    if (strcmp(title, "daemon") == 0)
        return STATUS_OK;
    const size_t word = strcspn(title, blanks);
    if (word != strlen("table") || strncmp(title, "table", word) != 0 || !title[word])
        return status_fail(status, STATUS_BAD_REQUEST,
                           "a section must be [daemon] or [table NAME], not [%s]", title);
    if (start_table(parser, title + word + strspn(title + word, blanks)) != STATUS_OK)
        return status_prefix(status, "[%.300s]", title);
    return STATUS_OK;
}

static enum status_code read_line(struct parser *parser, char *line, size_t capacity)
{
    const char *start = parser->next;
    const char *newline = memchr(start, '\n', (size_t)(parser->end - start));
    const size_t length = (size_t)((newline ? newline : parser->end) - start);
    parser->next += length + (newline != NULL);
    parser->line++;
    if (memchr(start, '\0', length))
        return status_fail(parser->status, STATUS_BAD_REQUEST,
                           "the line has a zero byte; save the file as UTF-8");
    /* Or a comment would swallow the lines after it. */
    if (length > 0 && memchr(start, '\r', length - 1))
        return status_fail(parser->status, STATUS_BAD_REQUEST,
                           "the line has a carriage return inside; end lines with LF or CRLF");
    if (length >= capacity)
        return status_fail(parser->status, STATUS_BAD_REQUEST,
                           "the line has %zu bytes; the limit is %zu", length, capacity - 1);
    memcpy(line, start, length);
    line[length] = '\0';
    char *text = line + strspn(line, blanks);
    if (*text == '[') {
        TRY(read_heading(parser, text));
        line[0] = '\0';
    }
    return STATUS_OK;
}

static char *next_line(char *line, int capacity, void *context)
{
    struct parser *parser = context;
    const bool more = parser->next < parser->end;
    return more && read_line(parser, line, (size_t)capacity) == STATUS_OK ? line : NULL;
}

static void configure_inih(void)
{
    ini_max_line = MOST_LINE_BYTES + 1;
    ini_allow_bom = false;
    ini_allow_multiline = false;
    ini_allow_inline_comments = false;
    ini_stop_on_first_error = true;
}

static enum status_code parse(struct parser *parser)
{
    configure_inih();
    const int bad_line = ini_parse_stream(next_line, parser, on_key, parser);
    TRY(parser->status->code);
    if (bad_line)
        return status_fail(parser->status, STATUS_BAD_REQUEST,
                           "a line must be KEY = VALUE, a [section] or a comment");
    return end_section(parser);
}

enum status_code config_parse(const char *path, const char *text, size_t bytes,
                              struct options *options, struct status *status)
{
    struct parser parser = {.next = text + encoding_start(text, bytes),
                            .end = text + bytes,
                            .options = options,
                            .status = status};
    const char *slash = strrchr(path, '/');
    status->code = STATUS_OK;
    if (slash)
        parser.folder = setting_copy(path, (size_t)(slash - path), &options->arena, status);
    if (status->code != STATUS_OK || parse(&parser) != STATUS_OK)
        return status_prefix(status, "%s:%u: ", path, parser.line);
    return STATUS_OK;
}

static enum status_code read_whole(const char *path, char **text, size_t *bytes,
                                   struct status *status)
{
    struct file file;
    TRY(file_open(AT_FDCWD, path, true, &file, status));
    *bytes = file.bytes;
    *text = file.bytes <= MOST_FILE_BYTES ? malloc(file.bytes + 1) : NULL;
    const enum status_code code =
        *text ? file_read(&file, 0, file.bytes, *text, status)
              : status_fail(status, STATUS_TOO_LARGE,
                            "it has %zu bytes, too many for a configuration", *bytes);
    file_close(&file);
    return code;
}

enum status_code config_read(const char *path, struct options *options, struct status *status)
{
    char *text = NULL;
    size_t bytes;
    const enum status_code code = read_whole(path, &text, &bytes, status) == STATUS_OK
                                      ? config_parse(path, text, bytes, options, status)
                                      : status_prefix(status, "%s: ", path);
    free(text);
    return code;
}
