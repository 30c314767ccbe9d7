#include "client/cli/doctor.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/cli/inspect.h"
#include "client/cli/output.h"
#include "client/target.h"
#include "common/unix_socket.h"

namespace resident::cli {
namespace {

struct Finding {
  bool ok;
  std::string subject;
  std::string detail;
};

Result<v1::GetStatusResponse> AskRunningServer(const SocketPath& socket) {
  ASSIGN_OR_RETURN(const auto session, client::Session::Get(socket));
  return session->Call("GetStatus", "", DeadlineIn(std::chrono::seconds(10)))
      .and_then(Server::Parse<v1::GetStatusResponse>);
}

Finding CheckServer(const SocketPath& socket, const Result<v1::GetStatusResponse>& status) {
  if (status) {
    return {true, "server",
            Cat("release ", status->release(), " at ", socket.grpc, ", pid ", status->pid(), ", ",
                Count(status->lease_count(), "lease"))};
  }
  if (socket.is_default && NobodyListens(socket.handles())) {
    return {true, "server", Cat("none at ", socket.grpc, ". The first client will start one.")};
  }
  return {false, "server", status.error().message};
}

Finding CheckDriver(const Result<std::span<const Gpu>>& gpus, bool server_has_gpu) {
  if (gpus) return {true, "driver", Cat("this process sees ", Count(gpus->size(), "GPU"))};
  if (!server_has_gpu && gpus.error().Is(kDeviceNotVisible)) {
    return {true, "driver", Cat(gpus.error().message, ", so datasets go to host memory")};
  }
  return {false, "driver",
          Cat(gpus.error().message, ". Check nvidia-smi and CUDA_VISIBLE_DEVICES here.")};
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
                            " here, but the server does not have it. Give both the same GPU.")});
  }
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

Status Doctor(Server& server, bool json) {
  const SocketPath& socket = server.client().socket();
  const Result<v1::GetStatusResponse> status = AskRunningServer(socket);
  const Result<std::span<const Gpu>> gpus = client::VisibleGpus();
  std::vector<Finding> findings = {CheckServer(socket, status),
                                   CheckDriver(gpus, status && status->devices_size() > 1)};
  if (status) CheckDevices(gpus.value_or(std::span<const Gpu>()), *status, findings);
  Print(findings, json);
  const size_t problems = std::ranges::count(findings, false, &Finding::ok);
  if (problems == 0) return {};
  return Fail(kSystemFailed, "found ", Count(problems, "problem"), ".");
}

}  // namespace resident::cli
