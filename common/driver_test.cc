#include "common/driver.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

namespace resident {
namespace {

// NVIDIA's stub library has the same symbols as the driver of its version.
TEST(DriverTest, TheOldestSupportedDriverHasEveryFunction) {
  void* const stub = dlopen(OLDEST_DRIVER_STUB, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(stub, nullptr) << dlerror();
#define SYMBOL(function) #function,
#define CURRENT_SYMBOL(function) SYMBOL(function)
  for (const char* symbol : {RESIDENT_DRIVER_FUNCTIONS(CURRENT_SYMBOL)}) {
    EXPECT_NE(dlsym(stub, symbol), nullptr) << symbol;
  }
  EXPECT_EQ(dlsym(stub, "cuMemcpyBatchAsync"), nullptr);  // CUDA 12.8 added it.
}

}  // namespace
}  // namespace resident
