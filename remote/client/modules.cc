#include "remote/client/modules.h"

#include <fatbinary_section.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <list>

#include "remote/client/current_call.h"
#include "remote/client/request.h"
#include "remote/protocol/image.h"

namespace resident::remote::client {
namespace {

// A handle, which is valid only in the session that made it.
template <typename T>
struct Loaded {
  const Session* session = nullptr;
  T handle = nullptr;
};

struct FatBinary {
  const void* wrapper;
  Loaded<CUmodule> module;
};

struct Symbol {
  FatBinary* binary;
  const char* name;
  Loaded<CUfunction> function;
};

struct Registry {
  std::mutex mutex;
  std::list<FatBinary> binaries;
  std::unordered_map<const void*, Symbol> symbols;  // By their addresses on the host.
};

Registry& TheRegistry() {
  static auto& registry = *new Registry;
  return registry;
}

Bytes ImageAt(const void* image) {
  constexpr int kMagic = FATBINC_MAGIC;
  const auto* start = static_cast<const char*>(image);
  if (std::strncmp(start, reinterpret_cast<const char*>(&kMagic), sizeof kMagic) == 0) {
    start = reinterpret_cast<const char*>(static_cast<const __fatBinC_Wrapper_t*>(image)->data);
  }
  return {start, ImageSize(start)};
}

CUresult LoadImage(CUmodule* module, Bytes image) {
  const Hash hash = HashOf(std::as_bytes(std::span(image)));
  const CUresult cached = Call<Op::LoadModule>(hash, {}, module);
  return cached == CUDA_ERROR_FILE_NOT_FOUND ? Call<Op::LoadModule>(hash, image, module) : cached;
}

CUresult EnsureLoaded(FatBinary& binary) {
  if (binary.module.session == &TheSession()) return CUDA_SUCCESS;
  RETURN_IF_FAILED(LoadModule(&binary.module.handle, binary.wrapper));
  binary.module.session = &TheSession();
  return CUDA_SUCCESS;
}

}  // namespace

CUresult LoadModule(CUmodule* module, const void* image) {
  return image ? LoadImage(module, ImageAt(image)) : CUDA_ERROR_INVALID_VALUE;
}

// The node's compiler has its default options, and its logs stay empty.
CUresult LoadModuleWithOptions(CUmodule* module, const void* image, unsigned count,
                               CUjit_option* options, void** values) {
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == CU_JIT_INFO_LOG_BUFFER || options[i] == CU_JIT_ERROR_LOG_BUFFER) {
      if (values[i]) *static_cast<char*>(values[i]) = '\0';
    } else if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
               options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      values[i] = nullptr;
    } else if (options[i] != CU_JIT_LOG_VERBOSE) {
      return Unsupported("options other than logs");
    }
  }
  return LoadModule(module, image);
}

CUresult LoadModuleFile(CUmodule* module, const char* path) {
  const Fd file(open(path, O_RDONLY | O_CLOEXEC));
  const off_t size = lseek(file.get(), 0, SEEK_END);
  if (size < 0 || size > kMaxPayload) return CUDA_ERROR_FILE_NOT_FOUND;
  std::string image(size + kImageHeaderSize, '\0');
  if (pread(file.get(), image.data(), size, 0) != size) return CUDA_ERROR_FILE_NOT_FOUND;
  return LoadImage(module,
                   Bytes(image).substr(0, std::min<size_t>(ImageSize(image.data()), size + 1)));
}

CUresult UnloadModule(CUmodule module) {
  RETURN_IF_FAILED(Call<Op::cuModuleUnload>(module));
  // The next use of any function goes to the node, which refuses those of this module.
  const std::unique_lock lock = TheSession().Lock();
  TheSession().good_shapes.clear();
  TheSession().cached_outputs.clear();
  return CUDA_SUCCESS;
}

CUresult GetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (!name) return CUDA_ERROR_INVALID_VALUE;
  std::vector<Parameter> parameters;
  RETURN_IF_FAILED(Call<Op::GetFunction>(module, name, function, &parameters));
  const size_t size = PackedSize(parameters);
  const auto is_within = [size](const Parameter& each) {
    return size_t{each.offset} + each.size <= size;
  };
  if (!std::ranges::all_of(parameters, is_within)) return CUDA_ERROR_UNKNOWN;
  const std::unique_lock lock = TheSession().Lock();
  TheSession().parameters[*function] = std::move(parameters);
  return CUDA_SUCCESS;
}

