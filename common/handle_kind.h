#pragma once

#include <string_view>

namespace resident {

// The numbers are those of resident.v1.HandleKind and resident_handle_kind, and are stored.
enum class HandleKind { kUnspecified = 0, kCudaVmm = 1, kCudaIpc = 2, kHost = 3 };

// Returns the name that users type for `kind`.
constexpr std::string_view Name(HandleKind kind) {
  switch (kind) {
    case HandleKind::kCudaVmm:
      return "cuda-vmm";
    case HandleKind::kCudaIpc:
      return "cuda-ipc";
    case HandleKind::kHost:
      return "host";
    case HandleKind::kUnspecified:
      break;
  }
  return "default";
}

}  // namespace resident
