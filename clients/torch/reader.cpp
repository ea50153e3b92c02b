#include "clients/torch/reader.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <set>
#include <stdexcept>
#include <thread>

namespace hotrow
{
namespace
{

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto patience = 2s; /* for a daemon that is starting */
constexpr auto pause = 20ms;
constexpr auto refusal = 60s; /* A swap or a restart may end it. */

struct Failure : std::runtime_error {
    Failure(hotrow_code cause, const std::string &message)
        : runtime_error(std::string("hotrow: ") + hotrow_code_name(cause) + ": " + message),
          code(cause)
    {
    }

    hotrow_code code;
};

bool is_passing(hotrow_code code)
{
    return code == HOTROW_DISCONNECTED || code == HOTROW_TIMED_OUT;
}

void copy_output(const hotrow_tensor &from, const hotrow_output &to)
{
    if (from.shape[0] != to.rows || from.shape[1] != to.columns)
        throw Failure(HOTROW_CONFLICT, "the tables give " + std::to_string(from.shape[1]) +
                                           " columns, not " + std::to_string(to.columns));
    if (to.rows > 0)
        std::memcpy(to.data, from.data, to.rows * to.columns * element_bytes(from.dtype));
}

/* Null if there is none, or if the feature is pinned to another. */
const hotrow_table *find_table(const hotrow_tables_result &all, const Read &read)
{
    for (size_t i = 0; i < all.table_count; i++) {
        const hotrow_table *const table = all.tables[i];
        if (read.table == table->name)
            return !read.if_generation || read.if_generation == table->generation ? table : nullptr;
    }
    return nullptr;
}

std::mutex readers_lock;

/* Never destroyed, since other threads may be looking up as the process exits. */
auto &readers = *new std::map<std::string, Reader, std::less<>>;

} // namespace

Reader &Reader::of(std::string_view text)
{
    const std::lock_guard held(readers_lock);
    const auto found = readers.find(text);
    return (found != readers.end() ? found : readers.try_emplace(std::string(text), text).first)
        ->second;
}

std::string Reader::take_gpu_failure()
{
    std::string first;
    const std::lock_guard all_held(readers_lock);
    for (auto &[text, reader] : readers) {
        const std::lock_guard held(reader.lock);
        for (const auto &[device, attachment] : reader.attachments) {
            hotrow_view *const view = attachment.view.get();
            const hotrow_code code = view ? hotrow_view_check(view) : HOTROW_OK;
            if (code != HOTROW_OK && first.empty())
                first = Failure(code, hotrow_view_message()).what();
        }
    }
    return first;
}

Reader::Reader(std::string_view text) : plan(text)
{
}

Reader::Client Reader::connect() const
{
    hotrow_options options{};
    options.socket = plan.socket ? plan.socket->c_str() : nullptr;
    hotrow_client *made;
    const hotrow_code code = hotrow_connect(&options, &made);
    Client client(made, hotrow_close);
    if (code != HOTROW_OK)
        throw Failure(code, hotrow_message(made));
    return client;
}

/* The caller holds the lock. A view on a GPU stays, since a CUDA graph may have captured it. */
void Reader::give_up(int device, hotrow_code code, const char *why)
{
    auto &[attached, refused_until] = attachments[device];
    if (device == HOTROW_DEVICE_HOST)
        attached.reset();
    if (plan.attach.value_or(false))
        throw Failure(code, why);
    if (!refused_until)
        std::fprintf(stderr, "hotrow looks rows up by request, and does not attach: %s\n", why);
    refused_until = Clock::now() + refusal;
}

std::shared_ptr<hotrow_view> Reader::view(int device)
{
    const std::lock_guard held(lock);
    auto &[attached, refused_until] = attachments[device];
    if (!plan.attach.value_or(true) || (refused_until && Clock::now() < refused_until))
        return nullptr;
    if (attached)
        return attached;
    std::set<std::string_view> distinct;
    std::vector<const char *> tables;
    for (const Read &read : plan.features)
        if (distinct.insert(read.table).second)
            tables.push_back(read.table.c_str());
    tables.push_back(nullptr);

    const Client client = connect();
    hotrow_view *made;
    const hotrow_code code = hotrow_attach(client.get(), tables.data(), device, &made);
    if (code == HOTROW_OK)
        attached.reset(made, hotrow_detach);
    else if (code == HOTROW_NOT_FOUND || is_passing(code))
        throw Failure(code, hotrow_message(client.get()));
    else
        give_up(device, code, hotrow_message(client.get()));
    return attached;
}

bool Reader::try_gather(const Call &call, int device, void *stream)
{
    const std::shared_ptr<hotrow_view> used = view(device);
    if (!used)
        return false;
    const hotrow_code code = hotrow_gather(used.get(), &call.args, stream);
    if (code == HOTROW_OK)
        return true;
    if (code != HOTROW_NOT_ATTACHABLE && code != HOTROW_DENIED)
        throw Failure(code, hotrow_view_message());
    const std::lock_guard held(lock);
    give_up(device, code, hotrow_view_message());
    return false;
}

/* A client that has failed is not kept. */
void Reader::try_request(const Call &call, const Generations &wanted)
{
    Client client(nullptr, hotrow_close);
    const pid_t process = getpid();
    if (const std::lock_guard held(lock); !idle[process].empty()) {
        client = std::move(idle[process].back());
        idle[process].pop_back();
    }
    if (!client)
        client = connect();

    std::vector<hotrow_feature> features = call.features;
    for (size_t i = 0; i < wanted.size(); i++)
        features[i].if_generation = wanted[i];
    hotrow_lookup_args args{};
    args.features = features.data();
    args.feature_count = call.args.feature_count;
    args.jagged = call.args.jagged;
    args.dtype = call.args.dtype;
    args.bounds = call.args.bounds;
    args.concat = call.args.concat;
    hotrow_reply *received;
    if (const hotrow_code code = hotrow_lookup(client.get(), &args, &received))
        throw Failure(code, hotrow_message(client.get()));
    const std::shared_ptr<hotrow_reply> reply(received, hotrow_reply_free);
    for (size_t i = 0; i < call.outputs.size(); i++)
        copy_output(reply->lookup->outputs[i], call.outputs[i]);

    const std::lock_guard held(lock);
    idle[process].push_back(std::move(client));
}

/* Throws for a table of another dim. Gives the plan's pins, or else the generations that it saw. */
Reader::Generations Reader::check_dims()
{
    const Client client = connect();
    hotrow_reply *received;
    if (const hotrow_code code = hotrow_tables(client.get(), &received))
        throw Failure(code, hotrow_message(client.get()));
    const std::shared_ptr<hotrow_reply> reply(received, hotrow_reply_free);
    Generations generations;
    size_t seen = 0;
    for (const Read &read : plan.features) {
        const hotrow_table *const now = find_table(*reply->tables, read);
        if (now && now->dim != read.dim)
            throw Failure(HOTROW_CONFLICT, "table \"" + read.table + "\" has " +
                                               std::to_string(now->dim) + " columns, not " +
                                               std::to_string(read.dim));
        generations.push_back(now ? now->generation : read.if_generation);
        seen += now != nullptr;
    }
    const std::lock_guard held(lock);
    checked = seen == generations.size() ? generations : Generations();
    return generations;
}

Reader::Generations Reader::known_generations()
{
    if (const std::lock_guard held(lock); !checked.empty())
        return checked;
    return check_dims();
}

template <typename Attempt>
auto Reader::persist(Attempt attempt)
{
    const auto deadline = Clock::now() + patience;
    for (;; std::this_thread::sleep_for(pause)) {
        try {
            return attempt();
        } catch (const Failure &failure) {
            if (!is_passing(failure.code) || Clock::now() > deadline)
                throw;
        }
    }
}

bool Reader::gather(const Call &call, int device, void *stream)
{
    return persist([&] { return try_gather(call, device, stream); });
}

/* Bags side by side show only the sum of their dims, so they ask for generations whose dims are
 * known, and ask again after a swap. */
void Reader::follow_swaps(const Call &call)
{
    const bool hides_dims = plan.pooled() && plan.features.size() > 1;
    for (Generations wanted = hides_dims ? known_generations() : Generations();;) {
        try {
            return try_request(call, wanted);
        } catch (const Failure &failure) {
            if (failure.code != HOTROW_CONFLICT)
                throw;
            const Generations now = check_dims();
            if (!hides_dims || now == wanted)
                throw;
            wanted = now;
        }
    }
}

void Reader::request(const Call &call)
{
    persist([&] { follow_swaps(call); });
}

} // namespace hotrow
