// What every format's parser returns, and the limits and checks that they share.
#pragma once

#include <map>
#include <streambuf>
#include <string>
#include <vector>

#include "common/error.h"
#include "server/model/layout.h"
#include "server/sources/file.h"
#include "server/sources/folder.h"

namespace resident::server {

// The name of a file's one array, if it has no name of its own.
inline constexpr const char* kUnnamedTensor = "data";

inline constexpr size_t kMaxParts = 10'000;  // Shards, or parts of a split file.
inline constexpr int kMaxNesting = 64;
inline constexpr size_t kMaxRank = 64;
inline constexpr size_t kMaxNameSize = 4096;  // Applies to tensor names and metadata keys.

// A file and what its header says is in it.
struct ParsedFile {
  FilePtr file;
  std::vector<Tensor> tensors;  // Sorted by their offsets, which are offsets in the file.
  std::map<std::string, std::string> metadata;
  bool big_endian = false;
};

// If tensors are read through a view, the underlying file is listed first, without tensors.
using ParsedFiles = std::vector<ParsedFile>;

ParsedFiles Alone(ParsedFile file);

// Limits the sums over all of one source's files. Parsers add to it before they read or keep
// anything, so that an oversized source fails early, with SOURCE_UNSUPPORTED. Not thread-safe.
class HeaderBudget {
 public:
  // `source` is the file that error messages name.
  explicit HeaderBudget(FilePtr source) : source_(std::move(source)) {}

  // A file counts for the larger of its header and the text of its metadata.
  Status AddBytes(uint64_t count) {
    return Add(bytes_, count, kMaxHeaderSize, "bytes of headers and metadata");
  }
  Status AddTensors(uint64_t count) { return Add(tensors_, count, kMaxEntries, "tensors"); }
  Status AddKeys(uint64_t count) { return Add(keys_, count, kMaxEntries, "keys"); }

 private:
  Status Add(uint64_t& sum, uint64_t count, uint64_t limit, std::string_view what);

  const FilePtr source_;
  uint64_t bytes_ = 0;
  uint64_t tensors_ = 0;
  uint64_t keys_ = 0;
};

// Returns the bytes that the tensor's dtype and shape need, or fails if it is invalid or exceeds a
// limit. `where` names the file or request for the error message.
Result<uint64_t> SizeOf(const Tensor& tensor, std::string_view where);

// The error for a file that is shorter than the `needed` bytes that its header describes.
Failure Truncated(const File& file, uint64_t needed);

// The error for a file that is in the right format but is corrupt.
Failure Damaged(const File& file, const auto&... problem) {
  return Fail(kSourceMalformed, Quote(file.path()), " is damaged: ", problem...,
              ". Download or save it again.");
}

// The error for a file that has more than `limit` of `what`.
Failure LimitExceeded(const File& file, uint64_t limit, std::string_view what);

// Feeds part of a file to a parser in small pieces, so that a bad header is refused early. A failed
// read looks like the end of the input, so check status() before reporting a parse error.
class HeaderBuffer final : public std::streambuf {
 public:
  HeaderBuffer(const File& file, uint64_t start, uint64_t end)
      : file_(file), next_(start), end_(end) {}

  uint64_t offset() const { return next_ - (egptr() - gptr()); }
  const Status& status() const { return status_; }

 private:
  int_type underflow() override;

  const File& file_;
  uint64_t next_;
  const uint64_t end_;
  std::string piece_;
  Status status_;
};

}  // namespace resident::server
