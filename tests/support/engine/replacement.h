/* A file that is to replace one of the fixture's tables. It needs the fixture of files.h too. */
#ifndef HOTROW_TESTS_REPLACEMENT_H
#define HOTROW_TESTS_REPLACEMENT_H

#include "tests/support/engine/model.h"

struct replacement {
    struct model shape;
    const float *values;
    struct request load; /* with `replace`, and no options */
};

/* A row for each of the shape's ids, from `values` or else random. The shape's row type is the one
 * that the new table is expected to have. It lasts as long as fixture_alloc()'s memory. */
struct replacement *replacement_of(struct model shape, const float *values, bool tagged);
/* Once it has been loaded, makes it the model of that name. */
struct model *replacement_adopt(const struct replacement *replacement);
/* Does both, and loads it in between. */
struct model *replacement_swap(struct model shape);

#endif
