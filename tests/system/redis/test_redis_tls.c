/* TLS to real servers: the client alone, and then daemons and the command. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/support/cli/command.h"
#include "tests/support/files.h"
#include "tests/support/redis/certificates.h"
#include "tests/support/redis/fleet.h"
#include "tests/support/redis/fleet_load.h"
#include "tests/support/redis/redis_rig.h"

#define PASSWORD "s3cret-word"

static struct cluster *const store = &fleet.store;
static struct redis_rig rig;
static struct status status;

static void stop(void)
{
    if (rig.client)
        redis_rig_close(&rig);
    fleet_stop();
    files_teardown();
}

static const char *in_store(const char *name)
{
    const char *path = wire_format("%s/%s", store->folder, name);
    size_t bytes;
    const void *content = files_read(path, &bytes);
    return files_write(name, content, bytes);
}

static void write_certificate(struct certificate certificate)
{
    ck_assert(certificate_write(store->folder, certificate));
}

static void serve_certificate(struct certificate certificate)
{
    certificate.name = "server";
    write_certificate(certificate);
    for (unsigned node = 0; node < store->count; node++)
        ck_assert(redis_equals(cluster_ask(store, (int)node, "CONFIG SET tls-cert-file %s/./%s",
                                           store->folder, "server.crt"),
                               "OK"));
}

static void open_client(const char *address, struct tls_files files)
{
    if (rig.client)
        redis_rig_close(&rig);
    const char *password =
        store->options.password ? files_write("password", PASSWORD, strlen(PASSWORD)) : NULL;
    redis_rig_open(
        &rig, (struct redis_config){
                  .address = address, .password_file = password, .tls = files, .timeout_ms = 5000});
}

static bool says(int node, const char *question, const char *words)
{
    const struct redis_reply *reply = cluster_ask(store, node, "%s", question);
    return redis_is(reply, REDIS_STRING) && strstr(reply->bytes, words);
}

enum {
    LARGE = 6 << 20
};

static void check_large(const struct redis_result *result)
{
    ck_assert(redis_is(result->reply, REDIS_STRING) && result->reply->length == LARGE);
    ck_assert(memcmp(result->reply->bytes, result->context, LARGE) == 0);
}

START_TEST(large_values_come_back_and_a_restart_is_outlived)
{
    static const char *const versions[] = {"tls-protocols TLSv1.2", "tls-protocols TLSv1.3"};
    fleet_start(
        &(struct cluster_options){.tls = true, .password = PASSWORD, .config = versions[_i]}, 0,
        NULL);
    open_client(store->tls_address, (struct tls_files){.ca = store->ca_file});
    char *value = malloc(LARGE);
    for (size_t i = 0; i < LARGE; i++)
        value[i] = (char)(i % 251);
    struct redis_outcome outcome;
    struct redis_command *command = redis_rig_command(&rig, "SET k");
    redis_add(command, value, LARGE);
    redis_rig_send(command, (struct redis_call){0}, &outcome);
    redis_rig_await_text(&rig, &outcome, "OK");
    const struct redis_call call = {.done = check_large, .context = value};
    ASSERT_OK(redis_send(redis_rig_command(&rig, "GET k"), &call, &status), &status);
    redis_wait(rig.client, 0);

    /* Writing to the dead server must raise no SIGPIPE. */
    cluster_kill(store, 0);
    command = redis_rig_command(&rig, "SET k");
    redis_add(command, value, LARGE);
    redis_rig_send(command, (struct redis_call){.repeatable = true}, &outcome);
    ASSERT_OK(cluster_restart(store, 0, &status), &status);
    redis_rig_await_text(&rig, &outcome, "OK");
    free(value);
}

static const struct {
    struct certificate certificate;
    const char *words;
} untrusted[] = {
    {{.issuer = "other", .hosts = "IP:127.0.0.1"}, "unable to get local issuer"},
    {{.hosts = "IP:127.0.0.1"}, "self-signed"},
    {{.issuer = "ca", .hosts = "IP:127.0.0.1", .expired = true}, "has expired"},
    {{.issuer = "ca", .hosts = "IP:127.0.0.2,DNS:localhost"}, "is not for that name"},
    {{.issuer = "ca", .hosts = "DNS:127.0.0.1"}, "is not for that name"},
    {{.issuer = "ca"}, "is not for that name"},
};

/* The server counts every AUTH. Its count rises by one for each question that the test asks. */
static uint64_t passwords_seen(void)
{
    static const char label[] = "cmdstat_auth:calls=";
    const char *line = strstr(cluster_ask(store, 0, "INFO commandstats")->bytes, label);
    ck_assert_ptr_nonnull(line);
    return strtoull(line + strlen(label), NULL, 10);
}

