#include "server/formats/vectors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace resident::server {
namespace {

constexpr uint64_t kPrefixSize = sizeof(uint32_t);

// A view of a vecs file without the length prefix of each row. Reads check the prefixes.
class VecsRows final : public File {
 public:
  VecsRows(FilePtr file, uint32_t length, uint64_t row_size)
      : File(file->path(), file->size() / (kPrefixSize + row_size) * row_size),
        file_(std::move(file)),
        length_(length),
        row_size_(row_size) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    return StripPrefixes(std::bind_front(&File::Read, file_.get()))(offset, bytes);
  }

  Stream OpenStream(uint64_t end, Reading reading) const override {
    return StripPrefixes(file_->OpenStream(OffsetInFile(end), reading));
  }

  bool IsCached(uint64_t offset) const override { return file_->IsCached(OffsetInFile(offset)); }

 private:
  // The start of a row maps to the offset of its prefix.
  uint64_t OffsetInFile(uint64_t offset) const {
    return offset + (RoundUp(offset, row_size_) / row_size_ * kPrefixSize);
  }

  Stream StripPrefixes(Stream whole) const {
    return [this, whole = std::move(whole), stored = std::vector<std::byte>()](
               uint64_t offset, std::span<std::byte> bytes) mutable -> Status {
      while (!bytes.empty()) {
        const std::span<std::byte> piece = bytes.first(std::min<size_t>(bytes.size(), 128 << 10));
        stored.resize(OffsetInFile(offset + piece.size()) - OffsetInFile(offset));
        RETURN_IF_ERROR(whole(OffsetInFile(offset), stored));
        RETURN_IF_ERROR(Unpack(stored.data(), offset, piece));
        bytes = bytes.subspan(piece.size());
        offset += piece.size();
      }
      return {};
    };
  }

  Status Unpack(const std::byte* stored, uint64_t offset, std::span<std::byte> bytes) const {
    for (uint64_t column = offset % row_size_, row = offset / row_size_; !bytes.empty();
         column = 0, ++row) {
      if (column == 0) {
        uint32_t length = 0;
        std::memcpy(&length, std::exchange(stored, stored + kPrefixSize), kPrefixSize);
        if (length != length_) {
          return Damaged(*this, "row ", row, " has ", length, " dimensions and the first has ",
                         length_, ", or its extension names another type");
        }
      }
      const size_t count = std::min(bytes.size(), row_size_ - column);
      std::memcpy(bytes.data(), std::exchange(stored, stored + count), count);
      bytes = bytes.subspan(count);
    }
    return {};
  }

  const FilePtr file_;
  const uint32_t length_;
  const uint64_t row_size_;
};

template <size_t kCount>
Result<std::array<uint32_t, kCount>> LeadingNumbers(const File& file) {
  std::array<uint32_t, kCount> numbers{};
  if (file.size() < sizeof numbers) return Truncated(file, sizeof numbers);
  RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(numbers))));
  return numbers;
}

}  // namespace

Result<ParsedFile> ParseBin(FilePtr file, const std::string& dtype) {
  ASSIGN_OR_RETURN(const auto shape, LeadingNumbers<2>(*file));
  Tensor tensor{kUnnamedTensor, dtype, {shape[0], shape[1]}, {}, sizeof shape};
  ASSIGN_OR_RETURN(tensor.size, SizeOf(tensor, Quote(file->path())));
  const uint64_t end = tensor.offset + tensor.size;
  if (end > file->size()) return Truncated(*file, end);
  if (end == file->size()) return ParsedFile{std::move(file), {tensor}};
  if (dtype == "I32" && end + tensor.size == file->size()) {
    return ParsedFile{std::move(file),
                      {tensor, {"distances", "F32", tensor.shape, {}, end, tensor.size}}};
  }
  return Damaged(*file, "it has ", Count(file->size() - end, "byte"), " after its ", shape[0],
                 " rows of ", shape[1], " ", dtype, ", or its extension names another type");
}

Result<ParsedFiles> ParseVecs(const FilePtr& file, const std::string& dtype) {
  ASSIGN_OR_RETURN(const auto first, LeadingNumbers<1>(*file));
  const uint32_t length = first[0];
  if (length == 0) return Damaged(*file, "its first row has no dimensions");
  Tensor tensor{kUnnamedTensor, dtype, {1, length}};
  ASSIGN_OR_RETURN(const uint64_t row_size, SizeOf(tensor, Quote(file->path())));
  const auto rows = std::make_shared<VecsRows>(file, length, row_size);
  // The second row's prefix reveals a wrong element type.
  if (rows->size() > row_size) RETURN_IF_ERROR(rows->ReadString(row_size, 1));
  const uint64_t needed = RoundUp(file->size(), kPrefixSize + row_size);
  if (needed != file->size()) return Truncated(*file, needed);

  tensor.size = rows->size();
  tensor.shape[0] = static_cast<int64_t>(tensor.size / row_size);
  ParsedFiles files = Alone({file});
  files.push_back({rows, {std::move(tensor)}});
  return files;
}

}  // namespace resident::server
