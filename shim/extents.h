#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace resident::shim {

struct Extent {
  uint64_t offset;
  uint64_t size;

  uint64_t end() const { return offset + size; }
  bool operator==(const Extent&) const = default;
};

// A memset. The byte at offset N is byte N % 4 of `pattern`, counting from the least significant.
struct Fill {
  Extent extent;
  uint32_t pattern;

  unsigned char ByteAt(uint64_t offset) const { return pattern >> (offset % 4 * 8); }
};

// The parts of one allocation that a program has written: its uploads, and the memsets that no
// upload has overwritten.
class Extents {
 public:
  explicit Extents(uint64_t size) : size_(size) {}

  bool OverlapsUpload(const Extent& extent) const;

  // `extent` must not overlap an earlier upload.
  void AddUpload(const Extent& extent);

  // `fill` must not overlap an upload.
  void AddFill(const Fill& fill);

  // Returns the uploaded extents in order, with adjacent ones merged.
  std::vector<Extent> uploads() const;
  std::vector<Fill> fills() const;

  bool empty() const { return uploaded_ == 0 && fills_.empty(); }
  bool has_uploads() const { return uploaded_ > 0; }

  // Whether uploads and padding cover the allocation, so that no further upload is expected.
  bool IsFull() const;

  // Whether the bytes that were not uploaded are too few to be meant for a kernel's output.
  bool IsNearlyFull() const;

  // Whether the allocation can be shared as it is. `kernel_may_have_written` refers to the gaps
  // between the uploads.
  bool IsShareable(bool kernel_may_have_written) const {
    return kernel_may_have_written ? IsFull() : IsNearlyFull();
  }

 private:
  struct Memset {
    Fill fill;
    // True for a small memset, unless it is the remainder of a larger one that an upload overwrote.
    bool is_padding;
  };

  void EraseFills(const Extent& extent);

  uint64_t size_;
  uint64_t uploaded_ = 0;
  uint64_t padded_ = 0;
  std::map<uint64_t, uint64_t> uploads_;  // Maps each upload's end offset to its start offset.
  std::map<uint64_t, Memset> fills_;      // Keyed by end offset.
};

}  // namespace resident::shim
