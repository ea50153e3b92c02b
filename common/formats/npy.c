/* NumPy's .npy: a signature, a version, the header's length, the header, then the values.
 * The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "common/formats/npy.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/utf8.h>

enum {
    VERSION_OFFSET = 6,
    LENGTH_OFFSET = 8,
    MOST_HEADER_BYTES = 1 << 20,
    MOST_STRING_CHARACTERS = 4096,
};

enum key {
    KEY_DESCR = 1,
    KEY_ORDER = 2,
    KEY_SHAPE = 4,
    KEY_ALL = 7,
};

struct header {
    unsigned keys;
    char descr[NPY_WORD_BYTES];
    bool fortran_order;
    unsigned rank;
    uint64_t shape[2];
};

static bool recognise(const char *head, uint64_t file_bytes)
{
    (void)file_bytes;
    return memcmp(head, "\x93NUMPY", VERSION_OFFSET) == 0;
}

static void skip_spaces(const char **text)
{
    *text += strspn(*text, " \t\r\n");
}

/* Each `take` moves past what it accepts. */
static bool take(const char **text, const char *word)
{
    skip_spaces(text);
    if (strncmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    return true;
}

static bool take_string(const char **text, char word[NPY_WORD_BYTES])
{
    if (!take(text, "'") && !take(text, "\""))
        return false;
    const char quote = (*text)[-1];
    size_t length = 0;
    while (**text != quote && **text >= ' ' && **text <= '~' && length < NPY_WORD_BYTES - 1)
        word[length++] = *(*text)++;
    word[length] = '\0';
    if (**text != quote)
        return false;
    ++*text;
    return true;
}

static bool take_number(const char **text, uint64_t *number)
{
    skip_spaces(text);
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, 10);
    if (errno != 0)
        return false;
    *text = end + (*end == 'L'); /* Python 2 marks long integers so. */
    return true;
}

static bool take_shape(const char **text, struct header *header)
{
    if (!take(text, "("))
        return false;
    for (uint64_t extent; take_number(text, &extent);) {
        if (header->rank < 2)
            header->shape[header->rank] = extent;
        header->rank++;
        if (!take(text, ","))
            break;
    }
    return take(text, ")");
}

static bool take_entry(const char **text, struct header *header)
{
    char name[NPY_WORD_BYTES];
    if (!take_string(text, name) || !take(text, ":"))
        return false;
    const unsigned key = strcmp(name, "descr") == 0           ? KEY_DESCR
                         : strcmp(name, "fortran_order") == 0 ? KEY_ORDER
                         : strcmp(name, "shape") == 0         ? KEY_SHAPE
                                                              : 0;
    if (key == 0 || header->keys & key)
        return false;
    header->keys |= key;
    if (key == KEY_DESCR)
        return take_string(text, header->descr);
    if (key == KEY_SHAPE)
        return take_shape(text, header);
    header->fortran_order = take(text, "True");
    return header->fortran_order || take(text, "False");
}

static bool take_dictionary(const char **text, struct header *header)
{
    if (!take(text, "{"))
        return false;
    while (!take(text, "}")) {
        if (!take_entry(text, header))
            return false;
        if (!take(text, ","))
            return take(text, "}");
    }
    return true;
}

static enum status_code parse_header(const char *start, uint64_t offset, uint64_t length,
                                     struct header *header, struct status *status)
{
    const char *text = start;
    const bool parsed = take_dictionary(&text, header);
    skip_spaces(&text);
    if (!parsed && *text == '[' && header->keys & KEY_DESCR && !header->descr[0])
        return status_fail(status, STATUS_BAD_FILE,
                           "the array has named fields; save a plain array of numbers");
    if (!parsed || text != start + length)
        return status_fail(status, STATUS_BAD_FILE, "the .npy header is damaged at offset %" PRIu64,
                           offset + (uint64_t)(text - start));
    if (header->keys != KEY_ALL)
        return status_fail(status, STATUS_BAD_FILE,
                           "the .npy header lacks one of descr, fortran_order and shape");
    return STATUS_OK;
}

/* Also gives the offset at which the header ends. */
static enum status_code read_header(const struct file *file, struct header *header, uint64_t *end,
                                    struct status *status)
{
    uint8_t version[2];
    TRY(file_read(file, VERSION_OFFSET, sizeof version, version, status));
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return status_fail(status, STATUS_BAD_FILE, "its .npy version is %u.%u, not 1.0 to 3.0",
                           version[0], version[1]);
    uint64_t length = 0;
    const uint64_t offset = LENGTH_OFFSET + (version[0] == 1 ? 2 : 4);
    TRY(file_read(file, LENGTH_OFFSET, offset - LENGTH_OFFSET, &length, status));
    *end = offset + length;
    if (*end > file->bytes || length > MOST_HEADER_BYTES)
        return status_fail(status, STATUS_BAD_FILE,
                           "the .npy header claims %" PRIu64 " bytes, in a file of %" PRIu64,
                           length, file->bytes);
    char *text = calloc(length + 1, 1);
    if (!text)
        return file_fail(ENOMEM, status);
    enum status_code code = file_read(file, offset, length, text, status);
    if (code == STATUS_OK)
        code = parse_header(text, offset, length, header, status);
    free(text);
    return code;
}

static bool parse_element(const char *descr, struct element *element)
{
    element->big_endian = descr[0] == '>';
    descr += descr[0] && strchr("<>|=", descr[0]);
    if (strlen(descr) != 2 || !strchr("fiu", descr[0]) ||
        !strchr(descr[0] == 'f' ? "248" : "1248", descr[1]))
        return false;
    element->kind = descr[0] == 'f'   ? ELEMENT_FLOAT
                    : descr[0] == 'i' ? ELEMENT_SIGNED
                                      : ELEMENT_UNSIGNED;
    element->bytes = (unsigned)(descr[1] - '0');
    return true;
}

