/* An open source, for source.c, which opens it, and source_read.c. */
#ifndef HOTROW_FORMATS_SOURCE_STATE_H
#define HOTROW_FORMATS_SOURCE_STATE_H

#include "common/formats/format.h"

struct source_state {
    struct file file;
    struct source_options options; /* with the path of `file`; only while it is being opened */
    struct layout layout;
    struct source_state *companion; /* the file of ids, or NULL */
    char label[256]; /* the path, short enough to leave room in a message for the cause */
    char path[PATH_MAX];
};

static inline enum status_code source_name_file(const struct source_state *state,
                                                struct status *status)
{
    return status_prefix(status, "file \"%s\": ", state->label);
}

#endif
