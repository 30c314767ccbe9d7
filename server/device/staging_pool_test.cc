#include "server/device/staging_pool.h"

#include <gtest/gtest.h>

#include <cstring>
#include <thread>

namespace resident::server {
namespace {

std::atomic<int> pinned_buffers = 0;

// A driver whose device addresses are host addresses, and whose copies finish at once.
Driver CountingDriver() {
  const auto succeed = [](auto...) { return CUDA_SUCCESS; };
  Driver driver{};
  driver.cuEventCreate = succeed;
  driver.cuEventRecord = succeed;
  driver.cuEventQuery = succeed;
  driver.cuEventDestroy = succeed;
  driver.cuMemHostAlloc = [](void** buffer, size_t size, unsigned) {
    *buffer = operator new(size);
    ++pinned_buffers;
    return CUDA_SUCCESS;
  };
  driver.cuMemFreeHost = [](void* buffer) {
    operator delete(buffer);
    --pinned_buffers;
    return CUDA_SUCCESS;
  };
  driver.cuMemcpyHtoDAsync = [](CUdeviceptr to, const void* from, size_t size, CUstream) {
    std::memcpy(std::bit_cast<void*>(to), from, size);
    return CUDA_SUCCESS;
  };
  return driver;
}

TEST(StagingPool, HangingWritersStopNoOtherAndTheirBuffersAreBoundedAndFreed) {
  const Driver driver = CountingDriver();
  StagingPool pool(driver, {});
  std::atomic<size_t> filling = 0;
  std::atomic<bool> resumed = false;
  const auto write = [&](bool hangs) {
    std::byte target{};
    EXPECT_TRUE(pool.Write(std::bit_cast<CUdeviceptr>(&target), 1, [&](std::span<std::byte> block) {
      ++filling;
      if (hangs) resumed.wait(false);
      block[0] = std::byte{7};
      return Status();
    }));
    EXPECT_EQ(target, std::byte{7});
  };
  std::vector<std::jthread> writers(100);
  for (std::jthread& writer : writers) writer = std::jthread(write, /*hangs=*/true);
  while (filling < writers.size()) std::this_thread::yield();
  write(/*hangs=*/false);
  EXPECT_EQ(pinned_buffers, 65);

  resumed = true;
  resumed.notify_all();
  writers.clear();
  EXPECT_EQ(pinned_buffers, 22);
}

}  // namespace
}  // namespace resident::server
