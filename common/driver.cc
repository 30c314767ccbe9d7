#include "common/driver.h"

#include <dlfcn.h>

namespace resident {
namespace {

// The version of the toolkit in bazel/kernels.yml, as cuDriverGetVersion gives it.
constexpr int kOldestVersion = 12020;
constexpr const char* kOldestDriver = "Resident needs driver 535 (CUDA 12.2) or newer";

int VersionNumber(const Driver& driver) {
  int version = 0;
  if (driver.cuDriverGetVersion) driver.cuDriverGetVersion(&version);
  return version;
}

template <typename Function>
void Resolve(void* library, const char* name, Function*& function, const char*& missing) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) missing = name;
}

}  // namespace

Result<Driver> Driver::Open() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return Fail(kDeviceNotVisible, "there is no NVIDIA driver (", dlerror(), ")");

  Driver driver;
  const char* missing = nullptr;
#define RESIDENT_NAME(function) #function
#define RESIDENT_RESOLVE(function) \
  Resolve(library, RESIDENT_NAME(function), driver.function, missing);
  RESIDENT_DRIVER_FUNCTIONS(RESIDENT_RESOLVE)
  if (missing) {
    return Fail(kDriverFailed, "the NVIDIA driver, which is for CUDA ", driver.Version(),
                ", lacks ", missing, ". ", kOldestDriver);
  }

  const CUresult result = driver.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) {
    return Fail(kDeviceNotVisible, "the NVIDIA driver shows this process no GPU");
  }
  if (result == CUDA_ERROR_NOT_INITIALIZED) {
    return Fail(kDriverFailed,
                "CUDA cannot be used in a process that was forked after its parent used it. Start "
                "workers by spawning, or fork them before the first use of the GPU.");
  }
  RETURN_IF_ERROR(driver.Check(result, "cuInit"));
  return driver;
}

std::string Driver::Version() const {
  const int version = VersionNumber(*this);
  return Cat(version / 1000, ".", version % 1000 / 10);
}

Status Driver::CheckVersion() const {
  if (VersionNumber(*this) >= kOldestVersion) return {};
  return Fail(kDriverFailed, "the NVIDIA driver is for CUDA ", Version(), ", and ", kOldestDriver);
}

Status Driver::Check(CUresult result, std::string_view function) const {
  if (result == CUDA_SUCCESS) return {};
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return Fail(result == CUDA_ERROR_OUT_OF_MEMORY ? kOutOfMemory : kDriverFailed, function,
              " failed with ", name ? name : Cat("error ", static_cast<int>(result)));
}

}  // namespace resident
