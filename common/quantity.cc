#include "common/quantity.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace resident {
namespace {

// A one-letter unit is a power of 1024, as for `head -c` and `truncate`.
constexpr auto kSizeUnits = std::to_array<Unit>({{"TiB", 1ULL << 40},
                                                 {"GiB", 1 << 30},
                                                 {"MiB", 1 << 20},
                                                 {"KiB", 1 << 10},
                                                 {"", 1},
                                                 {"B", 1},
                                                 {"T", 1ULL << 40},
                                                 {"G", 1 << 30},
                                                 {"M", 1 << 20},
                                                 {"K", 1 << 10},
                                                 {"Ti", 1ULL << 40},
                                                 {"Gi", 1 << 30},
                                                 {"Mi", 1 << 20},
                                                 {"Ki", 1 << 10},
                                                 {"TB", 1'000'000'000'000},
                                                 {"GB", 1'000'000'000},
                                                 {"MB", 1'000'000},
                                                 {"KB", 1000}});

constexpr auto kTimeUnits =
    std::to_array<Unit>({{"ms", 1}, {"s", 1000}, {"m", 60'000}, {"h", 3'600'000}});

}  // namespace

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

bool SameButForCase(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::optional<uint64_t> ParseQuantity(std::string_view text, std::span<const Unit> units) {
  text = Trimmed(text);
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  for (const auto& [name, factor] : units) {
    if (error != std::errc() || !SameButForCase(name, Trimmed({end, text.end()}))) continue;
    const double value = std::round(number * static_cast<double>(factor));
    if (value >= 1 && value < 0x1p53) return static_cast<uint64_t>(value);
  }
  return std::nullopt;
}

Result<uint64_t> ParseSize(std::string_view text) {
  if (const std::optional<uint64_t> size = ParseQuantity(text, kSizeUnits)) return *size;
  return Fail(kInvalidArgument, Quote(text), " is not a size. Write it like 268435456 or 256MiB.");
}

std::string ExactSize(uint64_t size) {
  const auto* unit =
      std::ranges::find_if(kSizeUnits, [&](const Unit& next) { return size % next.factor == 0; });
  return Cat(size / unit->factor, unit->name);
}

Result<std::chrono::milliseconds> ParseTime(std::string_view text) {
  const std::optional<uint64_t> time = ParseQuantity(text, kTimeUnits);
  if (time && std::chrono::milliseconds(*time) <= std::chrono::days(1)) {
    return std::chrono::milliseconds(*time);
  }
  return Fail(kInvalidArgument, Quote(text),
              " is not a duration. Write it like 500ms, 5s or 2m, up to 24h.");
}

}  // namespace resident
