#include "tests/fuzz/mutate.h"

#include <math.h>

#include "daemon/server/rpc/method.h"
#include "protocol/scanner.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/scripts.h"

enum {
    MOST_NODES = 4096,
    MOST_ELEMENTS = 300,
    TEXT_GROWTH = 16,
};

struct nodes {
    msgpack_object *items[MOST_NODES];
    size_t count;
};

static unsigned random_state;
static msgpack_zone *memory;
static struct nodes donors;

static size_t below(size_t count)
{
    return (size_t)rand_r(&random_state) % count;
}

bool mutate_unpack(const uint8_t *data, size_t size, uint64_t nesting, msgpack_zone *zone,
                   msgpack_object *value)
{
    struct scanner scanner = {0};
    return scanner_resume(&scanner, data, size, size, nesting) == SCANNER_DONE &&
           scanner.bytes == size && unpack_message(data, size, zone, value);
}

msgpack_sbuffer mutate_pack(msgpack_object value)
{
    msgpack_sbuffer buffer = {0};
    msgpack_packer packer = {&buffer, msgpack_sbuffer_write};
    ck_assert_int_eq(msgpack_pack_object(&packer, value), 0);
    return buffer;
}

static void list_nodes(msgpack_object *value, struct nodes *nodes)
{
    if (nodes->count < MOST_NODES)
        nodes->items[nodes->count++] = value;
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++)
        list_nodes(&value->via.array.ptr[i], nodes);
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++)
        list_nodes(&value->via.map.ptr[i].val, nodes);
}

/* Of that type, unless the scripts seem to have none. */
static msgpack_object draw_donor(msgpack_object_type type)
{
    const msgpack_object *donor = donors.items[below(donors.count)];
    for (int tries = 0; donor->type != type && tries < 64; tries++)
        donor = donors.items[below(donors.count)];
    return *donor;
}

static msgpack_object text_of(const char *text)
{
    return (msgpack_object){MSGPACK_OBJECT_STR, .via.str = {(uint32_t)strlen(text), text}};
}

static msgpack_object draw_number(void)
{
    static const double reals[] = {NAN, INFINITY, -INFINITY, -0.0, 0.5, 65520, 3e38, 1e300, 1e-45};
    if (below(8) == 0)
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64,
                                .via.f64 = reals[below(sizeof reals / sizeof *reals)]};
    const uint64_t edge = (UINT64_C(1) << below(below(2) ? 16 : 64)) + below(3) - 1;
    const uint64_t bits = below(2) ? below(12) - 2 : below(8) ? edge : -edge;
    const bool negative = (int64_t)bits < 0 && below(4) > 0;
    return (msgpack_object){negative ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                     : MSGPACK_OBJECT_POSITIVE_INTEGER,
                            .via.u64 = bits};
}

static msgpack_object draw_value(void)
{
    switch (below(8)) {
    case 0:
        return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    case 1:
        return (msgpack_object){MSGPACK_OBJECT_BOOLEAN, .via.boolean = below(2)};
    case 2:
        return text_of(methods[below(method_count)].name);
    case 3:
    case 4:
        return draw_number();
    default:
        return *donors.items[below(donors.count)];
    }
}

static msgpack_object_kv draw_argument(const struct argument *arguments)
{
    size_t count = 0;
    while (arguments[count].name)
        count++;
    if (count == 0)
        return (msgpack_object_kv){draw_value(), draw_value()};
    const struct argument *argument = &arguments[below(count)];
    if (argument->members && below(2))
        return draw_argument(argument->members);
    size_t choices = 0;
    while (argument->choices && argument->choices[choices])
        choices++;
    return (msgpack_object_kv){text_of(argument->name),
                               choices ? text_of(argument->choices[below(choices)]) : draw_value()};
}

static msgpack_object_kv draw_entry(void)
{
    const msgpack_object donor = draw_donor(MSGPACK_OBJECT_MAP);
    if (below(3) > 0 && donor.type == MSGPACK_OBJECT_MAP && donor.via.map.size > 0)
        return donor.via.map.ptr[below(donor.via.map.size)];
    return draw_argument(methods[below(method_count)].arguments);
}

