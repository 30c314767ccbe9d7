// Preloaded into a process, it fails that process's Nth driver, file or socket call, or kills it
// there. The orders are in the file $FAULT_ORDERS, which support/faults.py writes.
//
// Calls that give something up always succeed, as the real ones do.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace {

enum Kind : uint8_t { kNone, kDriver, kFile, kSocket };
enum Mode : uint8_t { kOnce, kForGood, kKill };

struct Orders {
  std::atomic<int64_t> kind;
  std::atomic<int64_t> mode;
  std::atomic<int64_t> calls_left;  // The call that takes it to zero is the first to fail.
  std::array<char, 64> failed;      // Its name.
};

// It makes system calls itself, since the functions are those below.
Orders& TheOrders() {
  static Orders none;
  if (!environ) return none;  // ASan starts before libc does.
  static Orders* const mapped = [] {
    const char* path = std::getenv("FAULT_ORDERS");
    const long file = path ? syscall(SYS_open, path, O_RDWR) : -1;
    if (file < 0) return &none;
    const long address =
        syscall(SYS_mmap, 0, sizeof(Orders), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return std::bit_cast<Orders*>(address);
  }();
  return *mapped;
}

bool IsDue(Kind kind, std::string_view function) {
  Orders& orders = TheOrders();
  if (kind == kNone || kind != orders.kind) return false;
  const int64_t left = --orders.calls_left;
  if (left == 0) function.copy(orders.failed.data(), orders.failed.size());
  if (left == 0 && orders.mode == kKill) kill(getpid(), SIGKILL);
  return left == 0 || (left < 0 && orders.mode == kForGood);
}

// The stand-in keeps its own memory in files.
bool IsInDriver(void* caller) {
  Dl_info object{};
  return dladdr(caller, &object) && std::string_view(object.dli_fname).contains("libcuda");
}

// Pipes, event descriptors and the log are left alone.
Kind KindOf(int descriptor) {
  struct stat status{};
  if (descriptor <= STDERR_FILENO || syscall(SYS_fstat, descriptor, &status) != 0) return kNone;
  if (S_ISSOCK(status.st_mode)) return kSocket;
  return S_ISREG(status.st_mode) ? kFile : kNone;
}

}  // namespace

// For the stand-in driver.
extern "C" bool FaultIsDue(const char* function) {
  const auto is_in = [name = std::string_view(function)](auto part) { return name.contains(part); };
  constexpr std::array kGivingUp = {"Free", "Release", "Destroy", "Unmap", "Pop", "Close"};
  return std::ranges::none_of(kGivingUp, is_in) && IsDue(kDriver, function);
}

// All of these take at most six words, and return one.
#define FAILING(function, its_kind, error)                                               \
  extern "C" long Failing_##function(long, long, long, long, long, long) asm(#function); \
  extern "C" long Failing_##function(long a, long b, long c, long d, long e, long f) {   \
    using Real = long (*)(long, long, long, long, long, long);                           \
    static const auto real = reinterpret_cast<Real>(dlsym(RTLD_NEXT, #function));        \
    if (TheOrders().kind != kNone && !IsInDriver(__builtin_return_address(0)) &&         \
        IsDue(its_kind, #function)) {                                                    \
      errno = error;                                                                     \
      return -1;                                                                         \
    }                                                                                    \
    return real(a, b, c, d, e, f);                                                       \
  }

FAILING(open, kFile, EMFILE)
FAILING(open64, kFile, EMFILE)
FAILING(openat, kFile, EMFILE)
FAILING(memfd_create, kFile, EMFILE)
FAILING(mkdir, kFile, ENOSPC)
FAILING(rename, kFile, ENOSPC)
FAILING(read, KindOf(a), EIO)
FAILING(pread, KindOf(a), EIO)
FAILING(pread64, KindOf(a), EIO)
FAILING(preadv2, KindOf(a), EIO)
FAILING(write, KindOf(a), ENOSPC)
FAILING(pwrite, KindOf(a), ENOSPC)
FAILING(pwrite64, KindOf(a), ENOSPC)
FAILING(ftruncate, KindOf(a), ENOSPC)
FAILING(ftruncate64, KindOf(a), ENOSPC)
FAILING(fsync, kFile, EIO)
FAILING(fdatasync, kFile, EIO)
FAILING(__xstat, kFile, EIO)
FAILING(__xstat64, kFile, EIO)
FAILING(__fxstat, KindOf(b), EIO)
FAILING(__fxstat64, KindOf(b), EIO)
FAILING(mmap, KindOf(e), ENOMEM)
FAILING(mmap64, KindOf(e), ENOMEM)

FAILING(socket, kSocket, EMFILE)
FAILING(bind, kSocket, ENOMEM)
FAILING(listen, kSocket, EADDRINUSE)
FAILING(connect, kSocket, ENOBUFS)
FAILING(accept4, kSocket, EMFILE)
FAILING(send, kSocket, ENOBUFS)
FAILING(sendmsg, kSocket, ENOMEM)
FAILING(recv, kSocket, ENOMEM)
FAILING(recvmsg, kSocket, ENOMEM)
