#include "clients/torch/plan.h"

#include <jansson.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <stdexcept>

namespace hotrow
{
namespace
{

[[noreturn]] void refuse(const std::string &why)
{
    throw std::invalid_argument("hotrow: this libhotrow_torch cannot read the lookup's plan: " +
                                why);
}

/* The names stand in the order of their enum's values. */
int position_of(std::string_view name, std::initializer_list<std::string_view> names)
{
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end())
        refuse("it has the unknown word " + std::string(name));
    return static_cast<int>(found - names.begin());
}

Read parse_read(json_t *json)
{
    const char *table;
    const char *pool = "none";
    json_int_t dim;
    json_int_t generation = 0;
    json_error_t error;
    if (json_unpack_ex(json, &error, JSON_STRICT, "{s:s, s:I, s?s, s?I}", "table", &table, "dim",
                       &dim, "pool", &pool, "if_generation", &generation))
        refuse(error.text);
    return {table, static_cast<uint64_t>(dim),
            static_cast<hotrow_pool>(position_of(pool, {"none", "sum", "mean", "max"})),
            static_cast<uint64_t>(generation)};
}

} // namespace

Plan::Plan(std::string_view text)
{
    json_error_t error;
    const std::shared_ptr<json_t> json(json_loadb(text.data(), text.size(), 0, &error),
                                       json_decref);
    json_t *list;
    const char *bounds_name;
    const char *path = nullptr;
    int insists = -1;
    if (!json || json_unpack_ex(json.get(), &error, JSON_STRICT, "{s:o, s:s, s?b, s?s}", "features",
                                &list, "bounds", &bounds_name, "attach", &insists, "socket", &path))
        refuse(error.text);
    for (size_t i = 0; i < json_array_size(list); i++)
        features.push_back(parse_read(json_array_get(list, i)));
    if (features.empty())
        refuse("it has no features");
    bounds = static_cast<hotrow_bounds>(position_of(bounds_name, {"error", "warn", "ignore"}));
    if (insists >= 0)
        attach = insists;
    if (path)
        socket = path;
}

bool Plan::pooled() const
{
    return features[0].pool != HOTROW_POOL_NONE;
}

uint64_t Plan::columns() const
{
    uint64_t sum = 0;
    for (const Read &read : features)
        sum += read.dim;
    return pooled() ? sum : features[0].dim;
}

} // namespace hotrow
