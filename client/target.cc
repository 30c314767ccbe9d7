#include "client/target.h"

#include <algorithm>
#include <charconv>
#include <list>
#include <optional>

#include "client/process.h"

namespace resident::client {
namespace {

struct Enumeration {
  uint64_t generation;
  std::vector<Gpu> gpus;
};

// Requires LockProcess. A forked child must enumerate the GPUs again, and never frees its parent's
// entry.
std::list<Enumeration>& Enumerations() {
  static auto& enumerations = *new std::list<Enumeration>;
  return enumerations;
}

const Enumeration* Known() {
  const auto lock = LockProcess();
  const std::list<Enumeration>& enumerations = Enumerations();
  const bool known = !enumerations.empty() && enumerations.back().generation == ProcessGeneration();
  return known ? &enumerations.back() : nullptr;
}

// Returns the current context's GPU. Without a context, returns the first, as the CUDA runtime
// does.
const Gpu& Current(std::span<const Gpu> gpus) {
  CUdevice device = 0;
  if (gpus[0].driver.cuCtxGetDevice(&device) != CUDA_SUCCESS) return gpus[0];
  const auto gpu = std::ranges::find(gpus, device, &Gpu::device);
  return gpu == gpus.end() ? gpus[0] : *gpu;
}

std::optional<int> OrdinalIn(std::string_view device) {
  if (device.starts_with("cuda:")) device.remove_prefix(5);
  int ordinal = 0;
  const auto [end, error] = std::from_chars(device.begin(), device.end(), ordinal);
  return error == std::errc() && end == device.end() ? std::optional(ordinal) : std::nullopt;
}

}  // namespace

Result<std::span<const Gpu>> VisibleGpus() {
  if (const Enumeration* known = Known()) return known->gpus;
  ASSIGN_OR_RETURN(std::vector<Gpu> gpus, Driver::Open().and_then(Gpu::List));
  if (gpus.empty()) return Fail(kDeviceNotVisible, "the NVIDIA driver shows this process no GPU");
  const auto lock = LockProcess();
  return Enumerations().emplace_back(ProcessGeneration(), std::move(gpus)).gpus;
}

Result<Target> Target::Named(std::string_view device) {
  if (device == "cpu" || device == "host") return Target();
  const std::optional<int> ordinal = OrdinalIn(device);
  if (device != "cuda" && !ordinal && !device.starts_with("GPU-")) {
    return Fail(kInvalidArgument, Quote(device),
                R"( is not a device. Use "cuda", "cuda:N", a GPU's UUID, or "cpu".)");
  }
  const Result<std::span<const Gpu>> gpus = VisibleGpus();
  if (!gpus) {
    return Reword(gpus.error(), "cannot use the device ", Quote(device), ": ", gpus.error().message,
                  gpus.error().Is(kDeviceNotVisible) ? R"(. Check nvidia-smi, or use "cpu".)" : "");
  }
  if (device == "cuda") return Target{&Current(*gpus)};

  std::string visible;
  for (const Gpu& gpu : *gpus) {
    if (gpu.ordinal == ordinal || gpu.id.text == device) return Target{&gpu};
    visible += Cat(visible.empty() ? "" : ", ", "cuda:", gpu.ordinal, " (", gpu.id.text, ")");
  }
  return Fail(kDeviceNotVisible, "this process cannot see the device ", Quote(device), ", only ",
              visible, ". Check CUDA_VISIBLE_DEVICES, and which GPUs its container was given.");
}

}  // namespace resident::client
