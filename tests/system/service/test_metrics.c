/* /metrics and the probes, on a loopback port that the system chooses. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/redis/cluster.h"
#include "tests/support/suite.h"

static struct daemon hotrowd;
static const char *page;

static void start(void)
{
    daemon_start(&hotrowd, DAEMON_FLAGS("--metrics", "127.0.0.1:0"));
    daemon_await_log(&hotrowd, "listening on");
}

static void stop(void)
{
    daemon_stop(&hotrowd);
}

static void request(const char *line, const char *status)
{
    page = daemon_fetch(daemon_http_port(&hotrowd), line, status);
}

static void expect_line(const char *line)
{
    ck_assert_msg(strstr(page, wire_format("\n%s\n", line)), "no line %s", line);
}

START_TEST(metrics_follow_the_requests_and_the_tables)
{
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'a/b.c-d','dim':2,'rows':5}");
    wire_call(&wire, "lookup",
              "{'features':[{'table':'a/b.c-d','ids':[0,1,9]}],'bounds':'ignore'}");
    wire_refused(&wire, "lookup", "{'features':[{'table':'x','ids':[0]}]}", "not_found", "x");
    wire_refused(&wire, "create", "{'table':'\\u0022} 1\\n','dim':1,'rows':1}", "bad_request",
                 "0x22");
    wire_await_stats(&wire, "{'connections':1}");
    request("GET /metrics", "200");
    expect_line("hotrow_info{version=\"" HOTROW_VERSION "\",backend=\"cpu\"} 1");
    expect_line("hotrow_connections 1");
    expect_line("hotrow_connection_bytes 0");
    expect_line("hotrow_gpu_budget_bytes 1073741824");
    expect_line("hotrow_request_errors_total{method=\"lookup\"} 1");
    expect_line("hotrow_errors_total{code=\"not_found\"} 1");
    expect_line("hotrow_errors_total{code=\"bad_request\"} 1");
    expect_line("hotrow_errors_total{code=\"internal\"} 0");
    expect_line("hotrow_table_request_duration_seconds_count{table=\"a/b.c-d\",kind=\"lookup\"} 1");
    ck_assert_ptr_null(strstr(page, "kind=\"search\""));
    expect_line("hotrow_request_duration_seconds_bucket{method=\"lookup\",le=\"10\"} 2");
    expect_line("hotrow_request_duration_seconds_count{method=\"lookup\"} 2");
    expect_line("hotrow_table_rows{table=\"a/b.c-d\"} 5");
    expect_line("hotrow_table_ids_total{table=\"a/b.c-d\"} 3");
    expect_line("hotrow_table_invalid_total{table=\"a/b.c-d\"} 1");

    wire_call(&wire, "drop", "{'table':'a/b.c-d'}");
    request("GET /metrics", "200");
    ck_assert_ptr_null(strstr(page, "{table="));
    wire_close(&wire);
}
END_TEST

/* Fetches the page anew. -1 if it lacks the metric. */
static double figure(const char *metric)
{
    request("GET /metrics", "200");
    const char *start = wire_format("\nhotrow_%s ", metric);
    const char *line = strstr(page, start);
    return line ? strtod(line + strlen(start), NULL) : -1;
}

static void await_figure(const char *metric, double least)
{
    for (int polls = 0; figure(metric) < least; polls++, usleep(5000))
        ck_assert_msg(polls < 6000, "%s stays below %g", metric, least);
}

static void restart(const char *const *flags)
{
    ck_assert_int_eq(kill(hotrowd.pid, SIGKILL), 0);
    daemon_wait(&hotrowd);
    daemon_start(&hotrowd, flags);
    daemon_await_log(&hotrowd, "listening on");
}

START_TEST(each_device_has_figures_of_its_own)
{
    restart(DAEMON_FLAGS("--metrics", "127.0.0.1:0", "--devices", "0,0"));
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'t','dim':1,'rows':1}");
    wire_call(&wire, "lookup", "{'features':[{'table':'t','ids':[0]}],'device':1}");
    wire_close(&wire);
    request("GET /metrics", "200");
    expect_line("hotrow_device_requests_total{device=\"0\"} 0");
    expect_line("hotrow_device_requests_total{device=\"1\"} 1");
    expect_line("hotrow_device_gpu_budget_bytes{device=\"1\"} 1073741824");
    expect_line("hotrow_gpu_budget_bytes 2147483648");
}
END_TEST

#define DURABLE "--metrics", "127.0.0.1:0", "--state-dir", "state", "--checkpoint-after", "1M"

