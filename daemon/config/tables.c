#include "daemon/config/tables.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/formats/source.h"
#include "daemon/engine/admin/join.h"
#include "daemon/store/build.h"
#include "daemon/store/device/placement.h"

enum status_code tables_locate(const struct options *options, const struct configured_table *table,
                               struct status *status)
{
    if (table->line == 0)
        return status_prefix(status, "--table %s=%s: ", table->load.table, table->load.file.path);
    return status_prefix(status, "%s:%u: [table %s]: ", options->config, table->line,
                         table->load.table);
}

static enum status_code check(const struct load_args *load, const struct options *options,
                              struct status *status)
{
    struct source_options file = load->file;
    file.most_dim = options->limits.dim;
    struct source source;
    TRY(placement_check(&load->options, status));
    if (load->options.remote)
        return join_check_load(load, options->remote.address != NULL, status);
    if (load->options.host_rows.given && options->state.none)
        return status_fail(
            status, STATUS_BAD_REQUEST,
            "host_rows without remote needs a state directory, but state_dir is none");
    TRY(source_open(&file, &source, status));
    const enum status_code code = build_check_file(&load->options, &source, status);
    source_close(&source);
    return code;
}

enum status_code tables_check(const struct options *options, struct status *status)
{
    const struct configured_table *tables = options->tables.items;
    if (options->tables.count > options->limits.tables)
        return status_fail(status, STATUS_TOO_LARGE,
                           "%zu tables are configured, but --max-tables is %" PRIu64,
                           options->tables.count, options->limits.tables);
    for (size_t i = 0; i < options->tables.count; i++)
        if (check(&tables[i].load, options, status) != STATUS_OK)
            return tables_locate(options, &tables[i], status);
    return STATUS_OK;
}

static enum status_code load(struct engine *engine, const struct options *options,
                             struct configured_table *table, struct status *status)
{
    struct request request = {.kind = REQUEST_LOAD, .args.load = table->load};
    request.args.load.history = &table->history;
    const enum status_code code = engine_run(engine, &request);
    arena_clear(&request.arena);
    *status = request.status;
    return code == STATUS_OK ? STATUS_OK : tables_locate(options, table, status);
}

static enum status_code load_some(struct engine *engine, const struct options *options, bool placed,
                                  struct status *status)
{
    struct configured_table *tables = options->tables.items;
    for (size_t i = 0; i < options->tables.count; i++)
        if (placement_is_claimed(&tables[i].load.options) == placed)
            TRY(load(engine, options, &tables[i], status));
    return STATUS_OK;
}

static enum status_code recover_placed(struct engine *engine, const struct options *options,
                                       struct status *status)
{
    const struct configured_table *tables = options->tables.items;
    const char **names = calloc(options->tables.count + 1, sizeof *names);
    if (!names)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list the configured tables");
    for (size_t i = 0; i < options->tables.count; i++)
        names[i] = tables[i].load.table;
    const enum status_code code = engine_recover_placed(engine, names, status);
    free(names);
    return code;
}

enum status_code tables_load(struct engine *engine, const struct options *options,
                             struct status *status)
{
    TRY(load_some(engine, options, true, status));
    TRY(recover_placed(engine, options, status));
    TRY(load_some(engine, options, false, status));
    return engine_recover(engine, status);
}

struct fingerprint tables_fingerprint(const struct configured_table *table)
{
    struct file files[SOURCE_MOST_FILES];
    size_t count = 0;
    struct status status;
    uint64_t stamp = 1;
    if (table->load.file.path)
        source_open_files(&table->load.file, files, &count, &status);
    for (size_t i = 0; i < count; i++) {
        stamp = file_stamp(&files[i], stamp);
        file_close(&files[i]);
    }
    return (struct fingerprint){table->digest + 1, stamp};
}
