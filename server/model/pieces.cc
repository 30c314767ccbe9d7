#include "server/model/pieces.h"

#include <algorithm>
#include <bit>

namespace resident::server {
namespace {

std::vector<Piece> Divide(const Layout& layout, uint64_t large) {
  std::vector<Piece> pieces;
  for (const Tensor& tensor : layout.tensors) {
    if (tensor.size == 0) continue;
    if (pieces.empty() || pieces.back().size >= large || tensor.size >= large) {
      pieces.push_back({{tensor.offset, 0}, tensor.name});
    }
    const uint64_t end = RoundUp(tensor.offset + tensor.size, Layout::kAlignment);
    pieces.back().size = std::min(end, layout.size) - pieces.back().offset;
  }
  return pieces;
}

}  // namespace

// Each piece costs a read to sample, so what counts as large grows with the layout.
std::vector<Piece> PiecesOf(const Layout& layout) {
  return Divide(layout, std::clamp<uint64_t>(std::bit_floor(layout.size / 512), 64 << 10, 4 << 20));
}

std::vector<Piece> PieceForEachTensor(const Layout& layout) { return Divide(layout, 0); }

ByteRange SampleOf(const ByteRange& piece) {
  const uint64_t skipped = piece.size / 2 / kSampleSize * kSampleSize;
  return {piece.offset + skipped, std::min(kSampleSize, piece.size - skipped)};
}

}  // namespace resident::server
