#include "common/format.h"

#include "common/quantity.h"
#include "common/text.h"
#include "common/url.h"

namespace resident {
namespace {

struct Recipe {
  std::string_view extension;
  std::string_view heading;  // In docs/recipes.md.
};

constexpr auto kRecipes = std::to_array<Recipe>({
    {"parquet", "Parquet"},
    {"pq", "Parquet"},
    {"arrow", "Arrow"},
    {"feather", "Arrow"},
    {"h5", "HDF5"},
    {"hdf5", "HDF5"},
    {"faiss", "FAISS"},
    {"faissindex", "FAISS"},
    {"index", "FAISS"},
    {"onnx", "ONNX"},
});

}  // namespace

std::string RawBytesNotice(std::string_view location) {
  const std::string shown = WithoutSecrets(location);
  const size_t dot = shown.rfind('.');
  for (const auto& [extension, heading] : kRecipes) {
    if (dot == std::string::npos || !SameButForCase(shown.substr(dot + 1), extension)) continue;
    return Cat(
        Quote(shown), " seems to be ", heading, ", which Resident does not parse, so the ",
        "dataset is the file's raw bytes. To share the arrays in it, see the ", heading,
        R"( recipe in the manual's recipes.md. If you mean the bytes, give the format "raw".)");
  }
  return "";
}

}  // namespace resident
