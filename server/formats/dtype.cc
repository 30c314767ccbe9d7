#include "server/formats/dtype.h"

#include <algorithm>
#include <array>

#include "common/quantity.h"

namespace resident::server {
namespace {

constexpr Dtype Quantised(std::string_view name, int64_t block, uint64_t bytes) {
  return {name, name, 8 * bytes, block};
}

// The sizes of blocks are ggml's. Its Python package has an outdated one for Q8_1.
constexpr auto kDtypes = std::to_array<Dtype>({
    {"BF16", "bfloat16", 16},
    {"F32", "float32", 32},
    {"F16", "float16", 16},
    {"F64", "float64", 64},
    {"BOOL", "bool", 8},
    {"U8", "uint8", 8},
    {"I8", "int8", 8},
    {"U16", "uint16", 16},
    {"I16", "int16", 16},
    {"U32", "uint32", 32},
    {"I32", "int32", 32},
    {"U64", "uint64", 64},
    {"I64", "int64", 64},
    {"C64", "complex64", 64},
    {"C128", "complex128", 128},
    {"F8_E4M3", "float8_e4m3fn", 8},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", 8},
    {"F8_E5M2", "float8_e5m2", 8},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", 8},
    {"F8_E8M0", "float8_e8m0fnu", 8},
    {"F6_E2M3", "F6_E2M3", 6},
    {"F6_E3M2", "F6_E3M2", 6},
    {"F4", "F4", 4},
    Quantised("Q1_0", 128, 18),
    Quantised("Q2_0", 64, 18),
    Quantised("Q4_0", 32, 18),
    Quantised("Q4_1", 32, 20),
    Quantised("Q5_0", 32, 22),
    Quantised("Q5_1", 32, 24),
    Quantised("Q8_0", 32, 34),
    Quantised("Q8_1", 32, 36),
    Quantised("Q2_K", 256, 84),
    Quantised("Q3_K", 256, 110),
    Quantised("Q4_K", 256, 144),
    Quantised("Q5_K", 256, 176),
    Quantised("Q6_K", 256, 210),
    Quantised("Q8_K", 256, 292),
    Quantised("IQ1_S", 256, 50),
    Quantised("IQ1_M", 256, 56),
    Quantised("IQ2_XXS", 256, 66),
    Quantised("IQ2_XS", 256, 74),
    Quantised("IQ2_S", 256, 82),
    Quantised("IQ3_XXS", 256, 98),
    Quantised("IQ3_S", 256, 110),
    Quantised("IQ4_NL", 32, 18),
    Quantised("IQ4_XS", 256, 136),
    Quantised("TQ1_0", 256, 54),
    Quantised("TQ2_0", 256, 66),
    Quantised("MXFP4", 32, 17),
    Quantised("NVFP4", 64, 36),
});

}  // namespace

const Dtype* Dtype::Named(std::string_view name) {
  const auto* found = std::ranges::find(kDtypes, name, &Dtype::name);
  return found == kDtypes.end() ? nullptr : found;
}

const Dtype* Dtype::FromNameOrAlias(std::string_view name_or_alias) {
  const auto* found = std::ranges::find_if(kDtypes, [&](const Dtype& dtype) {
    return SameButForCase(dtype.name, name_or_alias) || SameButForCase(dtype.alias, name_or_alias);
  });
  return found == kDtypes.end() ? nullptr : found;
}

}  // namespace resident::server
