#include "server/loader/inspection.h"

#include <algorithm>
#include <map>

namespace resident::server {

Result<Inspection> Inspection::Of(const Source& source) {
  ASSIGN_OR_RETURN(ParsedSource parsed, ParseSource(source));
  Inspection inspection;
  std::map<std::string, std::string> metadata;
  for (auto& [file, tensors, entries] : parsed.files) {
    for (Tensor& tensor : tensors) {
      Extent extent{
          .file = inspection.files_.size(), .file_offset = tensor.offset, .size = tensor.size};
      extent.offset = inspection.layout_.Append(std::move(tensor));
      inspection.Add(extent);
    }
    metadata.merge(entries);
    inspection.files_.push_back(std::move(file));
  }
  inspection.layout_.metadata.assign(metadata.begin(), metadata.end());
  inspection.source_ = {source.path, parsed.format};
  return inspection;
}

Result<Inspection> Inspection::OfImage(const std::string& path, const Layout& layout) {
  ASSIGN_OR_RETURN(File file, File::Open(path));
  Inspection inspection;
  inspection.files_.push_back(std::move(file));
  inspection.source_ = {path, Format::kRaw};
  inspection.layout_ = layout;
  inspection.Add({.size = layout.size});
  return inspection;
}

Sighting Inspection::Sight() const {
  Sighting sighting{.source = source_, .settled = std::ranges::all_of(files_, &File::IsSettled)};
  for (const File& file : files_) sighting.files.push_back(file.identity());
  return sighting;
}

void Inspection::Add(const Extent& extent) {
  Extent* last = extents_.empty() ? nullptr : &extents_.back();
  if (last && last->file == extent.file && last->end() == extent.offset &&
      last->file_offset + last->size == extent.file_offset) {
    last->size += extent.size;
  } else {
    extents_.push_back(extent);
  }
}

Status Inspection::Cursor::Read(std::span<std::byte> bytes) {
  const auto take = [&](uint64_t size) {
    const std::span<std::byte> taken = bytes.first(std::min<uint64_t>(size, bytes.size()));
    bytes = bytes.subspan(taken.size());
    offset_ += taken.size();
    return taken;
  };
  auto extent = std::ranges::upper_bound(source_.extents_, offset_, {}, &Extent::end);
  for (; extent != source_.extents_.end() && extent->offset < offset_ + bytes.size(); ++extent) {
    if (offset_ < extent->offset) std::ranges::fill(take(extent->offset - offset_), std::byte{0});
    const File& file = source_.files_[extent->file];
    const uint64_t from = extent->file_offset + (offset_ - extent->offset);
    const uint64_t ahead = end_ - offset_;
    const std::span<std::byte> into = take(extent->end() - offset_);
    RETURN_IF_ERROR(reading_ == Reading::kDirect ? direct_.Read(file, from, into, ahead)
                                                 : file.Read(from, into));
  }
  std::ranges::fill(take(bytes.size()), std::byte{0});
  return {};
}

bool Inspection::IsCached(uint64_t offset) const {
  const auto extent = std::ranges::upper_bound(extents_, offset, {}, &Extent::end);
  return extent == extents_.end() ||
         files_[extent->file].IsCached(extent->file_offset + std::max(offset, extent->offset) -
                                       extent->offset);
}

Status Inspection::CheckUnchanged() const {
  for (const File& file : files_) RETURN_IF_ERROR(file.CheckUnchanged());
  return {};
}

}  // namespace resident::server
