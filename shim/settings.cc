#include "shim/settings.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "common/quantity.h"

namespace resident::shim {
namespace {

std::string_view ValueOf(const char* variable) {
  const char* value = std::getenv(variable);
  return Trimmed(value ? value : "");
}

std::vector<std::string> ListIn(const char* variable) {
  std::vector<std::string> items;
  for (const auto part : std::views::split(ValueOf(variable), ',')) {
    const std::string_view item = Trimmed(std::string_view(part));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

Result<uint64_t> SizeIn(std::string_view text, std::string_view flag, const char* variable) {
  const Result<uint64_t> size = ParseSize(text);
  if (size) return size;
  return Reword(size.error(), flag, " (", variable, "): ", size.error().message);
}

Result<bool> IsOn(const char* variable) {
  const std::string_view text = ValueOf(variable);
  if (text == "1" || SameButForCase(text, "true")) return true;
  if (text.empty() || text == "0" || SameButForCase(text, "false")) return false;
  return Fail(kInvalidArgument, variable, " must be 1 or 0, not ", Quote(text), ".");
}

}  // namespace

Result<Settings> Settings::FromEnvironment() {
  Settings settings;
  for (const std::string& name : ListIn(kShareVariable)) settings.names[name] = false;
  for (const std::string& name : ListIn(kTrustVariable)) settings.names[name] = true;
  for (const std::string& size : ListIn(kSizeVariable)) {
    ASSIGN_OR_RETURN(settings.sizes.emplace_back(), SizeIn(size, "--size", kSizeVariable));
  }
  if (const std::string_view text = ValueOf(kMinSizeVariable); !text.empty()) {
    ASSIGN_OR_RETURN(settings.min_size, SizeIn(text, "--min-size", kMinSizeVariable));
  }
  if (const std::string_view text = ValueOf(kStallTimeoutVariable); !text.empty()) {
    const Result<std::chrono::milliseconds> time = ParseTime(text);
    if (!time) {
      return Reword(time.error(), "--stall-timeout (", kStallTimeoutVariable,
                    "): ", time.error().message);
    }
    settings.stall_timeout = *time;
  }
  ASSIGN_OR_RETURN(settings.shares_duplicates, IsOn(kDuplicatesVariable));
  ASSIGN_OR_RETURN(settings.suggest, IsOn(kSuggestVariable));
  return settings;
}

std::optional<std::string> Settings::SizeRuleFor(uint64_t size) const {
  if (std::ranges::contains(sizes, size)) return "--size " + ExactSize(size);
  if (min_size && size >= *min_size) return "--min-size " + ExactSize(*min_size);
  return std::nullopt;
}

}  // namespace resident::shim
