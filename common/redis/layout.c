#include "common/redis/layout.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/redis/client/resp.h"

enum {
    KEY_BYTES = LIMIT_NAME_BYTES + 64,
    ROWS_A_BUCKET = 1024,
    FEWEST_DENSE_BUCKETS = 251,
    FEWEST_SPARSE_BUCKETS = 4093, /* it may grow */
};

static const char *const key_names[] = {
    [LAYOUT_STATE] = "state", [LAYOUT_INTAKE] = "intake", [LAYOUT_LOG] = "log"};
static const char *const keys_names[] = {"dense", "sparse", NULL};

/* KEYS: the head, and then the state, intake and log of the old generation and of the new one;
 * last the generations. ARGV: the old generation, the new one (0 for none), its origin, its
 * number of sources, each of those with its position, and its head. generations.c explains `ended`
 * and `held`, and journal.c the fields of a source. */
static const char install_script[] = LAYOUT_LUA_NOW
    "local current = redis.call('HGET', KEYS[1], 'generation') or '0'\n"
    "if current == ARGV[2] then return 1 end\n"
    "if current ~= ARGV[1] then return 0 end\n"
    "if (redis.call('HGET', KEYS[8], ARGV[2]) or ''):find(' %-') then return 0 end\n"
    "local CREATED, REPLACING, head = '0', '2', 5 + 2 * ARGV[4]\n"
    "local ended, held = unpack(redis.call('HMGET', KEYS[8], 'ended', 'held'))\n"
    "if ARGV[3] ~= REPLACING and held and now < tonumber(held) then return 2 end\n"
    "ended = tonumber(ended or 0)\n"
    "if ARGV[2] ~= '0' and ended >= tonumber(ARGV[2]) then return 0 end\n"
    "local buckets = redis.call('HGET', KEYS[1], 'buckets')\n"
    "redis.call('HDEL', KEYS[8], ARGV[2], 'held')\n"
    "if ARGV[2] == '0' then\n"
    "  if tonumber(current) > ended then redis.call('HSET', KEYS[8], 'ended', current) end\n"
    "elseif ARGV[3] == REPLACING then\n"
    "  redis.call('HSET', KEYS[8], 'ended', string.format('%.0f', ARGV[2] - 1))\n"
    "end\n"
    "if buckets then\n"
    "  redis.call('HSET', KEYS[8], current, string.format('%s %.0f', buckets, -now))\n"
    "end\n"
    "if ARGV[2] ~= '0' then\n"
    "  redis.call('HSET', KEYS[5], 'count', 0, 'last', '0-0', 'epoch', 0, 'lease', 0)\n"
    "  if ARGV[3] ~= REPLACING then redis.call('HSET', KEYS[5], 'made', now) end\n"
    "  if ARGV[3] == CREATED then redis.call('HSET', KEYS[5], 'surveyed', 1) end\n"
    "  for at = 5, head - 1, 2 do\n"
    "    redis.call('HSET', KEYS[5], 'a:' .. ARGV[at], ARGV[at + 1], 'p:' .. ARGV[at], ARGV[at + "
    "1])\n"
    "  end\n"
    "  if head > 5 then redis.call('HSET', KEYS[5], 'sources', ARGV[4]) end\n"
    "  for i = 6, 7 do redis.call('XADD', KEYS[i], 'MAXLEN', 0, '0-1', 'number', 0) end\n"
    "end\n"
    "redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[4])\n"
    "if ARGV[2] ~= '0' then redis.call('HSET', KEYS[1], unpack(ARGV, head)) end\n"
    "return 1\n";

/* KEYS: the generations. It replies as the script above would. */
static const char held_script[] =
    LAYOUT_LUA_NOW "return now < tonumber(redis.call('HGET', KEYS[1], 'held') or 0) and 2 or 1\n";

/* Ids that share a stride still spread over a prime number of buckets. */
static uint64_t prime_from(uint64_t number)
{
    for (number |= 1;; number += 2) {
        uint64_t divisor = 3;
        while (divisor * divisor <= number && number % divisor != 0)
            divisor += 2;
        if (divisor * divisor > number)
            return number;
    }
}

struct layout_head layout_new_head(const char *table, struct row_format format, bool sparse,
                                   uint64_t rows)
{
    const uint64_t fewest = sparse ? FEWEST_SPARSE_BUCKETS : FEWEST_DENSE_BUCKETS;
    struct layout_head head = {
        .generation = clock_fresh_number(),
        .format = format,
        .sparse = sparse,
        .rows = sparse ? 0 : rows,
        .buckets = prime_from(min_u64(max_u64(rows / ROWS_A_BUCKET, fewest), INT32_MAX))};
    snprintf(head.table, sizeof head.table, "%s", table);
    return head;
}

