#include "clients/c/arguments.h"

#include <string.h>

#include "clients/c/attributes.h"
#include "clients/c/json.h"
#include "clients/c/tensor.h"

#define AT(type, base, offset) (*(type const *)((const char *)(base) + (offset)))

bool client_is_zero(const void *data, size_t bytes)
{
    const char *first = data;
    return bytes == 0 || (first[0] == 0 && memcmp(first, first + 1, bytes - 1) == 0);
}

static size_t count_entries(const struct client_argument *fields, const void *base);

static bool is_given(const struct client_argument *field, const void *base)
{
    switch (field->kind) {
    case ARGUMENT_TEXT:
    case ARGUMENT_JSON:
    case ARGUMENT_SCHEMA:
    case ARGUMENT_POINTER:
        return AT(char *, base, field->offset) != NULL;
    case ARGUMENT_UNSIGNED:
        return AT(uint64_t, base, field->offset) != 0;
    case ARGUMENT_POSITION:
        return AT(uint64_t, base, field->offset) != 0 || AT(char *, base, field->other) != NULL;
    case ARGUMENT_TRUE:
    case ARGUMENT_FALSE:
    case ARGUMENT_WORD:
        return AT(bool, base, field->offset);
    case ARGUMENT_CHOICE:
        return AT(unsigned, base, field->offset) != 0;
    case ARGUMENT_TENSOR:
        /* One with data but no rank is a mistake to report, and not a filter to drop. */
        return AT(struct hotrow_tensor, base, field->offset).rank != 0 ||
               AT(struct hotrow_tensor, base, field->offset).data != NULL ||
               AT(struct hotrow_tensor, base, field->offset).buffer != 0;
    case ARGUMENT_MAP:
        return count_entries(field->fields, (const char *)base + field->offset) > 0;
    case ARGUMENT_TEXTS:
    case ARGUMENT_RENAMINGS:
    case ARGUMENT_ATTRIBUTES:
    case ARGUMENT_FEATURES:
        return AT(void *, base, field->offset) != NULL || AT(size_t, base, field->other) != 0;
    default:
        return field->guard == 0 || AT(bool, base, field->guard);
    }
}

static size_t count_entries(const struct client_argument *fields, const void *base)
{
    size_t count = 0;
    for (const struct client_argument *field = fields; field->kind != ARGUMENT_END; field++)
        count += field->kind == ARGUMENT_INLINE
                     ? count_entries(field->fields, (const char *)base + field->offset)
                     : is_given(field, base);
    return count;
}

bool client_gives(const struct client_argument *fields, const void *args, const char *name)
{
    for (; fields && args && fields->kind != ARGUMENT_END; fields++)
        if (fields->kind == ARGUMENT_INLINE
                ? client_gives(fields->fields, (const char *)args + fields->offset, name)
                : strcmp(fields->name, name) == 0 && is_given(fields, args))
            return true;
    return false;
}

static enum status_code pack_choice(struct pack *pack, const char *const *names, unsigned choice,
                                    struct status *status)
{
    for (unsigned i = 0; names[i]; i++) {
        if (i == choice) {
            pack_text(pack, names[i]);
            return STATUS_OK;
        }
    }
    return status_fail(status, STATUS_BAD_REQUEST, " is %d, which is none of its values",
                       (int)choice);
}

static enum status_code pack_strings(struct pack *pack, const struct hotrow_tensor *tensor,
                                     struct status *status)
{
    const char *const *strings = tensor->data;
    if (tensor->rank != 1 || tensor->buffer || tensor->offset)
        return status_fail(status, STATUS_BAD_REQUEST,
                           " has strings, so it must have rank 1, and lie in no buffer");
    if (tensor->shape[0] > 0 && !strings)
        return status_fail(status, STATUS_BAD_REQUEST, ".data is NULL");
    pack_array(pack, tensor->shape[0]);
    for (uint64_t i = 0; i < tensor->shape[0] && !pack->failed; i++) {
        if (strings[i])
            pack_word(pack, strings[i], strlen(strings[i]));
        else
            pack_nil(pack);
    }
    return STATUS_OK;
}

enum status_code client_check_tensor(const struct hotrow_tensor *tensor, struct status *status)
{
    if (!client_is_zero(tensor->reserved, sizeof tensor->reserved))
        return status_fail(status, STATUS_BAD_REQUEST, CLIENT_RESERVED_FAULT);
    if (tensor->rank != 1 && tensor->rank != 2)
        return status_fail(status, STATUS_BAD_REQUEST, ".rank must be 1 or 2, not %u",
                           tensor->rank);
    if ((unsigned)tensor->dtype >= DTYPE_COUNT && tensor->dtype != HOTROW_STRING)
        return status_fail(status, STATUS_BAD_REQUEST, ".dtype is %d, which is no dtype",
                           (int)tensor->dtype);
    return STATUS_OK;
}

enum status_code client_pack_tensor(struct pack *pack, const struct hotrow_tensor *tensor,
                                    struct status *status)
{
    TRY(client_check_tensor(tensor, status));
    if (tensor->dtype == HOTROW_STRING)
        return pack_strings(pack, tensor, status);
    const struct tensor view = client_tensor_view(tensor);
    if (tensor->buffer) {
        pack_placed_tensor(pack, &view, (struct place){tensor->buffer, tensor->offset});
        return STATUS_OK;
    }
    if (tensor->offset != 0)
        return status_fail(status, STATUS_BAD_REQUEST, ".offset needs a buffer");
    const uint64_t bytes = tensor_bytes_saturated(&view);
    if (bytes > UINT32_MAX)
        return status_fail(status, STATUS_TOO_LARGE, " has 4 GiB or more, which no message holds");
    if (bytes > 0 && !view.data)
        return status_fail(status, STATUS_BAD_REQUEST, ".data is NULL");
    pack_tensor(pack, &view);
    return STATUS_OK;
}

