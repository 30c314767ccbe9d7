#include "shim/frameworks.h"

#include <link.h>
#include <unwind.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace resident::shim {
namespace {

struct Framework {
  std::string_view library;  // A substring of the library's path.
  std::string_view name;
};

constexpr auto kFrameworks = std::to_array<Framework>({
    {"/libc10_cuda.", "PyTorch"},
    {"/cupy_backends/", "CuPy"},
    {"/xla_cuda_plugin.", "JAX"},
    {"/jaxlib/", "JAX"},
    {"/libtensorflow", "TensorFlow"},
    {"/libonnxruntime_providers_cuda.", "ONNX Runtime"},
    {"/librmm.", "RMM"},
    {"/rmm/", "RMM"},
    {"/paddle/", "PaddlePaddle"},
    {"/libmxnet.", "MXNet"},
});

// Enough frames to cover the shim, the CUDA runtime and an allocator. A framework that is further
// up the stack may only be calling someone else's code.
constexpr int kMaxFrames = 16;

struct Search {
  struct Code {
    uintptr_t start;
    uintptr_t size;
    std::string_view framework;
  };

  std::vector<Code> code;
  int frames = 0;
  std::optional<std::string_view> found;
};

int AddLibrary(dl_phdr_info* library, size_t /*size*/, void* search) {
  for (const auto& [path, name] : kFrameworks) {
    if (!std::string_view(library->dlpi_name).contains(path)) continue;
    for (const ElfW(Phdr) & part : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (part.p_type != PT_LOAD) continue;
      static_cast<Search*>(search)->code.push_back(
          {library->dlpi_addr + part.p_vaddr, part.p_memsz, name});
    }
  }
  return 0;
}

_Unwind_Reason_Code CheckFrame(_Unwind_Context* frame, void* data) {
  Search& search = *static_cast<Search*>(data);
  for (const auto& [start, size, framework] : search.code) {
    if (_Unwind_GetIP(frame) - start < size) search.found = framework;
  }
  return search.found || ++search.frames == kMaxFrames ? _URC_END_OF_STACK : _URC_NO_REASON;
}

}  // namespace

std::optional<std::string_view> CallingFramework() {
  Search search;
  dl_iterate_phdr(AddLibrary, &search);
  if (!search.code.empty()) _Unwind_Backtrace(CheckFrame, &search);
  return search.found;
}

}  // namespace resident::shim
