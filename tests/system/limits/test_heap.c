/* hotrowd gives back the heap that large requests have used. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/daemon/client.h"
#include "tests/support/daemon/strain.h"

enum {
    DIM = 64,
    BATCH = 100000,
    BATCHES = 5,
    MOST_WAITS = 100,
};

static struct daemon hotrowd;

static uint64_t anonymous_kib(void)
{
    char line[256];
    uint64_t kib = 0;
    FILE *file = fopen(wire_format("/proc/%d/status", hotrowd.pid), "re");
    ck_assert_ptr_nonnull(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "RssAnon:", 8) == 0)
            kib = strtoull(line + 8, NULL, 10);
    fclose(file);
    return kib;
}

static void fill_table(void)
{
    static int64_t ids[BATCH];
    float *values = calloc((size_t)BATCH * DIM, sizeof *values);
    client_open(hotrowd.socket);
    const struct hotrow_update_args args = {.table = "t",
                                            .ids = hotrow_vector(HOTROW_INT64, ids, BATCH),
                                            .values =
                                                hotrow_matrix(HOTROW_FLOAT32, values, BATCH, DIM)};
    for (int64_t batch = 0; batch < BATCHES; batch++) {
        for (int64_t i = 0; i < BATCH; i++)
            ids[i] = batch * BATCH + i;
        CLIENT_OK(hotrow_update(test_client, &args, NULL));
    }
    client_close();
    free(values);
}

/* The second round starts from the thresholds that a trim leaves. */
START_TEST(memory_falls_once_large_updates_have_ended_and_their_table_is_gone)
{
    daemon_start(&hotrowd, NULL);
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "hello", "{}");
    const uint64_t before = anonymous_kib();
    for (int round = 0; round < 2; round++) {
        wire_call(&wire, "create", wire_format("{'table':'t','dim':%d,'keys':'sparse'}", DIM));
        fill_table();
        const uint64_t most = before + (anonymous_kib() - before) / 10;
        wire_call(&wire, "drop", "{'table':'t'}");
        for (int i = 0; i < MOST_WAITS && anonymous_kib() > most; i++)
            usleep(100000);
        ck_assert_uint_le(anonymous_kib(), most);
    }
    wire_close(&wire);
    daemon_stop(&hotrowd);
}
END_TEST

static const char *skip_reason(void)
{
    return STRAIN_MEASURES ? NULL : "a sanitizer brings its own allocator";
}

SUITE_WITH(heap, .skip_reason = skip_reason)
{
    tcase_add_test(tests, memory_falls_once_large_updates_have_ended_and_their_table_is_gone);
}