CUresult GetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  if (!name) return CUDA_ERROR_INVALID_VALUE;
  CUdeviceptr start = 0;
  size_t whole = 0;
  RETURN_IF_FAILED(Call<Op::GetGlobal>(module, name, &start, &whole));
  if (address) *address = start;
  if (size) *size = whole;
  const std::unique_lock lock = TheSession().Lock();
  TheSession().device_memory.Add({start, start + whole});
  return CUDA_SUCCESS;
}

void** RegisterFatBinary(void* wrapper) {
  const std::scoped_lock lock(TheRegistry().mutex);
  return reinterpret_cast<void**>(&TheRegistry().binaries.emplace_back(wrapper));
}

// The module stays on the node until the session ends.
void UnregisterFatBinary(void** binary) {
  if (IsForkedChild()) return;  // A thread of the parent may have had the lock.
  const auto* gone = reinterpret_cast<FatBinary*>(binary);
  const std::scoped_lock lock(TheRegistry().mutex);
  std::erase_if(TheRegistry().symbols,
                [&](const auto& entry) { return entry.second.binary == gone; });
  TheRegistry().binaries.remove_if([&](const FatBinary& each) { return &each == gone; });
}

// A template's kernel is registered by each source that uses it, and the first one counts.
void RegisterSymbol(void** binary, const void* on_host, const char* /*unused*/, const char* name) {
  const std::scoped_lock lock(TheRegistry().mutex);
  TheRegistry().symbols.try_emplace(on_host, reinterpret_cast<FatBinary*>(binary), name);
}

void PreloadModules() {
  constexpr size_t kMaxCount = 32;
  constexpr size_t kMaxSize = 4 << 20;
  if (TheSession().connection.failure() || TheSession().has_preloaded.exchange(true)) return;
  const std::scoped_lock lock(TheRegistry().mutex);
  std::list<FatBinary>& binaries = TheRegistry().binaries;
  if (binaries.size() > kMaxCount) return;
  size_t size = 0;
  for (const FatBinary& binary : binaries) size += ImageAt(binary.wrapper).size();
  if (size > kMaxSize) return;
  for (FatBinary& binary : binaries) EnsureLoaded(binary);
}

CUresult FindFunction(CUfunction* function, const void* kernel) {
  RETURN_IF_FAILED(TheSession().connection.failure());
  const std::scoped_lock lock(TheRegistry().mutex);
  const auto found = TheRegistry().symbols.find(kernel);
  if (found == TheRegistry().symbols.end()) {
    *function = static_cast<CUfunction>(const_cast<void*>(kernel));
    const std::unique_lock session_lock = TheSession().Lock();
    const bool is_handle = TheSession().parameters.contains(*function);
    return is_handle ? CUDA_SUCCESS : RuntimeError(cudaErrorInvalidDeviceFunction);
  }
  Symbol& symbol = found->second;
  if (symbol.function.session != &TheSession()) {
    RETURN_IF_FAILED(EnsureLoaded(*symbol.binary));
    RETURN_IF_FAILED(
        GetFunction(&symbol.function.handle, symbol.binary->module.handle, symbol.name));
    symbol.function.session = &TheSession();
  }
  *function = symbol.function.handle;
  return CUDA_SUCCESS;
}

CUresult FindVariable(const void* variable, CUdeviceptr* address, size_t* size) {
  RETURN_IF_FAILED(TheSession().connection.failure());
  const std::scoped_lock lock(TheRegistry().mutex);
  const auto found = TheRegistry().symbols.find(variable);
  if (found == TheRegistry().symbols.end()) return RuntimeError(cudaErrorInvalidSymbol);
  RETURN_IF_FAILED(EnsureLoaded(*found->second.binary));
  return GetGlobal(address, size, found->second.binary->module.handle, found->second.name);
}

}  // namespace resident::remote::client
