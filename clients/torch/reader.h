/* A reader runs the lookups of one plan: on attached tables where it can, and else by request.
 * Any thread. A failure is an exception with libhotrow's code and message. */
#ifndef HOTROW_TORCH_READER_H
#define HOTROW_TORCH_READER_H

#include <sys/types.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "clients/torch/call.h"

namespace hotrow
{

class Reader
{
  public:
    /* The process has one for each text, which lasts as long as it does. */
    static Reader &of(std::string_view text);

    /* The first that a GPU has met since the last call, in any reader's lookups, or else "". */
    static std::string take_gpu_failure();

    explicit Reader(std::string_view text);

    /* `device` and `stream` are libhotrow's. False if the lookup must go by request. */
    bool gather(const Call &call, int device, void *stream);
    /* The call's tensors lie in host memory. */
    void request(const Call &call);

    const Plan plan;

  private:
    using Client = std::unique_ptr<hotrow_client, decltype(&hotrow_close)>;
    using Generations = std::vector<uint64_t>; /* one for each feature, or none */

    struct Attachment {
        std::shared_ptr<hotrow_view> view;
        std::optional<std::chrono::steady_clock::time_point> refused_until;
    };

    Client connect() const;
    std::shared_ptr<hotrow_view> view(int device); /* empty for a lookup that goes by request */
    void give_up(int device, hotrow_code code, const char *why);
    bool try_gather(const Call &call, int device, void *stream);
    void try_request(const Call &call, const Generations &wanted);
    void follow_swaps(const Call &call);
    Generations check_dims();
    Generations known_generations();
    template <typename Attempt>
    auto persist(Attempt attempt);

    std::mutex lock;                           /* over all below */
    Generations checked;                       /* whose dims are the plan's */
    std::map<int, Attachment> attachments;     /* by device */
    std::map<pid_t, std::vector<Client>> idle; /* by process: a child may not use its parent's */
};

} // namespace hotrow
#endif
