/* The daemon's command line. A failure's message names the flag and the value at fault. */
#ifndef HOTROW_DAEMON_OPTIONS_H
#define HOTROW_DAEMON_OPTIONS_H

#include "daemon/engine/engine.h"
#include "protocol/arena.h"

struct table_file {
    const char *name;
    const char *path;
};

/* Strings lie in the arguments, the environment or the arena. */
struct options {
    const char *socket;
    enum backend_choice backend;
    enum route route;
    uint64_t gpu_memory; /* 0 where absent, like the next four */
    uint64_t buffer_quota;
    uint64_t host_buffer_memory;
    unsigned threads;
    unsigned io_threads;
    const char **data_roots; /* absolute, without links */
    size_t data_root_count;
    struct table_file *tables;
    size_t table_count;
    bool help;
    bool version;
    struct arena arena;
};

extern const char options_help[];

/* Call options_free() whatever the outcome. One thread at a time. */
enum status_code options_parse(int argc, char **argv, struct options *options,
                               struct status *status);
void options_free(struct options *options);

/* Bytes, with K, M, G or T for a power of 1024: 8G, 8GiB, 1.5gb. False unless it is 1 or more. */
bool options_parse_size(const char *text, uint64_t *bytes);

#endif
