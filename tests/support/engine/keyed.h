/* Tables with string keys on the fixture's engine, and a plain model of one.
 *
 * Keys go by number. The first KEYED_COLLIDING have the same hash; then come the empty key, the
 * longest, and one that is not UTF-8. Key n's row is [n + 1, its value], so a row tells its key. */
#ifndef HOTROW_TESTS_KEYED_H
#define HOTROW_TESTS_KEYED_H

#include "daemon/store/host/keys.h"
#include "tests/support/engine/engine.h"

#define KEYED_COLLIDING 6
#define KEYED_MOST 6000
/* The start of XXH3's secret. A block of 16 bytes that starts as its part of that adds nothing to a
 * hash whose seed is 0. */
#define KEYED_SECRET                                                                               \
    "\xb8\xfe\x6c\x39\x23\xa4\x4b\xbe\x7c\x01\x81\x2c\xf7\x21\xad\x1c"                             \
    "\xde\xd4\x6d\xe9\x83\x90\x97\xdb\x72\x40\xa4\xa4\xb7\xb3\x67\x1f"

struct keyed {
    const char *name;
    unsigned count;           /* of the keys that its checks ask for */
    float values[KEYED_MOST]; /* 0 for a key without a row */
};

struct key_numbers {
    const unsigned *numbers;
    uint64_t count;
};

#define KEYS(...)                                                                                  \
    ((struct key_numbers){(unsigned[]){__VA_ARGS__},                                               \
                          sizeof((unsigned[]){__VA_ARGS__}) / sizeof(unsigned)})

/* What these give lasts as long as fixture_alloc()'s memory. */
struct slice keyed_key(unsigned number);
struct key_numbers keyed_range(unsigned first, unsigned count);
struct tensor keyed_ids_of(const struct slice *keys, uint64_t count);
struct tensor keyed_ids(struct key_numbers keys);

void keyed_create(const struct keyed *model, struct table_options options);
/* Each enters a write in the model, and gives the request for it. */
struct request *keyed_set(struct keyed *model, struct key_numbers keys, float value);
struct request *keyed_delete(struct keyed *model, struct key_numbers keys);
/* The keys must have rows. */
struct request *keyed_add(struct keyed *model, struct key_numbers keys, float addend);
void keyed_run(struct request *request);
/* Writes the model to a file, and gives the request that swaps that in. */
struct request *keyed_swap(const struct keyed *model);

/* A lookup or a prefetch of all its keys, and the check of a lookup's result. */
struct request *keyed_lookup(const struct keyed *model, enum request_kind kind);
void keyed_check_lookup(const struct keyed *model, const struct request *lookup);
/* A search that ranks all its rows by their keys' numbers, highest first, and likewise. */
struct request *keyed_search(const struct keyed *model);
void keyed_check_search(const struct keyed *model, const struct request *search);
/* Those two, get and scan. */
void keyed_check(const struct keyed *model);
/* From place `first` on, a search's names must be these keys, and then an empty place. */
void keyed_expect_names(const struct request *search, uint64_t first, struct key_numbers keys);

#endif
