#include "server/catalog/shortage.h"

#include <algorithm>
#include <ranges>

namespace resident::server {
namespace {

std::string Figures(const Room::Account& account) {
  std::string text;
  if (account.capacity) {
    text += Cat(" ", ByteSize(account.capacity->free), " of ", ByteSize(account.capacity->total),
                " are free");
    if (account.promised) text += Cat(", with ", ByteSize(account.promised), " promised to others");
    text += ".";
  }
  if (account.budget) {
    text += Cat(" Datasets take ", ByteSize(account.charged), " of a budget of ",
                ByteSize(*account.budget), ".");
  }
  return text;
}

std::string WhyItStays(const ReplicaReport& replica) {
  if (replica.loaded) return "loading";
  if (replica.holders.empty()) return replica.pinned ? "pinned" : "idle";
  const auto& [pid, program] = replica.holders.front().reader;
  const char* lead = replica.lease_count == 1 ? ": " : " such as ";
  return Cat(Count(replica.lease_count, "reader"),
             pid ? Cat(lead, Quote(program), ", pid ", pid) : "");
}

// The largest, and first those that cannot be evicted.
std::string Holdings(std::vector<ReplicaReport>& held) {
  constexpr size_t kListed = 5;
  std::ranges::sort(held, std::greater(), [](const ReplicaReport& replica) {
    return std::pair(replica.loaded || replica.pinned || replica.lease_count > 0, replica.size);
  });
  std::string text;
  for (const ReplicaReport& replica : held | std::views::take(kListed)) {
    text += Cat(text.empty() ? " Held: " : ", ", Quote(replica.name), " (", ByteSize(replica.size),
                ", ", WhyItStays(replica), ")");
  }
  return Cat(text, held.size() > kListed ? Cat(" and ", held.size() - kListed, " more") : "", ".");
}

}  // namespace

Failure Shortage(const std::string& wish, const Error& cause, const Device& device,
                 const Room::Account& account, std::vector<ReplicaReport> replicas,
                 const Demand& demand) {
  std::erase_if(replicas, [&](const ReplicaReport& replica) {
    return replica.placement.device != &device || replica.waiting || replica.size == 0;
  });
  const bool could_wait = !demand.urgency.deadline && !demand.urgency.prefetch;
  return Reword(
      cause, "cannot ", wish, " on ", device.id().text,
      demand.urgency.deadline ? " by the deadline: " : ": ", cause.message, ".", Figures(account),
      replicas.empty() ? " Free some memory" : Holdings(replicas) + " Release or evict one",
      could_wait ? ", give a deadline to wait" : "", ", or use another device.");
}

}  // namespace resident::server
