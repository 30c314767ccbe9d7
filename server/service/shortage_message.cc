#include "server/service/shortage_message.h"

#include <algorithm>
#include <ranges>

namespace resident::server {
namespace {

std::string DescribeUsage(const MemoryBudget::Usage& usage) {
  std::string text;
  if (usage.capacity) {
    text += Cat(" ", ByteSize(usage.capacity->free), " of ", ByteSize(usage.capacity->total),
                " are free");
    if (usage.promised) text += Cat(", with ", ByteSize(usage.promised), " promised to others");
    text += ".";
  }
  if (usage.limit) {
    text += Cat(" Datasets take ", ByteSize(usage.charged), " of a budget of ",
                ByteSize(*usage.limit), ".");
  }
  return text;
}

std::string WhyItStays(const ReplicaReport& replica) {
  if (replica.loaded) return "loading";
  if (replica.holders.empty()) return replica.pinned ? "pinned" : "idle";
  const auto& [pid, program, command, pod] = replica.holders.front().reader;
  const char* lead = replica.lease_count == 1 ? ": " : " such as ";
  return Cat(Count(replica.lease_count, "reader"),
             pid ? Cat(lead, Quote(program), ", pid ", pid) : "");
}

// Lists the largest replicas, and first those that cannot be evicted.
std::string DescribeHeld(std::vector<ReplicaReport>& held, const Tenant& viewer) {
  constexpr size_t kListed = 5;
  std::ranges::sort(held, std::greater(), [](const ReplicaReport& replica) {
    return std::pair(!replica.is_idle(), replica.size);
  });
  std::string text;
  for (const ReplicaReport& replica : held | std::views::take(kListed)) {
    text += Cat(text.empty() ? " Held: " : ", ", Quote(replica.name),
                replica.owner == viewer.name ? "" : Cat(" of the tenant ", Quote(replica.owner)),
                " (", ByteSize(replica.size),
                replica.shared_parts.empty() && !replica.is_rearranged
                    ? ""
                    : Cat(" with ", ByteSize(replica.allocated - replica.shared_bytes()), " alone"),
                ", ", WhyItStays(replica), ")");
  }
  return Cat(text, held.size() > kListed ? Cat(" and ", held.size() - kListed, " more") : "", ".");
}

}  // namespace

std::string ShortageMessage(const std::string& goal, const std::string& cause, const Device& device,
                            const MemoryBudget::Usage& usage, std::vector<ReplicaReport> replicas,
                            const Tenant& viewer, const Urgency& urgency) {
  for (ReplicaReport& each : replicas) each.size = each.placement.BytesOn(&device, each.size);
  std::erase_if(replicas, [](const ReplicaReport& each) { return each.waiting || each.size == 0; });
  const bool could_wait = !urgency.deadline && !urgency.prefetch;
  const bool never_fits = cause.contains("more than the whole");  // See MemoryBudget::Enqueue.
  std::string remedy = Cat(replicas.empty() ? " Free some memory" : " Release or evict one",
                           could_wait ? ", give a deadline to wait" : "");
  if (never_fits) remedy = " No eviction or wait can help. Ask for less";
  return Cat("cannot ", goal, " on ", device.id().text,
             urgency.deadline && !never_fits ? " by the deadline: " : ": ", cause, ".",
             DescribeUsage(usage), replicas.empty() ? "" : DescribeHeld(replicas, viewer), remedy,
             device.is_host_cache() ? ", or raise --host-cache." : ", or use another device.");
}

}  // namespace resident::server
