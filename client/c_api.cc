// Implements resident.h with the library's classes. No exception escapes from this file.
#include <dlfcn.h>

#include "client/c_glue.h"
#include "client/hints.h"

namespace resident::client {
namespace {

// Runs a call that returns a summary, and copies as much of it as fits the caller's struct.
Status FillSummary(resident_summary* summary, const resident_call_options* options,
                   const auto& call) {
  RETURN_IF_ERROR(Read(summary));
  return WithOptions(options, [&](Deadline deadline) -> Status {
    ASSIGN_OR_RETURN(resident_summary found, call(deadline));
    found.struct_size = std::min(summary->struct_size, sizeof found);
    std::memcpy(summary, &found, found.struct_size);
    return {};
  });
}

// The result has the size of each key and value.
Result<std::vector<resident_metadata>> ReadEntries(const resident_metadata* given, size_t count) {
  ASSIGN_OR_RETURN(auto entries, Read(given, count));
  for (resident_metadata& entry : entries) {
    RETURN_IF_ERROR(CheckNotNull(entry.key, entry.value));
    if (entry.key_size == 0) entry.key_size = std::strlen(entry.key);
    if (entry.value_size == 0) entry.value_size = std::strlen(entry.value);
  }
  return entries;
}

// Returns the path of residentd in the bundle that contains this library.
std::string FindBundledServer() {
  Dl_info library{};
  if (!dladdr(reinterpret_cast<void*>(&resident_connect), &library)) return "";
  const Owned<char*> path(realpath(library.dli_fname, nullptr), std::free);
  if (!path.get()) return "";
  return Cat(std::string_view(path.get(), std::strrchr(path.get(), '/')), "/../bin/residentd");
}

const std::string& BundledServer() {
  static const auto& path = *new std::string(FindBundledServer());
  return path;
}

// Runs at load time, before memory can run out and before the program can change its working
// directory. The dynamic loader may know the library by a relative path.
[[gnu::constructor]] void Prepare() {
  NoMemory();
  BundledServer();
}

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
  if (error != NoMemory()) delete error;
}

resident_error* resident_connect(const char* socket, resident_client** client) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client));
    ASSIGN_OR_RETURN(SocketPath path, SocketPath::Resolve(socket ? socket : ""));
    auto made = std::make_unique<resident_client>(Client(std::move(path), BundledServer()));
    RETURN_IF_ERROR(made->client.CheckReachable());
    *client = made.release();
    return {};
  });
}

void resident_disconnect(resident_client** client) {
  if (client) delete std::exchange(*client, nullptr);
}

resident_error* resident_register(resident_client* client, const char* name, const char* path,
                                  const resident_register_options* options, uint64_t* version) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, name, path));
    ASSIGN_OR_RETURN(const resident_register_options known, Read(options));
    if (known.flags & ~uint64_t{RESIDENT_ACQUIRE_MAY_BORROW}) return UnknownOption();
    ASSIGN_OR_RETURN(const uint64_t registered, Register(client->client, name, path, known));
    if (version) *version = registered;
    return {};
  });
}

resident_error* resident_unregister(resident_client* client, const char* name,
                                    const resident_call_options* options) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, name));
    return WithOptions(options,
                       [&](Deadline limit) { return Unregister(client->client, name, limit); });
  });
}

resident_error* resident_evict(resident_client* client, const char* name,
                               const resident_call_options* options) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, name));
    return WithOptions(options, [&](Deadline limit) { return Evict(client->client, name, limit); });
  });
}

resident_error* resident_reclaim(resident_client* client, uint64_t bytes,
                                 const resident_reclaim_options* options, uint64_t* freed_bytes) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client));
    ASSIGN_OR_RETURN(const resident_reclaim_options known, Read(options));
    ASSIGN_OR_RETURN(const uint64_t freed, Reclaim(client->client, bytes, known));
    if (freed_bytes) *freed_bytes = freed;
    return {};
  });
}

resident_error* resident_summarize(resident_client* client, const char* name,
                                   const resident_call_options* options,
                                   resident_summary* summary) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, name, summary));
    return FillSummary(summary, options,
                       [&](Deadline limit) { return Summarize(client->client, name, limit); });
  });
}

resident_error* resident_watch(resident_client* client, const char* name, uint64_t version,
                               const resident_call_options* options, resident_summary* summary) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, name, summary));
    return FillSummary(summary, options,
                       [&](Deadline limit) { return Watch(client->client, name, version, limit); });
  });
}

resident_error* resident_acquire(resident_client* client, const char* source,
                                 const resident_acquire_options* options,
                                 resident_dataset** dataset) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, source, dataset));
    ASSIGN_OR_RETURN(const resident_acquire_options known, Read(options));
    if (known.flags >= uint64_t{RESIDENT_ACQUIRE_MAY_BORROW} << 1) return UnknownOption();
    ASSIGN_OR_RETURN(auto acquired, Dataset::Acquire(client->client, source, known));
    *dataset = new resident_dataset{.dataset = std::move(acquired)};
    return {};
  });
}

