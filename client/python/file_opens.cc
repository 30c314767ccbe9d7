// Logs the files and connections that native libraries open, such as safetensors, HDF5 and Arrow.
// Python's audit hooks see only what Python itself opens.
//
// A library calls libc through its global offset table, so the entries for libc's opening functions
// are pointed at the hooks below. The hooks stay installed, and log nothing between recordings.
// A hook takes no lock and allocates nothing, so it is safe wherever the function itself is.
#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "client/python/native.h"

namespace resident::python {
namespace {

std::atomic<int> log_descriptor{-1};

// Appends an entry to the log, in the format that _native.pyi gives.
void LogOpen(char kind, int directory, const char* path) {
  const int log = log_descriptor.load();
  if (log < 0 || !path) return;
  const int saved_errno = errno;
  std::array<char, PATH_MAX> base;
  ssize_t base_size = 0;
  if (path[0] != '/') {
    std::array<char, 32> link{"/proc/self/fd/"};
    std::to_chars(link.data() + std::strlen(link.data()), &link.back(), directory);
    base_size =
        readlink(directory == AT_FDCWD ? "/proc/self/cwd" : link.data(), base.data(), base.size());
  }
  struct stat status{};
  fstatat(directory, path, &status, 0);
  std::array<char, 24> head{kind};
  std::to_chars(&head[1], &head.back(),
                (status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec);
  char end = '\0';
  const std::array<iovec, 4> parts = {{{head.data(), std::strlen(head.data()) + 1},
                                       {base.data(), static_cast<size_t>(std::max(base_size, 0L))},
                                       {&end, 1},
                                       {const_cast<char*>(path), std::strlen(path) + 1}}};
  std::ignore = writev(log, parts.data(), parts.size());
  errno = saved_errno;
}

// Returns 'r' for a read, 'w' for a write that does not read the old bytes, and 'u' for both.
char KindOf(int flags) {
  if ((flags & O_ACCMODE) == O_RDONLY) return 'r';
  return (flags & O_ACCMODE) == O_WRONLY || (flags & (O_TRUNC | O_EXCL)) ? 'w' : 'u';
}

// On x86-64 a variadic `mode` is passed like an ordinary third or fourth integer argument.
int HookOpen(const char* path, int flags, mode_t mode) {
  LogOpen(KindOf(flags), AT_FDCWD, path);
  return open(path, flags, mode);
}

int HookOpenAt(int directory, const char* path, int flags, mode_t mode) {
  LogOpen(KindOf(flags), directory, path);
  return openat(directory, path, flags, mode);
}

FILE* HookFopen(const char* path, const char* mode) {
  LogOpen(mode[0] != 'r' ? 'w' : std::strchr(mode, '+') ? 'u' : 'r', AT_FDCWD, path);
  return std::fopen(path, mode);
}

DIR* HookOpenDirectory(const char* path) {
  LogOpen('l', AT_FDCWD, path);
  return opendir(path);
}

int HookConnect(int socket, const sockaddr* address, socklen_t size) {
  LogOpen('c', AT_FDCWD, "/");
  return connect(socket, address, size);
}

// Returns the hook for `name`, or null. The names that end in "_2" come from _FORTIFY_SOURCE.
void* HookFor(std::string_view name) {
  if (name == "open" || name == "open64" || name == "__open_2" || name == "__open64_2") {
    return reinterpret_cast<void*>(HookOpen);
  }
  if (name == "openat" || name == "openat64" || name == "__openat_2" || name == "__openat64_2") {
    return reinterpret_cast<void*>(HookOpenAt);
  }
  if (name == "fopen" || name == "fopen64") return reinterpret_cast<void*>(HookFopen);
  if (name == "connect") return reinterpret_cast<void*>(HookConnect);
  return name == "opendir" ? reinterpret_cast<void*>(HookOpenDirectory) : nullptr;
}

template <typename T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF has integers.
}

// A loaded executable or shared library.
class Library {
 public:
  explicit Library(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  bool Contains(const void* code) const {
    return SegmentAt(PT_LOAD, reinterpret_cast<uintptr_t>(code)) != nullptr;
  }

  void InstallHooks() const {
    // Relative relocations come first, and name no symbol.
    const uint64_t relative = Value(DT_RELACOUNT);
    Hook(Relocations(DT_JMPREL, DT_PLTRELSZ));
    Hook(Relocations(DT_RELA, DT_RELASZ).subspan(relative));
  }

 private:
  const Elf64_Phdr* SegmentAt(uint32_t type, uintptr_t address) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == type && address - base_ - segment.p_vaddr < segment.p_memsz) {
        return &segment;
      }
    }
    return nullptr;
  }