void layout_add_key(struct redis_command *command, const struct layout_head *head,
                    enum layout_key key)
{
    char text[KEY_BYTES];
    const int length = key == LAYOUT_HEAD || key == LAYOUT_GENERATIONS
                           ? snprintf(text, sizeof text, "hotrow:{%s}%s", head->table,
                                      key == LAYOUT_HEAD ? "" : ":generations")
                           : snprintf(text, sizeof text, "hotrow:{%s}:%" PRIu64 ":%s", head->table,
                                      head->generation, key_names[key]);
    redis_add_key(command, text, (size_t)length);
}

void layout_stem_init(struct layout_stem *stem, const struct layout_head *head)
{
    stem->length = (size_t)snprintf(stem->text, sizeof stem->text, "hotrow:%s:%" PRIu64 ":",
                                    head->table, head->generation);
    stem->crc = redis_crc(0, stem->text, stem->length);
}

/* A table's name has no braces, so the whole key is hashed. */
void layout_stem_add_key(struct redis_command *command, struct layout_stem *stem, uint64_t bucket)
{
    char *number = stem->text + stem->length;
    const size_t digits = (size_t)(resp_digits(number, bucket) - number);
    redis_set_slot(command, redis_crc(stem->crc, number, digits));
    redis_add(command, stem->text, stem->length + digits);
}

unsigned layout_stem_slot(struct layout_stem *stem, uint64_t bucket)
{
    char *number = stem->text + stem->length;
    const size_t digits = (size_t)(resp_digits(number, bucket) - number);
    return redis_crc(stem->crc, number, digits) % REDIS_SLOTS;
}

void layout_add_bucket_key(struct redis_command *command, const struct layout_head *head,
                           uint64_t bucket)
{
    struct layout_stem stem;
    layout_stem_init(&stem, head);
    layout_stem_add_key(command, &stem, bucket);
}

void layout_add_row(struct redis_command *command, const struct layout_head *head, uint64_t id,
                    const void *row, uint64_t tags)
{
    const struct layout_prefix prefix = {.tags = tags};
    redis_add(command, &id, sizeof id);
    uint8_t *value = redis_add_room(command, sizeof prefix + (row ? head->format.stride : 0));
    if (value)
        memcpy(value, &prefix, sizeof prefix);
    if (value && row)
        memcpy(value + sizeof prefix, row, head->format.stride);
}

bool layout_read_value(const struct layout_head *head, const struct redis_reply *reply,
                       struct layout_prefix *prefix, const uint8_t **row)
{
    if (!redis_is(reply, REDIS_STRING) ||
        (reply->length != sizeof *prefix && reply->length != sizeof *prefix + head->format.stride))
        return false;
    memcpy(prefix, reply->bytes, sizeof *prefix);
    *row = reply->length > sizeof *prefix ? (const uint8_t *)reply->bytes + sizeof *prefix : NULL;
    return true;
}

struct question {
    enum status_code (*take)(const struct redis_reply *, void *, struct status *);
    void *context;
    struct status *status;
    enum status_code code;
};

static void answer(const struct redis_result *result)
{
    struct question *question = result->context;
    if (result->failure)
        *question->status = *result->failure;
    question->code = result->failure
                         ? result->failure->code
                         : question->take(result->reply, question->context, question->status);
}

static enum status_code ask(struct redis_client *client, struct redis_command *command,
                            struct question question, bool replicated)
{
    const struct redis_call call = {
        .done = answer, .context = &question, .repeatable = true, .replicated = replicated};
    TRY(redis_send(command, &call, question.status));
    redis_wait(client, 0);
    return question.code;
}

enum status_code layout_ask(struct redis_client *client, struct redis_command *command,
                            enum status_code (*take)(const struct redis_reply *reply, void *context,
                                                     struct status *status),
                            void *context, struct status *status)
{
    return ask(client, command, (struct question){take, context, status, STATUS_OK}, false);
}

static bool read_number(const struct redis_reply *fields, const char *name, uint64_t least,
                        uint64_t most, uint64_t *number)
{
    return redis_number(redis_field(fields, name), number) && *number >= least && *number <= most;
}

/* -1 if it is none of them. */
static int read_choice(const struct redis_reply *fields, const char *name,
                       const char *const *choices)
{
    for (int i = 0; choices[i]; i++)
        if (redis_equals(redis_field(fields, name), choices[i]))
            return i;
    return -1;
}

static enum status_code take_head(const struct redis_reply *fields, void *context,
                                  struct status *status)
{
    struct layout_head *head = context;
    uint64_t layout, dim, filled;
    if (redis_is(fields, REDIS_ARRAY) && fields->length == 0)
        return status_fail(status, STATUS_NOT_FOUND, "the store has no table \"%s\"", head->table);
    const bool versioned = redis_number(redis_field(fields, "layout"), &layout);
    if (versioned && layout != LAYOUT_VERSION)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store has table \"%s\" in layout %" PRIu64
                           ", but this release knows only layout %d",
                           head->table, layout, LAYOUT_VERSION);
    const int type = read_choice(fields, "row_type", row_type_names);
    const int sparse = read_choice(fields, "keys", keys_names);
    if (!versioned || type < 0 || sparse < 0 || !read_number(fields, "dim", 1, LIMIT_DIM, &dim) ||
        !read_number(fields, "generation", 1, INT64_MAX, &head->generation) ||
        !read_number(fields, "rows", !sparse, sparse ? 0 : INT64_MAX, &head->rows) ||
        !read_number(fields, "buckets", 1, INT32_MAX, &head->buckets) ||
        !read_number(fields, "filled", 0, !sparse, &filled))
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store's key hotrow:{%s} is not the head of a table", head->table);
    head->format = row_format_of((enum row_type)type, (uint32_t)dim);
    head->sparse = sparse;
    head->filled = filled;
    return STATUS_OK;
}

