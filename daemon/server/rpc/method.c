#include "daemon/server/rpc/method.h"

static const struct argument no_arguments[] = {{0}};

static void pack_nothing(const struct call *call, struct pack *pack)
{
    (void)call;
    pack_map(pack, 0);
}

/* The busiest come first. */
const struct method methods[] = {
    {"lookup", ORDERING_READ, lookup_arguments, REQUEST_LOOKUP, .needs = ACCESS_READ,
     .pack = pack_lookup, .bound = bound_lookup},
    {"prefetch", ORDERING_READ, prefetch_arguments, REQUEST_PREFETCH, .needs = ACCESS_READ,
     .pack = pack_prefetch, .bound = bound_prefetch},
    {"release", ORDERING_READ, release_arguments, REQUEST_RELEASE, .needs = ACCESS_READ,
     .pack = pack_nothing},
    {"topk", ORDERING_READ, topk_arguments, REQUEST_TOPK, .needs = ACCESS_READ, .pack = pack_topk,
     .bound = bound_topk},
    {"select", ORDERING_READ, select_arguments, REQUEST_SELECT, .needs = ACCESS_READ,
     .pack = pack_select, .bound = bound_select},
    {"labels", ORDERING_READ, labels_arguments, REQUEST_LABELS, .needs = ACCESS_READ,
     .pack = pack_labels, .bound = bound_labels},
    {"get", ORDERING_READ, get_arguments, REQUEST_GET, .needs = ACCESS_READ, .pack = pack_get,
     .bound = bound_get},
    {"scan", ORDERING_READ, scan_arguments, REQUEST_SCAN, .needs = ACCESS_READ, .pack = pack_scan,
     .bound = bound_scan},
    {"update", ORDERING_WRITE, update_arguments, REQUEST_UPDATE, .needs = ACCESS_WRITE,
     .pack = pack_updated},
    {"delete", ORDERING_WRITE, delete_arguments, REQUEST_DELETE, .needs = ACCESS_WRITE,
     .pack = pack_deleted},
    {"create", ORDERING_WRITE, create_arguments, REQUEST_CREATE, .needs = ACCESS_ADMIN,
     .pack = pack_built},
    {"load", ORDERING_WRITE, load_arguments, REQUEST_LOAD, .needs = ACCESS_ADMIN,
     .names_files = true, .pack = pack_built},
    {"drop", ORDERING_WRITE, drop_arguments, REQUEST_DROP, .needs = ACCESS_ADMIN,
     .pack = pack_nothing},
    {"rename", ORDERING_WRITE, rename_arguments, REQUEST_RENAME, .needs = ACCESS_ADMIN,
     .pack = pack_built},
    {"snapshot", ORDERING_WRITE, snapshot_arguments, REQUEST_SNAPSHOT, .needs = ACCESS_ADMIN,
     .names_files = true, .pack = pack_version},
    {"attach", ORDERING_ALONE, attach_arguments, REQUEST_ATTACH, .passes_descriptor = true,
     .needs = ACCESS_READ, .pack = pack_nothing},
    /* Whoever maps GPU memory can make it writable. */
    {"attach_gpu", ORDERING_ALONE, attach_gpu_arguments, REQUEST_ATTACH, .passes_descriptor = true,
     .needs = ACCESS_WRITE, .pack = pack_nothing},
    {"alloc", ORDERING_BUFFER, alloc_arguments, .start = start_alloc, .passes_descriptor = true,
     .needs = ACCESS_READ, .pack = pack_alloc},
    {"free", ORDERING_BUFFER, free_arguments, .start = start_free, .needs = ACCESS_READ,
     .pack = pack_nothing},
    {"hello", ORDERING_READ, no_arguments, .immediate = true, .needs = ACCESS_READ,
     .pack = pack_hello},
    {"tables", ORDERING_READ, no_arguments, .start = start_survey, .surveys = true,
     .needs = ACCESS_READ, .pack = pack_tables, .bound = bound_tables},
    {"stats", ORDERING_READ, no_arguments, .start = start_survey, .surveys = true,
     .needs = ACCESS_READ, .pack = pack_stats, .bound = bound_survey},
};

const size_t method_count = sizeof methods / sizeof *methods;

const struct method *method_find(const msgpack_object *name)
{
    for (size_t i = 0; i < method_count; i++)
        if (unpack_equals(name, methods[i].name))
            return &methods[i];
    return NULL;
}
