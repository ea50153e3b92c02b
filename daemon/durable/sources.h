/* What the state knows of the configured tables' files: the one that each table grew from, and the
 * one that a reload has refused. For the lane that loads. */
#ifndef HOTROW_DURABLE_SOURCES_H
#define HOTROW_DURABLE_SOURCES_H

#include "daemon/durable/identity.h"
#include "daemon/durable/state.h"

enum source_verdict {
    SOURCE_STANDS,  /* The stored table serves, or stays dropped. */
    SOURCE_REFUSED, /* The same, but in spite of the section, which a reload has refused. */
    SOURCE_TO_LOAD, /* Any stored table has been copied aside. */
};

/* At a start. `found` is for the commit of the load. */
enum status_code sources_match(struct state *state, const struct configured_source *source,
                               struct source_record *found, enum source_verdict *verdict,
                               struct status *status);

/* Without a generation if the table has never been loaded from a configured file. */
struct source_record sources_recall(struct state *state, const char *name);
/* The file is still the one that the table grew from. */
void sources_renew(struct state *state, const struct source_record *found);
/* A reload has failed on this file, so a start must not take it either. */
void sources_refuse(struct state *state, const struct source_record *found);

/* After a load: where the table's section has its file. */
void sources_note_path(struct state *state, const char *name, const char *path);
/* Whether that is this name in this folder. Any thread. */
bool sources_is_file_of(struct state *state, const char *table, int folder, const char *name);

#endif
