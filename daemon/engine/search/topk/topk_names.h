/* The keys of a search's results, in a table with string keys. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_NAMES_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_NAMES_H

#include "daemon/engine/search/topk/topk_request.h"

/* In a scan's last step, once the results are in their targets. The view's cursor must have stayed
 * at 0, so that it still has the keys of the rows that were deleted meanwhile. A failure is written
 * to the request's status. */
enum status_code topk_name_results(struct topk *topk, struct reader *reader);

#endif
