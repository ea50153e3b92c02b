#include "tests/support/redis/fleet.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    POLL_US = 5000,
    MOST_POLLS = 6000,
    MOST_FLAGS = 24,
};

struct fleet fleet;

void fleet_start_sidecar(unsigned sidecar, const char *const *flags)
{
    const char *all[MOST_FLAGS] = {"--remote", fleet.store.address};
    for (size_t i = 0; flags && flags[i]; i++) {
        ck_assert_uint_lt(i + 3, MOST_FLAGS);
        all[i + 2] = flags[i];
    }
    daemon_start(&fleet.sidecars[sidecar], all);
    fleet.count = (unsigned)max_u64(fleet.count, sidecar + 1);
}

void fleet_start(const struct cluster_options *store, unsigned sidecars, const char *const *flags)
{
    struct status status;
    fleet = (struct fleet){0};
    ASSERT_OK(cluster_start(&fleet.store, store, &status), &status);
    for (unsigned i = 0; i < sidecars; i++)
        fleet_start_sidecar(i, flags);
}

static void disconnect(unsigned sidecar)
{
    if (fleet.wires[sidecar].socket > 0)
        wire_close(&fleet.wires[sidecar]);
    fleet.wires[sidecar] = (struct wire){0};
}

void fleet_kill_sidecar(unsigned sidecar)
{
    ck_assert_int_eq(kill(fleet.sidecars[sidecar].pid, SIGKILL), 0);
    daemon_wait(&fleet.sidecars[sidecar]);
    disconnect(sidecar);
}

void fleet_stop(void)
{
    for (unsigned i = 0; i < fleet.count; i++) {
        disconnect(i);
        daemon_stop(&fleet.sidecars[i]);
    }
    cluster_stop(&fleet.store);
}

struct wire *fleet_wire(unsigned sidecar)
{
    if (fleet.wires[sidecar].socket <= 0)
        fleet.wires[sidecar] = wire_open(&fleet.sidecars[sidecar]);
    return &fleet.wires[sidecar];
}

void fleet_clear(void)
{
    for (unsigned i = 0; i < fleet.count; i++) {
        json_t *tables =
            json_incref(json_object_get(wire_call(fleet_wire(i), "tables", "{}"), "tables"));
        for (void *at = json_object_iter(tables); at; at = json_object_iter_next(tables, at))
            wire_call(fleet_wire(i), "drop",
                      wire_format("{'table':'%s'}", json_object_iter_key(at)));
        json_decref(tables);
        disconnect(i);
    }
    ck_assert(!redis_is(cluster_ask(&fleet.store, 0, "FLUSHALL"), REDIS_ERROR));
}

void fleet_join(unsigned sidecar, const char *table, const char *options)
{
    wire_call(fleet_wire(sidecar), "create",
              wire_format("{'table':'%s','remote':true%s%s}", table, *options ? "," : "", options));
}

long long fleet_figure(unsigned sidecar, const char *table, const char *name)
{
    const json_t *stats = wire_call(fleet_wire(sidecar), "stats", "{}");
    return wire_integer(json_object_get(wire_find(stats, "tables"), table), name);
}

void fleet_pause(unsigned *polls, const char *awaited)
{
    if (++*polls == MOST_POLLS)
        ck_abort_msg("waited in vain for %.200s; the first sidecar's log:\n%s", awaited,
                     daemon_log(&fleet.sidecars[0]));
    usleep(POLL_US);
}

void fleet_await_figure(unsigned sidecar, const char *table, const char *name, long long least)
{
    for (unsigned polls = 0; fleet_figure(sidecar, table, name) < least;)
        fleet_pause(&polls, name);
}

const char *fleet_lookup(const char *table, const char *ids)
{
    return wire_format("{'features':[{'table':'%s','ids':[%s]}]}", table, ids);
}

static const char *result_of(const char *values, int missing)
{
    return wire_format("{'outputs':[{'data':[%s]}],'missing':[%d]}", values, missing);
}

void fleet_expect(unsigned sidecar, const char *table, const char *ids, const char *values,
                  int missing)
{
    wire_expect(fleet_wire(sidecar), "lookup", fleet_lookup(table, ids),
                result_of(values, missing));
}

void fleet_await(unsigned sidecar, const char *table, const char *ids, const char *values,
                 int missing)
{
    struct wire *wire = fleet_wire(sidecar);
    const char *lookup = fleet_lookup(table, ids);
    const char *result = result_of(values, missing);
    for (unsigned polls = 0;; fleet_pause(&polls, result)) {
        wire_send(wire, "lookup", lookup);
        if (wire_json_matches(json_array_get(wire_receive(wire), 3), result))
            return;
    }
}

const struct redis_reply *fleet_send(const char *name, const char *key,
                                     const struct fleet_word *words)
{
    struct resp command = {0};
    size_t count = 0;
    while (words[count].bytes)
        count++;
    resp_begin(&command, count + 2);
    resp_text(&command, name);
    resp_text(&command, key);
    for (size_t i = 0; i < count; i++)
        resp_word(&command, words[i].bytes, words[i].length);
    const int node = cluster_key_owner(&fleet.store, key);
    const struct redis_reply *reply = cluster_send(&fleet.store, node, &command);
    resp_reset(&command, 0);
    ck_assert_msg(!redis_is(reply, REDIS_ERROR), "%s: %s", name, reply->bytes);
    return reply;
}

static uint64_t head_number(const char *table, const char *name)
{
    char key[320];
    uint64_t number;
    snprintf(key, sizeof key, "hotrow:{%s}", table);
    ck_assert(redis_number(FLEET_SEND("HGET", key, FLEET_TEXT(name)), &number));
    return number;
}

const char *fleet_journal_key(const char *table, const char *part)
{
    return wire_format("hotrow:{%s}:%" PRIu64 ":%s", table, head_number(table, "generation"), part);
}

const char *fleet_bucket_key(const char *table, uint64_t id)
{
    const uint64_t bucket = id % head_number(table, "buckets");
    return wire_format("hotrow:%s:%" PRIu64 ":%" PRIu64, table, head_number(table, "generation"),
                       bucket);
}