START_TEST(writes_the_log_and_the_checkpoint_are_watched)
{
    restart(DAEMON_FLAGS(DURABLE));
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'t','dim':1,'rows':9}");
    await_figure("table_write_age_seconds{table=\"t\"}", 0.5);
    const double before = figure("table_write_age_seconds{table=\"t\"}");
    wire_call(&wire, "delete", "{'table':'t','ids':[],'source':'#mark','position':1}");
    ck_assert_double_ge(figure("table_write_age_seconds{table=\"t\"}"), before);
    wire_call(&wire, "update", "{'table':'t','ids':[1,2,3],'values':[[1],[2],[3]]}");
    wire_call(&wire, "delete", "{'table':'t','ids':[3],'source':'a b/0','position':7}");
    wire_close(&wire);
    ck_assert_double_lt(figure("table_write_age_seconds{table=\"t\"}"), before);
    expect_line("hotrow_table_written_rows_total{table=\"t\"} 4");
    expect_line("hotrow_table_position{table=\"t\",source=\"a b/0\"} 7");
    ck_assert_ptr_null(strstr(page, "#mark"));
    expect_line("hotrow_table_request_duration_seconds_count{table=\"t\",kind=\"write\"} 3");
    ck_assert_double_gt(figure("table_log_bytes{table=\"t\"}"), 0);
    ck_assert_double_eq(figure("table_checkpoint_age_seconds{table=\"t\"}"), -1);

    restart(DAEMON_FLAGS(DURABLE, "--checkpoint-after", "1"));
    await_figure("table_checkpoint_age_seconds{table=\"t\"}", 0);
    ck_assert_double_lt(figure("table_checkpoint_age_seconds{table=\"t\"}"), 3600);
    glob_t files;
    const struct timespec yesterday[2] = {{time(NULL) - 86400, 0}, {time(NULL) - 86400, 0}};
    ck_assert_int_eq(glob(daemon_path(&hotrowd, "state/*/*.safetensors"), 0, NULL, &files), 0);
    ck_assert_int_eq(utimensat(AT_FDCWD, files.gl_pathv[0], yesterday, 0), 0);
    globfree(&files);
    restart(DAEMON_FLAGS(DURABLE));
    ck_assert_double_ge(figure("table_checkpoint_age_seconds{table=\"t\"}"), 86400);
    expect_line("hotrow_table_log_bytes{table=\"t\"} 0");
}
END_TEST

static void write_config(const char *text)
{
    FILE *config = fopen(daemon_path(&hotrowd, "hotrow.conf"), "w");
    ck_assert_ptr_nonnull(config);
    fputs(text, config);
    ck_assert_int_eq(fclose(config), 0);
}

START_TEST(a_failed_reload_shows_until_one_succeeds)
{
    write_config("");
    restart(DAEMON_FLAGS("--metrics", "127.0.0.1:0", "--config", "hotrow.conf"));
    write_config("[table t]\npath = absent.npy\n");
    ck_assert_int_eq(kill(hotrowd.pid, SIGHUP), 0);
    await_figure("last_reload_failed", 1);
    write_config("");
    ck_assert_int_eq(kill(hotrowd.pid, SIGHUP), 0);
    for (int polls = 0; figure("last_reload_failed") != 0; polls++, usleep(5000))
        ck_assert_int_lt(polls, 6000);
    expect_line("hotrow_reload_failures_total 1");
}
END_TEST

/* Dashboards and alerts rely on these. */
START_TEST(every_metric_keeps_its_name)
{
    static const char *const names[] = {"connections",
                                        "tickets",
                                        "buffers",
                                        "loads",
                                        "host_bytes",
                                        "host_buffer_bytes",
                                        "connection_bytes",
                                        "gpu_bytes",
                                        "gpu_buffer_bytes",
                                        "gpu_budget_bytes",
                                        "host_limit_bytes",
                                        "host_available_bytes",
                                        "host_refusals_total",
                                        "log_wait_seconds_total"};
    static const char *const device_names[] = {"requests_total", "searches", "gpu_bytes",
                                               "gpu_budget_bytes"};
    static const char *const table_names[] = {"table_rows",
                                              "table_version",
                                              "table_generation",
                                              "table_host_bytes",
                                              "table_gpu_bytes",
                                              "table_cache_rows",
                                              "table_locked_rows",
                                              "table_ids_total",
                                              "table_unique_total",
                                              "table_hits_total",
                                              "table_misses_total",
                                              "table_cpu_routed_total",
                                              "table_fetched_total",
                                              "table_evictions_total",
                                              "table_conflicts_total",
                                              "table_invalid_total",
                                              "table_missing_total",
                                              "table_expired_rows_total",
                                              "table_displaced_rows_total",
                                              "remote_held_rows",
                                              "remote_lag_entries",
                                              "remote_lag_seconds",
                                              "remote_pending_entries",
                                              "remote_fetched_total",
                                              "remote_evictions_total",
                                              "remote_applied_total",
                                              "remote_skipped_total",
                                              "remote_claimed_total",
                                              "remote_retries_total",
                                              "remote_restarts_total",
                                              "remote_failures_total"};
    struct cluster store;
    struct status status;
    ASSERT_OK(cluster_start(&store, &(struct cluster_options){0}, &status), &status);
    daemon_stop(&hotrowd);
    hotrowd = (struct daemon){0};
    daemon_start(&hotrowd, DAEMON_FLAGS("--metrics", "127.0.0.1:0", "--remote", store.address));
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'t','dim':1,'rows':1,'remote':true}");
    wire_call(&wire, "update", "{'table':'t','ids':[0],'values':[[1]]}");
    wire_close(&wire);
    request("GET /metrics", "200");
    cluster_stop(&store);
    expect_line("hotrow_table_written_rows_total{table=\"t\"} 1");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        ck_assert_msg(strstr(page, wire_format("\nhotrow_%s ", names[i])), "no %s", names[i]);
    for (size_t i = 0; i < sizeof device_names / sizeof *device_names; i++)
        ck_assert_msg(strstr(page, wire_format("\nhotrow_device_%s{", device_names[i])), "no %s",
                      device_names[i]);
    for (size_t i = 0; i < sizeof table_names / sizeof *table_names; i++)
        ck_assert_msg(strstr(page, wire_format("\nhotrow_%s{table=\"t\"} ", table_names[i])),
                      "no %s", table_names[i]);
}
END_TEST

