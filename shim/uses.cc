#include "shim/uses.h"

#include <array>
#include <cstring>

namespace resident::shim {
namespace {

// What CUDA 13.1 and later have added to two unions, as far as the shim reads it.
constexpr int kAtomicReduction = 8;
struct AtomicReduction {
  std::array<int, 4> settings;
  CUdeviceptr address;
};

constexpr int kMemcpyBatchNode = 14;
struct MemcpyBatchNode {
  size_t count;
  const CUdeviceptr* targets;
  const CUdeviceptr* sources;
};

template <typename Member>
Member MemberAt(const void* start) {
  Member member;
  std::memcpy(&member, start, sizeof member);
  return member;
}

void AddOperations(const auto& node, Interposer::Use& use) {
  for (size_t i = 0; node.paramArray && i < node.count; ++i) AddUse(node.paramArray[i], use);
}

}  // namespace

void AddUse(const CUDA_MEMCPY3D_BATCH_OP& copy, Interposer::Use& use) {
  if (copy.dst.type == CU_MEMCPY_OPERAND_TYPE_POINTER) use.targets.push_back(copy.dst.op.ptr.ptr);
  if (copy.src.type == CU_MEMCPY_OPERAND_TYPE_POINTER) use.sources.push_back(copy.src.op.ptr.ptr);
}

void AddUse(const CUmemDecompressParams& job, Interposer::Use& use) {
  use.targets.push_back(reinterpret_cast<CUdeviceptr>(job.dst));
  use.targets.push_back(reinterpret_cast<CUdeviceptr>(job.dstActBytes));
  use.sources.push_back(reinterpret_cast<CUdeviceptr>(job.src));
}

void AddUse(const CUDA_MEMSET_NODE_PARAMS& node, Interposer::Use& use) {
  use.targets.push_back(node.dst);
}

// A value that a stream waits for counts as a target, because something will write it.
void AddUse(const CUstreamBatchMemOpParams& operation, Interposer::Use& use) {
  switch (MemberAt<int>(&operation)) {
    case kAtomicReduction:
      return use.targets.push_back(MemberAt<AtomicReduction>(&operation).address);
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      return use.targets.push_back(operation.writeValue.address);
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
      return use.targets.push_back(operation.waitValue.address);
    default:
      return;
  }
}

void AddUse(const CUDA_BATCH_MEM_OP_NODE_PARAMS& node, Interposer::Use& use) {
  AddOperations(node, use);
}

void AddUse(const CUgraphNodeParams& node, Interposer::Use& use) {
  if (node.type == CU_GRAPH_NODE_TYPE_MEMCPY) AddUse(node.memcpy.copyParams, use);
  if (node.type == CU_GRAPH_NODE_TYPE_MEMSET) use.targets.push_back(node.memset.dst);
  if (node.type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) AddOperations(node.memOp, use);
  if (node.type != kMemcpyBatchNode) return;
  const auto [count, targets, sources] = MemberAt<MemcpyBatchNode>(node.reserved1);
  if (!targets || !sources) return;
  use.targets.insert(use.targets.end(), targets, targets + count);
  use.sources.insert(use.sources.end(), sources, sources + count);
}

}  // namespace resident::shim
