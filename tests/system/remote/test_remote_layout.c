/* What a release left in its store. tests/samples/README.md says what the sample holds. */
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/redis/fleet.h"

/* A sample is the commands that make its keys. The server has run them once it hangs up. */
static void restore(const char *sample)
{
    size_t bytes;
    char replies[4096];
    const char *commands = files_read(suite_program_path(sample), &bytes);
    const int store = cluster_connect(&fleet.store, 0);
    ck_assert_int_eq(write(store, commands, bytes), bytes);
    ck_assert_int_eq(write(store, "QUIT\r\n", 6), 6);
    while (read(store, replies, sizeof replies) > 0)
        ;
    close(store);
}

static void start(void)
{
    files_setup_in_memory();
    fleet_start(&(struct cluster_options){0}, 2, DAEMON_FLAGS("--remote-timeout-ms", "20000"));
    restore("samples/layout-1.resp");
}

static void stop(void)
{
    fleet_stop();
    files_teardown();
}

static void expect_tagged(unsigned sidecar, const char *table, const char *ids, int id)
{
    wire_expect(fleet_wire(sidecar), "topk",
                wire_format("{'table':'%s','k':2,'queries':[1,1],'filter':{'any':5},"
                            "'candidates':{'ids':[%s]}}",
                            table, ids),
                wire_format("{'ids':{'data':[%d,-1]}}", id));
}

/* The file was written once, and must never be made again. */
START_TEST(the_sample_of_layout_1_opens_whole_and_takes_writes)
{
    static const char *const tables[] = {"items", "users/v1", "counts", "seen"};
    for (unsigned sidecar = 0; sidecar < 2; sidecar++) {
        for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
            fleet_join(sidecar, tables[i], sidecar ? "'host_rows':2" : "");
        fleet_expect(sidecar, "items", "0,1,2", "1.5,2,30,40,0,0", 1);
        fleet_expect(sidecar, "users/v1", "-2,9223372036854775807,7", "0,255,10,265,0,0", 1);
        fleet_expect(sidecar, "counts", "999,0", "2,4,0,0", 0);
        fleet_await(sidecar, "seen", "5,6,7", "7,8,1,2,0,0", 1);
        expect_tagged(sidecar, "items", "0,1,2", 1);
        expect_tagged(sidecar, "seen", "5,6", 5);
    }
    wire_call(fleet_wire(1), "update",
              "{'table':'counts','op':'add','ids':[999],'values':[[1,1]]}");
    fleet_await(0, "counts", "999", "3,5", 0);
}
END_TEST

START_TEST(stored_positions_and_float8_rows_open)
{
    const char *const update = "{'table':'fed','ids':[2],'values':[[448,1]],'source':'feed'";
    restore("samples/layout-1-positions.resp");
    fleet_join(0, "fed", "");
    fleet_join(1, "fed", "'host_rows':2");
    wire_expect(fleet_wire(0), "tables", "{}",
                "{'tables':{'fed':{'row_type':'float8','positions':{'feed':7,'sweeper':1}}}}");
    wire_expect(fleet_wire(1), "update", wire_format("%s,'position':7}", update),
                "{'applied':false}");
    fleet_expect(1, "fed", "1,2", "0,0,2,448", 1);
    wire_expect(fleet_wire(1), "update", wire_format("%s,'position':8}", update),
                "{'applied':true}");
    fleet_await(0, "fed", "1,2", "0,0,448,1", 1);
}
END_TEST

START_TEST(a_loss_is_noticed_in_rows_that_were_written_without_witnesses)
{
    fleet_join(0, "counts", "'host_rows':2");
    FLEET_SEND("DEL", fleet_bucket_key("counts", 999), {0});
    wire_refused(fleet_wire(0), "lookup", fleet_lookup("counts", "999"), "unavailable", "has lost");
}
END_TEST

SUITE_WITH(remote_layout, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, the_sample_of_layout_1_opens_whole_and_takes_writes);
    tcase_add_test(tests, stored_positions_and_float8_rows_open);
    tcase_add_test(tests, a_loss_is_noticed_in_rows_that_were_written_without_witnesses);
}
