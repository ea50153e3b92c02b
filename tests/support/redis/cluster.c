/* The servers' processes. Each node is given the whole Cluster's nodes.conf, which saves the
 * seconds that meeting by gossip takes. */
#include "tests/support/redis/cluster.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/support/redis/certificates.h"

enum {
    POLL_US = 10000,
    TIMEOUT_S = 20,
    DEFAULT_NODE_TIMEOUT_MS = 60000
};

const char *cluster_program(void)
{
    const char *name = getenv("HOTROW_TEST_REDIS_SERVER");
    return name && *name ? name : "redis-server";
}

const char *cluster_skip_reason(void)
{
    if (!HOTROW_HAS_HIREDIS)
        return "this build has no hiredis";
    if (strchr(cluster_program(), '/'))
        return NULL;
    for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
        const size_t length = strcspn(folder, ":");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%s", (int)length, folder, cluster_program());
        if (access(path, X_OK) == 0)
            return NULL;
        folder += length;
    }
    return "there is no redis-server on the PATH";
}

/* A socket that is bound but does not listen keeps the port from all but the server. */
static bool reserve_port(int *reservation, unsigned *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    *reservation = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*reservation < 0 || bind(*reservation, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockname(*reservation, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        return false;
    *port = ntohs(address.sin_port);
    return setsockopt(*reservation, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0;
}

static bool reserve_ports(struct cluster_node *node)
{
    node->reservations[1] = node->reservations[2] = -1;
    return reserve_port(&node->reservations[0], &node->port) &&
           reserve_port(&node->reservations[1], &node->bus_port) &&
           reserve_port(&node->reservations[2], &node->tls_port);
}

static const char *node_path(const struct cluster *cluster, unsigned node, const char *name)
{
    static char path[96];
    snprintf(path, sizeof path, "%s/%u/%s", cluster->folder, node, name);
    return path;
}

static bool write_nodes(const struct cluster *cluster, unsigned self)
{
    const unsigned masters = cluster->options.masters;
    FILE *file = fopen(node_path(cluster, self, "nodes.conf"), "we");
    if (!file)
        return false;
    for (unsigned i = 0; i < cluster->count; i++) {
        const struct cluster_node *node = &cluster->nodes[i];
        fprintf(file, "%s 127.0.0.1:%u@%u %s", node->id, cluster_peer_port(cluster, i),
                node->bus_port, i == self ? "myself," : "");
        if (i < masters)
            fprintf(file, "master - 0 0 %u connected %u-%u\n", i + 1, i * REDIS_SLOTS / masters,
                    (i + 1) * REDIS_SLOTS / masters - 1);
        else
            fprintf(file, "slave %s 0 0 %u connected\n", cluster->nodes[i - masters].id,
                    i - masters + 1);
    }
    fprintf(file, "vars currentEpoch %u lastVoteEpoch 0\n", masters);
    return fclose(file) == 0;
}

static void write_tls(const struct cluster *cluster, unsigned node, FILE *file)
{
    if (cluster->options.tls)
        fprintf(file,
                "tls-port %u\ntls-ca-cert-file ../ca.crt\ntls-cert-file ../server.crt\n"
                "tls-key-file ../server.key\ntls-auth-clients optional\ntls-replication yes\n"
                "tls-cluster yes\n",
                cluster->nodes[node].tls_port);
}

static bool write_certificates(struct cluster *cluster)
{
    snprintf(cluster->ca_file, sizeof cluster->ca_file, "%s/ca.crt", cluster->folder);
    return certificate_write(cluster->folder, (struct certificate){.name = "ca"}) &&
           certificate_write(
               cluster->folder,
               (struct certificate){.name = "server", .issuer = "ca", .hosts = "IP:127.0.0.1"});
}

static bool write_config(const struct cluster *cluster, unsigned node)
{
    const struct cluster_options *options = &cluster->options;
    FILE *file = fopen(node_path(cluster, node, "redis.conf"), "we");
    if (!file)
        return false;
    fprintf(file,
            "bind 127.0.0.1\nport %u\nsave \"\"\nlogfile redis.log\nrepl-diskless-sync yes\n"
            "repl-diskless-sync-delay 0\nrepl-diskless-load on-empty-db\n",
            cluster->nodes[node].port);
    if (options->masters > 0)
        fprintf(file,
                "cluster-enabled yes\ncluster-port %u\ncluster-node-timeout %u\n"
                "cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n",
                cluster->nodes[node].bus_port,
                options->node_timeout_ms ? options->node_timeout_ms : DEFAULT_NODE_TIMEOUT_MS);
    else if (node > 0)
        fprintf(file, "replicaof 127.0.0.1 %u\n", cluster_peer_port(cluster, 0));
    write_tls(cluster, node, file);
    if (options->password)
        fprintf(file, "requirepass %s\nmasterauth %s\n", options->password, options->password);
    fprintf(file, "%s\n", options->config ? options->config : "");
    return fclose(file) == 0;
}

static bool prepare(struct cluster *cluster, unsigned count)
{
    if (!mkdtemp(cluster->folder) || (cluster->options.tls && !write_certificates(cluster)))
        return false;
    char *address = stpcpy(cluster->address, "redis://");
    char *tls_address = stpcpy(cluster->tls_address, "rediss://");
    for (unsigned i = 0; i < count; i++) {
        struct cluster_node *node = &cluster->nodes[cluster->count++];
        if (!reserve_ports(node))
            return false;
        snprintf(node->id, sizeof node->id, "%040u", node->port);
        snprintf(node->address, sizeof node->address, "redis://127.0.0.1:%u", node->port);
        address += sprintf(address, "%s127.0.0.1:%u", i > 0 ? "," : "", node->port);
        tls_address += sprintf(tls_address, "%s127.0.0.1:%u", i > 0 ? "," : "", node->tls_port);
    }
    for (unsigned i = 0; i < count; i++)
        if (mkdir(node_path(cluster, i, ""), 0700) != 0 || !write_config(cluster, i) ||
            (cluster->options.masters > 0 && !write_nodes(cluster, i)))
            return false;
    return true;
}

/* In a process group of its own, which takes in the children that it forks. */
static enum status_code spawn_with(struct cluster *cluster, unsigned node, const char *flag,
                                   struct status *status)
{
    const char *folder = node_path(cluster, node, "");
    const char *name = cluster_program();
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid < 0)
        return status_fail(status, STATUS_INTERNAL, "cannot start %s: %s", name, strerror(errno));
    if (pid == 0) {
        if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
            chdir(folder) == 0)
            execlp(name, name, "redis.conf", flag, NULL);
        _exit(EXIT_FAILURE);
    }
    setpgid(pid, pid);
    cluster->nodes[node].pid = pid;
    return STATUS_OK;
}

static enum status_code spawn(struct cluster *cluster, unsigned node, struct status *status)
{
    return spawn_with(cluster, node, NULL, status);
}

static bool says(const struct redis_reply *reply, const char *words)
{
    return redis_is(reply, REDIS_STRING) && strstr(reply->bytes, words);
}

static bool accepts(struct cluster *cluster, unsigned node)
{
    const int connection = cluster_connect(cluster, node);
    return connection >= 0 && close(connection) == 0;
}

static bool serves(struct cluster *cluster, unsigned node)
{
    if (cluster->options.masters > 0 &&
        !says(cluster_ask(cluster, (int)node, "CLUSTER INFO"), "cluster_state:ok"))
        return false;
    const struct redis_reply *info = cluster_ask(cluster, (int)node, "INFO replication");
    if (says(info, "role:slave"))
        return says(info, "master_link_status:up");
    return says(info, "role:master") && !says(info, "state=wait_bgsave");
}

static enum status_code await(struct cluster *cluster, unsigned node,
                              bool (*ready)(struct cluster *cluster, unsigned node),
                              struct status *status)
{
    const uint64_t deadline = clock_ns() + TIMEOUT_S * UINT64_C(1000000000);
    while (!ready(cluster, node)) {
        const bool ended = waitpid(cluster->nodes[node].pid, NULL, WNOHANG) != 0;
        if (ended)
            cluster->nodes[node].pid = 0;
        if (ended || clock_ns() > deadline)
            return status_fail(status, STATUS_UNAVAILABLE, "%s %s; see %s", cluster_program(),
                               ended ? "ended" : "is not ready",
                               node_path(cluster, node, "redis.log"));
        usleep(POLL_US);
    }
    return STATUS_OK;
}

enum status_code cluster_await(struct cluster *cluster, struct status *status)
{
    for (unsigned i = 0; i < cluster->count; i++)
        if (cluster->nodes[i].pid && !cluster->nodes[i].frozen)
            TRY(await(cluster, i, serves, status));
    return STATUS_OK;
}

enum status_code cluster_restart(struct cluster *cluster, unsigned node, struct status *status)
{
    TRY(spawn(cluster, node, status));
    return await(cluster, node, accepts, status);
}

enum status_code cluster_start(struct cluster *cluster, const struct cluster_options *options,
                               struct status *status)
{
    *cluster = (struct cluster){.options = *options, .folder = "/tmp/hotrow-redis-XXXXXX"};
    const unsigned masters = options->masters ? options->masters : 1;
    const unsigned count = masters * (options->replicas ? 2 : 1);
    if (count > CLUSTER_MAX_NODES)
        return status_fail(status, STATUS_TOO_LARGE, "%u servers are too many", count);
    if (!prepare(cluster, count))
        return status_fail(status, STATUS_INTERNAL, "cannot prepare servers: %s", strerror(errno));
    for (unsigned i = 0; i < masters; i++)
        TRY(spawn(cluster, i, status));
    /* A replica that finds no master tries again only after a second. */
    for (unsigned i = masters; i < count; i++) {
        TRY(await(cluster, i - masters, accepts, status));
        TRY(spawn(cluster, i, status));
    }
    return cluster_await(cluster, status);
}

enum status_code cluster_start_sentinel(struct cluster *cluster, struct status *status)
{
    const unsigned number = cluster->count++;
    struct cluster_node *node = &cluster->nodes[number];
    FILE *file = NULL;
    if (reserve_ports(node) && mkdir(node_path(cluster, number, ""), 0700) == 0 &&
        (file = fopen(node_path(cluster, number, "redis.conf"), "we"))) {
        fprintf(
            file,
            "bind 127.0.0.1\nport %u\nlogfile redis.log\nsentinel monitor store 127.0.0.1 %u 1\n",
            node->port, cluster_peer_port(cluster, 0));
        write_tls(cluster, number, file);
    }
    if (!file || fclose(file) != 0)
        return status_fail(status, STATUS_INTERNAL, "cannot prepare Sentinel: %s", strerror(errno));
    TRY(spawn_with(cluster, number, "--sentinel", status));
    return await(cluster, number, accepts, status);
}

void cluster_kill(struct cluster *cluster, unsigned node)
{
    struct cluster_node *victim = &cluster->nodes[node];
    if (victim->pid > 0 && kill(-victim->pid, SIGKILL) == 0)
        waitpid(victim->pid, NULL, 0);
    victim->pid = 0;
    victim->frozen = false;
}

void cluster_freeze(struct cluster *cluster, unsigned node, bool frozen)
{
    const pid_t pid = cluster->nodes[node].pid;
    if (pid <= 0 || cluster->nodes[node].frozen == frozen)
        return;
    cluster->nodes[node].frozen = frozen;
    if (kill(pid, frozen ? SIGSTOP : SIGCONT) == 0 && frozen)
        waitpid(pid, NULL, WUNTRACED);
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk)
{
    (void)about, (void)type, (void)walk;
    return remove(path);
}

void cluster_stop(struct cluster *cluster)
{
    for (unsigned i = 0; i < cluster->count; i++) {
        cluster_kill(cluster, i);
        for (unsigned port = 0; port < 3; port++)
            close(cluster->nodes[i].reservations[port]);
    }
    if (cluster->count > 0)
        nftw(cluster->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    arena_clear(&cluster->replies);
    cluster->count = 0;
}
