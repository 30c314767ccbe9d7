#include "server/lease/lease_index.h"

#include <algorithm>

namespace resident::server {

Lease& LeaseIndex::Add(Lease lease) {
  const LeaseId id = lease.id;
  Lease& added = leases_.emplace(id, std::move(lease)).first->second;
  if (!added.request_id.empty()) by_request_[{added.request_id, id.tenant}] = &added;
  ++counts_[id.tenant];
  return added;
}

Lease* LeaseIndex::Find(const LeaseId& id) {
  const auto found = leases_.find(id);
  return found == leases_.end() ? nullptr : &found->second;
}

Lease* LeaseIndex::FindByRequest(const RequestId& request) {
  const auto found = by_request_.find(request);
  return found == by_request_.end() ? nullptr : found->second;
}

Lease LeaseIndex::Remove(const LeaseId& id, std::vector<EndListener>& listeners) {
  Lease lease = std::move(leases_.extract(id).mapped());
  by_request_.erase({lease.request_id, lease.id.tenant});
  --counts_.at(lease.id.tenant);
  SetExpiry(lease, std::nullopt);
  IssueTickets(lease, 0);
  for (const LifelineId& tied : lease.lifelines) {
    const auto lifeline = lifelines_.find(tied);
    if (lifeline == lifelines_.end()) continue;
    lifeline->second.leases.erase(lease.id);
    if (lifeline->second.on_end) listeners.push_back(lifeline->second.on_end);
  }
  return lease;
}

std::vector<LeaseId> LeaseIndex::IdsOf(const std::string& tenant) const {
  std::vector<LeaseId> ids;
  for (const auto& [id, lease] : leases_) {
    if (id.tenant == tenant) ids.push_back(id);
  }
  return ids;
}

size_t LeaseIndex::CountOf(const std::string& tenant) const {
  const auto found = counts_.find(tenant);
  return found == counts_.end() ? 0 : found->second;
}

void LeaseIndex::SetExpiry(Lease& lease, std::optional<Time> expiry) {
  if (lease.expiry) by_expiry_.erase({*lease.expiry, lease.id});
  lease.expiry = expiry;
  if (expiry) by_expiry_.emplace(*expiry, lease.id);
}

Lease* LeaseIndex::NextToExpire() {
  return by_expiry_.empty() ? nullptr : Find(by_expiry_.begin()->second);
}

LifelineId LeaseIndex::OpenLifeline(const std::string& tenant, EndListener on_end) {
  LifelineId id{RandomToken(), tenant};
  lifelines_.emplace(id, Lifeline{std::move(on_end)});
  return id;
}

void LeaseIndex::Tie(Lease& lease, const LifelineId& lifeline) {
  lifelines_.at(lifeline).leases.insert(lease.id);
  lease.lifelines.insert(lifeline);
  lease.lapsed = false;
  SetExpiry(lease, std::nullopt);
}

void LeaseIndex::MarkAbandoned(const LifelineId& lifeline, std::string request_id) {
  constexpr size_t kRemembered = 256;
  std::vector<std::string>& abandoned = lifelines_.at(lifeline).abandoned;
  if (abandoned.size() == kRemembered) abandoned.erase(abandoned.begin());
  abandoned.push_back(std::move(request_id));
}

bool LeaseIndex::IsAbandoned(const LifelineId& lifeline, const std::string& request_id) const {
  return !request_id.empty() &&
         std::ranges::contains(lifelines_.at(lifeline).abandoned, request_id);
}

std::set<LeaseId> LeaseIndex::CloseLifeline(const LifelineId& lifeline) {
  return std::move(lifelines_.extract(lifeline).mapped().leases);
}

void LeaseIndex::IssueTickets(Lease& lease, size_t segments) {
  for (const Ticket& old : lease.tickets) tickets_.erase(old);
  lease.tickets.clear();
  while (lease.tickets.size() < segments) IssueAnotherTicket(lease);
}

const Ticket& LeaseIndex::IssueAnotherTicket(Lease& lease) {
  const TicketTarget target{&lease, lease.tickets.size()};
  tickets_.emplace(lease.tickets.emplace_back(RandomToken(), lease.id.tenant), target);
  return lease.tickets.back();
}

std::optional<LeaseIndex::TicketTarget> LeaseIndex::Redeem(const Ticket& ticket) {
  auto node = tickets_.extract(ticket);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

}  // namespace resident::server