static enum status_code pack_texts(struct pack *pack, const char *const *texts, size_t count,
                                   struct status *status)
{
    pack_array(pack, count);
    for (size_t i = 0; i < count; i++) {
        if (!texts || !texts[i])
            return status_fail(status, STATUS_BAD_REQUEST, "[%zu] is NULL", i);
        pack_word(pack, texts[i], strlen(texts[i]));
    }
    return STATUS_OK;
}

static enum status_code pack_renamings(struct pack *pack, const struct hotrow_renaming *renamings,
                                       size_t count, struct status *status)
{
    if (!renamings)
        return status_fail(status, STATUS_BAD_REQUEST, " is NULL, but table_count is %zu", count);
    pack_map(pack, count);
    for (size_t i = 0; i < count; i++) {
        if (!renamings[i].from || !renamings[i].to)
            return status_fail(status, STATUS_BAD_REQUEST, "[%zu].%s is NULL", i,
                               renamings[i].from ? "to" : "from");
        pack_text(pack, renamings[i].from);
        pack_text(pack, renamings[i].to);
    }
    return STATUS_OK;
}

static enum status_code pack_features(struct pack *pack, const struct client_argument *field,
                                      const void *base, struct status *status)
{
    const struct hotrow_feature *features = AT(struct hotrow_feature *, base, field->offset);
    const size_t count = AT(size_t, base, field->other);
    if (!features)
        return status_fail(status, STATUS_BAD_REQUEST, " is NULL, but feature_count is %zu", count);
    pack_array(pack, count);
    for (size_t i = 0; i < count; i++)
        if (client_pack_arguments(pack, field->fields, &features[i], status) != STATUS_OK)
            return status_prefix(status, "[%zu]", i);
    return STATUS_OK;
}

static enum status_code pack_entries(struct pack *pack, const struct client_argument *fields,
                                     const void *base, struct status *status);

static enum status_code pack_entry(struct pack *pack, const struct client_argument *field,
                                   const void *base, struct status *status)
{
    const void *value = (const char *)base + field->offset;
    if (field->kind == ARGUMENT_INLINE)
        return pack_entries(pack, field->fields, value, status);
    pack_text(pack, field->name);
    switch (field->kind) {
    case ARGUMENT_TEXT:
        pack_text(pack, *(const char *const *)value);
        return STATUS_OK;
    case ARGUMENT_JSON:
        return client_pack_json(pack, *(const char *const *)value, status);
    case ARGUMENT_SCHEMA:
        return client_pack_schema(pack, *(const char *const *)value, status);
    case ARGUMENT_POSITION:
    case ARGUMENT_GUARDED:
    case ARGUMENT_UNSIGNED:
        pack_unsigned(pack, *(const uint64_t *)value);
        return STATUS_OK;
    case ARGUMENT_SIGNED:
        pack_signed(pack, *(const int64_t *)value);
        return STATUS_OK;
    case ARGUMENT_REAL:
        pack_real(pack, *(const double *)value);
        return STATUS_OK;
    case ARGUMENT_WORD:
        return pack_choice(pack, field->names, 0, status);
    case ARGUMENT_CHOICE:
        return pack_choice(pack, field->names, *(const unsigned *)value, status);
    case ARGUMENT_TENSOR:
        return client_pack_tensor(pack, value, status);
    case ARGUMENT_MAP:
        return client_pack_arguments(pack, field->fields, value, status);
    case ARGUMENT_POINTER:
        return client_pack_arguments(pack, field->fields, *(const void *const *)value, status);
    case ARGUMENT_TEXTS:
        return pack_texts(pack, *(const char *const *const *)value, AT(size_t, base, field->other),
                          status);
    case ARGUMENT_RENAMINGS:
        return pack_renamings(pack, *(const struct hotrow_renaming *const *)value,
                              AT(size_t, base, field->other), status);
    case ARGUMENT_ATTRIBUTES:
        return client_pack_attributes(pack, *(const struct hotrow_attribute *const *)value,
                                      AT(size_t, base, field->other), status);
    case ARGUMENT_FEATURES:
        return pack_features(pack, field, base, status);
    default:
        pack_bool(pack, field->kind == ARGUMENT_TRUE);
        return STATUS_OK;
    }
}

static enum status_code pack_entries(struct pack *pack, const struct client_argument *fields,
                                     const void *base, struct status *status)
{
    const struct client_argument *field = fields;
    for (; field->kind != ARGUMENT_END; field++)
        if (is_given(field, base) && pack_entry(pack, field, base, status) != STATUS_OK)
            return status_prefix(status, ".%s", field->name);
    if (!client_is_zero((const char *)base + field->offset, field->other))
        return status_fail(status, STATUS_BAD_REQUEST, CLIENT_RESERVED_FAULT);
    return STATUS_OK;
}

enum status_code client_pack_arguments(struct pack *pack, const struct client_argument *fields,
                                       const void *args, struct status *status)
{
    if (fields && !args)
        return status_fail(status, STATUS_BAD_REQUEST, " is NULL");
    pack_map(pack, fields ? count_entries(fields, args) : 0);
    return fields ? pack_entries(pack, fields, args, status) : STATUS_OK;
}
