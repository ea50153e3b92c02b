#include "common/formats/text/cells.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

static const char *const missing_words[] = {"",     "NA",   "N/A", "#N/A", "null",
                                            "None", "<NA>", "\\N", "nan",  NULL};
static const char *const empty_set_words[] = {"set()", NULL}; /* as Python prints it */
static const char *const true_words[] = {"true", NULL};
static const char *const false_words[] = {"false", NULL};

/* One attribute's arrays, with room for all that its cells can hold. */
struct filling {
    enum attribute_type type;
    char mark;
    uint64_t count; /* of numbers or strings so far */
    uint64_t *strings;
    void *data;
    struct status *status;
};

static enum status_code refuse(const struct filling *self, struct slice text, const char *fault)
{
    return status_fail(self->status, STATUS_BAD_FILE, "\"%s\" %s",
                       field_excerpt((struct field){text, false}).text, fault);
}

static enum status_code add_integer(struct filling *self, struct slice text)
{
    const struct field field = {text, false};
    int64_t *value = (int64_t *)self->data + self->count++;
    *value = field_is_one_of(field, true_words);
    if (*value || field_is_one_of(field, false_words))
        return STATUS_OK;
    TRY(text_field_integer(field, value, self->status));
    return *value < 0 && !slice_holds(text, "-") ? refuse(self, text, "is 2^63 or more")
                                                 : STATUS_OK;
}

static void add_string(struct filling *self, const char *text, size_t bytes)
{
    memcpy((char *)self->data + self->strings[self->count], text, bytes);
    self->strings[self->count + 1] = self->strings[self->count] + bytes;
    self->count++;
}

/* With its quotes. Escapes never make it longer. */
static enum status_code add_quoted(struct filling *self, struct slice text)
{
    if (!slice_holds(text, "\\")) {
        add_string(self, text.start + 1, slice_length(text) - 2);
        return STATUS_OK;
    }
    json_t *string =
        json_loadb(text.start, slice_length(text), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!string)
        return refuse(self, text, "has a backslash, so it must be a string of JSON");
    add_string(self, json_string_value(string), json_string_length(string));
    json_decref(string);
    return STATUS_OK;
}

/* Takes the member that starts `rest`. One that opens a quote and does not close it is empty. */
static struct slice next_member(struct slice *rest, const char *separators)
{
    const char quote = (char)(*rest->start == '"' || *rest->start == '\'' ? *rest->start : '\0');
    const char *end = rest->start + (quote != '\0');
    while (end < rest->end && (quote ? *end != quote : !strchr(separators, *end)))
        end += quote && *end == '\\' && end + 1 < rest->end ? 2 : 1;
    if (quote && end == rest->end)
        return (struct slice){0};
    const struct slice member = {rest->start, end + (quote != '\0')};
    rest->start = member.end;
    return slice_trim(member);
}

static enum status_code add_set(struct filling *self, struct slice cell)
{
    const bool enclosed = field_is_enclosed((struct field){cell, false});
    const char *separators = self->type == ATTRIBUTE_INT_SET ? ",;| \t" : enclosed ? "," : ",;|";
    struct slice rest = {cell.start + enclosed, cell.end - enclosed};
    if (field_is_one_of((struct field){cell, false}, empty_set_words))
        return STATUS_OK;
    for (rest = slice_trim(rest); rest.start < rest.end; rest = slice_trim(rest)) {
        if (strchr(separators, *rest.start)) {
            rest.start++;
            continue;
        }
        const struct slice member = next_member(&rest, separators);
        if (!member.start)
            return refuse(self, cell, "has a quote that is not closed");
        if (self->type == ATTRIBUTE_INT_SET)
            TRY(add_integer(self, member));
        else if (*member.start == '"' || *member.start == '\'')
            TRY(add_quoted(self, member));
        else
            add_string(self, member.start, slice_length(member));
    }
    return STATUS_OK;
}

/* "NA" is a country, so only an empty cell has no string. */
static bool is_absent(enum attribute_type type, struct slice cell)
{
    return attribute_has_strings(type)
               ? slice_length(cell) == 0
               : field_is_one_of((struct field){cell, false}, missing_words);
}

