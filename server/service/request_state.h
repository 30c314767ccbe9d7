#pragma once

#include <memory>
#include <optional>

#include "server/base/request_context.h"
#include "server/budget/memory_budget.h"
#include "server/cluster/load_intents.h"
#include "server/model/reader.h"

namespace resident::server {

// As resident.v1.Hints.
struct Hints {
  int32_t priority = 0;
  std::optional<Duration> deadline;
  uint64_t private_bytes = 0;
  bool prefetch = false;  // The call is a Prefetch.
};

// One call's hints, and what it holds until it is answered.
struct RequestState : RequestContext {
  RequestState(const Hints& hints, CancellationToken token)
      : RequestContext{{hints.priority, hints.prefetch,
                        hints.deadline.transform([](Duration left) { return Now() + left; })},
                       std::move(token)},
        private_bytes(hints.private_bytes) {}

  // The state for work that is done on this request's behalf, without its private bytes.
  RequestState ForSubtask(CancellationToken token) const {
    RequestState subtask({}, std::move(token));
    subtask.urgency = urgency;
    subtask.is_for_a_tenant = is_for_a_tenant;
    subtask.reader = reader;
    subtask.dataset = dataset;
    return subtask;
  }

  uint64_t unpromised_bytes() const { return promise ? 0 : private_bytes; }

  uint64_t private_bytes;
  bool is_for_a_tenant = false;      // The operator loads a shared dataset that a tenant asked for.
  std::shared_ptr<Promise> promise;  // Null until the private bytes are set aside.
  Bid bid;                           // While it stands, other nodes wait for this call's load.

  // Events name these two. See Requester.
  std::shared_ptr<const Reader> reader;
  std::string dataset;
};

}  // namespace resident::server
