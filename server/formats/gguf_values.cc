#include "server/formats/gguf_values.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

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

// The least that a value of each type takes.
constexpr auto kLeastSizes = std::to_array<uint64_t>({1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8});

// The shortest that reads back the same, and what Python's json takes for the rest.
std::string FloatText(auto number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

// Bytes that are not UTF-8, as some tokens have, become U+FFFD.
std::string JsonText(std::string text) {
  return nlohmann::json(std::move(text))
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

uint64_t GgufReader::Count(uint64_t each) {
  const auto count = Number<uint64_t>();
  return Has(count, each) ? count : 0;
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
    text = String();
    if (!IsUtf8(text)) text = nlohmann::json::parse(JsonText(text));
  } else {
    AppendJson(type, 0, text);
  }
  text_size_ += text.size();
  return text;
}

bool GgufReader::Has(uint64_t count, uint64_t each) {
  if (count > (kMaxHeaderSize - offset()) / each) {
    Note(PastLimit(file_, kMaxHeaderSize, "bytes of header"));
  } else if (offset() + (count * each) > file_.size()) {
    Note(Truncated(file_, offset() + (count * each)));
  }
  return status_.has_value();
}

void GgufReader::Fill(std::span<char> bytes) {
  if (!Has(bytes.size(), 1)) return;
  buffer_.sgetn(bytes.data(), std::ssize(bytes));
  status_ = buffer_.status();
}

void GgufReader::AppendJson(uint32_t type, int depth, std::string& json) {
  if (text_size_ + json.size() > kMaxHeaderSize)
    Note(PastLimit(file_, kMaxHeaderSize, "bytes of metadata"));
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
    case kString: return Append(json, JsonText(String()));
    case kArray: break;
    default: return Note(Damaged(file_, "its metadata has a value of the unknown type ", type));
      // clang-format on
  }
  if (depth == kMaxNesting) Note(PastLimit(file_, kMaxNesting, "levels of nesting"));
  const auto element = Number<uint32_t>();
  const uint64_t count = Count(element < kLeastSizes.size() ? kLeastSizes[element] : 1);
  json += '[';
  for (uint64_t index = 0; index < count && status_; ++index) {
    if (index > 0) json += ',';
    AppendJson(element, depth + 1, json);
  }
  json += ']';
}

void GgufReader::Note(Failure failure) {
  if (status_) status_ = std::move(failure);
}

}  // namespace resident::server
