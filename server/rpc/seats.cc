#include "server/rpc/seats.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace resident::server {

Result<Owned<Seats*>> Seats::Take(const std::string& node, const std::string& content) {
  const std::scoped_lock lock(mutex_);
  Vacate();
  if (!seats_.contains({node, content})) {
    const auto keys = seats_ | std::views::keys;
    auto nodes = keys | std::views::keys | std::ranges::to<std::set>();
    nodes.insert(node);
    if (nodes.size() > kInAll ||
        std::cmp_greater_equal(std::ranges::count(keys | std::views::values, content),
                               kForOneContent)) {
      return Fail(kTooManyRequests, "it is feeding other nodes");
    }
  }
  Seat& seat = seats_[{node, content}];
  ++seat.reads;
  return Owned<Seats*>(this, [&seat](Seats* seats) {
    const std::scoped_lock leaving(seats->mutex_);
    --seat.reads;
    seat.left = seats->clock_();
  });
}

size_t Seats::taken() {
  const std::scoped_lock lock(mutex_);
  Vacate();
  return seats_.size();
}

void Seats::Vacate() {
  std::erase_if(seats_, [now = clock_()](const auto& entry) {
    return entry.second.reads == 0 && entry.second.left + kLinger <= now;
  });
}

}  // namespace resident::server
