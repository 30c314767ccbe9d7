// Implements resident_streaming.h with Feed. No exception escapes from this file.
#include "client/c_glue.h"
#include "client/streaming/feed.h"

namespace resident::client {
namespace {

// Returns the dataset's feed, or null if it has none that this process can use.
Feed* FeedOf(const resident_dataset* dataset) {
  auto* feed = dataset ? static_cast<Feed*>(dataset->hooks.get()) : nullptr;
  return feed && !feed->is_inherited() ? feed : nullptr;
}

resident_error* WithFeed(resident_dataset* dataset, const std::function<Status(Feed&)>& call) {
  return CatchErrors([&]() -> Status {
    if (Feed* feed = FeedOf(dataset)) return call(*feed);
    if (dataset && dataset->hooks) {
      return Fail(kInvalidArgument, "a forked child cannot use its parent's early or paged ",
                  "dataset. Acquire it in the child.");
    }
    return Fail(kInvalidArgument, "that dataset was not acquired early or paged.");
  });
}

resident_error* AcquireWithFeed(bool paged, resident_client* client, const char* source,
                                const resident_acquire_options* options,
                                const resident_streaming_options* streaming,
                                resident_dataset** dataset) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, source, dataset));
    ASSIGN_OR_RETURN(const resident_acquire_options known, Read(options));
    ASSIGN_OR_RETURN(const resident_streaming_options own, Read(streaming));
    if (own.first_count) RETURN_IF_ERROR(CheckNotNull(own.first));
    if (known.flags & ~uint64_t{RESIDENT_ACQUIRE_LOCAL | RESIDENT_ACQUIRE_MAY_BORROW}) {
      return Fail(kInvalidArgument, "an early or paged acquire takes no flag but LOCAL.");
    }
    auto feed = std::make_unique<Feed>(paged, own);
    ASSIGN_OR_RETURN(auto acquired, Dataset::Acquire(client->client, source, known, feed.get()));
    RETURN_IF_ERROR(feed->Open(*acquired));
    *dataset = new resident_dataset{std::move(feed), std::move(acquired)};
    return {};
  });
}

}  // namespace

extern "C" {

resident_error* resident_acquire_early(resident_client* client, const char* source,
                                       const resident_acquire_options* options,
                                       const resident_streaming_options* streaming,
                                       resident_dataset** dataset) {
  return AcquireWithFeed(/*paged=*/false, client, source, options, streaming, dataset);
}

resident_error* resident_acquire_paged(resident_client* client, const char* source,
                                       const resident_acquire_options* options,
                                       const resident_streaming_options* streaming,
                                       resident_dataset** dataset) {
  return AcquireWithFeed(/*paged=*/true, client, source, options, streaming, dataset);
}

resident_error* resident_check(resident_dataset* dataset) {
  return WithFeed(dataset, &Feed::Check);
}

const resident_feed* resident_get_feed(const resident_dataset* dataset) {
  const Feed* feed = FeedOf(dataset);
  return feed ? &feed->feed() : nullptr;
}

uint64_t resident_get_arrived(const resident_dataset* dataset) {
  const Feed* feed = FeedOf(dataset);
  return feed ? feed->arrived() : 0;
}

uint64_t resident_get_milestone(const resident_dataset* dataset, const resident_tensor* tensor) {
  const Feed* feed = FeedOf(dataset);
  return feed ? feed->MilestoneOf(tensor) : UINT64_MAX;
}

resident_error* resident_await(resident_dataset* dataset, uint64_t milestone,
                               const resident_call_options* options) {
  return WithFeed(dataset, [&](const Feed& feed) {
    return WithOptions(options, [&](Deadline limit) { return feed.Await(milestone, limit); });
  });
}

resident_error* resident_await_on_stream(resident_dataset* dataset, uint64_t milestone,
                                         void* stream) {
  return WithFeed(dataset, [&](const Feed& feed) { return feed.AwaitOn(stream, milestone); });
}

resident_error* resident_gather(resident_dataset* dataset, const resident_rows* rows, void* to,
                                void* stream) {
  const auto gather = [&](const Feed& feed) -> Status {
    ASSIGN_OR_RETURN(const resident_rows known, Read(rows));
    return feed.Gather(known, to, stream);
  };
  return WithFeed(dataset, std::ref(gather));
}

resident_error* resident_gather_checked(resident_dataset* dataset, const resident_rows* rows,
                                        void* to, void* stream) {
  const auto gather = [&](Feed& feed) -> Status {
    ASSIGN_OR_RETURN(const resident_rows known, Read(rows));
    return feed.GatherChecked(known, to, stream);
  };
  return WithFeed(dataset, std::ref(gather));
}

resident_error* resident_prefetch_rows(resident_dataset* dataset, const resident_rows* rows,
                                       void* stream) {
  return WithFeed(dataset, [&](const Feed& feed) -> Status {
    ASSIGN_OR_RETURN(const resident_rows known, Read(rows));
    return feed.Prefetch(known, stream);
  });
}

}  // extern "C"
}  // namespace resident::client
