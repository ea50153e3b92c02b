#include "common/formats/text/keys.h"

#include <string.h>

#include "common/formats/text/encoding.h"
#include "common/formats/text/row.h"

struct key_column {
    char delimiter;
    int64_t number; /* from 1 */
    bool by_name;
};

static enum status_code find_column(struct slice line, const char *id_column,
                                    struct key_column *column, struct status *status)
{
    const struct field wanted = {{id_column, strchr(id_column, '\0')}, false};
    for (const char *each = "\t;|,"; *each && column->delimiter == DELIMITER_NONE; each++)
        if (memchr(line.start, *each, slice_length(line)))
            column->delimiter = *each;
    if (!field_integer(wanted, &column->number) && column->number > 0)
        return STATUS_OK;
    column->by_name = true;
    column->number = 1;
    struct field field;
    for (struct fields fields = fields_of(line, column->delimiter); fields_next(&fields, &field);
         column->number++)
        if (field_equals(field, wanted.text))
            return STATUS_OK;
    return status_fail(status, STATUS_NOT_FOUND, "id_column is \"%s\", but no column has that name",
                       field_excerpt(wanted).text);
}

static enum status_code find_key(struct slice line, struct key_column column, struct field *key,
                                 struct status *status)
{
    struct fields fields = fields_of(line, column.delimiter);
    for (int64_t number = 1; fields_next(&fields, key); number++)
        if (number == column.number && (key->quoted || slice_length(key->text) > 0))
            return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE, "it has no key");
}

static void drop_header(struct layout *layout)
{
    struct labels *labels = &layout->labels;
    const size_t bytes = strlen(labels->text) + 1;
    labels->bytes -= bytes;
    memmove(labels->text, labels->text + bytes, labels->bytes);
    layout->ids.rows--;
}

static enum status_code read_keys(struct lines *lines, const char *id_column, struct layout *layout,
                                  struct status *status)
{
    struct key_column column = {DELIMITER_NONE, 1, false};
    bool like_header = false;
    while (!window_at_end(&lines->window)) {
        const uint64_t offset = lines->window.offset;
        struct slice line;
        struct field key;
        TRY(lines_next_whole(lines, &line, status));
        if (slice_length(slice_trim(line)) == 0)
            continue;
        if (layout->ids.rows == 0 && id_column)
            TRY(find_column(line, id_column, &column, status));
        TRY(find_key(line, column, &key, status));
        TRY(text_field_label(key, offset, &layout->labels, status));
        like_header |= layout->ids.rows++ == 0 && columns_names_key(key);
    }
    if (column.by_name || (like_header && layout->ids.rows == layout->rows.rows + 1))
        drop_header(layout);
    return STATUS_OK;
}

enum status_code text_keys_read(struct file *file, const char *id_column, struct layout *layout,
                                struct status *status)
{
    struct lines lines;
    TRY(encoding_convert(file, status));
    TRY(lines_open(file, false, &lines, status));
    const enum status_code code = read_keys(&lines, id_column, layout, status);
    window_close(&lines.window);
    return code == STATUS_OK ? code : lines_blame(&lines, status);
}
