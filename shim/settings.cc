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
  const std::string_view suggest = ValueOf(kSuggestVariable);
  settings.suggest = suggest == "1" || SameButForCase(suggest, "true");
  if (!settings.suggest && !suggest.empty() && suggest != "0" &&
      !SameButForCase(suggest, "false")) {
    return Fail(kInvalidArgument, kSuggestVariable, " must be 1 or 0, not ", Quote(suggest), ".");
  }
  return settings;
}

std::optional<std::string> Settings::SizeRuleFor(uint64_t size) const {
  if (std::ranges::contains(sizes, size)) return "--size " + ExactSize(size);
  if (min_size && size >= *min_size) return "--min-size " + ExactSize(*min_size);
  return std::nullopt;
}

}  // namespace resident::shim