START_TEST(health_is_served_beside_a_stalled_client_and_nothing_else_is)
{
    const int stalled = daemon_send_http(daemon_http_port(&hotrowd), "GET /metr");
    request("GET /healthz", "200");
    expect_line("ok");
    request("HEAD /healthz", "200");
    request("GET /", "404");
    request("POST /metrics", "405");
    close(stalled);
}
END_TEST

/* A store that is frozen holds the start up, as a long load would. */
START_TEST(while_tables_load_it_is_healthy_but_not_ready)
{
    struct cluster store;
    struct status status;
    ASSERT_OK(cluster_start(&store, &(struct cluster_options){0}, &status), &status);
    daemon_stop(&hotrowd);
    hotrowd = (struct daemon){0};
    daemon_start(&hotrowd, DAEMON_FLAGS("--remote", store.address));
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'t','dim':1,'rows':1,'remote':true}");
    wire_close(&wire);
    daemon_stop(&hotrowd);

    hotrowd = (struct daemon){0};
    daemon_prepare(&hotrowd);
    write_config("[table t]\nremote = true\n");
    cluster_freeze(&store, 0, true);
    daemon_spawn(&hotrowd, DAEMON_FLAGS("--metrics", "127.0.0.1:0", "--config", "hotrow.conf",
                                        "--remote", store.address, "--remote-timeout-ms", "60000"));
    request("GET /healthz", "200");
    request("GET /metrics", "503");
    request("GET /readyz", "503");
    expect_line("the daemon is loading its tables");

    cluster_freeze(&store, 0, false);
    daemon_await_log(&hotrowd, "listening on");
    request("GET /readyz", "200");
    request("GET /metrics", "200");
    cluster_stop(&store);
    expect_line("hotrow_table_rows{table=\"t\"} 1");
}
END_TEST

START_TEST(a_wrong_or_taken_address_stops_the_start)
{
    static const char *const wrong[] = {"9464",   ":9464",        "127.0.0.1", "127.0.0.1:65536",
                                        "::1:80", "127.0.0.1:80x"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        daemon_expect_exit(DAEMON_FLAGS("--check", "--metrics", wrong[i]), 2, "must be an address");
    daemon_expect_exit(DAEMON_FLAGS("--check", "--metrics", "[::1]:9464"), 0, "valid");
    daemon_expect_exit(
        DAEMON_FLAGS("--metrics", wire_format("127.0.0.1:%u", daemon_http_port(&hotrowd))), 1,
        "Address already in use");
}
END_TEST

static const char *skip_reason(void)
{
    return HOTROW_HAS_MICROHTTPD ? NULL : "the build has no libmicrohttpd";
}

SUITE_WITH(metrics, .skip_reason = skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, metrics_follow_the_requests_and_the_tables);
    tcase_add_test(tests, each_device_has_figures_of_its_own);
    tcase_add_test(tests, writes_the_log_and_the_checkpoint_are_watched);
    tcase_add_test(tests, a_failed_reload_shows_until_one_succeeds);
    tcase_add_test(tests, health_is_served_beside_a_stalled_client_and_nothing_else_is);
    tcase_add_test(tests, a_wrong_or_taken_address_stops_the_start);
    if (cluster_skip_reason())
        return;
    tcase_add_test(tests, every_metric_keeps_its_name);
    tcase_add_test(tests, while_tables_load_it_is_healthy_but_not_ready);
}
