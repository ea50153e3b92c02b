/* Takes the first lines, finds the delimiter and the width that most of them have, and passes over
 * what stands above the rows. A line that may be a damaged row is never passed over. */
#include "common/formats/text/dialect.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/arena.h"
#include "common/formats/text/encoding.h"
#include "common/formats/text/unwrap.h"
#include "protocol/limits.h"

enum {
    SAMPLE_BYTES = 1 << 18,
    LEAST_SAMPLE_LINES = 8,
    LIST_SAMPLE_BYTES = 1024,
    MOST_COLUMNS = 4 * LIMIT_DIM,
    LIKELY_COUNT = 3, /* above fractions, 1, 2, 3 may be no row */
    SURE_COUNT = 4,   /* among fractions, 0, 1, 2, 3 is no row */
};

/* What a line holds, under some delimiter. */
struct shape {
    size_t width;
    size_t used; /* without the empty fields at its end */
    size_t kinds[FIELD_KIND_COUNT];
    size_t numbers;  /* and vectors */
    size_t counting; /* integers that run 0, 1, 2, or 1, 2, 3 */
    bool from_one;
    enum field_kind first;
    bool first_enclosed;
    bool varies;       /* not all fields are the same, as marks of missing values are */
    bool stray_vector; /* a bare one before the last field, so the delimiter is another */
};

struct survey {
    struct sample_line lines[SAMPLE_LINES];
    struct shape shapes[SAMPLE_LINES];
    size_t count;
    struct sample_line start; /* the first line that the caller does not put above the rows */
    bool only_values;
    struct arena arena;
};

/* As in "7,0.5|1.5", where the comma parts a key from the vector that this delimiter is inside. */
static bool ends_in_value(struct field field)
{
    const char *comma = memrchr(field.text.start, ',', slice_length(field.text));
    return comma && !field_is_enclosed(field) &&
           field_kind((struct field){{comma + 1, field.text.end}, false}) == FIELD_REAL;
}

static struct shape shape_of(struct slice line, char delimiter)
{
    struct shape shape = {0};
    struct field field;
    struct field first = {line, false};
    bool bare_vector = false;
    for (struct fields fields = fields_of(line, delimiter); fields_next(&fields, &field);) {
        const enum field_kind kind = field_kind(field);
        int64_t integer;
        if (shape.width++ == 0) {
            first = field;
            shape.first = kind;
            shape.first_enclosed = field_is_enclosed(field);
        }
        shape.kinds[kind]++;
        shape.varies |= !field_equals(field, first.text);
        shape.used = kind == FIELD_EMPTY ? shape.used : shape.width;
        shape.numbers += kind >= FIELD_INTEGER && kind <= FIELD_VECTOR;
        if (kind == FIELD_INTEGER && !field_integer(field, &integer)) {
            shape.from_one |= shape.numbers == 1 && integer == 1;
            shape.counting += integer == (int64_t)shape.counting + shape.from_one;
        }
        shape.stray_vector |= bare_vector && delimiter == ',';
        bare_vector = kind == FIELD_VECTOR && !field_is_enclosed(field);
    }
    shape.stray_vector |= (delimiter == '|' || delimiter == ';') && shape.kinds[FIELD_REAL] > 0 &&
                          ends_in_value(first);
    return shape;
}

/* Of the lines that the caller says are above the rows, only the last is kept. A long list loses
 * its middle. */
