/* A plan: what a lookup in an exported graph reads. The Python package writes it, as JSON, in
 * hotrow/torch/_plan.py. */
#ifndef HOTROW_TORCH_PLAN_H
#define HOTROW_TORCH_PLAN_H

#include <hotrow.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow
{

/* One feature. Either all of a plan's have a pool, or none has and their dims are equal. */
struct Read {
    std::string table;
    uint64_t dim;
    hotrow_pool pool;
    uint64_t if_generation;
};

struct Plan {
    /* Throws for a text that is no plan, or one with keys that it does not know. */
    explicit Plan(std::string_view text);

    bool pooled() const;
    uint64_t columns() const; /* of the output */

    std::vector<Read> features; /* never empty */
    hotrow_bounds bounds;
    std::optional<bool> attach;
    std::optional<std::string> socket;
};

} // namespace hotrow
#endif
