#include "client/requests.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace resident::client {
namespace {

Result<resident_v1_Source*> NewSource(Arena& arena, std::string_view path, int32_t format) {
  ASSIGN_OR_RETURN(const std::string absolute, SourcePath(path));
  auto* source = arena.New(resident_v1_Source_new);
  resident_v1_Source_set_path(source, arena.Copy(absolute));
  resident_v1_Source_set_format(source, format);
  return source;
}

// The source that is registered as `name`, or null.
Result<const resident_v1_Source*> RegisteredSource(Arena& arena, Session& session,
                                                   std::string_view name, Deadline deadline) {
  auto* request = arena.New(resident_v1_GetDatasetRequest_new);
  resident_v1_GetDatasetRequest_set_name(request, arena.Copy(name));
  const Result<std::string> reply = session.Call(
      "GetDataset", arena.Serialize(resident_v1_GetDatasetRequest_serialize, request), deadline);
  if (!reply && reply.error().Is(kDatasetNotFound)) return nullptr;
  RETURN_IF_ERROR(reply);
  ASSIGN_OR_RETURN(const auto* response, arena.Parse(resident_v1_GetDatasetResponse_parse, *reply));
  return resident_v1_Dataset_source(resident_v1_GetDatasetResponse_dataset(response));
}

// The files that `source` stands for, or null if it is a name.
Result<resident_v1_Source*> FilesMeant(Arena& arena, Session& session, const std::string& source,
                                       int32_t format, Deadline deadline) {
  if (source.contains('/')) return NewSource(arena, source, format);
  struct stat local{};
  if (stat(source.c_str(), &local) != 0) return nullptr;
  ASSIGN_OR_RETURN(const auto* registered, RegisteredSource(arena, session, source, deadline));
  if (!registered) return NewSource(arena, source, format);

  const std::string path(View(resident_v1_Source_path(registered)));
  struct stat named{};
  if (stat(path.c_str(), &named) != 0 || named.st_dev != local.st_dev ||
      named.st_ino != local.st_ino) {
    return Fail(kNameAmbiguous, Quote(source), " is both a dataset, registered from ", Quote(path),
                ", and another file in the working directory. Write ", Quote("./" + source),
                " for the file, or rename one of them.");
  }
  return format ? NewSource(arena, source, format) : nullptr;
}

// The first of the server's devices, which is the host only if it has no GPU.
Result<DeviceId> FirstDevice(Session& session, Deadline deadline) {
  Arena arena;
  ASSIGN_OR_RETURN(const std::string reply, session.Call("GetStatus", "", deadline));
  ASSIGN_OR_RETURN(const auto* status, arena.Parse(resident_v1_GetStatusResponse_parse, reply));
  size_t count = 0;
  const auto* const* devices = resident_v1_GetStatusResponse_devices(status, &count);
  return count ? DeviceId{std::string(View(resident_v1_Device_id(devices[0])))} : HostId();
}

}  // namespace

Deadline DeadlineAfter(uint64_t timeout_ms) {
  constexpr uint64_t kDecades = uint64_t{1} << 40;
  if (timeout_ms == 0 || timeout_ms > kDecades) return kNoDeadline;
  return DeadlineIn(std::chrono::milliseconds(timeout_ms));
}

Status CheckText(std::string_view what, std::string_view text) {
  if (!text.empty() && IsUtf8(text)) return {};
  return Fail(kInvalidArgument, "the ", what, " must be text in UTF-8, not ", Quote(text), ".");
}

