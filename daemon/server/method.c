#include "daemon/server/method.h"

static const struct argument no_arguments[] = {{0}};

static void run_nothing(struct call *call)
{
    (void)call;
}

static void pack_nothing(const struct call *call, struct pack *pack)
{
    (void)call;
    pack_map(pack, 0);
}

/* The busiest come first. */
const struct method methods[] = {
    {"lookup", ROLE_READ, lookup_arguments, REQUEST_LOOKUP, .pack = pack_lookup,
     .bound = bound_lookup},
    {"prefetch", ROLE_READ, prefetch_arguments, REQUEST_PREFETCH, .pack = pack_prefetch,
     .bound = bound_prefetch},
    {"release", ROLE_READ, release_arguments, REQUEST_RELEASE, .pack = pack_nothing},
    {"topk", ROLE_READ, topk_arguments, REQUEST_TOPK, .pack = pack_topk, .bound = bound_topk},
    {"select", ROLE_READ, select_arguments, REQUEST_SELECT, .pack = pack_select,
     .bound = bound_select},
    {"update", ROLE_WRITE, update_arguments, REQUEST_UPDATE, .pack = pack_version},
    {"delete", ROLE_WRITE, delete_arguments, REQUEST_DELETE, .pack = pack_version},
    {"create", ROLE_WRITE, create_arguments, REQUEST_CREATE, .pack = pack_created},
    {"load", ROLE_WRITE, load_arguments, REQUEST_LOAD, .pack = pack_loaded},
    {"drop", ROLE_WRITE, drop_arguments, REQUEST_DROP, .pack = pack_nothing},
    {"alloc", ROLE_BUFFER, alloc_arguments, .start = start_alloc, .passes_descriptor = true,
     .pack = pack_alloc},
    {"free", ROLE_BUFFER, free_arguments, .start = start_free, .pack = pack_nothing},
    {"hello", ROLE_READ, no_arguments, .run = run_nothing, .pack = pack_hello},
    {"tables", ROLE_READ, no_arguments, .run = run_survey, .pack = pack_tables},
    {"stats", ROLE_READ, no_arguments, .run = run_survey, .pack = pack_stats},
};

const size_t method_count = sizeof methods / sizeof *methods;

const struct method *method_find(const msgpack_object *name)
{
    for (size_t i = 0; i < method_count; i++)
        if (unpack_equals(name, methods[i].name))
            return &methods[i];
    return NULL;
}
