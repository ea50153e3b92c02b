/* Sets a serving table aside, for the reload that replaces it. Its log is copied in steps while it
 * takes writes, and only the last few are copied while writes are paused. A table that is still as
 * its file made it has nothing to lose, and is not set aside. For the lane that loads. With a state
 * of NULL these do nothing. */
#ifndef HOTROW_DURABLE_SET_ASIDE_H
#define HOTROW_DURABLE_SET_ASIDE_H

#include "daemon/durable/files/directory.h"
#include "daemon/durable/state.h"

#define SET_ASIDE_NOTICE_BYTES 1024

/* Start with the state and the new file, and otherwise zeros. */
struct set_aside {
    struct state *state;
    const struct source_record *found;
    uint64_t generation; /* whose writes the draft has; 0 while there is no draft */
    uint64_t copied;     /* up to this version */
    bool opened;
    struct table_record finished; /* of the table that has been set aside, or zeros */
    struct directory draft;       /* stays open, since opening it again would check all its pages */
    char notice[SET_ASIDE_NOTICE_BYTES]; /* for the operator, once the table has been set aside */
};

enum status_code set_aside_prepare(struct set_aside *aside, struct status *status);
/* With writes paused until the table has been replaced. */
enum status_code set_aside_finish(struct set_aside *aside, struct status *status);
/* Call it whatever the outcome. */
void set_aside_end(struct set_aside *aside);

#endif
