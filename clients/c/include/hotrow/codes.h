/* Codes: how a call ended. */
#ifndef HOTROW_CODES_H
#define HOTROW_CODES_H

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add codes. */
enum hotrow_code {
    HOTROW_OK = 0,

    /* The daemon's answers. The library gives the same ones for faults that it sees first. */
    HOTROW_BAD_REQUEST = 1,
    HOTROW_UNKNOWN_METHOD = 2,
    HOTROW_NOT_FOUND = 3,
    HOTROW_EXISTS = 4,
    HOTROW_CONFLICT = 5,
    HOTROW_OUT_OF_BOUNDS = 6,
    HOTROW_TOO_LARGE = 7,
    HOTROW_BAD_FILE = 8,
    HOTROW_DENIED = 9,
    HOTROW_BUSY = 10,
    HOTROW_OUT_OF_MEMORY = 11,
    HOTROW_UNAVAILABLE = 12,
    HOTROW_INTERNAL = 13,

    HOTROW_OTHER_ERROR = 100,    /* A code from a newer daemon; the message starts with its name. */
    HOTROW_TIMED_OUT = 101,      /* The daemon may still carry the request out. */
    HOTROW_DISCONNECTED = 102,   /* There is no connection, or it was lost. */
    HOTROW_BAD_REPLY = 103,      /* The reply could not be read. */
    HOTROW_NOT_ATTACHABLE = 104, /* Use requests for these tables. */
};

/* The code as the protocol spells it, such as "not_found". */
const char *hotrow_code_name(enum hotrow_code code);

#ifdef __cplusplus
}
#endif
#endif