Result<std::string> SourcePath(std::string_view path) {
  RETURN_IF_ERROR(CheckText("path", path));
  if (path.contains("://")) return std::string(path);  // For the server to judge.
  ASSIGN_OR_RETURN(std::string absolute, AbsolutePath(path));
  RETURN_IF_ERROR(CheckText("path", absolute));
  return absolute;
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
  ASSIGN_OR_RETURN(auto* source, NewSource(arena, path, options.format));
  auto* request = arena.New(resident_v1_RegisterRequest_new);
  resident_v1_RegisterRequest_set_name(request, arena.Copy(name));
  resident_v1_RegisterRequest_set_source(request, source);
  resident_v1_RegisterRequest_set_device(request, arena.Copy(device));
  resident_v1_RegisterRequest_set_handle_kind(request, options.handle_kind);
  resident_v1_RegisterRequest_set_lazy(request, options.lazy != 0);
  resident_v1_RegisterRequest_set_pinned(request, options.pinned != 0);
  ASSIGN_OR_RETURN(
      const std::string reply,
      client.Call("Register", arena.Serialize(resident_v1_RegisterRequest_serialize, request),
                  DeadlineAfter(options.timeout_ms)));
  ASSIGN_OR_RETURN(const auto* response, arena.Parse(resident_v1_RegisterResponse_parse, reply));
  return resident_v1_Dataset_version(resident_v1_RegisterResponse_dataset(response));
}

Status Unregister(Client& client, std::string_view name) {
  RETURN_IF_ERROR(CheckText("name", name));
  Arena arena;
  auto* request = arena.New(resident_v1_UnregisterRequest_new);
  resident_v1_UnregisterRequest_set_name(request, arena.Copy(name));
  RETURN_IF_ERROR(client.Call("Unregister",
                              arena.Serialize(resident_v1_UnregisterRequest_serialize, request),
                              kNoDeadline));
  return {};
}

Result<Target> ChooseTarget(Session& session, const resident_acquire_options& options,
                            Deadline deadline) {
  if (options.device && *options.device) return Target::Named(options.device);
  if (options.handle_kind == RESIDENT_HANDLE_HOST) return Target();
  const Result<std::span<const Gpu>> gpus = VisibleGpus();
  if (gpus) return Target::Named("cuda");
  if (!gpus.error().Is(kDeviceNotVisible)) return Failure(gpus.error());

  // A process that was meant to have the server's GPU must not get host memory without a word.
  ASSIGN_OR_RETURN(const DeviceId first, FirstDevice(session, deadline));
  if (first == HostId()) return Target();
  return Fail(kDeviceNotVisible, "the server has ", first.text, ", but here ", gpus.error().message,
              R"(. Give this process that GPU, or ask for the device "cpu".)");
}

Result<resident_v1_AcquireRequest*> NewAcquireRequest(Arena& arena, Session& session,
                                                      std::string_view source, const Target& target,
                                                      const resident_acquire_options& options,
                                                      Deadline deadline) {
  RETURN_IF_ERROR(CheckText("name or path", source));
  ASSIGN_OR_RETURN(auto* files,
                   FilesMeant(arena, session, std::string(source), options.format, deadline));
  if (!files && options.format) {
    return Fail(kInvalidArgument, "a format is for a file, and there is none called ",
                Quote(source), ". A registered name has the format that it was registered with.");
  }
  auto* reader = arena.New(resident_v1_Reader_new);
  resident_v1_Reader_set_pid(reader, getpid());
  resident_v1_Reader_set_program(reader, arena.Copy(Printable(program_invocation_short_name, 64)));

  auto* request = arena.New(resident_v1_AcquireRequest_new);
  if (files) {
    resident_v1_AcquireRequest_set_source(request, files);
  } else {
    resident_v1_AcquireRequest_set_name(request, arena.Copy(source));
  }
  resident_v1_AcquireRequest_set_version(request, options.version);
  resident_v1_AcquireRequest_set_device(request, arena.Copy(target.id().text));
  resident_v1_AcquireRequest_set_handle_kind(request, options.handle_kind);
  resident_v1_AcquireRequest_set_lifeline(request, arena.Copy(session.lifeline()));
  resident_v1_AcquireRequest_set_reader(request, reader);
  return request;
}

}  // namespace resident::client
