// Code that the C API's functions share: the handle types, argument checks and error conversion.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>

#include "client/dataset.h"
#include "client/requests.h"
#include "client/waiting.h"
#include "common/release.h"
#include "resident.h"

struct resident_error {
  resident::Error error;
};

struct resident_client {
  resident::client::Client client;
};

struct resident_dataset {
  std::unique_ptr<resident::client::StreamingHooks> hooks;
  std::unique_ptr<resident::client::Dataset> dataset;
};

namespace resident::client {

// Returns a preallocated error, for when memory is too short to create one.
inline resident_error* NoMemory() {
  static auto* error =
      new resident_error{Fail(kOutOfMemory, "this process is out of host memory").error()};
  return error;
}

resident_error* CatchErrors(const auto& body) noexcept {
  try {
    try {
      Status status = body();
      return status ? nullptr : new resident_error{std::move(status).error()};
    } catch (const std::runtime_error& error) {
      return new resident_error{Fail(kSystemFailed, error.what()).error()};
    }
  } catch (const std::exception&) {
    return NoMemory();
  }
}

Status CheckNotNull(const auto*... pointers) {
  if ((pointers && ...)) return {};
  return Fail(kInvalidArgument, "a required argument is NULL.");
}

inline Failure UnknownOption() {
  return Fail(kInvalidArgument, "an option is set that libresident ", kRelease,
              " does not know. Use a newer library.");
}

// Copies one of the caller's structs, which may come from an older or a newer header.
template <typename Struct>
Result<Struct> Read(const Struct* given) {
  Struct known{};
  if (!given) return known;
  const std::span bytes(reinterpret_cast<const char*>(given), given->struct_size);
  if (bytes.size() < sizeof given->struct_size) {
    return Fail(kInvalidArgument, "set struct_size to the size of the struct.");
  }
  const size_t size = std::min(bytes.size(), sizeof known);
  if (std::ranges::any_of(bytes.subspan(size), [](char byte) { return byte != 0; })) {
    return UnknownOption();
  }
  std::memcpy(&known, given, size);
  return known;
}

// Copies an array of the caller's structs. Each element's `struct_size` is the distance to the
// next.
template <typename Struct>
Result<std::vector<Struct>> Read(const Struct* given, size_t count) {
  if (count) RETURN_IF_ERROR(CheckNotNull(given));
  std::vector<Struct> all(count);
  for (Struct& element : all) {
    ASSIGN_OR_RETURN(element, Read(given));
    given =
        reinterpret_cast<const Struct*>(reinterpret_cast<const char*>(given) + given->struct_size);
  }
  return all;
}

// Runs `call` with the deadline and the callback of `options`.
Status WithOptions(const resident_call_options* options, const auto& call) {
  ASSIGN_OR_RETURN(const resident_call_options known, Read(options));
  const Ticker ticker(TickFor(known.on_wait, known.context));
  return call(DeadlineAfter(known.timeout_ms));
}

}  // namespace resident::client
