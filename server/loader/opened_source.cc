#include "server/loader/opened_source.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "server/formats/dtype.h"

namespace resident::server {
namespace {

template <typename Word>
void SwapBytes(std::span<std::byte> bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    word = std::byteswap(word);
    std::memcpy(&bytes[at], &word, sizeof word);
  }
}

}  // namespace

Result<OpenedSource> OpenedSource::Open(const Source& source, const SourceAllowlist& allowlist,
                                        const CancellationToken& cancellation) {
  ASSIGN_OR_RETURN(Place place, Locate(source.location, allowlist, cancellation));
  const auto open = [&](Place at) -> Result<OpenedSource> {
    Source found = source;
    found.location.commit = at.commit;
    ASSIGN_OR_RETURN(ParsedPlace parsed, ParsePlace(std::move(at), source.format, source.raw));
    found.format = parsed.format;
    return OpenedSource(std::move(found), std::move(parsed.files));
  };
  const std::function<Result<Place>()> locate_online = place.locate_online;
  Result<OpenedSource> opened = open(std::move(place));
  return opened || !locate_online ? std::move(opened) : locate_online().and_then(open);
}

OpenedSource OpenedSource::OfImage(FilePtr file, uint64_t size) {
  Source source{file->path(), Format::kRaw};
  OpenedSource opened(std::move(source), Alone({std::move(file)}));
  opened.layout_.size = size;
  opened.AddExtent({.size = size});
  return opened;
}

OpenedSource::OpenedSource(Source source, ParsedFiles files) : source_(std::move(source)) {
  std::map<std::string, std::string> metadata;
  for (auto& [file, tensors, entries, big_endian] : files) {
    for (Tensor& tensor : tensors) {
      Extent extent{.file = files_.size(),
                    .file_offset = tensor.offset,
                    .size = tensor.size,
                    .swap_size = big_endian ? Dtype::Named(tensor.dtype)->word() : 1};
      extent.offset = layout_.Append(std::move(tensor));
      AddExtent(extent);
    }
    metadata.merge(entries);
    files_.push_back(std::move(file));
  }
  layout_.metadata.assign(std::move_iterator(metadata.begin()), std::move_iterator(metadata.end()));
}

Seeking OpenedSource::seeking() const {
  return std::ranges::max(files_, {}, &File::seeking)->seeking();
}

Sighting OpenedSource::Sight() const {
  Sighting sighting{.source = source_, .settled = std::ranges::all_of(files_, &File::IsSettled)};
  for (const FilePtr& file : files_) {
    if (auto identity = file->identity()) sighting.files.push_back(*std::move(identity));
  }
  return sighting;
}

void OpenedSource::AddExtent(const Extent& extent) {
  if (extent.size == 0) return;
  Extent* last = extents_.empty() ? nullptr : &extents_.back();
  if (last && last->file == extent.file && last->end() == extent.offset &&
      last->file_offset + last->size == extent.file_offset && last->swap_size == extent.swap_size) {
    last->size += extent.size;
  } else {
    extents_.push_back(extent);
  }
}

size_t OpenedSource::ExtentAt(uint64_t offset) const {
  return std::ranges::upper_bound(extents_, offset, {}, &Extent::end) - extents_.begin();
}

Status OpenedSource::Cursor::Read(std::span<std::byte> bytes) {
  const auto take = [&](uint64_t size) {
    const std::span<std::byte> taken = bytes.first(std::min<uint64_t>(size, bytes.size()));
    bytes = bytes.subspan(taken.size());
    offset_ += taken.size();
    return taken;
  };
  for (size_t index = source_.ExtentAt(offset_); index < source_.extents_.size(); ++index) {
    const Extent& extent = source_.extents_[index];
    if (extent.offset >= offset_ + bytes.size()) break;
    if (offset_ < extent.offset) std::ranges::fill(take(extent.offset - offset_), std::byte{0});
    if (file_ != extent.file) OpenStream(index);
    const uint64_t from = extent.file_offset + (offset_ - extent.offset);
    const std::span<std::byte> into = take(extent.end() - offset_);
    RETURN_IF_ERROR(stream_(from, into));
    if (extent.swap_size == 2) SwapBytes<uint16_t>(into);
    if (extent.swap_size == 4) SwapBytes<uint32_t>(into);
    if (extent.swap_size == 8) SwapBytes<uint64_t>(into);
  }
  std::ranges::fill(take(bytes.size()), std::byte{0});
  return {};
}

// Opens a stream on an extent's file, up to the last byte that the cursor will read from that file.
void OpenedSource::Cursor::OpenStream(size_t extent) {
  const std::span rest = std::span(source_.extents_).subspan(extent);
  file_ = rest.front().file;
  const Extent& last = *std::prev(std::ranges::partition_point(
      rest, [this](const Extent& other) { return other.file == file_ && other.offset < end_; }));
  stream_ = nullptr;
  stream_ = source_.files_[file_]->OpenStream(
      last.file_offset + std::min(last.size, end_ - last.offset), reading_);
}

bool OpenedSource::IsCached(uint64_t offset) const {
  const size_t index = ExtentAt(offset);
  if (index == extents_.size()) return true;
  const Extent& extent = extents_[index];
  return files_[extent.file]->IsCached(extent.file_offset + std::max(offset, extent.offset) -
                                       extent.offset);
}

Status OpenedSource::CheckUnchanged() const {
  for (const FilePtr& file : files_) RETURN_IF_ERROR(file->CheckUnchanged());
  return {};
}

Status OpenedSource::Verify() const {
  for (const FilePtr& file : files_) RETURN_IF_ERROR(file->Verify());
  return {};
}

}  // namespace resident::server
