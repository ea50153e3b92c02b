/* The method table: all that the server knows about each method. Its loop's thread only.
 * A new method is one row in method.c, with its arguments and its result in a method_*.c file. */
#ifndef HOTROW_SERVER_RPC_METHOD_H
#define HOTROW_SERVER_RPC_METHOD_H

#include "daemon/engine/request.h"
#include "daemon/server/access.h"
#include "daemon/server/rpc/arguments.h"
#include "protocol/pack.h"

struct call;

enum ordering {
    ORDERING_READ,   /* runs beside the other reads of its connection */
    ORDERING_WRITE,  /* runs alone: after what was sent before it, and before what follows */
    ORDERING_ALONE,  /* runs alone too, and changes no table */
    ORDERING_BUFFER, /* the same, and its arguments are the call's `buffer` */
};

/* Packs the result map of a call that has succeeded. */
typedef void result_packer(const struct call *call, struct pack *pack);
/* The most bytes that the result can take, known before it exists. */
typedef double result_bound(struct call *call);

struct method {
    const char *name;
    enum ordering ordering;
    const struct argument *arguments; /* into the request's `args`, or the call's `buffer` */
    /* The engine runs it as a request of this kind, unless it is `immediate` or has a `start`. */
    enum request_kind kind;
    bool immediate;                   /* There is nothing to do but pack the result. */
    void (*start)(struct call *call); /* It sets the request's status, and calls its `done`. */
    /* It takes the loop's own time, so a connection gets one for each turn of that. */
    bool surveys;
    bool passes_descriptor; /* with its reply's first byte, so that starts a send of its own */
    enum access needs;      /* the least role of a client that may call it */
    bool names_files;
    result_packer *pack;
    result_bound *bound; /* NULL if the result is small */
};

extern const struct method methods[];
extern const size_t method_count;

/* NULL if there is none. */
const struct method *method_find(const msgpack_object *name);

/* The rows that name a table, for a struct whose `table` is a struct table_reference. */
#define TABLE_REFERENCE_ARGUMENTS(type)                                                            \
    {"table", argument_text, .offset = offsetof(type, table.name), .required = true},              \
    {                                                                                              \
        "if_generation", argument_optional, .offset = offsetof(type, table.if_generation)          \
    }

/* method_status.c */
void start_survey(struct call *call);
result_packer pack_hello, pack_tables, pack_stats;
result_bound bound_survey, bound_tables;

/* method_write.c */
extern const char *const keys_names[]; /* dense, sparse, string */
extern const struct argument create_arguments[], load_arguments[], drop_arguments[],
    update_arguments[], delete_arguments[], snapshot_arguments[], rename_arguments[];
result_packer pack_built, pack_version, pack_updated, pack_deleted;

/* method_lookup.c */
extern const struct argument lookup_arguments[], prefetch_arguments[], release_arguments[];
result_packer pack_lookup, pack_prefetch;
result_bound bound_lookup, bound_prefetch;

/* method_labels.c */
extern const struct argument labels_arguments[];
result_packer pack_labels;
result_bound bound_labels;

/* method_browse.c */
extern const struct argument get_arguments[], scan_arguments[];
result_packer pack_get, pack_scan;
result_bound bound_get, bound_scan;

/* method_attach.c */
extern const struct argument attach_arguments[];
extern const struct argument attach_gpu_arguments[];

/* method_buffer.c */
extern const struct argument alloc_arguments[], free_arguments[];
void start_alloc(struct call *call);
void start_free(struct call *call);
result_packer pack_alloc;

/* method_topk.c */
extern const struct argument topk_arguments[], select_arguments[];
result_packer pack_topk, pack_select;
result_bound bound_topk, bound_select;

#endif
