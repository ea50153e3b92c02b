/* A fleet for a test: a real store, and real daemons that have it as their --remote.
 * There is one at a time. Every failure here fails the test. Table arguments and results are
 * written as tests/support/daemon/wire_json.h describes. */
#ifndef HOTROW_TESTS_FLEET_H
#define HOTROW_TESTS_FLEET_H

#include "tests/support/daemon/wire.h"
#include "tests/support/redis/cluster.h"
#include "tests/support/suite.h"

enum {
    FLEET_SIDECARS = 3,
};

struct fleet {
    struct cluster store;
    struct daemon sidecars[FLEET_SIDECARS];
    struct wire wires[FLEET_SIDECARS];
    unsigned count;
};

extern struct fleet fleet;

/* `flags`, which may be NULL, are further ones for each daemon. */
void fleet_start(const struct cluster_options *store, unsigned sidecars, const char *const *flags);
void fleet_start_sidecar(unsigned sidecar, const char *const *flags);
void fleet_kill_sidecar(unsigned sidecar);
void fleet_stop(void);

/* The test's connection to a sidecar. */
struct wire *fleet_wire(unsigned sidecar);
/* Closes those connections, after dropping every table. For a suite that shares its fleet. */
void fleet_clear(void);

/* `options` are further arguments of `create`: "'dim':2,'rows':8", or "". */
void fleet_join(unsigned sidecar, const char *table, const char *options);
/* A figure of `stats`, such as "remote_fetched". */
long long fleet_figure(unsigned sidecar, const char *table, const char *name);
/* Waits until it is at least this. */
void fleet_await_figure(unsigned sidecar, const char *table, const char *name, long long least);

/* The arguments of a lookup of these ids, such as "1,2". */
const char *fleet_lookup(const char *table, const char *ids);
/* That lookup must give these values, and count this many missing ids: now, or soon. */
void fleet_expect(unsigned sidecar, const char *table, const char *ids, const char *values,
                  int missing);
void fleet_await(unsigned sidecar, const char *table, const char *ids, const char *values,
                 int missing);

/* The keys of docs/reference/storage.md, for the current generation. The last four results stay
 * valid. */
const char *fleet_journal_key(const char *table, const char *part);
const char *fleet_bucket_key(const char *table, uint64_t id);

struct fleet_word {
    const void *bytes; /* NULL ends a list */
    size_t length;
};

#define FLEET_TEXT(text) ((struct fleet_word){(text), strlen(text)})
#define FLEET_ARRAY(type, ...)                                                                     \
    ((struct fleet_word){(type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})})
/* Sends a command to the node that has its key. It must succeed. */
#define FLEET_SEND(name, key, ...) fleet_send(name, key, (struct fleet_word[]){__VA_ARGS__, {0}})
const struct redis_reply *fleet_send(const char *name, const char *key,
                                     const struct fleet_word *words);

/* Sleeps for a moment. It fails the test once `*polls`, which starts at 0, shows a long wait. */
void fleet_pause(unsigned *polls, const char *awaited);

#endif
