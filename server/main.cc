// residentd: puts the server's parts together, and takes them apart when it is told to stop.
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <optional>
#include <thread>

#include "common/release.h"
#include "common/socket_path.h"
#include "server/catalog/catalog.h"
#include "server/config/configuration.h"
#include "server/detach.h"
#include "server/flags.h"
#include "server/herald.h"
#include "server/memory/gpu_device.h"
#include "server/memory/host_device.h"
#include "server/rpc/grpc_server.h"
#include "server/rpc/handle_server.h"
#include "server/rpc/socket_lock.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"

namespace resident::server {
namespace {

constexpr unsigned kSecondsToStop = 10;

// Returns the signals that the server acts on, which every thread started from now on leaves to
// sigwait.
sigset_t PrepareProcess(const Flags& flags) {
  // Each reader and each segment takes descriptors.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  umask(077);  // Whoever can reach the socket can read what the server can.
  signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int stop : {SIGTERM, SIGINT}) sigaddset(&signals, stop);
  if (!flags.config.empty()) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  return signals;
}

void AskToStop() { kill(getpid(), SIGTERM); }

Result<Devices> OpenDevices(const Flags& flags, std::string& no_gpu) {
  std::vector<std::unique_ptr<Device>> gpus;
  no_gpu = "--backend is host";
  if (flags.backend != "host") {
    auto opened = OpenGpus({flags.max_segment_size, flags.context_timeout});
    if (opened) {
      gpus = *std::move(opened);
    } else if (flags.backend == "auto" && opened.error().Is(kDeviceNotVisible)) {
      no_gpu = opened.error().message;
    } else {
      return Reword(opened.error(), opened.error().message,
                    ". Check nvidia-smi, or use --backend host.");
    }
  }
  return Devices(std::move(gpus), OpenHost(flags.max_segment_size));
}

Status MakeStateDirectory(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error) return {};
  return Fail(kStateFailed, "cannot create the state directory ", Quote(path), ": ",
              error.message(), ". Use another --state-dir.");
}

// Callers ask for what is not there in the ordinary course of things, and those who stop waiting
// know it.
void LogCall(std::string_view method, const Status& status) {
  if (status || status.error().code == Code::kNotFound || status.error().Is(kCancelled)) return;
  LogFailure("call_failed", Cat(method, " failed: "), status.error(),
             {{"method", std::string(method)}});
}

void LogStart(const SocketPath& socket, const Devices& devices, const std::string& no_gpu,
              int metrics_port) {
  const size_t gpus = devices.gpu_count();
  Log(Level::kInfo, "started",
      Cat("residentd ", kRelease, " serves ", Quote(socket.grpc), " with ",
          gpus ? Count(gpus, "GPU") : "host memory alone, because " + no_gpu,
          metrics_port ? Cat(", and metrics on port ", metrics_port) : ""),
      {{"release", kRelease},
       {"socket", socket.grpc},
       {"gpus", gpus},
       {"metrics_port", static_cast<uint64_t>(metrics_port)}});
}

Status Serve(const Flags& flags, const ConfigFile& config) {
  const sigset_t signals = PrepareProcess(flags);
  ASSIGN_OR_RETURN(const SocketPath socket, SocketPath::Resolve(flags.socket));
  ASSIGN_OR_RETURN(
      const std::string state,
      AbsolutePath(flags.state_directory.empty() ? socket.grpc + ".state" : flags.state_directory));
  std::optional<Detachment> detachment;
  if (flags.detach) {
    ASSIGN_OR_RETURN(detachment, Detachment::Begin());
  }

  ASSIGN_OR_RETURN(const SocketLock lock, SocketLock::Take(socket));
  RETURN_IF_ERROR(MakeStateDirectory(state));
  std::string no_gpu;
  ASSIGN_OR_RETURN(const Devices devices, OpenDevices(flags, no_gpu));
  ASSIGN_OR_RETURN(const Budgets budgets, ParseBudgets(flags.budgets, devices));
  Loader loader(Loader::DefaultThreads());
  Metrics metrics;
  const auto on_replica = [&metrics](const ReplicaEvent& event) {
    metrics.CountReplica(event);
    LogReplica(event);
  };
  const auto on_call = [&metrics](std::string_view method, Duration time, const Status& status) {
    metrics.CountCall(method, time, status);
    LogCall(method, status);
  };
  ASSIGN_OR_RETURN(const auto catalog,
                   Catalog::Open(devices, loader,
                                 {.state_directory = state,
                                  .idle_timeout = flags.idle_timeout,
                                  .listener = on_replica,
                                  .state_is_chosen = !flags.state_directory.empty(),
                                  .budgets = budgets}));
  Configuration configuration(*catalog, config);
  const Owned<Loader*> stop_preloads(&loader, &Loader::Stop);  // If what follows fails.
  Owned<int> metrics_port;
  if (!flags.metrics_address.empty()) {
    ASSIGN_OR_RETURN(metrics_port, metrics.Serve(flags.metrics_address, *catalog, configuration));
  }
  // The handle socket comes last: a client takes its greeting to mean that the server answers.
  ASSIGN_OR_RETURN(const auto grpc,
                   GrpcServer::Start({*catalog, configuration, on_call, AskToStop}, socket));
  ASSIGN_OR_RETURN(const auto handles, HandleServer::Start(*catalog, socket.handles(), on_call));
  RETURN_IF_ERROR(lock.SetMode(flags.socket_mode));
  if (detachment) RETURN_IF_ERROR(detachment->Finish(state + "/residentd.log"));

  const std::jthread tender([&](const std::stop_token& stop) {
    catalog->Tend(stop, flags.exit_timeout);
    AskToStop();
  });
  LogStart(socket, devices, no_gpu, metrics_port.get());
  const std::jthread herald = HeraldReadiness(configuration);

  for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) {
    configuration.Reload();
  }
  Log(Level::kInfo, "stopping", "stopping");
  alarm(kSecondsToStop);  // In case a read or a driver call never returns.
  loader.Stop();
  return {};
}

Status Run(const Flags& flags) {
  ASSIGN_OR_RETURN(const ConfigFile config, ConfigFile::Read(flags.config));
  if (!flags.check) return Serve(flags, config);
  std::cout << Describe(config.config);
  return {};
}

void Complain(const Flags& flags, const Error& error) {
  if (flags.log_format == LogFormat::kJson) {
    Log(Level::kError, "failed", error.message, {{"reason", error.reason}});
  } else {
    std::cerr << "residentd: " << error.message << '\n';
  }
}

}  // namespace
}  // namespace resident::server

#ifdef __SANITIZE_ADDRESS__
// As in tests/run_in_bazel.sh, whose environment a self-started server does not inherit.
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
#endif

int main(int argc, char** argv) {
  const auto flags = resident::server::ParseFlags(argc, argv);
  if (!flags) return flags.error();
  resident::server::StartLog(flags->log_format);
  const resident::Status status = resident::server::Run(*flags);
  if (!status) resident::server::Complain(*flags, status.error());
  return status ? 0 : 1;
}