  // Returns the value of an entry in the dynamic section, or zero if there is none.
  uint64_t Value(int64_t tag) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (auto* entry = At<Elf64_Dyn>(base_ + segment.p_vaddr); entry->d_tag; ++entry) {
        if (entry->d_tag == tag) return entry->d_un.d_val;
      }
    }
    return 0;
  }

  // The dynamic loader has added the base to these addresses, unless the dynamic section is
  // read-only.
  template <typename T>
  const T* Table(int64_t tag) const {
    const uint64_t address = Value(tag);
    return At<T>(address < base_ ? address + base_ : address);
  }

  std::span<const Elf64_Rela> Relocations(int64_t table, int64_t size) const {
    return {Table<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela)};
  }

  void Hook(std::span<const Elf64_Rela> relocations) const {
    const auto* symbols = Table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = Table<char>(DT_STRTAB);
    for (const Elf64_Rela& relocation : relocations) {
      const uint32_t type = ELF64_R_TYPE(relocation.r_info);
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (symbol.st_shndx != SHN_UNDEF) continue;
      if (void* hook = HookFor(names + symbol.st_name)) Store(base_ + relocation.r_offset, hook);
    }
  }

  // After relocation, the loader has made the whole pages of the RELRO segment read-only.
  void Store(uintptr_t entry, void* hook) const {
    const std::atomic_ref<void*> target(*At<void*>(entry));
    if (target.load() == hook) return;
    const uintptr_t page_size = getpagesize();
    const uintptr_t page = entry & ~(page_size - 1);
    const bool is_protected =
        SegmentAt(PT_GNU_RELRO, entry) && SegmentAt(PT_GNU_RELRO, page + page_size - 1);
    if (is_protected && mprotect(At<void>(page), page_size, PROT_READ | PROT_WRITE) != 0) return;
    target.store(hook);
    if (is_protected) mprotect(At<void>(page), page_size, PROT_READ);
  }

  uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
};

struct Loaded {
  std::string name;
  dl_phdr_info info;
};

// Hooking a library that defines what a hook calls, as libc and its interposers do, would recurse.
// Resident and the NVIDIA driver open no inputs, and Python's own opens raise audit events.
bool NeedsHooks(const Loaded& loaded) {
  const Library library(loaded.info);
  for (const void* function :
       {reinterpret_cast<void*>(open), reinterpret_cast<void*>(openat),
        reinterpret_cast<void*>(std::fopen), reinterpret_cast<void*>(opendir),
        reinterpret_cast<void*>(connect), reinterpret_cast<void*>(HookOpen),
        reinterpret_cast<void*>(resident_acquire), reinterpret_cast<void*>(PyLong_AsLong)}) {
    if (library.Contains(function)) return false;
  }
  return !loaded.name.contains("/libcuda.so") && !loaded.name.contains("/libnvidia-");
}

// Returns the libraries loaded since the last call, or all libraries if one has been unloaded.
std::vector<Loaded> NewLibraries() {
  static size_t known = 0;  // The GIL guards `known` and `unloads`.
  static uint64_t unloads = 0;
  struct Search {
    size_t count = 0;
    std::vector<Loaded> found;
  } search;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* context) {
        auto& [count, found] = *static_cast<Search*>(context);
        if (std::exchange(unloads, info->dlpi_subs) != info->dlpi_subs) known = 0;
        if (++count > known && *info->dlpi_name) found.push_back({info->dlpi_name, *info});
        return 0;
      },
      &search);
  known = search.count;
  return std::move(search.found);
}

void HookNewLibraries() {
  for (const Loaded& loaded : NewLibraries()) {
    // This waits for another thread that is still relocating the library, and keeps it loaded.
    const std::unique_ptr<void, int (*)(void*)> handle(
        dlopen(loaded.name.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    const link_map* map = nullptr;
    if (!handle || dlinfo(handle.get(), RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) continue;
    if (map->l_addr == loaded.info.dlpi_addr && NeedsHooks(loaded)) {
      Library(loaded.info).InstallHooks();
    }
  }
}

}  // namespace

// The log is never closed, because a hook on another thread may be about to write to it.
PyObject* LogFileOpens(PyObject* /*module*/, PyObject* is_wanted) {
  static int log = -1;
  static pid_t owner = 0;
  if (is_wanted != Py_True) {
    log_descriptor = -1;
    return PyLong_FromLong(log);
  }
  if (owner != getpid()) {
    log = memfd_create("builder-inputs", MFD_CLOEXEC);
    if (log < 0 || fcntl(log, F_SETFL, O_APPEND) != 0) return PyErr_SetFromErrno(PyExc_OSError);
    owner = getpid();
  }
  HookNewLibraries();
  log_descriptor = log;
  return PyLong_FromLong(log);
}

}  // namespace resident::python
