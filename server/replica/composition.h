// What a replica's memory is made of.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/device/device.h"
#include "server/model/arrangement.h"

namespace resident::server {

// The segments that one load has filled. Replicas share a part only as a whole.
struct Part {
  std::string id;

  // Parts with the same origin have the same bytes, since one is a copy of the other or both are
  // the canonical layout of the content with this id.
  std::string origin;

  uint64_t size = 0;  // The bytes that were filled, without the padding.
  BufferPtr buffer;
};

// A part with a new id. Without an `origin` it is the first to have its bytes.
Part NewPart(BufferPtr buffer, uint64_t size, const std::string& origin = "");

struct Composition {
  // The index of the part that has a position, and the offset within that part.
  std::pair<size_t, uint64_t> Locate(uint64_t position) const;

  // The parts as one buffer, which reads in the canonical layout.
  BufferPtr Join() const;

  std::vector<Part> parts;  // A canonical arrangement has only one.
  Arrangement arrangement;
  size_t borrowed_count = 0;  // A client that loads the replica must not write the first parts.
};

}  // namespace resident::server