bool npy_holds_strings(const struct npy_header *header)
{
    return header->array.element.bytes == 0 && header->stored.element.bytes != 0;
}

/* Each string has so many characters, with NULs after its end: bytes for S, UTF-32 for U. */
static void parse_string(const char *descr, struct array *stored)
{
    const char *text = descr + 2;
    uint64_t characters;
    if (descr[0] && descr[1] && strchr("SU", descr[1]) && take_number(&text, &characters) &&
        !*text && characters > 0 && characters <= MOST_STRING_CHARACTERS) {
        stored->element =
            (struct element){ELEMENT_UNSIGNED, descr[1] == 'U' ? 4 : 1, descr[0] == '>'};
        stored->columns = characters;
    }
}

enum status_code npy_read_header(const struct file *file, struct npy_header *described,
                                 struct status *status)
{
    char signature[VERSION_OFFSET];
    struct header header = {.shape = {1, 1}};
    struct array *array = &described->array;
    *described = (struct npy_header){0};
    TRY(file_read(file, 0, sizeof signature, signature, status));
    if (!recognise(signature, file->bytes))
        return status_fail(status, STATUS_BAD_FILE, "it is no .npy file");
    TRY(read_header(file, &header, &array->offset, status));
    memcpy(described->descr, header.descr, sizeof header.descr);
    described->rank = header.rank;
    array->rows = header.shape[0];
    array->columns = header.shape[1];
    array->column_major = header.fortran_order;
    described->stored = *array;
    if (parse_element(header.descr, &array->element))
        described->stored = *array;
    else if (header.rank == 1)
        parse_string(header.descr, &described->stored);
    return STATUS_OK;
}

static enum status_code add_string(const struct array *stored, struct window *window,
                                   struct labels *labels, struct status *status)
{
    const uint64_t offset = window->offset;
    const size_t bytes = stored->columns * stored->element.bytes;
    uint32_t points[MOST_STRING_CHARACTERS];
    char text[MOST_STRING_CHARACTERS * U8_MAX_LENGTH];
    const char *data;
    TRY(window_take(window, bytes, &data, status));
    memcpy(stored->element.bytes == 1 ? (void *)text : points, data, bytes);
    size_t length = stored->element.bytes == 1 ? bytes : 0;
    element_swap(stored->element, points, stored->columns);
    for (size_t i = 0; stored->element.bytes > 1 && i < stored->columns; i++) {
        if (points[i] > 0x10ffff)
            return status_fail(status, STATUS_BAD_FILE,
                               "the string at offset %" PRIu64 " is no Unicode", offset);
        U8_APPEND_UNSAFE(text, length, points[i]);
    }
    while (length > 0 && text[length - 1] == '\0')
        length--;
    return labels_add(labels, (struct slice){text, text + length}, offset, status);
}

enum status_code npy_read_keys(const struct file *file, const struct npy_header *header,
                               const struct source_options *options, struct labels *labels,
                               struct status *status)
{
    if (options->keys != SOURCE_KEYS_STRING)
        return status_fail(status, STATUS_BAD_REQUEST, "its ids are strings; set keys to string");
    struct window window = {.file = file, .offset = header->stored.offset};
    enum status_code code = array_check_size(file, &header->stored, status);
    for (uint64_t row = 0; row < header->stored.rows && code == STATUS_OK; row++)
        code = add_string(&header->stored, &window, labels, status);
    window_close(&window);
    return code;
}

static enum status_code measure(const struct format *format, const struct file *start,
                                struct extent *extent, struct status *status)
{
    (void)format;
    struct npy_header header;
    TRY(npy_read_header(start, &header, status));
    *extent = array_extent(&header.stored);
    return header.stored.element.bytes != 0 && header.rank <= 2
               ? STATUS_OK
               : status_fail(status, STATUS_BAD_FILE,
                             "it is a %u-D array of \"%s\", but a table is 2-D, of numbers",
                             header.rank, header.descr);
}

static enum status_code open_npy(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    (void)options;
    struct npy_header header;
    TRY(npy_read_header(file, &header, status));
    if (header.array.element.bytes == 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "its dtype is \"%s\"; a table needs float16, float32, float64 or "
                           "integers",
                           header.descr);
    if (header.rank == 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it holds a scalar, but a table is 2-D: [rows, dim]");
    if (header.rank != 2)
        return status_fail(status, STATUS_BAD_FILE,
                           "the array is %u-D, but a table is 2-D; reshape it to [rows, dim]",
                           header.rank);
    layout->rows = header.array;
    return array_check_size(file, &layout->rows, status);
}

static enum status_code open_ids(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    struct npy_header header;
    TRY(npy_read_header(file, &header, status));
    layout->ids.rows = header.array.rows;
    if (npy_holds_strings(&header))
        return npy_read_keys(file, &header, options, &layout->labels, status);
    if (!element_is_integer(header.array.element))
        return status_fail(status, STATUS_BAD_FILE,
                           "its dtype is \"%s\", but ids are integers, or strings that were saved "
                           "with astype(str)",
                           header.descr);
    if (header.rank != 1 && (header.rank != 2 || header.array.columns != 1))
        return status_fail(status, STATUS_BAD_FILE,
                           "the array is %u-D, but ids are 1-D, or one column", header.rank);
    layout->ids = header.array;
    layout->ids.column_major = false;
    return array_check_size(file, &layout->ids, status);
}

const struct format format_npy = {.name = "npy",
                                  .recognise = recognise,
                                  .measure = measure,
                                  .open = open_npy,
                                  .open_ids = open_ids};
