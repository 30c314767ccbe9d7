// What every format's parser returns, and the limits and checks that they share.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/error.h"
#include "server/model/layout.h"
#include "server/sources/file.h"

namespace resident::server {

// The name of a file's one array, if it has no name of its own.
inline constexpr const char* kUnnamedTensor = "data";

inline constexpr uint64_t kMaxHeaderSize = 100'000'000;
inline constexpr size_t kMaxEntries = 1'000'000;  // Of tensors, and of metadata.
inline constexpr size_t kMaxParts = 10'000;       // Shards, or parts of a split file.
inline constexpr int kMaxNesting = 64;
inline constexpr size_t kMaxRank = 64;
inline constexpr size_t kMaxNameSize = 4096;  // A tensor's, or a key of the metadata.

// A file and what its header says is in it.
struct ParsedFile {
  FilePtr file;
  std::vector<Tensor> tensors;  // With offsets in the file, and in their order.
  std::map<std::string, std::string> metadata;
  bool big_endian = false;
};

// A file that tensors are read from through a view comes before that view, with none of its own.
using ParsedFiles = std::vector<ParsedFile>;

ParsedFiles Alone(ParsedFile file);

// The bytes that `tensor` needs by its dtype and shape. It fails if the tensor is past a limit.
// `place` says where the tensor is described, for the message.
Result<uint64_t> SizeOf(const Tensor& tensor, std::string_view place);

// The failure of a file that is shorter than the `needed` bytes that its header describes.
Failure Truncated(const File& file, uint64_t needed);

// The failure of a file that is of its format, but not a sound one.
Failure Damaged(const File& file, const auto&... problem) {
  return Fail(kSourceMalformed, Quote(file.path()), " is damaged: ", problem...,
              ". Download or save it again.");
}

// The failure of a file that has more than `limit` of `what`.
Failure PastLimit(const File& file, uint64_t limit, std::string_view what);

}  // namespace resident::server
