#include "daemon/store/attributes/intern.h"

#include <stdlib.h>
#include <string.h>

#define QUICK_ROWS 262144                 /* whose codes are marked in about a millisecond */
#define QUICK_BYTES (UINT64_C(512) << 10) /* of dictionaries that are copied in as long */
#define LEAST_GAIN_BYTES (UINT64_C(8) << 10)

static void install(struct table *table, struct dictionary **place, struct dictionary *copy)
{
    struct dictionary *old = *place;
    table_write_lock(table);
    table_host_lock(table);
    *place = copy;
    table_host_unlock(table);
    table_write_unlock(table);
    dictionary_release(old);
}

struct interning {
    struct table *table;
    const struct attribute_values *values;
    struct dictionaries *dictionaries;
    void *members; /* room for those of the largest set */
    struct status *status;
};

static enum status_code intern(const struct interning *self, struct dictionary **place,
                               const void *data, uint32_t bytes, uint32_t *code)
{
    *code = dictionary_find(*place, data, bytes);
    if (*code != CODE_NONE)
        return STATUS_OK;
    if (!dictionary_has_room(*place, 1, bytes)) {
        const uint32_t alignment = place == &self->dictionaries->sets ? sizeof(int64_t) : 1;
        struct dictionary *copy;
        TRY(dictionary_copy(*place, NULL, alignment, bytes, &copy, self->status));
        copy->outgrew = *place != NULL;
        install(self->table, place, copy);
    }
    *code = dictionary_add(*place, data, bytes);
    return STATUS_OK;
}

static enum status_code intern_string(const struct interning *self, uint64_t which, uint32_t *code)
{
    const uint64_t *offsets = self->values->strings + which;
    return intern(self, &self->dictionaries->strings,
                  (const uint8_t *)self->values->data + *offsets,
                  (uint32_t)(offsets[1] - offsets[0]), code);
}

