#include "server/formats/header.h"

#include <algorithm>

#include "server/formats/dtype.h"

namespace resident::server {

ParsedFiles Alone(ParsedFile file) {
  ParsedFiles files;
  files.push_back(std::move(file));
  return files;
}

Status HeaderBudget::Add(uint64_t& sum, uint64_t count, uint64_t limit, std::string_view what) {
  if (count > limit - sum) return LimitExceeded(*source_, limit, Cat(what, " in total"));
  sum += count;
  return {};
}

Result<uint64_t> SizeOf(const Tensor& tensor, std::string_view where) {
  const auto refuse = [&](const Reason& reason, const auto&... problem) {
    return Fail(reason, "tensor ", Quote(tensor.name), " in ", where, problem...);
  };
  const Dtype* dtype = Dtype::Named(tensor.dtype);
  if (!dtype) {
    return refuse(kSourceUnsupported, " has the unknown dtype ", Quote(tensor.dtype), ".");
  }
  if (tensor.name.size() > kMaxNameSize || tensor.name.contains('\0') || !IsUtf8(tensor.name)) {
    return refuse(kSourceUnsupported, " needs a name of at most ", kMaxNameSize,
                  " bytes of UTF-8, with no NUL.");
  }
  if (tensor.shape.size() > kMaxRank) {
    return refuse(kSourceUnsupported, " has more than ", kMaxRank, " dimensions.");
  }

  // Zeros count as ones, so that no stride can overflow either.
  uint64_t bits = dtype->bits;
  for (const int64_t length : tensor.shape) {
    if (length < 0 || __builtin_mul_overflow(bits, std::max<int64_t>(length, 1), &bits)) {
      return refuse(kSourceMalformed, " has an impossible shape.");
    }
  }
  if ((tensor.shape.empty() ? 1 : tensor.shape.back()) % dtype->block != 0) {
    return refuse(kSourceMalformed, " has rows whose length is not a multiple of ", dtype->block,
                  ".");
  }
  if (std::ranges::contains(tensor.shape, 0)) return 0;
  bits /= dtype->block;
  if (bits % 8 != 0) return refuse(kSourceMalformed, " does not end on a whole byte.");
  return bits / 8;
}

Failure Truncated(const File& file, uint64_t needed) {
  return Fail(kSourceMalformed, Quote(file.path()), " is truncated: it has ", file.size(),
              " bytes, and its header describes ", needed,
              ". Download it again, or wait until it is completely written.");
}

Failure LimitExceeded(const File& file, uint64_t limit, std::string_view what) {
  return Fail(kSourceUnsupported, Quote(file.path()), " has more than ", limit, " ", what,
              ", which is the limit. If it is not damaged, save it as several smaller datasets.");
}

HeaderBuffer::int_type HeaderBuffer::underflow() {
  Result<std::string> piece = file_.ReadString(next_, std::min<uint64_t>(end_ - next_, 64 << 10));
  if (!piece) status_ = Failure(piece.error());
  piece_ = std::move(piece).value_or("");
  next_ += piece_.size();
  setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
  return piece_.empty() ? traits_type::eof() : traits_type::to_int_type(piece_[0]);
}

}  // namespace resident::server
