/* Commands as Redis reads them. One thread at a time. */
#ifndef HOTROW_REDIS_CLIENT_RESP_H
#define HOTROW_REDIS_CLIENT_RESP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zero is an empty one. Once memory has run out it stays `broken`, and takes no more. */
struct resp {
    char *bytes;
    size_t length, capacity;
    bool broken;
};

void resp_raw(struct resp *resp, const void *bytes, size_t length);
/* Starts a command of this many words. */
void resp_begin(struct resp *resp, size_t words);
/* A word for the caller to fill, or NULL. */
void *resp_room(struct resp *resp, size_t length);
void resp_word(struct resp *resp, const void *bytes, size_t length);
void resp_text(struct resp *resp, const char *text);
void resp_number(struct resp *resp, uint64_t number);
/* Writes at most 20, and returns their end. */
char *resp_digits(char *at, uint64_t number);

/* Empties it, and keeps its memory unless that is more than `keep` bytes. */
void resp_reset(struct resp *resp, size_t keep);

#endif
