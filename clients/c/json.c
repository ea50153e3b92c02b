#include "clients/c/json.h"

#include <jansson.h>

#include "protocol/scanner.h"

/* What is left inside a request, its parameters and their map. */
#define MOST_NESTING (SCANNER_MAX_NESTING - 3)

/* False if it has more than `room` arrays and objects inside each other. */
static bool pack_value(struct pack *pack, json_t *value, unsigned room)
{
    bool fits = room > 0;
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        pack_map(pack, json_object_size(value));
        for (void *at = json_object_iter(value); fits && at;
             at = json_object_iter_next(value, at)) {
            pack_text(pack, json_object_iter_key(at));
            fits = pack_value(pack, json_object_iter_value(at), room - 1);
        }
        return fits;
    case JSON_ARRAY:
        pack_array(pack, json_array_size(value));
        for (size_t i = 0; fits && i < json_array_size(value); i++)
            fits = pack_value(pack, json_array_get(value, i), room - 1);
        return fits;
    case JSON_STRING:
        pack_any_text(pack, json_string_value(value), json_string_length(value));
        break;
    case JSON_INTEGER:
        pack_signed(pack, json_integer_value(value));
        break;
    case JSON_REAL:
        pack_real(pack, json_real_value(value));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        pack_bool(pack, json_is_true(value));
        break;
    case JSON_NULL:
        pack_nil(pack);
        break;
    }
    return true;
}

enum status_code client_pack_json(struct pack *pack, const char *text, struct status *status)
{
    json_error_t error;
    json_t *value = json_loads(text, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!value)
        return status_fail(status, STATUS_BAD_REQUEST, " is not JSON: at line %d, column %d: %s",
                           error.line, error.column, error.text);
    const bool fits = pack_value(pack, value, MOST_NESTING);
    json_decref(value);
    if (!fits)
        return status_fail(status, STATUS_TOO_LARGE,
                           " has more than %d arrays and objects inside each other", MOST_NESTING);
    return STATUS_OK;
}
