#include "client/cli/top_view.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "client/cli/listing.h"
#include "client/cli/output.h"
#include "common/device_id.h"

namespace resident::cli {
namespace {

using ftxui::Color;
using ftxui::Element;
using ftxui::Elements;

constexpr auto kDatasetColors = std::to_array<Color::Palette16>(
    {Color::Green, Color::Cyan, Color::Magenta, Color::Yellow, Color::Blue, Color::Red});

// A part of a device's bar, with its line of the legend. Neighbours differ in their symbol too, for
// a screen without colours.
struct Slice {
  uint64_t bytes;
  const char* symbol;
  Color color;
  std::string name;
  std::string detail;
  std::vector<std::string> readers;
};

Element Text(const std::string& users_text) { return ftxui::text(Printable(users_text, 1024)); }

Element Column(const std::string& text, size_t width) {
  return Text(text) | ftxui::size(ftxui::WIDTH, ftxui::EQUAL, static_cast<int>(width + 2));
}

std::string Repeated(const char* symbol, int64_t count) {
  std::string text;
  while (count-- > 0) text += symbol;
  return text;
}

uint64_t Less(uint64_t bytes, uint64_t part) { return bytes - std::min(bytes, part); }

// The command comes last, since a narrow screen cuts the line's end off.
std::string ReaderLine(const v1::Reader& reader) {
  if (reader.pid() == 0) return Describe(reader);
  return Cat("pid ", reader.pid(), reader.pod().empty() ? "" : " in pod ", reader.pod(), ": ",
             reader.command().empty() ? reader.program() : reader.command());
}

Slice SliceOf(const v1::Dataset& dataset, const v1::Replica& replica) {
  const bool is_suspended = replica.device() == HostCacheId().text;
  Slice slice{.bytes = replica.gpu_bytes() ? replica.gpu_bytes() : replica.exclusive_bytes(),
              .name = dataset.name(),
              .detail = StateOf(dataset, replica)};
  if (replica.lease_count() > 0) {
    slice.detail +=
        ", " + Count(replica.lease_count(), is_suspended ? "suspended reader" : "reader");
  } else if (replica.idle_ms() > 0) {
    slice.detail += ", idle " + ShortDuration(std::chrono::milliseconds(replica.idle_ms()));
  }
  if (replica.shared_bytes())
    slice.detail += Cat(", and ", ByteSize(replica.shared_bytes()), " shared");
  if (!dataset.model().empty()) slice.detail += ", " + dataset.model();
  for (const v1::Holder& holder : replica.holders())
    slice.readers.push_back(ReaderLine(holder.reader()));
  return slice;
}

// The largest comes first. A replica with several names is shown under a registered one.
std::vector<Slice> DatasetsOn(const v1::Device& device, const v1::GetStatusResponse& status,
                              const v1::ListDatasetsResponse& all) {
  std::map<std::string, Slice> by_replica;
  for (const v1::Dataset& dataset : all.datasets()) {
    for (const v1::Replica& replica : AllReplicasOf(dataset)) {
      if (replica.device() != device.id()) continue;
      if (dataset.automatic() && by_replica.contains(replica.id())) continue;
      by_replica.insert_or_assign(replica.id(), SliceOf(dataset, replica));
    }
  }
  for (const v1::UnnamedReplica& unnamed : status.unnamed_replicas()) {
    const v1::Replica& replica = unnamed.replica();
    if (replica.device() != device.id()) continue;
    v1::Dataset removed;
    removed.set_name(unnamed.former_name() + " (removed)");
    removed.set_version(replica.version());
    by_replica.try_emplace(replica.id(), SliceOf(removed, replica));
  }
  std::vector<Slice> slices;
  slices.reserve(by_replica.size());
  for (auto& [id, slice] : by_replica) slices.push_back(std::move(slice));
  std::ranges::sort(slices, [](const Slice& a, const Slice& b) {
    return std::tie(b.bytes, a.name) < std::tie(a.bytes, b.name);
  });
  for (size_t index = 0; index < slices.size(); ++index) {
    slices[index].symbol = index % 2 == 0 ? "█" : "▓";
    slices[index].color = kDatasetColors[index % kDatasetColors.size()];
  }
  return slices;
}

// With a budget, the bar is the budget. Otherwise it is the whole device.
std::vector<Slice> SlicesOf(const v1::Device& device, const v1::GetStatusResponse& status,
                            const v1::ListDatasetsResponse& all) {
  std::vector<Slice> slices = DatasetsOn(device, status, all);
  uint64_t unlisted = device.resident_bytes();
  for (const Slice& slice : slices) unlisted = Less(unlisted, slice.bytes);
  if (unlisted > 0) {
    slices.push_back({unlisted, "▒", Color::White, "(other data)",
                      "shared between datasets, loading, or of tenants"});
  }
  const uint64_t others =
      Less(Less(device.total_bytes(), device.free_bytes()), device.resident_bytes());
  if (others > 0 && device.id() != HostCacheId().text) {
    slices.push_back({others, device.budget_bytes() ? "" : "░", Color::GrayDark, "(not Resident's)",
                      device.id() == HostId().text
                          ? "programs' own memory"
                          : "programs' own memory and CUDA contexts, which nvidia-smi lists"});
  }
  return slices;
}

Element Bar(const std::vector<Slice>& slices, uint64_t total, int width) {
  Elements cells;
  int64_t drawn = 0;
  double sum = 0;
  for (const Slice& slice : slices) {
    if (!*slice.symbol || slice.bytes == 0) continue;
    sum += static_cast<double>(slice.bytes);
    const int64_t end =
        std::min<int64_t>(std::lround(sum * width / static_cast<double>(total)), width);
    cells.push_back(ftxui::text(Repeated(slice.symbol, end - drawn)) | ftxui::color(slice.color));
    drawn = end;
  }
  cells.push_back(ftxui::text(Repeated("·", width - drawn)) | ftxui::dim);
  return ftxui::hbox(std::move(cells));
}

void AddLegend(const std::vector<Slice>& slices, Elements& lines) {
  size_t name_width = 0;
  for (const Slice& slice : slices) name_width = std::max(name_width, slice.name.size());
  for (const Slice& slice : slices) {
    lines.push_back(ftxui::hbox({Column(slice.symbol, 0) | ftxui::color(slice.color),
                                 Column(slice.name, name_width), Column(ByteSize(slice.bytes), 10),
                                 Text(slice.detail)}));
    for (const std::string& reader : slice.readers)
      lines.push_back(Text("    " + reader) | ftxui::dim);
  }
}

void AddLoads(const v1::Device& device, const v1::GetStatusResponse& status, Elements& lines) {
  for (const v1::Load& load : status.loads()) {
    if (load.device() != device.id()) continue;
    const std::string progress =
        load.waiting() ? Cat("waits for ", ByteSize(load.size()), " of memory")
        : load.size() == 0
            ? "is being built"
            : Cat("is loading: ", ByteSize(load.loaded_bytes()), " of ", ByteSize(load.size()));
    lines.push_back(
        Text(Cat("  ", QualifiedName(load.tenant(), load.name(), status.tenant()), " ", progress)) |
        ftxui::color(Color::Yellow));
  }
}

void AddDevice(const v1::Device& device, const v1::GetStatusResponse& status,
               const v1::ListDatasetsResponse& all, int width, Elements& lines) {
  const std::vector<Slice> slices = SlicesOf(device, status, all);
  const uint64_t total = device.budget_bytes()
                             ? device.budget_bytes()
                             : std::max(device.total_bytes(), device.resident_bytes());
  lines.push_back(Text(Cat(ShortDevice(device.id()), "  ", device.model())) | ftxui::bold);
  lines.push_back(Text(Describe(device)));
  if (total > 0) lines.push_back(Bar(slices, total, width));
  AddLegend(slices, lines);
  AddLoads(device, status, lines);
  lines.push_back(ftxui::text(""));
}

}  // namespace

Elements TopLines(const v1::GetStatusResponse& status, const v1::ListDatasetsResponse& all,
                  int width) {
  Elements lines;
  for (const v1::Device& device : status.devices()) {
    const bool is_unused_host =
        device.id() == HostId().text && status.devices_size() > 1 && device.resident_bytes() == 0 &&
        !std::ranges::contains(status.loads(), device.id(), &v1::Load::device);
    if (!is_unused_host) AddDevice(device, status, all, width, lines);
  }
  if (status.has_host_cache()) AddDevice(status.host_cache(), status, all, width, lines);
  if (const uint64_t limit = status.disk_cache_limit_bytes()) {
    lines.push_back(Text("disk-cache") | ftxui::bold);
    lines.push_back(Text(Cat(ByteSize(status.disk_cache_bytes()), " of ", ByteSize(limit))));
    lines.push_back(Bar({{status.disk_cache_bytes(), "█", Color::Blue}}, limit, width));
    lines.push_back(ftxui::text(""));
  }
  for (const v1::TenantUsage& tenant : status.tenants()) {
    lines.push_back(
        Text(Cat("Tenant ", tenant.name(), ": ", ByteSize(tenant.resident_bytes()), " resident, ",
                 ByteSize(tenant.idle_bytes()), " idle, ", Count(tenant.lease_count(), "lease"))));
  }
  return lines;
}

}  // namespace resident::cli
