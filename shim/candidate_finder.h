#pragma once

#include <deque>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "shim/piece.h"
#include "shim/server.h"

namespace resident::shim {

// Lists the datasets that may hold an allocation's bytes, best first. A matching key does not prove
// that the bytes are equal. The key comes from samples of one upload, so it is cheap and does not
// depend on how the program read the bytes.
class CandidateFinder {
 public:
  // `size_rule` is the flag that selects the allocation by its size, if any.
  CandidateFinder(uint64_t size, std::vector<Candidate> named, std::optional<std::string> size_rule)
      : size_(size), named_(std::move(named)), size_rule_(std::move(size_rule)) {}

  // Updates the key for an upload, and returns whether the key changed. The key comes from the
  // first upload. If several threads upload, their order is arbitrary, so it comes from the upload
  // with the lowest offset.
  bool Observe(const Piece& piece);

  // Starts again from the best candidate.
  void Rewind();

  // Returns the current candidate, or null if none is left.
  const Candidate* current() const { return queue_.empty() ? nullptr : &queue_.front(); }

  // Advances past the current candidate. `difference` identifies how the allocation's bytes differ
  // from that dataset's, so that processes with the same bytes derive the same next key.
  void Reject(const std::optional<std::string>& difference);

  // Whether the size rule yields no candidate yet, because every upload so far was a constant fill.
  bool only_constant_uploads() const { return size_rule_ && !has_nonconstant_upload_; }

 private:
  struct UploadKey {
    uint64_t offset;
    std::string key;
  };

  const std::string& key() const { return several_threads_ ? lowest_.key : first_key_; }

  const uint64_t size_;
  const std::vector<Candidate> named_;
  const std::optional<std::string> size_rule_;

  std::optional<std::thread::id> first_thread_;
  bool several_threads_ = false;
  bool has_nonconstant_upload_ = false;
  std::string first_key_;
  UploadKey lowest_{UINT64_MAX};

  std::deque<Candidate> queue_;
  int collisions_ = 0;
};

}  // namespace resident::shim