static int compare_ints(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Codes are sorted as int64 too, and then narrowed in place. */
static enum status_code intern_set(const struct interning *self, uint64_t row, uint32_t *code)
{
    const struct attribute_values *values = self->values;
    const uint64_t first = values->members[row];
    const uint64_t count = values->members[row + 1] - first;
    const bool of_ints = values->type == ATTRIBUTE_INT_SET;
    int64_t *members = self->members;
    for (uint64_t i = 0; i < count; i++) {
        if (!of_ints)
            TRY(intern_string(self, first + i, code));
        members[i] = of_ints ? ((const int64_t *)values->data)[first + i] : *code;
    }
    qsort(members, count, sizeof *members, compare_ints);
    uint32_t kept = 0;
    for (uint64_t i = 0; i < count; i++)
        if (kept == 0 || members[i] != members[kept - 1])
            members[kept++] = members[i];
    for (uint32_t i = 0; !of_ints && i < kept; i++)
        memcpy((uint32_t *)self->members + i, &(uint32_t){(uint32_t)members[i]}, sizeof(uint32_t));
    return intern(self, &self->dictionaries->sets, members,
                  kept * (uint32_t)(of_ints ? sizeof(int64_t) : sizeof(uint32_t)), code);
}

static enum status_code intern_rows(const struct interning *self, uint64_t count, uint32_t *codes)
{
    for (uint64_t row = 0; row < count; row++) {
        codes[row] = CODE_NONE;
        if (self->values->present[row])
            TRY(self->members ? intern_set(self, row, &codes[row])
                              : intern_string(self, row, &codes[row]));
    }
    return STATUS_OK;
}

enum status_code intern_values(struct table *table, const struct attribute_values *values,
                               uint64_t count, uint32_t *codes, struct status *status)
{
    struct interning self = {table, values, &table->host.dictionaries[values->number], NULL,
                             status};
    const bool of_sets = attribute_is_set(values->type);
    if (of_sets)
        self.members =
            calloc(min_u64(values->members[count] - values->members[0], LIMIT_SET_MEMBERS) + 1,
                   sizeof(int64_t));
    const enum status_code code =
        of_sets && !self.members
            ? status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a set")
            : intern_rows(&self, count, codes);
    free(self.members);
    return code == STATUS_OK
               ? code
               : status_prefix(
                     status, "attribute \"%s\": ", table->host.schema->items[values->number].name);
}

static bool is_crowded(const struct dictionary *dictionary)
{
    return dictionary && !dictionary->starved &&
           !dictionary_has_room(dictionary, dictionary->most_count / 8, dictionary->most_bytes / 8);
}

static bool wants_sweep(const struct dictionary *dictionary, bool shrunk)
{
    return dictionary && (dictionary->outgrew || is_crowded(dictionary) ||
                          (shrunk && dictionary_memory(dictionary) > LEAST_GAIN_BYTES));
}

static bool is_due(const struct dictionaries *dictionaries, bool shrunk)
{
    return wants_sweep(dictionaries->strings, shrunk) || wants_sweep(dictionaries->sets, shrunk);
}

static uint64_t memory_of(const struct dictionaries *dictionaries)
{
    return dictionary_memory(dictionaries->strings) + dictionary_memory(dictionaries->sets);
}

static uint32_t *new_marks(const struct dictionary *dictionary)
{
    return calloc(bitmap_words(dictionary_code_end(dictionary)), sizeof(uint32_t));
}

static void mark(const struct attribute_column *column, uint64_t rows, uint32_t *strings,
                 uint32_t *sets)
{
    uint32_t *marks = attribute_is_set(column->type) ? sets : strings;
    for (uint64_t row = 0; row < rows; row++)
        bitmap_put(marks, attribute_code(column, row), true);
    for (uint32_t code = 1;
         column->type == ATTRIBUTE_STRING_SET && code < dictionary_code_end(column->sets); code++) {
        const struct set_members set =
            attribute_members_of(column, bitmap_get(sets, code) ? code : CODE_NONE);
        for (uint32_t i = 0; i < set.count; i++)
            bitmap_put(strings, set.codes[i], true);
    }
}

static bool has_much_garbage(const struct dictionary *dictionary, const uint32_t *kept)
{
    uint64_t count = 0, bytes = 0;
    for (uint32_t code = 1; kept && code < dictionary_code_end(dictionary); code++) {
        const struct dictionary_entry entry =
            dictionary_get(dictionary, bitmap_get(kept, code) ? CODE_NONE : code);
        count += entry.data != NULL;
        bytes += entry.bytes;
    }
    return count > dictionary->count / 8 || bytes > dictionary->used_bytes / 8;
}

/* Without marks it only makes room. */
static void sweep_one(struct table *table, struct dictionary **place, const uint32_t *kept)
{
    struct dictionary *old = *place, *copy;
    if (!old)
        return;
    old->outgrew = false;
    if (!is_crowded(old) && !has_much_garbage(old, kept))
        return;
    if (dictionary_copy(old, kept, old->alignment, 0, &copy, &(struct status){0}) == STATUS_OK)
        install(table, place, copy);
    else
        old->starved = true;
}

/* Up to a byte a row, garbage costs less than looking for it. A set that no row has may outlive its
 * members: its codes then mean other strings, as they do in whichever row gets that set next. */
static void sweep(struct table *table, uint32_t attribute, bool shrunk)
{
    const struct host_tier *host = &table->host;
    struct dictionaries *dictionaries = &table->host.dictionaries[attribute];
    const bool marks = shrunk || memory_of(dictionaries) > host->row_count;
    uint32_t *strings = marks ? new_marks(dictionaries->strings) : NULL;
    uint32_t *sets = strings ? new_marks(dictionaries->sets) : NULL;
    const struct attribute_column column = host_tier_attribute(host, attribute);
    if (sets)
        mark(&column, host->row_count, strings, sets);
    sweep_one(table, &dictionaries->sets, sets);
    sweep_one(table, &dictionaries->strings, sets ? strings : NULL);
    free(strings);
    free(sets);
}

void intern_sweep_if_due(struct table *table, bool may_take_long)
{
    struct host_tier *host = &table->host;
    const uint64_t rows = host->row_count - host->deleted_count;
    const bool shrunk = rows < host->most_rows / 2;
    uint64_t due_bytes = 0;
    for (uint32_t i = 0; i < host->schema->total; i++)
        due_bytes += is_due(&host->dictionaries[i], shrunk) ? memory_of(&host->dictionaries[i]) : 0;
    host->sweep_is_due = due_bytes > 0 && !may_take_long && !host->sweep_is_due &&
                         (due_bytes > QUICK_BYTES || host->row_count > QUICK_ROWS);
    if (host->sweep_is_due)
        return;
    host->most_rows = shrunk ? rows : max_u64(rows, host->most_rows);
    if (due_bytes == 0)
        return;
    for (uint32_t i = 0; i < host->schema->total; i++)
        if (is_due(&host->dictionaries[i], shrunk))
            sweep(table, i, shrunk);
    table_show(table);
}
