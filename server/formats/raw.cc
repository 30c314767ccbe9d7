#include "server/formats/raw.h"

#include <algorithm>

#include "server/formats/dtype.h"

namespace resident::server {

namespace {

const Dtype* DtypeOfRaw(const RawArray& array) {
  return Dtype::FromNameOrAlias(array.dtype.empty() ? "U8" : array.dtype);
}

}  // namespace

Status CheckRaw(const RawArray& array) {
  if (array.dtype == "f4" || array.dtype == "i8" || array.dtype == "u8") {
    return Fail(kInvalidArgument, "the dtype ", Quote(array.dtype),
                " counts bytes in numpy and bits ",
                "elsewhere. Write it out, as in float32, int64 or uint8.");
  }
  if (!DtypeOfRaw(array)) {
    return Fail(kInvalidArgument, Quote(array.dtype),
                " is not a dtype. Use one such as F32, BF16 or ",
                "U8, or float32, bfloat16 or uint8.");
  }
  const auto is_negative = [](int64_t length) { return length < 0; };
  const auto negative = std::ranges::count_if(array.shape, is_negative);
  if (negative <= 1 && negative == std::ranges::count(array.shape, -1)) return {};
  return Fail(kInvalidArgument, "a shape can have one length of -1, and no other negative one.");
}

Result<ParsedFile> ParseRaw(FilePtr file, const RawArray& array, const std::string& name) {
  RETURN_IF_ERROR(CheckRaw(array));
  const Dtype* dtype = DtypeOfRaw(array);
  if (array.offset > 0 && array.offset >= file->size()) {
    return Fail(kInvalidArgument, "the offset ", array.offset, " is past the data of ",
                Quote(file->path()), ", which has ", Count(file->size(), "byte"), ".");
  }
  const uint64_t available = file->size() - array.offset;
  Tensor tensor{name, std::string(dtype->name), array.shape, {}, array.offset};
  if (tensor.shape.empty()) tensor.shape = {-1};

  // The axis of length -1 is inferred, in the smallest steps that end on a whole byte.
  const auto inferred = std::ranges::find(tensor.shape, -1);
  const bool has_inferred = inferred != tensor.shape.end();
  const bool is_last = has_inferred && inferred + 1 == tensor.shape.end();
  const int64_t step = dtype->bits % 8 != 0 ? 4 : is_last ? dtype->block : 1;
  if (has_inferred) *inferred = step;
  const auto measure = [&] {
    return SizeOf(tensor, Quote(file->path())).transform_error([](const Error& error) {
      return Fail(kInvalidArgument, error.message).error();
    });
  };
  ASSIGN_OR_RETURN(tensor.size, measure());
  const uint64_t unit = tensor.size;
  if (has_inferred && unit > 0) {
    *inferred = static_cast<int64_t>(static_cast<__int128>(available) * step / unit);
    ASSIGN_OR_RETURN(tensor.size, measure());
  }

  // Leftover bytes suggest a wrong dtype. They may be a footer only if the file has a header too.
  if (tensor.size > available || (tensor.size < available && (has_inferred || array.offset == 0))) {
    return Fail(kSourceMalformed, Quote(file->path()), " has ", Count(available, "byte"),
                array.offset ? " after the offset" : "", ", and that dtype and shape need ",
                has_inferred ? Cat("a multiple of ", unit) : Cat(tensor.size),
                ". Check them, and that the file is not truncated.");
  }
  return ParsedFile{std::move(file), {std::move(tensor)}};
}

}  // namespace resident::server