START_TEST(a_server_whose_certificate_fails_never_gets_the_password)
{
    fleet_start(&(struct cluster_options){.tls = true, .password = PASSWORD}, 0, NULL);
    write_certificate((struct certificate){.name = "other"});
    serve_certificate(untrusted[_i].certificate);
    const uint64_t before = passwords_seen();
    open_client(store->tls_address, (struct tls_files){.ca = store->ca_file});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, untrusted[_i].words);
    ck_assert_uint_eq(passwords_seen(), before + 1);

    serve_certificate((struct certificate){.issuer = "ca", .hosts = "IP:127.0.0.1"});
    const uint64_t mended = passwords_seen();
    open_client(store->tls_address, (struct tls_files){.ca = store->ca_file});
    redis_rig_expect(&rig, "GET k", "nil");
    ck_assert_uint_gt(passwords_seen(), mended + 1);
}

START_TEST(without_a_ca_file_only_the_systems_authorities_count)
{
    fleet_start(&(struct cluster_options){.tls = true}, 0, NULL);
    open_client(store->tls_address, (struct tls_files){0});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "cannot be trusted");
    ck_assert_int_eq(setenv("SSL_CERT_FILE", store->ca_file, 1), 0);
    open_client(store->tls_address, (struct tls_files){0});
    redis_rig_expect(&rig, "GET k", "nil");
}

START_TEST(a_server_without_tls_gets_no_command)
{
    fleet_start(&(struct cluster_options){0}, 0, NULL);
    struct redis_outcome outcome;
    open_client(wire_format("rediss://127.0.0.1:%u", store->nodes[0].port), (struct tls_files){0});
    redis_rig_send(redis_rig_command(&rig, "SET k v"), (struct redis_call){.timeout_ms = 300},
                   &outcome);
    redis_rig_await_failure(&rig, &outcome, STATUS_UNAVAILABLE, "the store at 127.0.0.1");
    ck_assert(redis_is(cluster_ask(store, 0, "GET k"), REDIS_NIL));
}

static void await_success(void)
{
    struct redis_outcome outcome;
    for (unsigned polls = 0;; fleet_pause(&polls, "a connection")) {
        redis_rig_send(redis_rig_command(&rig, "GET k"), (struct redis_call){0}, &outcome);
        redis_rig_await(&rig, &outcome);
        if (outcome.status.code == STATUS_OK)
            return;
    }
}

START_TEST(the_clients_certificate_is_shown_and_read_again_once_it_is_refused)
{
    fleet_start(&(struct cluster_options){.tls = true, .config = "tls-auth-clients yes"}, 0, NULL);
    open_client(store->tls_address, (struct tls_files){.ca = store->ca_file});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "certificate required");

    write_certificate((struct certificate){.name = "client", .issuer = "ca", .expired = true});
    open_client(store->tls_address,
                (struct tls_files){store->ca_file, in_store("client.crt"), in_store("client.key")});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "certificate expired");
    write_certificate((struct certificate){.name = "client", .issuer = "ca"});
    in_store("client.crt");
    in_store("client.key");
    await_success();
}

static void expect_refusal(const char *address, struct tls_files files, const char *words)
{
    const struct redis_config config = {.address = address, .tls = files, .timeout_ms = 1};
    ck_assert_int_ne(redis_check(&config, &status), STATUS_OK);
    ck_assert_msg(strstr(status.message, words), "%s", status.message);
}

START_TEST(bad_files_are_explained)
{
    ck_assert(certificate_write(files_folder(), (struct certificate){.name = "a"}));
    ck_assert(
        certificate_write(files_folder(), (struct certificate){.name = "b", .passphrase = true}));
    const char *const cert = files_path("a.crt");
    const char *const key = files_path("a.key");
    const char *const url = "rediss://store";
    ck_assert_int_eq(mkfifo(files_path("pipe"), 0600), 0);
    expect_refusal("redis://store", (struct tls_files){.ca = cert}, "start it with rediss://");
    expect_refusal(url, (struct tls_files){.ca = files_path("absent")}, "CA file: No such file");
    expect_refusal(url, (struct tls_files){.ca = files_path("pipe")}, "not a regular file");
    expect_refusal(url, (struct tls_files){.ca = key}, "CA file must hold certificates");
    expect_refusal(url, (struct tls_files){.key = key}, "needs a certificate file");
    expect_refusal(url, (struct tls_files){.cert = key}, "must hold a certificate");
    expect_refusal(url, (struct tls_files){.cert = cert}, "must hold the certificate's private");
    expect_refusal(url, (struct tls_files){.cert = files_path("b.crt"), .key = key}, "mismatch");
    expect_refusal(url, (struct tls_files){.cert = files_path("b.crt"), .key = files_path("b.key")},
                   "has a passphrase");

    /* Both in one file, as Windows saves it. */
    FILE *both = fopen(files_path("both.pem"), "w");
    ck_assert_ptr_nonnull(both);
    fputs("\xEF\xBB\xBF", both);
    size_t bytes;
    for (const char *const *path = (const char *[]){cert, key, NULL}; *path; path++)
        for (const char *at = files_read(*path, &bytes); *at; at++)
            fprintf(both, *at == '\n' ? "\r%c" : "%c", *at);
    ck_assert_int_eq(fclose(both), 0);
    const struct redis_config config = {
        .address = url, .tls = {files_path("both.pem"), files_path("both.pem")}, .timeout_ms = 1};
    ASSERT_OK(redis_check(&config, &status), &status);

    daemon_expect_exit(DAEMON_FLAGS("--remote-ca-file", cert), 2, "need --remote");
    daemon_expect_exit(DAEMON_FLAGS("--remote", url, "--remote-cert-file", cert,
                                    "--remote-key-file", key, "--data-root", files_folder()),
                       2, "--remote-key-file: clients could read it");
    daemon_expect_exit(DAEMON_FLAGS("--remote", url, "--remote-cert-file", files_path("both.pem"),
                                    "--data-root", files_folder()),
                       2, "--remote-cert-file: clients could read it");
}

