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

    explicit Reader(std::string_view text);
    void look_up(const Call &call);

    const Plan plan;

  private:
    using Client = std::unique_ptr<hotrow_client, decltype(&hotrow_close)>;

    Client connect() const;
    std::shared_ptr<hotrow_view> view(); /* empty for a lookup that goes by request */
    void give_up(hotrow_code code, const char *why);
    bool gather(const Call &call);
    void request(const Call &call);

    std::mutex lock; /* over all below */
    std::shared_ptr<hotrow_view> attached;
    std::optional<std::chrono::steady_clock::time_point> refused_until;
    std::map<pid_t, std::vector<Client>> idle; /* by process: a child may not use its parent's */
};

} // namespace hotrow
#endif
