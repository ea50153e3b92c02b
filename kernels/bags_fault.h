/* The first fault in a feature's offsets or lengths, as the host and kernels both find it.
 * lookup_refuse_bags() puts it into words. */
#ifndef HOTROW_KERNELS_BAGS_FAULT_H
#define HOTROW_KERNELS_BAGS_FAULT_H

#include "common/base/portable.h"

enum bags_form {
    BAGS_OFFSETS,
    BAGS_LENGTHS,
    BAGS_JAGGED, /* the lengths of a jagged batch */
};

struct bags_fault {
    enum bags_form form;
    bool at_end; /* each entry is sound, but they end at `reached`, which is not `ids` */
    uint64_t at;
    int64_t value;
    int64_t reached; /* by the entries before */
    int64_t ids;
};

/* Takes the next entry, starting from a fault that has only its form and `ids`. False if it is the
 * one at fault. */
PORTABLE bool bags_take(struct bags_fault *walk, int64_t value)
{
    const int64_t least = walk->form == BAGS_OFFSETS ? walk->reached : 0;
    const int64_t most = walk->form == BAGS_JAGGED                     ? walk->ids - walk->reached
                         : walk->form == BAGS_OFFSETS && walk->at == 0 ? 0
                                                                       : walk->ids;
    walk->value = value;
    walk->at_end = value >= least && value <= most;
    if (!walk->at_end)
        return false;
    walk->reached = walk->form == BAGS_OFFSETS ? value : walk->reached + value;
    walk->at++;
    return true;
}

#endif