static enum status_code take_lines(struct lines *lines, struct dialect_hints hints,
                                   struct survey *survey, struct status *status)
{
    size_t bytes = 0;
    while (!window_at_end(&lines->window) && survey->count < SAMPLE_LINES &&
           (bytes < SAMPLE_BYTES || survey->count < LEAST_SAMPLE_LINES)) {
        const uint64_t offset = lines->window.offset;
        struct slice line;
        TRY(lines_next(lines, &line, status));
        if (lines->number == hints.options->header_lines.value + 1 && !survey->start.number)
            survey->start = (struct sample_line){.number = lines->number, .offset = offset};
        const size_t length =
            min_u64(slice_length(line), hints.list ? LIST_SAMPLE_BYTES : SIZE_MAX);
        if (memchr(line.start, '\0', length))
            return status_fail(status, STATUS_BAD_FILE,
                               "line %" PRIu64 ": a NUL byte; this is not text", lines->number);
        if (lines->number < hints.options->header_lines.value ||
            strspn(line.start, " \t,;\"") >= length)
            continue;
        char *copy = arena_zeroed(&survey->arena, length + 1, 1);
        if (!copy)
            return file_fail(ENOMEM, status);
        memcpy(mempcpy(copy, line.start, length / 2), line.end - (length + 1) / 2,
               (length + 1) / 2);
        survey->lines[survey->count++] = (struct sample_line){
            {copy, copy + length}, lines->number, offset, lines->window.offset};
        bytes += length;
    }
    return STATUS_OK;
}

/* Gives the lines their shapes, and counts those that look like rows. */
static size_t try_delimiter(struct survey *survey, char delimiter)
{
    size_t rows = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct shape shape = shape_of(survey->lines[i].text, delimiter);
        survey->shapes[i] = shape;
        if (delimiter == DELIMITER_NONE)
            rows += shape.first == FIELD_VECTOR && shape.first_enclosed;
        else
            rows += shape.numbers > 0 && shape.width > 1 && !shape.stray_vector;
    }
    return rows;
}

/* The first that suits most of the lines that any suits. A comma may be a decimal one, and blanks
 * may lie inside a field, so those come last. */
static char choose_delimiter(struct survey *survey)
{
    static const char delimiters[] = {'\t', ';', '|', ',', DELIMITER_NONE, DELIMITER_BLANKS};
    size_t rows[sizeof delimiters];
    size_t most = 0;
    for (size_t i = 0; i < sizeof delimiters; i++) {
        rows[i] = try_delimiter(survey, delimiters[i]);
        if (rows[i] * 2 > survey->count)
            return delimiters[i];
        most = max_u64(most, rows[i]);
    }
    for (size_t i = 0; i < sizeof delimiters; i++)
        if (rows[i] > 0 && (rows[i] * 2 > most || delimiters[i] == DELIMITER_BLANKS))
            return delimiters[i];
    return DELIMITER_NONE;
}

/* word2vec and fastText start with the rows and the dim. */
static bool take_promise(const struct survey *survey, struct dialect *dialect)
{
    const struct shape first = shape_of(survey->lines[0].text, DELIMITER_BLANKS);
    const struct shape *next = &survey->shapes[1];
    if (survey->count < 2 || first.width != 2 || first.kinds[FIELD_INTEGER] != 2 ||
        (next->width == 2 && next->numbers == 2))
        return false;
    struct fields fields = fields_of(survey->lines[0].text, DELIMITER_BLANKS);
    struct field field;
    int64_t counts[2] = {0};
    for (size_t i = 0; i < 2; i++)
        if (!fields_next(&fields, &field) || field_integer(field, &counts[i]) || counts[i] < 0)
            return false;
    if (next->width == 2 && counts[1] != 1 && next->kinds[FIELD_VECTOR] == 0)
        return false;
    dialect->promised_rows = (struct optional){true, (uint64_t)counts[0]};
    dialect->promised_dim = (uint64_t)counts[1];
    return true;
}

static size_t fractions_of(const struct shape *shape)
{
    return shape->numbers - shape->kinds[FIELD_INTEGER];
}

