/* Rounds of random searches and writes on a table of where_model.h, each search checked against the
 * model. They need the engine of topk_spy.h, and may leave the steps of searches short. */
#ifndef HOTROW_TESTS_WHERE_ROUNDS_H
#define HOTROW_TESTS_WHERE_ROUNDS_H

#include "tests/support/engine/where_model.h"

/* The writes come between the searches, and every second search takes short steps. */
void where_rounds_between_writes(struct where_model *model, unsigned rounds);
/* A write is queued at the table's lock during each search's first step, so it comes before the
 * second. Returns how many searches had more than one job. */
unsigned where_rounds_beside_writes(struct where_model *model, unsigned rounds);

#endif