resident_error* resident_prefetch(resident_client* client, const char* source,
                                  const resident_acquire_options* options) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(client, source));
    ASSIGN_OR_RETURN(const resident_acquire_options known, Read(options));
    RETURN_IF_ERROR(Prefetch(client->client, source, known));
    return {};
  });
}

void resident_release(resident_dataset** dataset) {
  const std::unique_ptr<resident_dataset> owner(dataset ? std::exchange(*dataset, nullptr)
                                                        : nullptr);
  if (owner && owner->hooks && owner->hooks->is_inherited()) {
    std::ignore = owner->hooks.release();
  }
}

resident_error* resident_suspend(resident_dataset* dataset) {
  return CatchErrors(
      [&] { return CheckNotNull(dataset).and_then([&] { return dataset->dataset->Suspend(); }); });
}

resident_error* resident_resume(resident_dataset* dataset, const resident_resume_options* options) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(dataset));
    ASSIGN_OR_RETURN(const resident_resume_options known, Read(options));
    const Ticker ticker(TickFor(known.on_wait, known.context));
    return dataset->dataset->Resume(known);
  });
}

const resident_dataset_info* resident_get_info(const resident_dataset* dataset) {
  return dataset ? &dataset->dataset->info() : nullptr;
}

const resident_tensor* resident_get_tensor(const resident_dataset* dataset, size_t index) {
  return dataset ? dataset->dataset->contents().tensor(index) : nullptr;
}

const resident_tensor* resident_find_tensor(const resident_dataset* dataset, const char* name) {
  return dataset && name ? dataset->dataset->contents().tensor(name) : nullptr;
}

const resident_metadata* resident_get_metadata(const resident_dataset* dataset, size_t index) {
  return dataset ? dataset->dataset->contents().metadata(index) : nullptr;
}

resident_error* resident_allocate(resident_dataset* dataset, const resident_tensor* tensors,
                                  size_t count) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(dataset));
    ASSIGN_OR_RETURN(const std::vector<resident_tensor> known, Read(tensors, count));
    return dataset->dataset->Allocate(known);
  });
}

resident_error* resident_allocate_changes(resident_dataset* dataset, const resident_tensor* tensors,
                                          size_t count, const resident_dataset* base,
                                          const char* const* unchanged, size_t unchanged_count) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(unchanged_count ? CheckNotNull(dataset, base, unchanged)
                                    : CheckNotNull(dataset, base));
    ASSIGN_OR_RETURN(const std::vector<resident_tensor> known, Read(tensors, count));
    const std::span names(unchanged, unchanged_count);
    for (const char* name : names) RETURN_IF_ERROR(CheckNotNull(name));
    return dataset->dataset->Allocate(known, base->dataset.get(), names);
  });
}

resident_error* resident_compare(const resident_dataset* dataset, uint64_t offset,
                                 const void* bytes, uint64_t size, int32_t* equal) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(size ? CheckNotNull(dataset, equal, bytes) : CheckNotNull(dataset, equal));
    ASSIGN_OR_RETURN(*equal, dataset->dataset->Compare(offset, bytes, size));
    return {};
  });
}

resident_error* resident_write(resident_dataset* dataset, uint64_t offset, const void* bytes,
                               uint64_t size) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(size ? CheckNotNull(dataset, bytes) : CheckNotNull(dataset));
    return dataset->dataset->Write(offset, bytes, size);
  });
}

resident_error* resident_report_progress(resident_dataset* dataset, uint64_t bytes) {
  return CatchErrors([&] {
    return CheckNotNull(dataset).and_then([&] { return dataset->dataset->ReportProgress(bytes); });
  });
}

resident_error* resident_seal(resident_dataset* dataset, const resident_seal_options* options) {
  return CatchErrors([&]() -> Status {
    RETURN_IF_ERROR(CheckNotNull(dataset));
    ASSIGN_OR_RETURN(const resident_seal_options known, Read(options));
    ASSIGN_OR_RETURN(const auto metadata, ReadEntries(known.metadata, known.metadata_count));
    ASSIGN_OR_RETURN(const auto labels, ReadEntries(known.labels, known.label_count));
    if (known.digest_size) RETURN_IF_ERROR(CheckNotNull(known.digest));
    const Ticker ticker(TickFor(known.on_wait, known.context));
    return dataset->dataset->Seal(metadata, labels,
                                  {static_cast<const char*>(known.digest), known.digest_size});
  });
}

}  // extern "C"
}  // namespace resident::client
