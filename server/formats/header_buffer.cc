#include "server/formats/header_buffer.h"

#include <algorithm>

namespace resident::server {

HeaderBuffer::int_type HeaderBuffer::underflow() {
  Result<std::string> piece = file_.ReadString(next_, std::min<uint64_t>(end_ - next_, 64 << 10));
  if (!piece) status_ = Failure(piece.error());
  piece_ = std::move(piece).value_or("");
  next_ += piece_.size();
  setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
  return piece_.empty() ? traits_type::eof() : traits_type::to_int_type(piece_[0]);
}

}  // namespace resident::server