/* A line with the commonest width, among those with numbers; NULL if there is none. */
static const struct shape *usual_shape(const struct survey *survey, size_t from)
{
    const struct shape *usual = NULL;
    size_t most = 0;
    for (size_t i = from; i < survey->count; i++) {
        const struct shape *shape = &survey->shapes[i];
        size_t votes = 0;
        for (size_t j = from; j < survey->count && shape->numbers > 0; j++)
            if (survey->shapes[j].numbers > 0 && survey->shapes[j].width == shape->width)
                votes += survey->shapes[j].numbers > survey->shapes[j].kinds[FIELD_TEXT] ? 3 : 2;
        if (votes > most ||
            (usual && shape->width == usual->width && shape->numbers > usual->numbers)) {
            usual = shape;
            most = votes;
        }
    }
    return usual;
}

/* Where many words are phrases, the usual width is not that of one word and its values. */
static const struct shape *promised_shape(const struct survey *survey,
                                          const struct dialect *dialect)
{
    for (size_t i = 1; dialect->promised_rows.given && i < survey->count; i++)
        if (survey->shapes[i].width == dialect->promised_dim + 1 &&
            dialect->delimiter == DELIMITER_BLANKS && survey->shapes[i].first == FIELD_TEXT &&
            survey->shapes[i].numbers == dialect->promised_dim)
            return &survey->shapes[i];
    return NULL;
}

static bool names_columns(const struct shape *shape, const struct shape *usual)
{
    return shape->used >= usual->used && shape->used <= usual->width &&
           shape->kinds[FIELD_TEXT] + shape->numbers + 1 >=
               usual->width - usual->kinds[FIELD_EMPTY];
}

static bool is_heading(const struct sample_line *line, const struct shape *shape,
                       const struct shape *usual)
{
    if (shape->numbers == 0 && shape->kinds[FIELD_FLAWED] == 0)
        return usual->used > 1 ? shape->varies || shape->width != usual->width
                               : !strchr("0123456789+-", *line->text.start);
    if (*line->text.start == '#' && shape->kinds[FIELD_TEXT] > usual->kinds[FIELD_TEXT])
        return true;
    return shape->first == FIELD_TEXT && shape->kinds[FIELD_TEXT] > usual->kinds[FIELD_TEXT] &&
           shape->kinds[FIELD_TEXT] > shape->numbers &&
           ((fractions_of(shape) == 0 && shape->numbers < usual->numbers) ||
            (usual->kinds[FIELD_TEXT] == 0 && shape->width != usual->width));
}

/* A data frame without names heads its columns 0, 1, 2, and R heads them 1, 2, 3. Those from 1, and
 * any between blanks, are likelier to be typed rows, so it takes fractions below to doubt them.
 * So it does where no argument could settle the doubt. */
static enum status_code is_counting_header(const struct survey *survey, size_t at, bool blanks,
                                           bool *header, struct status *status)
{
    const struct shape *shape = &survey->shapes[at];
    const struct shape *next = shape + 1;
    *header = shape->counting >= 2 && shape->counting == shape->numbers && at + 1 < survey->count;
    if (!*header)
        return STATUS_OK;
    const bool fractions = fractions_of(next) > 0;
    const bool usual = !blanks && !shape->from_one;
    const bool heads_key = shape->numbers < next->numbers ||
                           (shape->first == FIELD_EMPTY && next->first != FIELD_EMPTY);
    if (heads_key && (usual || (shape->width == next->width && shape->counting >= LIKELY_COUNT)))
        return STATUS_OK;
    *header = usual && fractions && shape->counting >= SURE_COUNT;
    if (*header ||
        !((usual && !survey->only_values) || (fractions && shape->counting >= LIKELY_COUNT)))
        return STATUS_OK;
    const uint64_t line = survey->lines[at].number;
    return status_fail(
        status, STATUS_BAD_FILE,
        "line %" PRIu64 " counts from %d, so it may be a header or a row; remove it, "
        "write it with decimal points, or in load set header_lines to %" PRIu64 " or %" PRIu64,
        line, shape->from_one, line, line - 1);
}

static bool starts_with_words(const struct survey *survey)
{
    size_t words = 0;
    for (size_t i = 0; i < survey->count; i++)
        words += survey->shapes[i].first == FIELD_TEXT && survey->shapes[i].numbers > 0;
    return 2 * words >= survey->count;
}

