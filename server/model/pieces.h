// A layout is divided into pieces, which are the units in which replicas share bytes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/model/layout.h"

namespace resident::server {

// A large tensor or a run of small ones, with the padding that follows it.
struct Piece : ByteRange {
  std::string_view name;  // The first tensor's.
};

// The pieces follow each other without gaps, up to the layout's size. The layout must outlive them.
std::vector<Piece> PiecesOf(const Layout& layout);

// The same, with one piece for each tensor that is not empty.
std::vector<Piece> PieceForEachTensor(const Layout& layout);

inline constexpr uint64_t kSampleSize = Layout::kAlignment;

// The few bytes by which a piece is looked up. They are from its middle, since tensors often begin
// with zeros or a header.
ByteRange SampleOf(const ByteRange& piece);

}  // namespace resident::server
