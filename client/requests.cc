#include "client/requests.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "client/reader_identity.h"
#include "common/digest.h"

namespace resident::client {
namespace {

Result<const resident_v1_Dataset*> GetDataset(Arena& arena, Session& session, std::string_view name,
                                              Deadline deadline) {
  auto* request = arena.New(resident_v1_GetDatasetRequest_new);
  resident_v1_GetDatasetRequest_set_name(request, arena.Copy(name));
  const auto bytes = arena.Serialize(resident_v1_GetDatasetRequest_serialize, request);
  ASSIGN_OR_RETURN(const std::string reply, session.Call("GetDataset", bytes, deadline));
  ASSIGN_OR_RETURN(const auto* response, arena.Parse(resident_v1_GetDatasetResponse_parse, reply));
  return resident_v1_GetDatasetResponse_dataset(response);
}

Result<const resident_v1_GetStatusResponse*> GetStatus(Arena& arena, Session& session,
                                                       Deadline deadline) {
  ASSIGN_OR_RETURN(const std::string reply, session.Call("GetStatus", "", deadline));
  return arena.Parse(resident_v1_GetStatusResponse_parse, reply);
}

resident_summary SummaryOf(const resident_v1_Dataset* dataset) {
  return {.version = resident_v1_Dataset_version(dataset),
          .size = resident_v1_Dataset_size(dataset),
          .tensor_count = resident_v1_Dataset_tensor_count(dataset)};
}

// Returns the files that `source` refers to, or null if `source` is a registered name.
Result<resident_v1_Source*> ResolveSource(Arena& arena, Session& session, const std::string& source,
                                          const Interpretation& how, Deadline deadline) {
  if (source.contains('/')) return NewSource(arena, source, how);
  struct stat local{};
  if (stat(source.c_str(), &local) != 0) return nullptr;
  const Result<const resident_v1_Dataset*> dataset = GetDataset(arena, session, source, deadline);
  if (!dataset && dataset.error().Is(kDatasetNotFound)) return NewSource(arena, source, how);
  RETURN_IF_ERROR(dataset);

  const resident_v1_Source* registered = resident_v1_Dataset_source(*dataset);
  const std::string path = registered ? Cat(View(resident_v1_Source_path(registered)),
                                            View(resident_v1_Source_url(registered)))
                                      : "";
  struct stat named{};
  if (stat(path.c_str(), &named) != 0 || named.st_dev != local.st_dev ||
      named.st_ino != local.st_ino) {
    return Fail(kNameAmbiguous, Quote(source), " is both a dataset, ",
                registered ? "registered from " + Quote(path) : "which a client published",
                ", and another file in the working directory. Write ", Quote("./" + source),
                " for the file, or rename one of them.");
  }
  return how.is_given() ? NewSource(arena, source, how) : nullptr;
}

// Returns the server's first device, which is the host only if the server has no GPU.
Result<DeviceId> FirstDevice(Session& session, Deadline deadline) {
  Arena arena;
  ASSIGN_OR_RETURN(const auto* status, GetStatus(arena, session, deadline));
  const auto devices = Repeated(resident_v1_GetStatusResponse_devices, status);
  if (devices.empty()) return HostId();
  return DeviceId{std::string(View(resident_v1_Device_id(devices[0])))};
}

}  // namespace

Deadline DeadlineAfter(uint64_t timeout_ms) {
  constexpr uint64_t kMaxTimeoutMs = uint64_t{1} << 40;
  if (timeout_ms == 0 || timeout_ms > kMaxTimeoutMs) return kNoDeadline;
  return DeadlineIn(std::chrono::milliseconds(timeout_ms));
}

Result<uint64_t> Register(Client& client, std::string_view name, std::string_view path,
                          const resident_register_options& options) {
  RETURN_IF_ERROR(CheckText("name", name));
  std::string device = options.device ? options.device : "";
  if (!device.empty() && device != "all") {
    ASSIGN_OR_RETURN(const Target target, Target::Named(device));
    device = target.id().text;
  }
  Arena arena;
  ASSIGN_OR_RETURN(auto* source, NewSource(arena, path, Interpretation::Of(options)));
  auto* request = arena.New(resident_v1_RegisterRequest_new);
  resident_v1_RegisterRequest_set_name(request, arena.Copy(name));
  resident_v1_RegisterRequest_set_source(request, source);
  resident_v1_RegisterRequest_set_device(request, arena.Copy(device));
  resident_v1_RegisterRequest_set_handle_kind(request, options.handle_kind);
  resident_v1_RegisterRequest_set_lazy(request, options.lazy != 0);
  resident_v1_RegisterRequest_set_pinned(request, options.pinned != 0);
  resident_v1_RegisterRequest_set_cache_bytes(request, options.cache_bytes);
  resident_v1_RegisterRequest_set_may_borrow(request, options.flags & RESIDENT_ACQUIRE_MAY_BORROW);
  resident_v1_RegisterRequest_set_hints(request,
                                        NewHints(arena, options.priority, options.deadline_ms));
  ASSIGN_OR_RETURN(
      const std::string reply,
      client
          .Call("Register", arena.Serialize(resident_v1_RegisterRequest_serialize, request),
                DeadlineAfter(options.timeout_ms))
          .transform_error(std::bind_front(WithHubHint, path)));
  ASSIGN_OR_RETURN(const auto* response, arena.Parse(resident_v1_RegisterResponse_parse, reply));
  return resident_v1_Dataset_version(resident_v1_RegisterResponse_dataset(response));
}

Status Unregister(Client& client, std::string_view name, Deadline deadline) {
  RETURN_IF_ERROR(CheckText("name", name));
  Arena arena;
  auto* request = arena.New(resident_v1_UnregisterRequest_new);
  resident_v1_UnregisterRequest_set_name(request, arena.Copy(name));
  const auto bytes = arena.Serialize(resident_v1_UnregisterRequest_serialize, request);
  bool is_repeat = false;
  return client.Retry(deadline, [&](const std::shared_ptr<Session>& session) -> Status {
    const Result<std::string> reply = session->Call("Unregister", bytes, deadline);
    // An earlier attempt whose reply was lost may have removed the name.
    if (reply || (std::exchange(is_repeat, true) && reply.error().Is(kDatasetNotFound))) return {};
    return Failure(reply.error());
  });
}

Status Evict(Client& client, std::string_view name, Deadline deadline) {
  RETURN_IF_ERROR(CheckText("name", name));
  Arena arena;
  auto* request = arena.New(resident_v1_EvictRequest_new);
  resident_v1_EvictRequest_set_name(request, arena.Copy(name));
  RETURN_IF_ERROR(
      client.Call("Evict", arena.Serialize(resident_v1_EvictRequest_serialize, request), deadline));
  return {};
}

Result<resident_summary> Summarize(Client& client, std::string_view name, Deadline deadline) {
  RETURN_IF_ERROR(CheckText("name", name));
  return client.Retry(
      deadline, [&](const std::shared_ptr<Session>& session) -> Result<resident_summary> {
        Arena arena;
        ASSIGN_OR_RETURN(const auto* dataset, GetDataset(arena, *session, name, deadline));
        return SummaryOf(dataset);
      });
}

Result<resident_summary> Watch(Client& client, std::string_view name, uint64_t version,
                               Deadline deadline) {
  RETURN_IF_ERROR(CheckText("name", name));
  return client.Retry(
      deadline,
      [&](const std::shared_ptr<Session>& session) -> Result<resident_summary> {
        Arena arena;
        auto* request = arena.New(resident_v1_WatchRequest_new);
        resident_v1_WatchRequest_set_name(request, arena.Copy(name));
        resident_summary current{};
        const auto on_message = [&](std::string_view message) -> Status {
          ASSIGN_OR_RETURN(const auto* response,
                           arena.Parse(resident_v1_WatchResponse_parse, message));
          if (const auto* dataset = resident_v1_WatchResponse_dataset(response))
            current = SummaryOf(dataset);
          // Returning a failure is the only way to end the stream.
          return current.version > version ? Status(Fail(kCancelled)) : Status();
        };
        const Status ended =
            session->Stream("Watch", arena.Serialize(resident_v1_WatchRequest_serialize, request),
                            deadline, on_message);
        if (current.version > version) return current;
        if (!ended && ended.error().Is(kDeadlineExceeded)) {
          return Fail(kDeadlineExceeded, Quote(name), " has no version after ", version, " yet.");
        }
        return ended ? Fail(kServerUnavailable, "the server ended the watch.")
                     : Failure(ended.error());
      },
      /*max_restarts=*/INT_MAX);
}

Result<LoadProgress> ProgressOf(Session& session, std::string_view source, std::string_view key,
                                Deadline deadline) {
  Arena arena;
  ASSIGN_OR_RETURN(const auto* status, GetStatus(arena, session, deadline));
  // The server chooses the name of a dataset that is acquired by key or by path.
  const bool any_name =
      !key.empty() || access(std::string(source).c_str(), F_OK) == 0 || source.contains('/');
  LoadProgress progress;
  for (const resident_v1_Load* load : Repeated(resident_v1_GetStatusResponse_loads, status)) {
    const bool named = any_name || View(resident_v1_Load_name(load)) == source;
    if (!named || View(resident_v1_Load_key(load)) != key) continue;
    progress.loaded += resident_v1_Load_loaded_bytes(load);
    progress.size += resident_v1_Load_size(load);
  }
  return progress;
}

std::function<Status()> TickFor(resident_wait_callback on_wait, void* context,
                                std::function<LoadProgress()> progress) {
  if (!on_wait) return {};
  return [on_wait, context, progress = std::move(progress)]() -> Status {
    const auto [loaded, size] = progress ? progress() : LoadProgress();
    if (on_wait(context, loaded, size) == 0) return {};
    return Fail(kCancelled, "the caller stopped waiting.");
  };
}

std::function<Status()> TickForLoad(Client& client, std::string_view source,
                                    const resident_acquire_options& options) {
  return TickFor(options.on_wait, options.context, [&client, source, key = options.key] {
    const auto ask = [&](const auto& session) {
      return ProgressOf(*session, source, key ? key : "", DeadlineAfter(100));
    };
    return Session::Get(client.socket()).and_then(ask).value_or(LoadProgress());
  });
}

resident_v1_Hints* NewHints(Arena& arena, int32_t priority, uint32_t deadline_ms,
                            uint64_t private_bytes) {
  auto* hints = arena.New(resident_v1_Hints_new);
  resident_v1_Hints_set_priority(hints, priority);
  resident_v1_Hints_set_deadline_ms(hints, deadline_ms);
  resident_v1_Hints_set_private_bytes(hints, private_bytes);
  return hints;
}

Result<Target> ChooseTarget(Session& session, const resident_acquire_options& options,
                            Deadline deadline) {
  if (options.device && *options.device) return Target::Named(options.device);
  if (options.handle_kind == RESIDENT_HANDLE_HOST) return Target();
  const Result<std::span<const Gpu>> gpus = VisibleGpus();
  if (gpus) return Target::Named("cuda");
  if (!gpus.error().Is(kDeviceNotVisible)) return Failure(gpus.error());

  // A process that was meant to use the server's GPU must not silently get host memory.
  if (session.is_host_only) return Target();
  ASSIGN_OR_RETURN(const DeviceId first, FirstDevice(session, deadline));
  session.is_host_only = first == HostId();
  if (session.is_host_only) return Target();
  return Fail(kDeviceNotVisible, "the server has ", first.text, ", but here ", gpus.error().message,
              R"(. Give this process that GPU, or ask for the device "cpu".)");
}

Result<resident_v1_AcquireRequest*> NewAcquireRequest(Arena& arena, Session& session,
                                                      std::string_view source, const Target& target,
                                                      const resident_acquire_options& options,
                                                      Deadline deadline) {
  RETURN_IF_ERROR(CheckText("name or path", source));
  if (options.key) RETURN_IF_ERROR(CheckText("key", options.key));
  const auto how = Interpretation::Of(options);
  ASSIGN_OR_RETURN(auto* files,
                   OffersToLoad(options)
                       ? nullptr
                       : ResolveSource(arena, session, std::string(source), how, deadline));
  if (!files && how.is_given()) {
    return Fail(kInvalidArgument,
                "a format, dtype, shape or offset is for a file, and there is none called ",
                Quote(source), ". A name has those that it was registered with.");
  }
  auto* request = NewAcquireRequest(arena, session, target.id(), options);
  if (files) {
    resident_v1_AcquireRequest_set_source(request, files);
  } else {
    resident_v1_AcquireRequest_set_name(request, arena.Copy(source));
  }
  return request;
}

resident_v1_AcquireRequest* NewAcquireRequest(Arena& arena, const Session& session,
                                              const DeviceId& device,
                                              const resident_acquire_options& options) {
  auto* reader = arena.New(resident_v1_Reader_new);
  resident_v1_Reader_set_pid(reader, getpid());
  const ReaderIdentity& identity = ReaderIdentity::Get();
  resident_v1_Reader_set_program(reader, arena.Copy(identity.program));
  resident_v1_Reader_set_command(reader, arena.Copy(identity.command));
  resident_v1_Reader_set_pod(reader, arena.Copy(identity.pod));

  auto* request = arena.New(resident_v1_AcquireRequest_new);
  resident_v1_AcquireRequest_set_version(request, options.version);
  resident_v1_AcquireRequest_set_device(request, arena.Copy(device.text));
  resident_v1_AcquireRequest_set_handle_kind(request, options.handle_kind);
  resident_v1_AcquireRequest_set_lifeline(request, arena.Copy(session.lifeline()));
  if (options.key) resident_v1_AcquireRequest_set_key(request, arena.Copy(options.key));
  resident_v1_AcquireRequest_set_no_wait(request, options.flags & RESIDENT_ACQUIRE_NO_WAIT);
  resident_v1_AcquireRequest_set_with_digest(request, options.flags & RESIDENT_ACQUIRE_DIGEST);
  resident_v1_AcquireRequest_set_publish(request, options.flags & RESIDENT_ACQUIRE_PUBLISH);
  resident_v1_AcquireRequest_set_durable(request, options.flags & RESIDENT_ACQUIRE_DURABLE);
  resident_v1_AcquireRequest_set_local(request, options.flags & RESIDENT_ACQUIRE_LOCAL);
  resident_v1_AcquireRequest_set_may_borrow(request, options.flags & RESIDENT_ACQUIRE_MAY_BORROW);
  resident_v1_AcquireRequest_set_gpu_bytes(request, options.gpu_bytes);
  resident_v1_AcquireRequest_set_reader(request, reader);
  resident_v1_AcquireRequest_set_hints(
      request, NewHints(arena, options.priority, options.deadline_ms, options.private_bytes));
  return request;
}

Result<resident_v1_AllocateRequest*> NewAllocateRequest(Arena& arena,
                                                        std::span<const resident_tensor> tensors) {
  auto* request = arena.New(resident_v1_AllocateRequest_new);
  for (const resident_tensor& tensor : tensors) {
    if (!tensor.name || !tensor.dtype || (tensor.rank && !tensor.shape)) {
      return Fail(kInvalidArgument, "a tensor needs a name, a dtype and a shape.");
    }
    RETURN_IF_ERROR(CheckText("tensor's name", tensor.name));
    RETURN_IF_ERROR(CheckText("dtype", tensor.dtype));
    auto* message = arena.Add(resident_v1_AllocateRequest_add_tensors, request);
    resident_v1_Tensor_set_name(message, arena.Copy(tensor.name));
    resident_v1_Tensor_set_dtype(message, arena.Copy(tensor.dtype));
    for (size_t axis = 0; axis < tensor.rank; ++axis) {
      arena.Add(resident_v1_Tensor_add_shape, message, tensor.shape[axis]);
      if (tensor.strides) arena.Add(resident_v1_Tensor_add_strides, message, tensor.strides[axis]);
    }
  }
  return request;
}

Result<resident_v1_SealRequest*> NewSealRequest(Arena& arena,
                                                std::span<const resident_metadata> metadata,
                                                std::span<const resident_metadata> labels,
                                                std::string_view digest) {
  auto* request = arena.New(resident_v1_SealRequest_new);
  const auto add = [&](std::span<const resident_metadata> entries, std::string_view kind, auto get,
                       auto set) -> Status {
    for (const resident_metadata& entry : entries) {
      const std::string_view key(entry.key, entry.key_size);
      const std::string_view value(entry.value, entry.value_size);
      if (!IsUtf8(key) || !IsUtf8(value)) {
        return Fail(kInvalidArgument, "the ", kind, " ", Quote(key), " must be text in UTF-8.");
      }
      if (get(request, {key.data(), key.size()}, nullptr)) {
        return Fail(kInvalidArgument, "the ", kind, " ", Quote(key), " is given twice.");
      }
      arena.Add(set, request, arena.Copy(key), arena.Copy(value));
    }
    return {};
  };
  RETURN_IF_ERROR(add(metadata, "metadata entry", resident_v1_SealRequest_metadata_get,
                      resident_v1_SealRequest_metadata_set));
  RETURN_IF_ERROR(
      add(labels, "label", resident_v1_SealRequest_labels_get, resident_v1_SealRequest_labels_set));
  if (!digest.empty()) {
    auto* message = arena.Add(resident_v1_SealRequest_mutable_digest, request);
    resident_v1_Digest_set_algorithm(message, arena.Copy(kDigestAlgorithm));
    resident_v1_Digest_set_hashes(message, arena.Copy(digest));
  }
  return request;
}

}  // namespace resident::client