/* The usual shape may be that of a word like "1999". Beside that, "#" would pass for a comment. */
static bool is_word_and_values(const struct shape *shape, const struct shape *usual)
{
    return shape->width == usual->width && shape->kinds[FIELD_TEXT] == 1 && fractions_of(shape) > 0;
}

/* Moves `first` to the first row. Below the names, a lone word is a row that has lost its values.
 */
static enum status_code pass_headings(const struct survey *survey, const struct shape *usual,
                                      bool blanks, size_t *first, struct status *status)
{
    const bool words = starts_with_words(survey);
    bool named = false;
    for (; &survey->shapes[*first] != usual; ++*first) {
        const struct shape *shape = &survey->shapes[*first];
        const bool names = names_columns(shape, usual);
        if (!is_heading(&survey->lines[*first], shape, usual) || (named && !names && !blanks) ||
            (words && is_word_and_values(shape, usual)))
            break;
        named = names;
    }
    bool header = false;
    if (!named || blanks)
        TRY(is_counting_header(survey, *first, blanks, &header, status));
    *first += header;
    return STATUS_OK;
}

static bool has_letters(const char *text)
{
    while (*text && isascii(*text) && !isalpha((unsigned char)*text))
        text++;
    return *text != '\0';
}

/* Numbers with an unknown delimiter are quoted. Other text may be anything, and private. */
static enum status_code refuse_rowless(const struct survey *survey, struct status *status)
{
    static const char fault[] =
        "it is text, but has no row of numbers between commas, semicolons, tabs or spaces";
    if (survey->count == 0)
        return status_fail(status, STATUS_BAD_FILE, "it has no rows");
    const struct sample_line *last = &survey->lines[survey->count - 1];
    const struct field line = {last->text, false};
    if (has_letters(field_excerpt(line).text))
        return status_fail(status, STATUS_BAD_FILE, "%s, up to line %" PRIu64, fault, last->number);
    return status_fail(status, STATUS_BAD_FILE, "%s: line %" PRIu64 " starts \"%s\"", fault,
                       last->number, field_excerpt(line).text);
}

static enum status_code keep_names(struct slice names, struct dialect *dialect,
                                   struct status *status)
{
    dialect->names = strndup(names.start, slice_length(names));
    if (!dialect->names)
        return file_fail(ENOMEM, status);
    dialect->names_bytes = strlen(dialect->names);
    return STATUS_OK;
}

static enum status_code check_width(size_t width, struct status *status)
{
    if (width <= MOST_COLUMNS)
        return STATUS_OK;
    return status_fail(status, STATUS_TOO_LARGE, "it has %zu columns, and the limit on dim is %d",
                       width, LIMIT_DIM);
}

static bool names_an_attribute(struct slice line, char delimiter, const struct schema *schema)
{
    struct field field;
    line.start += *line.start == '#';
    for (struct fields fields = fields_of(line, delimiter); fields_next(&fields, &field);)
        for (uint32_t i = 0; i < schema->count && slice_length(field.text) < slice_length(line);
             i++)
            if (field_is_one_of(field, (const char *const[]){schema->items[i].name, NULL}))
                return true;
    return false;
}

/* Attributes may hold any text, which would mislead the guesses. But their names show the header,
 * and with it the delimiter and the width. */
