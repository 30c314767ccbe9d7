#include "shim/lookup.h"

#include <dlfcn.h>

#include <algorithm>

#include "shim/hooks.h"

namespace resident::shim {
namespace {

using Dlsym = void*(void*, const char*);

// A sanitizer calls dlsym while it initializes, so the code on that path must not be instrumented.
#define EARLY [[gnu::no_sanitize_address]]

Dlsym* real_dlsym = nullptr;

EARLY Dlsym* RealDlsym() {
  Dlsym* found = __atomic_load_n(&real_dlsym, __ATOMIC_RELAXED);
  if (found) return found;
  found = reinterpret_cast<Dlsym*>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
  __atomic_store_n(&real_dlsym, found, __ATOMIC_RELAXED);
  return found;
}

// Returns the driver's handle, or null until the program has loaded the driver.
void* DriverLibrary() {
  static std::atomic<void*> library = nullptr;
  if (!library) library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return library;
}

Hook* HookFor(std::string_view symbol) {
  const auto found =
      std::ranges::find(Hooks(), symbol, [](const Hook* hook) { return hook->symbol; });
  return found == Hooks().end() ? nullptr : *found;
}

// Implements dlsym for a hooked symbol. Returns the hook only where dlsym would have found the
// driver's function.
void* LookUpHooked(void* handle, const char* symbol) {
  Hook& hook = *HookFor(symbol);
  void* const real = reinterpret_cast<void*>(RealFunction(hook));
  void* const entry = reinterpret_cast<void*>(hook.entry);
  const bool is_scope = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
  void* const found = is_scope ? entry : RealDlsym()(handle, symbol);
  if (found == entry && !real) return RealDlsym()(RTLD_NEXT, symbol);
  return found && found == real ? entry : found;
}

}  // namespace

Entry* RealFunction(Hook& hook) {
  Entry* real = hook.real.load(std::memory_order_relaxed);
  if (real) return real;
  if (void* library = DriverLibrary())
    real = reinterpret_cast<Entry*>(RealDlsym()(library, hook.symbol));
  if (!real) dlerror();  // Clears the error, which the program did not cause.
  return hook.real = real;
}

bool SwapForHook(std::string_view name, void*& function) {
  bool is_hooked = false;
  for (Hook* hook : Hooks()) {
    const std::string_view symbol = hook->symbol;
    if (symbol.substr(0, symbol.find('_')) != name) continue;
    is_hooked = true;
    void* const entry = reinterpret_cast<void*>(hook->entry);
    if (function != entry && function != reinterpret_cast<void*>(RealFunction(*hook))) continue;
    function = entry;
    return true;
  }
  return !is_hooked;
}

extern "C" {

// Returns the function that should handle a dlsym call.
EARLY [[gnu::visibility("hidden"), gnu::used]] Dlsym* resident_route_dlsym(void* handle,
                                                                           const char* symbol) {
  if (!symbol || symbol[0] != 'c' || symbol[1] != 'u') return RealDlsym();
  Hook* hook = HookFor(symbol);
  const bool is_scope = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
  return !hook || (is_scope && RealFunction(*hook)) ? RealDlsym() : LookUpHooked;
}

// The linker redirects the shim's own dlsym calls here, so that the shim and its libresident get
// the real driver.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
void* __wrap_dlsym(void* handle, const char* symbol) { return RealDlsym()(handle, symbol); }
}

// The meaning of RTLD_NEXT and RTLD_DEFAULT depends on the caller, which dlsym identifies by the
// return address. This dlsym must therefore jump rather than call. It is in assembly because no
// compiler guarantees a tail call in every build mode.
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call resident_route_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");

}  // namespace resident::shim
