#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace resident {

// The numbers are those of resident.v1.Format and resident_format, and are stored.
enum class Format {
  kUnspecified,
  kRaw,
  kNpy,
  kSafetensors,
  kGguf,
  kNpz,
  kFbin,
  kIbin,
  kU8bin,
  kI8bin,
  kFvecs,
  kIvecs,
  kBvecs,
  kF16bin,
};

// The format names that users type, indexed by Format. From "npy" on, each name is also the
// format's file extension.
inline constexpr auto kFormatNames = std::to_array<std::string_view>(
    {"auto", "raw", "npy", "safetensors", "gguf", "npz", "fbin", "ibin", "u8bin", "i8bin", "fvecs",
     "ivecs", "bvecs", "f16bin"});

constexpr std::string_view Name(Format format) { return kFormatNames[std::to_underlying(format)]; }

inline constexpr auto kFormats = [] {
  std::array<Format, kFormatNames.size()> all{};
  for (int number = 0; Format& format : all) format = static_cast<Format>(number++);
  return all;
}();

// For a path or URL that was taken as raw bytes although its extension names a format that needs
// its own library, such as Parquet, returns a message that says so. Otherwise returns "".
std::string RawBytesNotice(std::string_view location);

}  // namespace resident
