#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/catalog/demand.h"
#include "server/catalog/turns.h"
#include "server/loader/loader.h"
#include "server/model/content.h"

namespace resident::server {

// Tells which content a source's files hold: one that is known, or a new one. Their identity
// decides where it can, and their digest where it cannot. Thread-safe.
class Recognizer {
 public:
  struct Recognized {
    std::shared_ptr<Content> content;
    Sighting sighting;
  };

  Recognizer(Loader& loader, CancellationToken stop) : loader_(loader), stop_(std::move(stop)) {}

  // The candidates are what the same inodes or URLs held when last seen, and `previous`, if not
  // null.
  Result<Recognized> Recognize(const OpenedSource& inspection, std::shared_ptr<Content> previous,
                               const Demand& demand);

  void Remember(const Recognized& recognized);

  // Stops trusting the identity of files whose bytes turned out to have changed.
  void Doubt(const Sighting& sighting);

  // Drops what it knows of contents that no longer exist.
  void Prune();

 private:
  struct Memo {
    std::weak_ptr<Content> content;
    Sighting sighting;
  };

  Recognized Recall(const std::string& key);
  Result<bool> Holds(const OpenedSource& inspection, const Sighting& now, const Recognized& before,
                     const Urgency& urgency);

  Loader& loader_;
  const CancellationToken stop_;
  Turns turns_;
  std::mutex mutex_;
  std::map<std::string, Memo> memos_;
};

}  // namespace resident::server
