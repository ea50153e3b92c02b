#include "daemon/engine/write/update_attributes.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct taking {
    struct staging *staging;
    const struct table *table;
    const uint32_t *positions;
    uint32_t count;
    struct status *status;
};

static bool is_given(const struct given_attribute *given, uint64_t position)
{
    return !given->values.present || given->values.present[position];
}

static bool has_no_value(const struct given_attribute *given)
{
    return given->count == 0 ||
           (given->values.present && !memchr(given->values.present, 1, given->count));
}

/* Empty sets do not tell the type of their members. */
static bool has_type(const struct given_attribute *given, enum attribute_type type)
{
    if (tensor_given(&given->numbers))
        return type == ATTRIBUTE_FLOAT ||
               (type == ATTRIBUTE_INT && dtype_is_integer(given->numbers.dtype));
    return given->values.type == type ||
           (attribute_is_set(given->values.type) && attribute_is_set(type) &&
            given->values.members[given->count] == 0);
}

static const char *describe(const struct given_attribute *given)
{
    if (tensor_given(&given->numbers))
        return dtype_is_integer(given->numbers.dtype) ? "integers"
                                                      : "numbers that are not 64-bit integers";
    if (given->values.type == ATTRIBUTE_STRING)
        return "strings";
    if (given->values.members[given->count] == 0)
        return "arrays";
    return given->values.type == ATTRIBUTE_INT_SET ? "arrays of integers" : "arrays of strings";
}

static enum status_code check_numbers(const struct given_attribute *given,
                                      const struct tensor *numbers, enum attribute_type type,
                                      struct status *status)
{
    const bool may_overflow =
        numbers->dtype == (type == ATTRIBUTE_INT ? DTYPE_UINT64 : DTYPE_FLOAT64);
    for (uint64_t i = 0; may_overflow && i < given->count; i++) {
        const double value = tensor_real(numbers, i);
        if (type == ATTRIBUTE_INT ? tensor_integer(numbers, i) < 0
                                  : isfinite(value) && isinf((float)value))
            return status_fail(status, STATUS_BAD_REQUEST,
                               "[%" PRIu64 "] is %g, which its type, %s, cannot hold", i, value,
                               attribute_type_names[type]);
    }
    return STATUS_OK;
}

static enum status_code take_numbers(const struct taking *self, const struct given_attribute *given,
                                     struct attribute_values *values)
{
    struct arena *arena = &self->staging->request->arena;
    struct tensor numbers;
    if (staging_to_host(self->staging, &given->numbers, &numbers) != STATUS_OK)
        return status_prefix(self->status, ": ");
    TRY(check_numbers(given, &numbers, values->type, self->status));
    uint8_t *present = arena_zeroed(arena, self->count, 1);
    void *data = arena_zeroed(arena, self->count, attribute_part_width(values->type, VALUES_DATA));
    if (!present || !data)
        return status_fail(self->status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (uint32_t i = 0; i < self->count; i++) {
        const uint32_t position = self->positions[i];
        float real = 0;
        if (values->type == ATTRIBUTE_FLOAT)
            tensor_read_floats(&numbers, position, 1, &real);
        present[i] = is_given(given, position) && !isnan(real);
        if (present[i] && values->type == ATTRIBUTE_FLOAT)
            ((float *)data)[i] = real;
        else if (present[i])
            ((int64_t *)data)[i] = tensor_integer(&numbers, position);
    }
    values->present = present;
    values->data = data;
    return STATUS_OK;
}

static enum status_code take_strings_or_sets(const struct taking *self,
                                             const struct given_attribute *given,
                                             struct attribute_values *values)
{
    struct attribute_values all = given->values;
    uint64_t position;
    all.number = values->number;
    if (all.type != values->type) /* There are no members, so all offsets are 0. */
        all.strings = all.members;
    all.type = values->type;
    if (attribute_values_check(&all, given->count, true, &position, self->status) != STATUS_OK)
        return status_prefix(self->status, "[%" PRIu64 "]", position);
    if (!attribute_values_take(&all, self->positions, self->count, &self->staging->request->arena,
                               values))
        return status_fail(self->status, STATUS_OUT_OF_MEMORY, " finds no memory");
    return STATUS_OK;
}

static enum status_code refuse_unknown(const struct table *table, struct status *status)
{
    struct schema_text known;
    schema_print(table->host.schema, &known);
    return status_fail(status, STATUS_BAD_REQUEST,
                       " is no attribute of table \"%s\" (known: %.300s)", table->name,
                       known.text[0] ? known.text : "none");
}

/* A failure's message lacks its subject. */
static enum status_code take(const struct taking *self, const struct given_attribute *given,
                             struct attribute_values *values)
{
    const struct schema *schema = self->table->host.schema;
    const uint64_t ids = self->staging->request->args.write.ids.shape[0];
    const int number = schema_find(schema, given->name, strlen(given->name));
    if (number < 0)
        return refuse_unknown(self->table, self->status);
    *values =
        (struct attribute_values){.number = (uint32_t)number, .type = schema->items[number].type};
    if (given->count != ids)
        return status_fail(self->status, STATUS_BAD_REQUEST,
                           " has %" PRIu64 " values, but there are %" PRIu64 " ids", given->count,
                           ids);
    if (has_no_value(given))
        return attribute_values_absent(self->count, &self->staging->request->arena, values)
                   ? STATUS_OK
                   : status_fail(self->status, STATUS_OUT_OF_MEMORY, " finds no memory");
    if (!has_type(given, values->type))
        return status_fail(self->status, STATUS_BAD_REQUEST, " has %s, but its type is %s",
                           describe(given), attribute_type_names[values->type]);
    return attribute_is_number(values->type) ? take_numbers(self, given, values)
                                             : take_strings_or_sets(self, given, values);
}

enum status_code update_take_attributes(struct staging *staging, const struct table *table,
                                        const uint32_t *positions, uint32_t count,
                                        struct attribute_batch *batch)
{
    const struct given_attributes given = staging->request->args.write.attributes;
    const struct taking self = {staging, table, positions, count, &staging->request->status};
    struct attribute_values *items = staging_host_alloc(staging, given.count + 1, sizeof *items);
    if (!items)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < given.count; i++)
        if (take(&self, &given.items[i], &items[i]) != STATUS_OK)
            return status_prefix(self.status, "attributes.%s", given.items[i].name);
    *batch = (struct attribute_batch){items, given.count};
    return STATUS_OK;
}

uint64_t given_attributes_bytes(struct given_attributes given)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < given.count; i++) {
        const struct given_attribute *item = &given.items[i];
        bytes += tensor_given(&item->numbers) ? tensor_bytes(&item->numbers) + item->count
                                              : attribute_values_bytes(&item->values, item->count);
    }
    return bytes;
}
