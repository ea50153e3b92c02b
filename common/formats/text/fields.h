/* Splits a line of text into fields, and tells what a field holds. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_FIELDS_H
#define HOTROW_FORMATS_TEXT_FIELDS_H

#include "common/formats/reading/window.h"

/* Beside the delimiters that stand for themselves. */
#define DELIMITER_BLANKS ' ' /* runs of spaces and tabs; quotes and brackets mean nothing */
#define DELIMITER_NONE '\n'  /* a line is one field */

struct field {
    struct slice text; /* without its quotes, or blanks around it */
    bool quoted;       /* so a quote in it is doubled */
};

struct fields {
    struct slice rest;
    char delimiter;
    bool done;
};

enum field_kind {
    FIELD_EMPTY,
    FIELD_INTEGER,
    FIELD_REAL,
    FIELD_COMMA_REAL,
    FIELD_VECTOR,
    FIELD_FLAWED, /* meant as a number, it seems: "N/A", "1.234,5", "12%" */
    FIELD_TEXT,
    FIELD_KIND_COUNT,
};

bool slice_holds(struct slice text, const char *bytes); /* any of them */
struct slice slice_trim(struct slice text);             /* without blanks around it */
/* NUL for what is no opening bracket. */
char bracket_closer(char opener);
bool bracket_closes(char byte);

struct fields fields_of(struct slice line, char delimiter);
/* False after the last. */
bool fields_next(struct fields *fields, struct field *field);
/* Between blanks, a word may have spaces: it goes on up to the next number. */
void fields_extend_word(struct fields *fields, struct field *field, char mark);

enum field_kind field_kind(struct field field);
bool field_is_enclosed(struct field field); /* in quotes or brackets */
/* Without the quotes, single or double, that may stand around numbers. */
struct field field_unquote(struct field field);
/* Whatever the case. */
bool field_equals(struct field field, struct slice text);
bool field_is_one_of(struct field field, const char *const *texts);
/* Returns NULL, or the fault in words that follow the quoted text. */
const char *field_integer(struct field field, int64_t *value);
/* The values of a field that holds a vector, and their decimal mark. */
struct fields field_elements(struct field field, char *mark);

/* The start of a field, fit for a message. */
struct excerpt {
    char text[48];
};

struct excerpt field_excerpt(struct field field);

#endif
