#include "server/formats/gguf_values.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

namespace resident::server {
namespace {

enum GgufType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

// The fewest bytes that a value of each GgufType takes.
constexpr auto kMinValueSizes = std::to_array<uint64_t>({1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8});

// Returns the shortest text that round-trips. NaN and infinities are spelled as in Python's json.
std::string FloatText(auto number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace

uint64_t GgufReader::Count(uint64_t item_size) {
  const auto count = Number<uint64_t>();
  return CheckAvailable(count, item_size) ? count : 0;
}

std::string GgufReader::String() {
  std::string text(Count(1), 0);
  Fill(text);
  return text;
}

std::string GgufReader::Value() {
  const auto type = Number<uint32_t>();
  std::string text;
  if (type == kString) {
    AppendString(/*as_json=*/false, text);
  } else {
    AppendJson(type, 0, text);
  }
  text_size_ += text.size();
  ChargeUpTo(text_size_);
  return text;
}

bool GgufReader::CheckAvailable(uint64_t count, uint64_t item_size) {
  const uint64_t end = offset() + (std::min(count, kMaxHeaderSize + 1) * item_size);
  ChargeUpTo(end);
  if (status_ && end > file_.size()) status_ = Truncated(file_, end);
  return status_.has_value();
}

void GgufReader::ChargeUpTo(uint64_t size) {
  if (size > charged_) UpdateStatus(budget_.AddBytes(size - std::exchange(charged_, size)));
}

// Bytes that are not UTF-8, which some tokens have, become U+FFFD. Escaping can make a string six
// times longer, so it is converted and charged in pieces of whole characters.
void GgufReader::AppendString(bool as_json, std::string& text) {
  const std::string bytes = String();
  if (as_json) text += '"';
  for (size_t start = 0, end = 0; start < bytes.size() && status_; start = end) {
    end = std::min(start + (64 << 10), bytes.size());
    for (const size_t last = end + 3; end < last && (bytes[end] & 0xC0) == 0x80;) ++end;
    const std::string json = nlohmann::json(bytes.substr(start, end - start))
                                 .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    text +=
        as_json ? json.substr(1, json.size() - 2) : nlohmann::json::parse(json).get<std::string>();
    ChargeUpTo(text_size_ + text.size());
  }
  if (as_json) text += '"';
}

void GgufReader::Fill(std::span<char> bytes) {
  if (!CheckAvailable(bytes.size(), 1)) return;
  buffer_.sgetn(bytes.data(), std::ssize(bytes));
  status_ = buffer_.status();
}

void GgufReader::AppendJson(uint32_t type, int depth, std::string& json) {
  ChargeUpTo(text_size_ + json.size());
  switch (type) {
      // clang-format off
    case kU8: return Append(json, Number<uint8_t>());
    case kI8: return Append(json, Number<int8_t>());
    case kU16: return Append(json, Number<uint16_t>());
    case kI16: return Append(json, Number<int16_t>());
    case kU32: return Append(json, Number<uint32_t>());
    case kI32: return Append(json, Number<int32_t>());
    case kU64: return Append(json, Number<uint64_t>());
    case kI64: return Append(json, Number<int64_t>());
    case kF32: return Append(json, FloatText(Number<float>()));
    case kF64: return Append(json, FloatText(Number<double>()));
    case kBool: return Append(json, Number<uint8_t>() ? "true" : "false");
    case kString: return AppendString(/*as_json=*/true, json);
    case kArray: break;
    default: return UpdateStatus(Damaged(file_, "its metadata has a value of the unknown type ", type));
      // clang-format on
  }
  if (depth == kMaxNesting) UpdateStatus(LimitExceeded(file_, kMaxNesting, "levels of nesting"));
  const auto element = Number<uint32_t>();
  const uint64_t count = Count(element < kMinValueSizes.size() ? kMinValueSizes[element] : 1);
  json += '[';
  for (uint64_t index = 0; index < count && status_; ++index) {
    if (index > 0) json += ',';
    AppendJson(element, depth + 1, json);
  }
  json += ']';
}

void GgufReader::UpdateStatus(Status status) {
  if (status_) status_ = std::move(status);
}

}  // namespace resident::server
