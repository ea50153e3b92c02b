/* One libhotrow client for each test, and the reply to its latest call. A suite that uses it calls
 * client_open() from its fixture, and client_close() after each test. */
#ifndef HOTROW_TESTS_CLIENT_H
#define HOTROW_TESTS_CLIENT_H

#include "clients/c/include/hotrow.h"
#include "tests/support/suite.h"

extern struct hotrow_client *test_client;
extern struct hotrow_reply *test_reply;

void client_open(const char *socket);
void client_open_shared(void); /* to the shared daemon */
void client_close(void);

/* Frees the latest reply, and gives the place for the next. */
struct hotrow_reply **client_next_reply(void);

/* The code must be `expected`, with `words` in the message. */
void client_check(enum hotrow_code code, enum hotrow_code expected, const char *words,
                  const char *file, int line);
#define CLIENT_FAILS(call, code, words) client_check((call), (code), (words), __FILE__, __LINE__)
#define CLIENT_OK(call) CLIENT_FAILS(call, HOTROW_OK, "")

/* A blocking call that must succeed: CLIENT_CALL(drop, .table = "items"). */
#define CLIENT_ARGS(method, ...) (&(struct hotrow_##method##_args){__VA_ARGS__})
#define CLIENT_CALL(method, ...)                                                                   \
    CLIENT_OK(hotrow_##method(test_client, CLIENT_ARGS(method, __VA_ARGS__), client_next_reply()))

#define CLIENT_LIST(dtype, type, ...)                                                              \
    hotrow_vector((dtype), (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define CLIENT_IDS(...) CLIENT_LIST(HOTROW_INT64, int64_t, __VA_ARGS__)
#define CLIENT_FLOATS(...) CLIENT_LIST(HOTROW_FLOAT32, float, __VA_ARGS__)

/* The tensor must be aligned, and hold just these values, separated by spaces. */
void client_expect_values(const struct hotrow_tensor *tensor, const char *expected);

#endif
