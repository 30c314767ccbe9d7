#include "client/cli/doctor.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "client/cli/listing.h"
#include "client/cli/output.h"
#include "client/cli/ready.h"
#include "client/target.h"
#include "common/unix_socket.h"
#include "common/url.h"

namespace resident::cli {
namespace {

struct Finding {
  bool ok;
  std::string subject;
  std::string detail;
};

constexpr const char* kSharedGpuAdvice =
    "In Kubernetes, name one ResourceClaim in both containers: the device plugin gives each "
    "container a GPU of its own.";

// The socket path that the image, the chart and the systemd unit use.
constexpr const char* kUsualSocket = "/run/resident/resident.sock";

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// Returns why no server answers, if the file system shows the cause.
std::optional<std::string> ExplainUnreachable(const SocketPath& socket) {
  const std::string directory = std::filesystem::path(socket.grpc).parent_path();
  struct stat status{};
  if (stat(socket.grpc.c_str(), &status) != 0) {
    if (errno == EACCES) {
      return Cat("uid ", geteuid(), " may not enter ", Quote(directory), ". Change its mode.");
    }
    if (!Exists(directory)) {
      return Cat(Quote(directory), " does not exist here. Mount the server's socket directory ",
                 "there, or correct RESIDENT_SOCKET.");
    }
    return Cat("there is no socket at ", Quote(socket.grpc),
               ". Either the server has not started, ",
               "or its socket is in another volume or has another name.");
  }
  if (S_ISDIR(status.st_mode)) {
    return Cat(Quote(socket.grpc), " is a directory. Name the socket in it. If it is empty, an ",
               "engine made it for a mount: mount the socket's directory instead.");
  }
  if (access(socket.grpc.c_str(), W_OK) != 0 && errno == EACCES) {
    return Cat("uid ", geteuid(), " may not use the socket, which is uid ", status.st_uid,
               "'s. Run as that user, or give the server a --socket-mode such as 660 or 666.");
  }
  if (!Exists(socket.handles())) {
    return Cat(Quote(socket.grpc), " exists, but the handle socket next to it does not. ",
               "Mount their whole directory, not the one file.");
  }
  if (!NobodyListens(socket.handles())) return std::nullopt;
  return Cat("the server that made ", Quote(socket.grpc), " has stopped. See its log.");
}

Finding CheckServer(const SocketPath& socket, const Result<v1::GetStatusResponse>& status) {
  if (status) {
    return {true, "server",
            Cat("release ", status->release(), " at ", socket.grpc, ", pid ", status->pid(), ", ",
                Count(status->lease_count(), "lease"),
                status->tenant().empty() ? "" : " of the tenant " + status->tenant())};
  }
  if (socket.is_default && NobodyListens(socket.handles())) {
    return {
        true, "server",
        Cat("none at ", socket.grpc, ". The first client will start one.",
            Exists(kUsualSocket) ? Cat(" To use the shared one, set RESIDENT_SOCKET=", kUsualSocket)
                                 : "")};
  }
  return {false, "server", ExplainUnreachable(socket).value_or(status.error().message)};
}

Finding CheckDriver(const Result<std::span<const Gpu>>& gpus, bool server_has_gpu) {
  if (gpus) {
    const Driver& driver = gpus->front().driver;
    const Status is_recent = driver.CheckVersion();
    if (!is_recent) return {false, "driver", is_recent.error().message + "."};
    return {true, "driver",
            Cat("this process sees ", Count(gpus->size(), "GPU"), ", with a driver for CUDA ",
                driver.Version())};
  }
  if (!server_has_gpu && gpus.error().Is(kDeviceNotVisible)) {
    return {true, "driver", Cat(gpus.error().message, ", so datasets go to host memory")};
  }
  return {false, "driver",
          Cat(gpus.error().message, ". Check nvidia-smi and CUDA_VISIBLE_DEVICES here. ",
              "A container has the driver only if it was given a GPU. ", kSharedGpuAdvice)};
}

// Under MPS, exclusive-process mode is the recommended one, and the MPS server is that process.
void CheckGpuSettings(std::span<const Gpu> gpus, std::vector<Finding>& findings) {
  for (const Gpu& gpu : gpus) {
    int uses_mps = 0;
    gpu.driver.cuDeviceGetAttribute(&uses_mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, gpu.device);
    for (const Status& status :
         {uses_mps ? Status() : gpu.CheckComputeMode(), gpu.CheckSharesMemory()}) {
      if (!status) findings.push_back({false, gpu.id.text, status.error().message + "."});
    }
  }
}

void CheckDevices(std::span<const Gpu> gpus, const v1::GetStatusResponse& status,
                  std::vector<Finding>& findings) {
  for (const v1::Device& device : status.devices()) {
    const auto gpu = std::ranges::find(gpus, DeviceId{device.id()}, &Gpu::id);
    const bool reachable = gpu != gpus.end() || device.id() == HostId().text;
    const std::string here = gpu == gpus.end() ? "" : Cat(", cuda:", gpu->ordinal, " here");
    findings.push_back(
        {true, device.id(),
         Cat(device.model(), reachable ? here : ", not visible here", ": ", Describe(device))});
  }
  for (const Gpu& gpu : gpus) {
    if (std::ranges::contains(status.devices(), gpu.id.text, &v1::Device::id)) continue;
    findings.push_back({false, gpu.id.text,
                        Cat("this is cuda:", gpu.ordinal,
                            " here, but the server does not have it. Give both the same GPU. ",
                            kSharedGpuAdvice)});
  }
}

void CheckConfiguration(const v1::GetStatusResponse& status, std::vector<Finding>& findings) {
  if (!status.has_configuration()) return;
  const v1::Configuration& configuration = status.configuration();
  if (configuration.error().empty()) {
    findings.push_back({true, "config", Cat(configuration.path(), " is in effect")});
  } else {
    findings.push_back(
        {false, "config",
         Cat(configuration.error(), " The previous configuration stays in effect.")});
  }
  for (const v1::PendingDataset& pending : configuration.pending()) {
    findings.push_back(
        {pending.error().empty(), "dataset", Cat(pending.name(), ": ", Describe(pending, status))});
  }
}

void CheckCluster(Server& server, std::vector<Finding>& findings) {
  const auto cluster =
      server.CallIfRunning<v1::ListNodesResponse>("ListNodes", v1::ListNodesRequest());
  if (!cluster || cluster->nodes_size() <= 1) return;
  int answering = 0;
  for (const v1::Node& node : cluster->nodes()) {
    if (node.error().empty()) {
      ++answering;
    } else {
      findings.push_back({false, "node", Cat(node.address(), " does not answer: ", node.error())});
    }
  }
  findings.push_back(
      {true, "cluster", Cat(Count(answering, "node"), " reachable, including this one")});
}

Status Validate(Server& server, const std::string& path) {
  v1::RegisterRequest request;
  request.set_name(RandomToken());
  request.set_validate_only(true);
  ASSIGN_OR_RETURN(*request.mutable_source(), SourceAt(path));
  RETURN_IF_ERROR(server.CallIfRunning<v1::RegisterResponse>("Register", request));
  return {};
}

Finding CheckPath(Server& server, const std::string& path) {
  const Status status = Validate(server, path);
  if (status) return {true, "path", Cat("the server can load ", Quote(WithoutSecrets(path)))};
  if (!status.error().Is(kSourceNotFound) || !Exists(path)) {
    return {false, "path", status.error().message};
  }
  return {
      false, "path",
      Cat(Quote(path), " is here, but the server, which reads it, says: ", status.error().message,
          " Mount its volume in the server's container too, at the same path.")};
}

void Print(const std::vector<Finding>& findings, bool json) {
  std::vector<Row> rows;
  nlohmann::ordered_json checks;
  for (const auto& [ok, subject, detail] : findings) {
    rows.push_back({ok ? "ok" : "PROBLEM", ShortDevice(subject), detail});
    checks.push_back({{"ok", ok}, {"subject", subject}, {"detail", Printable(detail, 2000)}});
  }
  if (json) {
    PrintJson(nlohmann::ordered_json{{"checks", checks}});
  } else {
    PrintTable(rows);
  }
}

}  // namespace

Status Doctor(Server& server, const std::vector<std::string>& paths, bool json) {
  const SocketPath& socket = server.client().socket();
  const auto status =
      server.CallIfRunning<v1::GetStatusResponse>("GetStatus", v1::GetStatusRequest());
  const Result<std::span<const Gpu>> gpus = client::VisibleGpus();
  std::vector<Finding> findings = {CheckServer(socket, status),
                                   CheckDriver(gpus, status && status->devices_size() > 1)};
  CheckGpuSettings(gpus.value_or(std::span<const Gpu>()), findings);
  if (status) {
    CheckDevices(gpus.value_or(std::span<const Gpu>()), *status, findings);
    CheckConfiguration(*status, findings);
    CheckCluster(server, findings);
  }
  for (const std::string& path : paths) findings.push_back(CheckPath(server, path));
  Print(findings, json);
  const size_t problems = std::ranges::count(findings, false, &Finding::ok);
  if (problems == 0) return {};
  return Fail(kSystemFailed, "found ", Count(problems, "problem"), ".");
}

}  // namespace resident::cli
