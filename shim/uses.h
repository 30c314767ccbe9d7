// Extracts the addresses from the driver's descriptions of copies, memsets and graph nodes.
#pragma once

#include <span>

#include "shim/interposer.h"

namespace resident::shim {

template <typename Copy>
  requires requires(Copy copy) { copy.dstDevice; }
void AddUse(const Copy& copy, Interposer::Use& use) {
  const auto has_address = [](CUmemorytype type) {
    return type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
  };
  if (has_address(copy.dstMemoryType)) use.targets.push_back(copy.dstDevice);
  if (has_address(copy.srcMemoryType)) use.sources.push_back(copy.srcDevice);
}

void AddUse(const CUDA_MEMCPY3D_BATCH_OP& copy, Interposer::Use& use);
void AddUse(const CUmemDecompressParams& job, Interposer::Use& use);
void AddUse(const CUDA_MEMSET_NODE_PARAMS& node, Interposer::Use& use);
void AddUse(const CUstreamBatchMemOpParams& operation, Interposer::Use& use);
void AddUse(const CUDA_BATCH_MEM_OP_NODE_PARAMS& node, Interposer::Use& use);
void AddUse(const CUgraphNodeParams& node, Interposer::Use& use);

// Returns no addresses if `descriptions` is null, so that the driver rejects the call.
template <typename Description>
Interposer::Use UseOf(const Description* descriptions, size_t count = 1,
                      std::optional<CUstream> stream = {}) {
  Interposer::Use use{.stream = stream};
  for (size_t i = 0; descriptions && i < count; ++i) AddUse(descriptions[i], use);
  return use;
}

}  // namespace resident::shim
