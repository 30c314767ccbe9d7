#include "server/catalog/recognizer.h"

#include "common/id.h"

namespace resident::server {
namespace {

// The same for the same files by any path, whatever they hold.
std::string KeyOf(const Sighting& sighting) {
  std::string key = sighting.source.Interpretation();
  for (const FileIdentity& file : sighting.files) key += Cat(" ", file.place);
  return key;
}

}  // namespace

Result<Recognizer::Recognized> Recognizer::Recognize(const OpenedSource& inspection,
                                                     std::shared_ptr<Content> previous,
                                                     const Demand& demand) {
  // One at a time for the same files, so that simultaneous callers agree on a new content.
  ASSIGN_OR_RETURN(const Turns::Turn key, turns_.Take(KeyOf(inspection.Sight()), demand.patience));
  Recognized now{.sighting = inspection.Sight()};
  RETURN_IF_ERROR(inspection.CheckUnchanged());

  Recognized recalled = Recall(key.get());
  if (previous == recalled.content) previous = nullptr;
  for (const Recognized& candidate : {recalled, Recognized{std::move(previous)}}) {
    if (!candidate.content || now.content) continue;
    ASSIGN_OR_RETURN(const bool holds, Holds(inspection, now.sighting, candidate, demand.urgency));
    if (holds) now.content = candidate.content;
  }
  if (!now.content) now.content = std::make_shared<Content>(RandomToken(), inspection.layout());
  Remember(now);
  return now;
}

void Recognizer::Remember(const Recognized& recognized) {
  const std::scoped_lock lock(mutex_);
  memos_[KeyOf(recognized.sighting)] = {recognized.content, recognized.sighting};
}

void Recognizer::Doubt(const Sighting& sighting) {
  const std::scoped_lock lock(mutex_);
  const auto memo = memos_.find(KeyOf(sighting));
  if (memo != memos_.end()) memo->second.sighting.settled = false;
}

void Recognizer::Prune() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(memos_, [](const auto& entry) { return entry.second.content.expired(); });
}

Recognizer::Recognized Recognizer::Recall(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto memo = memos_.find(key);
  if (memo == memos_.end()) return {};
  return {memo->second.content.lock(), memo->second.sighting};
}

Result<bool> Recognizer::Holds(const OpenedSource& inspection, const Sighting& now,
                               const Recognized& before, const Urgency& urgency) {
  const bool same_identity = now.files == before.sighting.files;
  if (same_identity && before.sighting.settled) return true;

  Content& content = *before.content;
  if (inspection.layout() != content.layout()) return false;
  if (!same_identity && !content.digest()) return false;
  const Result<Digest> digest = loader_.Scan(inspection, content.digest(), {urgency, stop_});
  if (digest) return content.Confirm(*digest);
  if (!digest.error().Is(kSourceChanged)) return Failure(digest.error());
  return inspection.CheckUnchanged().transform([] { return false; });
}

}  // namespace resident::server
