/* Error codes of the wire protocol, and the message that travels with one.
 * A function that can fail takes a status last, fills it on failure and returns its code. */
#ifndef HOTROW_BASE_STATUS_H
#define HOTROW_BASE_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

enum status_code {
    STATUS_OK,
    STATUS_BAD_REQUEST,
    STATUS_UNKNOWN_METHOD,
    STATUS_NOT_FOUND,
    STATUS_EXISTS,
    STATUS_CONFLICT,
    STATUS_OUT_OF_BOUNDS,
    STATUS_TOO_LARGE,
    STATUS_BAD_FILE,
    STATUS_DENIED,
    STATUS_BUSY,
    STATUS_OUT_OF_MEMORY,
    STATUS_UNAVAILABLE,
    STATUS_INTERNAL,
    STATUS_CODE_COUNT,
};

struct status {
    enum status_code code;
    char message[768];
};

void status_set(struct status *status, enum status_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills `status` and yields `code`. A macro, so that analysers see that it never yields success. */
#define status_fail(status, code, ...) (status_set((status), (code), __VA_ARGS__), (code))

/* Puts context, such as "features[2]: ", before the message. Returns the status's code. */
enum status_code status_prefix(struct status *status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

struct choice_list {
    char text[256];
};

/* For a message: "auto, lru or lfu", from names that are ended by NULL. */
struct choice_list status_list_choices(const char *const *names);

/* The code as the wire spells it. */
const char *status_name(enum status_code code);

/* Returns from the calling function when `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const enum status_code tried = (call);                                                     \
        if (tried != STATUS_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

#ifdef __cplusplus
}
#endif
#endif
