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

} // namespace

Reader &Reader::of(std::string_view text)
{
    static std::mutex readers_lock;
    /* Never destroyed, since other threads may be looking up as the process exits. */
    static auto &readers = *new std::map<std::string, Reader, std::less<>>;
    const std::lock_guard held(readers_lock);
    const auto found = readers.find(text);
    return (found != readers.end() ? found : readers.try_emplace(std::string(text), text).first)
        ->second;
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

/* The caller holds the lock. */
void Reader::give_up(hotrow_code code, const char *why)
{
    attached.reset();
    if (plan.attach.value_or(false))
        throw Failure(code, why);
    if (!refused_until)
        std::fprintf(stderr, "hotrow looks rows up by request, and does not attach: %s\n", why);
    refused_until = Clock::now() + refusal;
}

std::shared_ptr<hotrow_view> Reader::view()
{
    const std::lock_guard held(lock);
    if (attached || !plan.attach.value_or(true) || Clock::now() < refused_until)
        return attached;
    std::set<std::string_view> distinct;
    std::vector<const char *> tables;
    for (const Read &read : plan.features)
        if (distinct.insert(read.table).second)
            tables.push_back(read.table.c_str());
    tables.push_back(nullptr);

    const Client client = connect();
    hotrow_view *made;
    const hotrow_code code = hotrow_attach(client.get(), tables.data(), HOTROW_DEVICE_HOST, &made);
    if (code == HOTROW_OK)
        attached.reset(made, hotrow_detach);
    else if (code == HOTROW_NOT_FOUND || is_passing(code))
        throw Failure(code, hotrow_message(client.get()));
    else
        give_up(code, hotrow_message(client.get()));
    return attached;
}

/* False if the lookup must go by request. */
bool Reader::gather(const Call &call)
{
    const std::shared_ptr<hotrow_view> used = view();
    if (!used)
        return false;
    const hotrow_code code = hotrow_gather(used.get(), &call.args, nullptr);
    if (code == HOTROW_OK)
        return true;
    if (code != HOTROW_NOT_ATTACHABLE && code != HOTROW_DENIED)
        throw Failure(code, hotrow_view_message());
    const std::lock_guard held(lock);
    give_up(code, hotrow_view_message());
    return false;
}

/* A client that has failed is not kept. */
void Reader::request(const Call &call)
{
    Client client(nullptr, hotrow_close);
    const pid_t process = getpid();
    if (const std::lock_guard held(lock); !idle[process].empty()) {
        client = std::move(idle[process].back());
        idle[process].pop_back();
    }
    if (!client)
        client = connect();

    hotrow_lookup_args args{};
    args.features = call.args.features;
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

void Reader::look_up(const Call &call)
{
    const auto deadline = Clock::now() + patience;
    for (;; std::this_thread::sleep_for(pause)) {
        try {
            if (!gather(call))
                request(call);
            return;
        } catch (const Failure &failure) {
            if (!is_passing(failure.code) || Clock::now() > deadline)
                throw;
        }
    }
}

} // namespace hotrow
