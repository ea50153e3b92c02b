#include "tests/support/daemon/client.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/daemon/daemon.h"

#define TIMEOUT_MS 120000

struct hotrow_client *test_client;
struct hotrow_reply *test_reply;

void client_open(const char *socket)
{
    client_close();
    const struct hotrow_options options = {.socket = socket, .timeout_ms = TIMEOUT_MS};
    CLIENT_OK(hotrow_connect(&options, &test_client));
}

void client_open_shared(void)
{
    client_open(daemon_shared.socket);
}

void client_close(void)
{
    hotrow_close(test_client);
    test_client = NULL;
    client_next_reply();
}

struct hotrow_reply **client_next_reply(void)
{
    hotrow_reply_free(test_reply);
    test_reply = NULL;
    return &test_reply;
}

void client_check(enum hotrow_code code, enum hotrow_code expected, const char *words,
                  const char *file, int line)
{
    if (code != expected || !strstr(hotrow_message(test_client), words))
        ck_abort_msg("%s:%d: expected %s with \"%s\", got %s: %s", file, line,
                     hotrow_code_name(expected), words, hotrow_code_name(code),
                     hotrow_message(test_client));
}

void client_expect_values(const struct hotrow_tensor *tensor, const char *expected)
{
    char text[512] = "";
    const uint64_t count = tensor->shape[0] * (tensor->rank == 2 ? tensor->shape[1] : 1);
    for (uint64_t i = 0; i < count; i++) {
        const size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s%g", i ? " " : "",
                 hotrow_tensor_value(tensor, i));
    }
    ck_assert_str_eq(text, expected);
    ck_assert_uint_eq((uintptr_t)tensor->data % 16, 0);
}
