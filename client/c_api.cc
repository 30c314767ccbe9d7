// resident.h, over the classes that do the work. No exception gets past this file.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>

#include "client/dataset.h"
#include "client/requests.h"
#include "common/release.h"
#include "resident.h"

struct resident_error {
  resident::Error error;
};

struct resident_client {
  resident::client::Client client;
};

struct resident_dataset {
  std::unique_ptr<resident::client::Dataset> dataset;
};

namespace resident::client {
namespace {

// Made beforehand, for when no error can be.
resident_error& no_memory =
    *new resident_error{Fail(kOutOfMemory, "this process is out of host memory").error()};

resident_error* Guarded(const auto& body) noexcept {
  try {
    try {
      Status status = body();
      return status ? nullptr : new resident_error{std::move(status).error()};
    } catch (const std::runtime_error& error) {
      return new resident_error{Fail(kSystemFailed, error.what()).error()};
    }
  } catch (const std::exception&) {
    return &no_memory;
  }
}

Status CheckNotNull(const auto*... pointers) {
  if ((pointers && ...)) return {};
  return Fail(kInvalidArgument, "a required argument is NULL.");
}

// The caller's options, which may come from an older or a newer header.
template <typename Options>
Result<Options> Read(const Options* given) {
  Options options{};
  if (!given) return options;
  const std::span bytes(reinterpret_cast<const char*>(given), given->struct_size);
  if (bytes.size() < sizeof given->struct_size) {
    return Fail(kInvalidArgument, "set struct_size to the size of the options.");
  }
  const size_t known = std::min(bytes.size(), sizeof options);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    return Fail(kInvalidArgument, "an option is set that libresident ", kRelease,
                " does not know. Use a newer library.");
  }
  std::memcpy(&options, given, known);
  return options;
}

// Where residentd is in the bundle that this library came with. The loader may know the library by
// a relative path, so this is worked out before the program can change its directory.
std::string BundledServer() {
  Dl_info library{};
  if (!dladdr(reinterpret_cast<void*>(&resident_connect), &library)) return "";
  const Owned<char*> path(realpath(library.dli_fname, nullptr), std::free);
  if (!path.get()) return "";
  return Cat(std::string_view(path.get(), std::strrchr(path.get(), '/')), "/../bin/residentd");
}

const std::string& bundled_server = *new std::string(BundledServer());

}  // namespace

extern "C" {

const char* resident_library_release(void) { return kRelease; }

int resident_error_code(const resident_error* error) {
  return std::to_underlying(error->error.code);
}

const char* resident_error_reason(const resident_error* error) {
  return error->error.reason.c_str();
}

const char* resident_error_message(const resident_error* error) {
  return error->error.message.c_str();
}

void resident_error_free(resident_error* error) {
  if (error != &no_memory) delete error;
}

resident_error* resident_connect(const char* socket, resident_client** client) {
  return Guarded([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client));
    ASSIGN_OR_RETURN(SocketPath path, SocketPath::Resolve(socket ? socket : ""));
    auto made = std::make_unique<resident_client>(Client(std::move(path), bundled_server));
    RETURN_IF_ERROR(made->client.Connect());
    *client = made.release();
    return {};
  });
}

void resident_disconnect(resident_client** client) {
  if (client) delete std::exchange(*client, nullptr);
}

resident_error* resident_register(resident_client* client, const char* name, const char* path,
                                  const resident_register_options* options, uint64_t* version) {
  return Guarded([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, name, path));
    ASSIGN_OR_RETURN(const resident_register_options known, Read(options));
    ASSIGN_OR_RETURN(const uint64_t registered, Register(client->client, name, path, known));
    if (version) *version = registered;
    return {};
  });
}

resident_error* resident_unregister(resident_client* client, const char* name) {
  return Guarded([&] {
    return CheckNotNull(client, name).and_then([&] { return Unregister(client->client, name); });
  });
}

resident_error* resident_acquire(resident_client* client, const char* source,
                                 const resident_acquire_options* options,
                                 resident_dataset** dataset) {
  return Guarded([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, source, dataset));
    ASSIGN_OR_RETURN(const resident_acquire_options known, Read(options));
    ASSIGN_OR_RETURN(auto acquired, Dataset::Acquire(client->client, source, known));
    *dataset = new resident_dataset{std::move(acquired)};
    return {};
  });
}

void resident_release(resident_dataset** dataset) {
  if (dataset) delete std::exchange(*dataset, nullptr);
}

const resident_dataset_info* resident_get_info(const resident_dataset* dataset) {
  return dataset ? &dataset->dataset->info() : nullptr;
}

const resident_tensor* resident_get_tensor(const resident_dataset* dataset, size_t index) {
  return dataset ? dataset->dataset->tensor(index) : nullptr;
}

const resident_tensor* resident_find_tensor(const resident_dataset* dataset, const char* name) {
  return dataset && name ? dataset->dataset->tensor(name) : nullptr;
}

const resident_metadata* resident_get_metadata(const resident_dataset* dataset, size_t index) {
  return dataset ? dataset->dataset->metadata(index) : nullptr;
}

}  // extern "C"
}  // namespace resident::client
