#include "server/catalog/line.h"

#include <algorithm>

namespace resident::server {
namespace {

auto StandingOf(const Line::Request& request) {
  const bool overdue = request.overtaken >= Line::kMaxOvertaken;
  return std::pair(overdue, (overdue ? Urgency() : request.errand.urgency()).rank());
}

}  // namespace

Line::Place Line::Join(const Need& need, const LoadState& errand) {
  return requests_.emplace(requests_.end(), need, errand);
}

void Line::Leave(Place place, bool served) {
  for (auto earlier = requests_.begin(); earlier != place; ++earlier) {
    earlier->overtaken += served && earlier->blocked;
  }
  requests_.erase(place);
}

Line::Ahead Line::AheadOf(Place place) const {
  const auto own = StandingOf(*place);
  Ahead ahead;
  bool earlier = true;
  for (const Request& other : requests_) {
    if (&other == &*place) {
      earlier = false;
    } else if (earlier ? StandingOf(other) >= own : StandingOf(other) > own) {
      ++ahead.count;
      ahead.blocked += other.blocked;
      ahead.need.footprint += other.need.footprint;
      ahead.need.spare += other.need.reserved + other.need.spare + other.need.margin;
    }
  }
  return ahead;
}

size_t Line::blocked() const { return std::ranges::count_if(requests_, &Request::blocked); }

}  // namespace resident::server