enum status_code layout_read_head(struct redis_client *client, const char *table,
                                  struct layout_head *head, struct status *status)
{
    *head = (struct layout_head){0};
    snprintf(head->table, sizeof head->table, "%s", table);
    struct redis_command *command = redis_command(client, "HGETALL");
    layout_add_key(command, head, LAYOUT_HEAD);
    /* A newcomer may have reached a master that has just been replaced, and so finds that out. */
    return ask(client, command, (struct question){take_head, head, status, STATUS_OK}, true);
}

static void add_number_field(struct redis_command *command, const char *name, uint64_t number)
{
    redis_add_text(command, name);
    redis_add_number(command, number);
}

static void add_head(struct redis_command *command, const struct layout_head *head)
{
    add_number_field(command, "layout", LAYOUT_VERSION);
    add_number_field(command, "generation", head->generation);
    add_number_field(command, "dim", head->format.dim);
    add_number_field(command, "rows", head->rows);
    add_number_field(command, "buckets", head->buckets);
    add_number_field(command, "filled", head->filled);
    redis_add_text(command, "row_type");
    redis_add_text(command, row_type_names[head->format.type]);
    redis_add_text(command, "keys");
    redis_add_text(command, keys_names[head->sparse]);
}

static enum status_code take_number(const struct redis_reply *reply, void *number,
                                    struct status *status)
{
    redis_number(reply, number);
    return status->code = STATUS_OK;
}

enum status_code layout_raise_generation(struct redis_client *client, struct layout_head *head,
                                         uint64_t after, struct status *status)
{
    uint64_t ended = 0;
    struct redis_command *command = redis_command(client, "HGET");
    layout_add_key(command, head, LAYOUT_GENERATIONS);
    redis_add_text(command, "ended");
    TRY(layout_ask(client, command, take_number, &ended, status));
    after = max_u64(after, ended);
    if (head->generation <= after)
        head->generation = after + 1 + head->generation % 1000000;
    return STATUS_OK;
}

static enum status_code check_installed(uint64_t outcome, const char *table, struct status *status)
{
    enum {
        INSTALLED = 1,
        HELD
    };
    if (outcome == INSTALLED)
        return STATUS_OK;
    if (outcome == HELD)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store has lost table \"%s\", which a sidecar still holds: publish "
                           "a snapshot of that, or drop it there",
                           table);
    return status_fail(status, STATUS_CONFLICT,
                       "another program has meanwhile created, published or removed table \"%s\"",
                       table);
}

enum status_code layout_check_not_held(struct redis_client *client, const struct layout_head *head,
                                       struct status *status)
{
    uint64_t outcome = 0;
    struct redis_command *command = redis_script(client, held_script, 1);
    layout_add_key(command, head, LAYOUT_GENERATIONS);
    TRY(layout_ask(client, command, take_number, &outcome, status));
    return check_installed(outcome, head->table, status);
}

static void add_positions(struct redis_command *command, const struct positions *positions)
{
    const uint32_t count = positions ? positions->count : 0;
    redis_add_number(command, count);
    for (uint32_t i = 0; i < count; i++) {
        redis_add_text(command, positions->items[i].source);
        redis_add_number(command, positions->items[i].position);
    }
}

enum status_code layout_install(struct redis_client *client, const struct layout_head *head,
                                const struct layout_head *old, enum layout_origin origin,
                                const struct positions *positions, struct status *status)
{
    struct layout_head none = head ? *head : *old;
    none.generation = 0;
    const struct layout_head *const both[] = {old ? old : &none, head ? head : &none};
    struct redis_command *command = redis_script(client, install_script, 8);
    layout_add_key(command, &none, LAYOUT_HEAD);
    for (int i = 0; i < 2; i++)
        for (enum layout_key key = LAYOUT_STATE; key <= LAYOUT_LOG; key++)
            layout_add_key(command, both[i], key);
    layout_add_key(command, &none, LAYOUT_GENERATIONS);
    for (int i = 0; i < 2; i++)
        redis_add_number(command, both[i]->generation);
    redis_add_number(command, origin);
    add_positions(command, positions);
    add_head(command, both[1]);
    uint64_t outcome = 0;
    if (ask(client, command, (struct question){take_number, &outcome, status, STATUS_OK}, true) ==
        STATUS_UNAVAILABLE)
        return status_prefix(status, "the store may or may not have made the change: ");
    TRY(status->code);
    return check_installed(outcome, none.table, status);
}