static void start_sidecars(const char *address)
{
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        fleet_start_sidecar(sidecar,
                            DAEMON_FLAGS("--remote", address, "--remote-ca-file", store->ca_file));
}

/* As managed services do, the nodes give their IP addresses, which their certificate lacks. */
START_TEST(a_cluster_is_published_to_and_served_by_the_name_of_its_seed)
{
    fleet_start(&(struct cluster_options){.tls = true, .masters = 3}, 0, NULL);
    serve_certificate((struct certificate){.issuer = "ca", .hosts = "DNS:localhost"});
    char address[64];
    snprintf(address, sizeof address, "rediss://localhost:%u", store->nodes[0].tls_port);
    static struct command command = {.socket = "unused"};
    static float values[4096];
    for (unsigned i = 0; i < 4096; i++)
        values[i] = (float)i;
    command_run(&command,
                wire_format("publish t %s --remote %s --remote-ca-file %s",
                            files_write_table("t.npy", 4096, 1, values), address, store->ca_file),
                0);
    start_sidecars(address);
    fleet_join(0, "t", "");
    fleet_join(1, "t", "'host_rows':8");
    fleet_expect(1, "t", "1,2000,4095", "1,2000,4095", 0);
    wire_call(fleet_wire(1), "update", "{'table':'t','op':'add','ids':[7],'values':[[1]]}");
    fleet_await(0, "t", "7,3000", "8,3000", 0);
    for (int node = 0; node < 3; node++)
        ck_assert(says(node, "INFO keyspace", "db0:keys="));
}

START_TEST(a_failover_by_sentinel_loses_no_write)
{
    fleet_start(&(struct cluster_options){.tls = true, .replicas = true}, 0, NULL);
    ASSERT_OK(cluster_start_sentinel(store, &status), &status);
    start_sidecars(store->tls_address);
    for (unsigned sidecar = 0; sidecar < FLEET_SIDECARS; sidecar++)
        fleet_join(sidecar, "t", sidecar ? "'host_rows':60" : "'dim':3,'keys':'sparse'");
    fleet_load_open();
    fleet_load_start();
    fleet_load_await(5);
    for (unsigned polls = 0; !says(2, "SENTINEL FAILOVER store", "OK");)
        fleet_pause(&polls, "Sentinel to know the replica");
    for (unsigned polls = 0; !says(1, "INFO replication", "role:master");)
        fleet_pause(&polls, "the promotion");
    fleet_load_await(10);
    cluster_kill(store, 0);
    fleet_load_await(5);
    fleet_load_stop();
    fleet_load_close();
}

SUITE_WITH(redis_tls, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, stop);
    tcase_add_loop_test(tests, large_values_come_back_and_a_restart_is_outlived, 0, 2);
    tcase_add_loop_test(tests, a_server_whose_certificate_fails_never_gets_the_password, 0,
                        sizeof untrusted / sizeof *untrusted);
    tcase_add_test(tests, without_a_ca_file_only_the_systems_authorities_count);
    tcase_add_test(tests, a_server_without_tls_gets_no_command);
    tcase_add_test(tests, the_clients_certificate_is_shown_and_read_again_once_it_is_refused);
    tcase_add_test(tests, bad_files_are_explained);
    tcase_add_test(tests, a_cluster_is_published_to_and_served_by_the_name_of_its_seed);
    tcase_add_test(tests, a_failover_by_sentinel_loses_no_write);
}
