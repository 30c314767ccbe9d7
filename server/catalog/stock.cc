#include "server/catalog/stock.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace resident::server {
namespace {

// What is taken out of a replica at a time. Each time costs a mapping.
constexpr size_t kBlocksAtATime = 4;

bool IsLoadable(const Dataset& dataset) {
  return !dataset.options.copied && (dataset.options.durable || !dataset.has_no_source());
}

}  // namespace

Result<Holding> Stock::Locate(const Query& query) const {
  Holding holding{.bid = catalog_.bids().Earliest(query)};  // Before what its load may have made.
  for (const auto& dataset : Candidates(query)) {
    const Version& version = *dataset->version;
    const bool resident = catalog_.replicas().Peek(*version.content) != nullptr;
    if (!resident && (dataset->options.copied || !holding.content.empty())) continue;
    holding = {.name = version.name,
               .content = version.content->id(),
               .version = version.number,
               .made = dataset->made,
               .copied = dataset->options.copied,
               .resident = resident,
               .loadable = IsLoadable(*dataset),
               .bid = holding.bid};
    if (resident) break;
  }
  Catalog& home = catalog_.HomeOf(query.name);
  holding.removed = home.store().LastRemoval(query.name);
  return holding;
}

Result<Description> Stock::Describe(const std::string& name, const std::string& content,
                                    bool with_digest, const Patience& patience) const {
  ASSIGN_OR_RETURN(const auto dataset, Find(name, content));
  // The tenant's own store answers for a name once it is no longer shared. This ends its copies
  // then.
  if (&catalog_.HomeOf(name) != &catalog_) {
    RETURN_IF_ERROR(catalog_.store().NoteRemoval(name, dataset->made));
  }
  if (with_digest) RETURN_IF_ERROR(MakeDigest(*dataset, patience));
  const Content& found = *dataset->version->content;
  Description description{found.layout(), dataset->sighting, dataset->options.priority};
  const Digest* digest = found.digest();
  if (digest && !std::ranges::contains(*digest, Hash())) description.digest = *digest;
  if (description.digest || !with_digest) return description;
  return Fail(kSourceUnsupported, "the loader of ", Quote(name), " gave only part of a digest.");
}

Status Stock::Read(const std::string& name, const std::string& content, Range range,
                   const Sink& sink) const {
  ASSIGN_OR_RETURN(const auto dataset, Find(name, content));
  const uint64_t size = dataset->version->content->layout().size;
  if (range.offset % kBlockSize != 0 || range.offset > size || range.size > size - range.offset) {
    return Fail(kInvalidArgument, "the range is not of whole blocks of ", Quote(name), ".");
  }
  return Pass(*dataset, range, sink);
}

std::vector<std::shared_ptr<const Dataset>> Stock::Candidates(const Query& query) const {
  std::vector<std::shared_ptr<const Dataset>> found;
  if (!query.key.empty()) {
    const auto add = [&](const Drafts::Offer& offer) {
      if (auto built = catalog_.registry().Find(offer.DatasetName())) found.push_back(*built);
    };
    add({.name = query.name, .key = query.key, .durable = true});
    for (const auto& device : catalog_.devices().all()) {
      for (const HandleKind kind :
           {HandleKind::kCudaVmm, HandleKind::kCudaIpc, HandleKind::kHost}) {
        add({query.name, query.key, {device.get(), kind}});
      }
    }
    return found;
  }
  if (const auto named = catalog_.Find(query.name)) {
    const bool is_it = query.content.empty() ? !(*named)->options.automatic
                                             : (*named)->version->content->id() == query.content;
    if (is_it) found.push_back(*named);
  }
  if (query.origin.empty()) return found;
  for (const auto& dataset : catalog_.registry().All()) {
    if (OriginOf(dataset->sighting) == query.origin) found.push_back(dataset);
  }
  return found;
}

Result<std::shared_ptr<const Dataset>> Stock::Find(const std::string& name,
                                                   const std::string& content) const {
  ASSIGN_OR_RETURN(auto dataset, catalog_.Find(name));
  if (dataset->version->content->id() == content) return dataset;
  return Fail(kVersionNotFound, Quote(name), " has another version now.");
}

Status Stock::Pass(const Dataset& dataset, Range range, const Sink& sink) const {
  std::array<std::string, kBlocksAtATime> blocks;
  while (range.size > 0) {
    std::shared_ptr<const Memory> memory = catalog_.replicas().Peek(*dataset.version->content);
    if (!memory) return PassOrigin(dataset, range, sink);
    const uint64_t size = std::min(range.size, kBlocksAtATime * kBlockSize);
    size_t count = 0;
    RETURN_IF_ERROR(memory->Read(range.offset, size, [&](std::span<const std::byte> block) {
      blocks.at(count++).assign(reinterpret_cast<const char*>(block.data()), block.size());
      return Status();
    }));
    memory.reset();
    for (std::string& block : blocks | std::views::take(count)) RETURN_IF_ERROR(sink(block));
    range.offset += size;
    range.size -= size;
  }
  return {};
}

Status Stock::PassOrigin(const Dataset& dataset, const Range& range, const Sink& sink) const {
  const std::string& name = dataset.version->name;
  if (!range.from_origin || !IsLoadable(dataset)) {
    return Fail(kReplicaAbsent, Quote(name), " is no longer resident there.");
  }
  ASSIGN_OR_RETURN(const OpenedSourcePtr origin, catalog_.HomeOf(name).OpenOrigin(dataset));
  OpenedSource::Cursor cursor(*origin, range.offset, range.offset + range.size, Reading::kCached);
  std::string block;
  for (uint64_t done = 0; done < range.size; done += kBlockSize) {
    block.resize(std::min(kBlockSize, range.size - done));
    RETURN_IF_ERROR(cursor.Read(std::as_writable_bytes(std::span(block))));
    RETURN_IF_ERROR(sink(block));
  }
  RETURN_IF_ERROR(origin->CheckUnchanged());
  return range.size == origin->layout().size ? origin->Verify() : Status();
}

// For data that was never loaded, or that a client loaded without one.
Status Stock::MakeDigest(const Dataset& dataset, const Patience& patience) const {
  Catalog& home = catalog_.HomeOf(dataset.version->name);
  Content& content = *dataset.version->content;
  ASSIGN_OR_RETURN(const Turns::Turn turn, home.digesting().Take(content.id(), patience));
  if (content.digest()) return {};
  Digest digest;
  Hasher hasher;
  RETURN_IF_ERROR(Pass(dataset, {0, content.layout().size, /*from_origin=*/true},
                       [&](const std::string& block) {
                         hasher.Add(std::as_bytes(std::span(block)));
                         digest.push_back(hasher.Finish());
                         return Check(patience);
                       }));
  content.Confirm(digest);
  return home.store().PutDigest(content);
}

}  // namespace resident::server
