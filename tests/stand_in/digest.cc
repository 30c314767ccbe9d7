// The server's kernel, as the CPU computes the same.
#include "common/digest.h"

#include <bit>

#include "server/device/digest_kernel.h"
#include "tests/stand_in/process.h"

Work stand_in::DigestKernel(Process& process, const CUctx_st& context, unsigned blocks,
                            const void* argument) {
  return [&process, &context, blocks,
          job = *static_cast<const resident::server::DigestJob*>(argument)] {
    std::vector<std::byte> bytes(resident::kBlockSize);
    for (uint64_t block = 0; block < blocks; ++block) {
      const CUdeviceptr from = std::bit_cast<CUdeviceptr>(job.blocks) + (block * bytes.size());
      const CUresult moved =
          Move(process, std::bit_cast<CUdeviceptr>(bytes.data()), from, bytes.size(), &context);
      if (moved != CUDA_SUCCESS) return moved;
      static_cast<resident::Hash*>(job.hashes)[block] = resident::HashOf(bytes);
    }
    return CUDA_SUCCESS;
  };
}