static void *copy_with_room(const void *items, size_t count, size_t room, size_t size)
{
    void *copy = msgpack_zone_malloc(memory, (count + room) * size);
    ck_assert_ptr_nonnull(copy);
    return count ? memcpy(copy, items, count * size) : copy;
}

static void change_map(msgpack_object_map *map)
{
    if (map->size > 0 && below(4) == 0) {
        const size_t gone = below(map->size);
        map->ptr[gone] = map->ptr[--map->size];
        return;
    }
    const msgpack_object_kv entry = draw_entry();
    uint32_t at = 0;
    while (at < map->size && !msgpack_object_equal(map->ptr[at].key, entry.key))
        at++;
    map->ptr = copy_with_room(map->ptr, map->size, 1, sizeof *map->ptr);
    map->ptr[at] = entry;
    map->size += at == map->size;
}

/* Shortens it, or lengthens it with its like. */
static void change_array(msgpack_object_array *array)
{
    if (array->size > 0 && below(3) == 0) {
        const size_t gone = below(array->size--);
        memmove(array->ptr + gone, array->ptr + gone + 1,
                (array->size - gone) * sizeof *array->ptr);
        return;
    }
    const size_t more = below(8) ? 1 : 1 + below(MOST_ELEMENTS);
    array->ptr = copy_with_room(array->ptr, array->size, more, sizeof *array->ptr);
    for (size_t i = 0; i < more; i++, array->size++) {
        msgpack_object like = array->size ? array->ptr[below(array->size)] : draw_value();
        if (like.type == MSGPACK_OBJECT_POSITIVE_INTEGER)
            like.via.u64 += below(8);
        array->ptr[array->size] = like;
    }
}

static void change_text(msgpack_object_str *text)
{
    uint8_t *copy = copy_with_room(text->ptr, text->size, TEXT_GROWTH, 1);
    const size_t most = text->size + (text->size == 0 || below(2) ? TEXT_GROWTH : 0);
    *text = (msgpack_object_str){(uint32_t)LLVMFuzzerMutate(copy, text->size, most), (char *)copy};
}

static void change(msgpack_object *value, bool is_root)
{
    const size_t way = below(16);
    if (is_root && way < 8 && value->type == MSGPACK_OBJECT_ARRAY) {
        /* Appends another script's calls. */
        const msgpack_object_array all = scripts_all()->via.array;
        const msgpack_object_array other = all.ptr[below(all.size)].via.array;
        msgpack_object_array *own = &value->via.array;
        own->ptr = copy_with_room(own->ptr, own->size, other.size, sizeof *own->ptr);
        memcpy(own->ptr + own->size, other.ptr, other.size * sizeof *own->ptr);
        own->size += other.size;
    } else if (way == 0) {
        *value = draw_value();
    } else if (way < 4 || (way < 10 && value->type == MSGPACK_OBJECT_STR)) {
        *value = draw_donor(value->type);
    } else if (value->type == MSGPACK_OBJECT_MAP) {
        change_map(&value->via.map);
    } else if (value->type == MSGPACK_OBJECT_ARRAY) {
        change_array(&value->via.array);
    } else if (unpack_is_text(value)) {
        change_text(&value->via.str);
    } else if (value->type == MSGPACK_OBJECT_BOOLEAN) {
        value->via.boolean = !value->via.boolean;
    } else {
        *value = draw_number();
    }
}

size_t mutate_value(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    static struct nodes nodes;
    if (!memory) {
        memory = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
        list_nodes((msgpack_object *)scripts_all(), &donors);
    }
    random_state = seed;
    msgpack_zone_clear(memory);
    msgpack_object root;
    if (!mutate_unpack(data, size, SCANNER_MAX_NESTING, memory, &root))
        return LLVMFuzzerMutate(data, size, most);
    nodes.count = 0;
    list_nodes(&root, &nodes);
    const size_t chosen = below(nodes.count);
    change(nodes.items[chosen], chosen == 0);
    msgpack_sbuffer changed = mutate_pack(root);
    if (changed.size <= most)
        memcpy(data, changed.data, size = changed.size);
    msgpack_sbuffer_destroy(&changed);
    return size;
}
