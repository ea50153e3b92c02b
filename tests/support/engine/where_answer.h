/* What the manual says of a search, word for word and with no thought of speed. */
#ifndef HOTROW_TESTS_WHERE_ANSWER_H
#define HOTROW_TESTS_WHERE_ANSWER_H

#include "tests/support/engine/where_model.h"

/* Given its number of queries, fills in the ids, scores and counts. `items` are those of a
 * where_model. */
void where_answer(json_t *items, json_t *arguments, struct where_search *search);

#endif