static enum status_code follow_header(const struct survey *survey, struct dialect_hints hints,
                                      struct dialect *dialect, struct status *status)
{
    const char *delimiters = hints.delimiter ? (const char[]){hints.delimiter, '\0'} : "\t;|,";
    for (const struct sample_line *line = survey->lines; line + 1 < survey->lines + survey->count;
         line++) {
        for (const char *delimiter = delimiters; *delimiter; delimiter++) {
            if (!names_an_attribute(line->text, *delimiter, hints.schema))
                continue;
            dialect->delimiter = *delimiter;
            dialect->width = shape_of(line->text, *delimiter).width;
            dialect->offset = dialect->rows_offset = line->end;
            dialect->line = line->number + 1;
            TRY(check_width(dialect->width, status));
            TRY(keep_names(line->text, dialect, status));
            const size_t rows = (size_t)(survey->lines + survey->count - line) - 1;
            return columns_assign((struct sample){line, line + 1, rows}, hints, dialect, status);
        }
    }
    return status_fail(status, STATUS_BAD_FILE,
                       "attribute \"%s\" needs a column of that name, in a header with commas, "
                       "semicolons, tabs or | above the rows",
                       hints.schema->items[0].name);
}

static enum status_code read_survey(struct survey *survey, struct dialect_hints hints,
                                    struct dialect *dialect, struct status *status)
{
    const struct optional above = hints.options->header_lines;
    if (survey->count == 0)
        return hints.only_values ? STATUS_OK : refuse_rowless(survey, status);
    dialect->delimiter = (char)(hints.delimiter ? hints.delimiter : choose_delimiter(survey));
    try_delimiter(survey, dialect->delimiter);
    const bool blanks = dialect->delimiter == DELIMITER_BLANKS;
    size_t first = above.given ? survey->lines[0].number <= above.value
                               : !hints.list && take_promise(survey, dialect);
    const struct shape *usual = promised_shape(survey, dialect);
    usual = usual ? usual : usual_shape(survey, first);
    if (!usual && hints.only_values) /* whose fault its reader will name */
        usual = &survey->shapes[first = 0];
    if (!usual && hints.only_ids)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has no numbers; if its ids are strings, set keys to string");
    if (!usual)
        return refuse_rowless(survey, status);
    TRY(check_width(usual->width, status));
    if (!above.given && !dialect->promised_rows.given)
        TRY(pass_headings(survey, usual, blanks, &first, status));
    const bool named = first > 0 && !dialect->promised_rows.given &&
                       names_columns(&survey->shapes[first - 1], usual);
    dialect->width = usual->width;
    /* Right below the names, or at the top, a line of empty fields may be the first row. */
    const struct sample_line *top = (first == 0 || above.given) && survey->start.number
                                        ? &survey->start
                                        : &survey->lines[first];
    dialect->rows_offset = named ? survey->lines[first - 1].end : survey->lines[first].offset;
    dialect->offset = named ? dialect->rows_offset : top->offset;
    dialect->line = named ? survey->lines[first - 1].number + 1 : top->number;
    hints.words |= dialect->promised_rows.given && dialect->promised_dim + 1 == usual->used;
    const struct sample sample = {named ? &survey->lines[first - 1] : NULL, &survey->lines[first],
                                  survey->count - first};
    if (named)
        TRY(keep_names(sample.names->text, dialect, status));
    return columns_assign(sample, hints, dialect, status);
}

bool dialect_rewrites(const struct file *file, struct dialect_hints hints)
{
    return !encoding_is_utf8(file) || (!hints.words && unwrap_is_needed(file));
}

enum status_code dialect_find(struct file *file, struct dialect_hints hints,
                              struct dialect *dialect, struct status *status)
{
    struct lines lines;
    struct survey survey = {.only_values = hints.only_values};
    TRY(encoding_convert(file, status));
    if (!hints.words && !hints.schema)
        TRY(unwrap_brackets(file, status));
    TRY(lines_open(file, hints.only_values, &lines, status));
    *dialect = (struct dialect){
        .newline = lines.newline, .offset = file->bytes, .any_length = hints.only_values};
    enum status_code code = take_lines(&lines, hints, &survey, status);
    window_close(&lines.window);
    if (code == STATUS_OK)
        code = hints.schema ? follow_header(&survey, hints, dialect, status)
                            : read_survey(&survey, hints, dialect, status);
    arena_clear(&survey.arena);
    return code;
}

void dialect_free(struct dialect *dialect)
{
    free(dialect->purposes);
    free(dialect->names);
}
