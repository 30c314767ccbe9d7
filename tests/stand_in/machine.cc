#include "tests/stand_in/machine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "common/id.h"

// Null unless tests/faults is preloaded.
extern "C" [[gnu::weak]] bool FaultIsDue(const char* function);

namespace stand_in {
namespace {

namespace fs = std::filesystem;
using resident::Cat;
using resident::Fd;

std::string PathOf(const std::string& name) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&UuidOf), &library);
  return fs::path(library.dli_fname).replace_filename(name);
}

Fd Open(const std::string& name, int flags = 0) {
  Fd file(open(PathOf(name).c_str(), O_RDWR | O_CLOEXEC | flags, 0666));
  if (flags & O_CREAT) fchmod(file.get(), 0666);  // A GPU is for all users, whatever their umask.
  return file;
}

Fd LockMachine() {
  Fd lock = Open("lock", O_CREAT);
  flock(lock.get(), LOCK_EX);
  return lock;
}

std::string PrefixOf(int device) { return Cat("gpu", device, "."); }

// Also removes the files that nobody uses any more.
uint64_t CountUsed(int device) {
  uint64_t used = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(PathOf("."))) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(PrefixOf(device))) continue;
    if (flock(Open(name).get(), LOCK_EX | LOCK_NB) == 0) {
      fs::remove(entry);
    } else {
      used += entry.file_size();
    }
  }
  return used;
}

std::optional<Storage> Describe(Fd file, const std::string& name) {
  for (int device = 0; file && device <= kPinnedHost; ++device) {
    if (!name.starts_with(PrefixOf(device))) continue;
    const uint64_t size = fs::file_size(PathOf(name));
    return Storage{std::move(file), name, device, size};
  }
  return std::nullopt;
}

}  // namespace

CUuuid UuidOf(int device) {
  CUuuid uuid{};
  std::ranges::fill(uuid.bytes, static_cast<char>(0xAA + (0x11 * device)));
  return uuid;
}

std::string UuidText(int device) {
  const auto digits = [device](size_t count) { return std::string(count, "ab"[device]); };
  return Cat("GPU-", digits(8), "-", digits(4), "-", digits(4), "-", digits(4), "-", digits(12));
}

uint64_t UsedBytes(int device) {
  const Fd lock = LockMachine();
  return CountUsed(device);
}

std::optional<Storage> CreateStorage(int device, uint64_t size, bool for_rdma) {
  const Fd lock = LockMachine();
  if (CountUsed(device) + size > kDeviceSize) return std::nullopt;
  const std::string name = PrefixOf(device) + resident::RandomToken() + (for_rdma ? ".rdma" : "");
  Fd file = Open(name, O_CREAT);
  flock(file.get(), LOCK_SH);
  fs::resize_file(PathOf(name), size);
  const std::string junk(std::min<uint64_t>(size, 64 << 10), '\xCD');
  for (const uint64_t offset : {uint64_t{0}, size - junk.size()}) {
    if (pwrite(file.get(), junk.data(), junk.size(), static_cast<off_t>(offset)) < 0) return {};
  }
  return Describe(std::move(file), name);
}

std::optional<Storage> StorageOfDescriptor(int descriptor) {
  std::error_code closed;
  const fs::path path = fs::read_symlink(Cat("/proc/self/fd/", descriptor), closed);
  return Describe(Fd(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), path.filename());
}

std::optional<Storage> StorageNamed(const std::string& name) {
  const Fd lock = LockMachine();
  for (int device = 0; device < kDeviceCount; ++device) CountUsed(device);
  Fd file = Open(name);
  flock(file.get(), LOCK_SH);
  return Describe(std::move(file), name);
}

int64_t Setting(const std::string& name, int64_t otherwise) {
  std::error_code absent;
  const std::string value = fs::read_symlink(PathOf("setting." + name), absent);
  return absent ? otherwise : std::stoll(value);
}

bool IsToldToFail(const std::string& function) {
  const std::string stem = Cat(getpid(), ".", function.substr(0, function.find("_v")));
  const auto told = [&](const char* order) { return fs::exists(PathOf(stem + order)); };
  if (told(".hang")) Open(stem + ".hanging", O_CREAT);
  while (told(".hang")) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  return told(".fail") || (FaultIsDue && FaultIsDue(function.c_str()));
}

}  // namespace stand_in