static enum status_code add_cell(struct filling *self, struct slice cell, uint8_t *present)
{
    *present = !is_absent(self->type, cell);
    if (attribute_is_set(self->type))
        return *present ? add_set(self, cell) : STATUS_OK;
    if (self->type == ATTRIBUTE_STRING) {
        add_string(self, cell.start, slice_length(cell));
        return STATUS_OK;
    }
    if (*present && self->type == ATTRIBUTE_INT)
        return add_integer(self, cell);
    float real = 0;
    if (*present)
        TRY(text_field_real((struct field){cell, false}, self->mark, &real, self->status));
    *present &= !isnan(real);
    if (*present)
        ((float *)self->data)[self->count] = real;
    self->count++;
    return STATUS_OK;
}

/* The rows that are being read. Their cells go by attribute, and then by row. */
struct block {
    const struct dialect *dialect;
    uint64_t count;
    uint64_t *lines;
    struct slice *cells;
    struct arena *arena;
};

static enum status_code fill(const struct block *block, const struct attribute *attribute,
                             struct attribute_values *values, struct status *status)
{
    const struct slice *cells = block->cells + values->number * block->count;
    uint64_t bytes = 0;
    for (uint64_t row = 0; row < block->count; row++)
        bytes += slice_length(cells[row]);
    const uint64_t items = block->count + (attribute_is_set(values->type) ? bytes / 2 : 0);
    uint8_t *present = arena_alloc(block->arena, block->count, 1);
    uint64_t *members = arena_zeroed(block->arena, block->count + 1, sizeof *members);
    struct filling self = {.type = values->type, .mark = block->dialect->mark, .status = status};
    self.strings = arena_zeroed(block->arena, items + 1, sizeof *self.strings);
    self.data =
        attribute_has_strings(self.type) ? arena_alloc(block->arena, bytes, 1) : self.strings;
    if (!present || !members || !self.strings || !self.data)
        return file_fail(ENOMEM, status);
    for (uint64_t row = 0; row < block->count; row++) {
        if (add_cell(&self, cells[row], &present[row]) != STATUS_OK)
            return status_prefix(status, "line %" PRIu64 ": attribute \"%s\": ", block->lines[row],
                                 attribute->name);
        members[row + 1] = self.count;
    }
    *values = (struct attribute_values){values->number, values->type, present,
                                        members,        self.strings, self.data};
    return STATUS_OK;
}

/* The copy has no doubled quotes, and a zero after it. Its start is NULL without memory. */
static struct slice copy_cell(struct field field, struct arena *arena)
{
    char *start = arena_zeroed(arena, slice_length(field.text) + 1, 1);
    char *end = start;
    for (const char *at = field.text.start; start && at < field.text.end;
         at += field.quoted && *at == '"' ? 2 : 1)
        *end++ = *at;
    return (struct slice){start, end};
}

/* A line that is too short is refused when its row is read. */
static enum status_code take_cells(const struct block *block, uint32_t attributes, uint64_t row,
                                   struct slice line, struct status *status)
{
    const struct dialect *dialect = block->dialect;
    struct fields fields = fields_of(line, dialect->delimiter);
    struct field field;
    for (uint32_t i = 0; i < attributes; i++)
        block->cells[i * block->count + row] = (struct slice){line.start, line.start};
    for (size_t column = 0, taken = 0; taken < attributes && fields_next(&fields, &field);
         column++) {
        for (uint32_t i = 0; i < attributes && dialect->purposes[column] == COLUMN_ATTRIBUTE; i++) {
            if (dialect->attribute_columns[i] != column)
                continue;
            struct slice *cell = &block->cells[i * block->count + row];
            *cell = copy_cell(field, block->arena);
            if (!cell->start)
                return file_fail(ENOMEM, status);
            taken++;
        }
    }
    return STATUS_OK;
}

enum status_code cells_read(struct text_cursor *cursor, const struct schema *schema, uint64_t count,
                            struct arena *arena, struct attribute_values *values,
                            struct status *status)
{
    const struct block block = {
        cursor->dialect, count, arena_alloc(arena, count, sizeof *block.lines),
        arena_alloc(arena, count * schema->count, sizeof *block.cells), arena};
    if (!block.lines || !block.cells)
        return file_fail(ENOMEM, status);
    for (uint64_t row = 0; row < count; row++) {
        struct slice line;
        TRY(text_cursor_next(cursor, &line, status));
        block.lines[row] = cursor->lines.number;
        TRY(take_cells(&block, schema->count, row, line, status));
    }
    for (uint32_t i = 0; i < schema->count; i++)
        TRY(fill(&block, &schema->items[i], &values[i], status));
    return STATUS_OK;
}
