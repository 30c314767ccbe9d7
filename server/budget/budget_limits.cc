#include "server/budget/budget_limits.h"

#include <array>

#include "common/quantity.h"

namespace resident::server {
namespace {

Result<uint64_t> ParseBudgetSize(const std::string& text, const Device& device) {
  if (!text.ends_with('%')) return ParseSize(text);
  constexpr uint64_t kWhole = 10'000;
  constexpr std::array kPercent = {Unit{"%", kWhole / 100}};
  const std::optional<uint64_t> share = ParseQuantity(text, kPercent);
  if (!share || *share > kWhole) {
    return Fail(kInvalidArgument, Quote(text), " is not a percentage from 0 to 100. Try 80%.");
  }
  const std::optional<Capacity> capacity = device.capacity();
  if (capacity) return capacity->total / kWhole * *share;
  return Fail(kInvalidArgument, "the size of ", device.id().text,
              " is not known. Give the budget in bytes.");
}

Status AddBudget(const std::string& value, const Devices& devices, BudgetLimits& defaults,
                 BudgetLimits& named) {
  const size_t equals = value.find('=');
  if (equals == std::string::npos) {
    for (const auto& device : devices.all()) {
      ASSIGN_OR_RETURN(defaults[device.get()], ParseBudgetSize(value, *device));
    }
    return {};
  }
  ASSIGN_OR_RETURN(const DeviceId id,
                   devices.Resolve(std::string(Trimmed(value.substr(0, equals)))));
  ASSIGN_OR_RETURN(const Device* device, devices.Find(id));
  ASSIGN_OR_RETURN(named[device], ParseBudgetSize(value.substr(equals + 1), *device));
  return {};
}

}  // namespace

Result<uint64_t> ParseCacheSize(const std::string& text) {
  if (Trimmed(text) == "0") return 0;
  ASSIGN_OR_RETURN(const uint64_t size, ParseSize(text));
  if (size >= 1 << 20) return size;
  return Fail(kInvalidArgument, ByteSize(size), " is too small to hold anything. ",
              "Give a unit, as in 64GiB, or 0 to turn the cache off.");
}

Result<BudgetLimits> ParseBudgetLimits(const std::vector<std::string>& values,
                                       const std::string& host_cache, const Devices& devices) {
  BudgetLimits defaults;
  BudgetLimits named;
  for (const std::string& value : values) {
    const Status added = AddBudget(std::string(Trimmed(value)), devices, defaults, named);
    if (!added) return Reword(added.error(), "--budget: ", added.error().message);
  }

  // Without a GPU there is no host cache, but a mistake in the flag is still reported.
  const std::string text(Trimmed(host_cache) == "auto" ? "50%" : Trimmed(host_cache));
  const Result<uint64_t> size =
      text.ends_with('%') ? ParseBudgetSize(text, *devices.all().back()) : ParseCacheSize(text);
  if (!size) return Reword(size.error(), "--host-cache: ", size.error().message);
  if (devices.host_cache()) defaults[devices.host_cache()] = *size;
  named.merge(defaults);
  return named;
}

}  // namespace resident::server
