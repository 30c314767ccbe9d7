// Defines the symbols in hooks.inc. Programs that link the driver call these instead of the
// driver's.
#include "shim/hooks.h"

#include <exception>
#include <utility>

#include "shim/handlers.h"

namespace resident::shim {
namespace {

// Calls a handler with the arguments that it declares.
template <typename... Arguments>
CUresult Invoke(CUresult (*handler)(const Call&, Arguments...), const Call& call) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return handler(call, call.Argument<Arguments>(kIndex)...);
  }(std::index_sequence_for<Arguments...>());
}

template <typename... Arguments>
CUresult Invoke(CUresult (*handler)(Interposer&, const Call&, Arguments...), const Call& call) {
  Interposer* shim = TheInterposer();
  if (!shim) return call.Forward();
  const CUresult result = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return handler(*shim, call, call.Argument<Arguments>(kIndex)...);
  }(std::index_sequence_for<Arguments...>());
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS) shim->ReportIllegalAccess();
  return result;
}

// Detects reentry, such as a profiler's callback that calls the driver from inside a driver call.
[[gnu::tls_model("initial-exec")]] thread_local bool is_inside = false;

template <auto kHandler>
[[gnu::noinline]] CUresult Dispatch(Hook& hook, const std::array<Word, 11>& words) {
  const Call call{RealFunction(hook), hook.per_thread, words};
  if (!call.real) return CUDA_ERROR_NOT_SUPPORTED;
  if (is_inside) return call.Forward();
  is_inside = true;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  try {
    result = Invoke(kHandler, call);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `result` reports it.
  }
  is_inside = false;
  return result;
}

}  // namespace

#define HOOK(symbol, handler) ENTRY(RESIDENT_PASTE(plain, __LINE__), symbol, false, handler)
#define HOOK_PER_THREAD(symbol, suffix, handler) \
  HOOK(symbol, handler) ENTRY(RESIDENT_PASTE(per_thread, __LINE__), symbol suffix, true, handler)
#define HOOK_PTDS(symbol, handler) HOOK_PER_THREAD(symbol, "_ptds", handler)
#define HOOK_PTSZ(symbol, handler) HOOK_PER_THREAD(symbol, "_ptsz", handler)

namespace handlers {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define ENTRY(name, symbol, per_thread, handler)                                                 \
  namespace name {                                                                               \
  Entry Enter asm(symbol);                                                                       \
  constinit Hook hook{symbol, Enter, per_thread};                                                \
  CUresult Enter(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, \
                 Word k) {                                                                       \
    return Dispatch<handler>(hook, {a, b, c, d, e, f, g, h, i, j, k});                           \
  }                                                                                              \
  }
#include "shim/hooks.inc"
#undef ENTRY

}  // namespace handlers

std::span<Hook* const> Hooks() {
  static constexpr Hook* kHooks[] = {
#define ENTRY(name, ...) &handlers::name::hook,
#include "shim/hooks.inc"
  };
  // NOLINTEND(bugprone-macro-parentheses)
  return kHooks;
}

}  // namespace resident::shim
