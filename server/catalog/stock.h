// What one tenant's catalog has for other nodes. peers.proto gives the contracts.
#pragma once

#include <functional>
#include <string>

#include "server/catalog/catalog.h"

namespace resident::server {

// Thread-safe.
class Stock {
 public:
  // It may swap the bytes for a string that can be reused.
  using Sink = std::function<Status(std::string& bytes)>;

  struct Range {
    uint64_t offset = 0;
    uint64_t size = 0;
    bool from_origin = false;  // If the content is not resident.
  };

  explicit Stock(Catalog& catalog) : catalog_(catalog) {}

  Result<Holding> Locate(const Query& query) const;
  Result<Description> Describe(const std::string& name, const std::string& content,
                               bool with_digest, const Patience& patience) const;

  // It takes no lease, and holds no memory while `sink` waits: a local reader that needs the room
  // gets it, and the read fails.
  Status Read(const std::string& name, const std::string& content, Range range,
              const Sink& sink) const;

 private:
  std::vector<std::shared_ptr<const Dataset>> Candidates(const Query& query) const;
  Result<std::shared_ptr<const Dataset>> Find(const std::string& name,
                                              const std::string& content) const;
  Status Pass(const Dataset& dataset, Range range, const Sink& sink) const;
  Status PassOrigin(const Dataset& dataset, const Range& range, const Sink& sink) const;
  Status MakeDigest(const Dataset& dataset, const Patience& patience) const;

  Catalog& catalog_;
};

}  // namespace resident::server
