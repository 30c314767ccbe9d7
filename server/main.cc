// residentd: puts the server's parts together, and takes them apart when it is told to stop.
#include <openssl/crypto.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <optional>
#include <thread>

#include "common/release.h"
#include "common/socket_path.h"
#include "server/config/configuration.h"
#include "server/detach.h"
#include "server/device/gpu_device.h"
#include "server/device/host_device.h"
#include "server/flags.h"
#include "server/readiness_notifier.h"
#include "server/rpc/endpoint.h"
#include "server/rpc/peer/membership.h"
#include "server/service/tenant_manager.h"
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
  for (const int of_a_write : {SIGPIPE, SIGXFSZ}) signal(of_a_write, SIG_IGN);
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

// It lies beside the socket, where someone else may have come first.
Status ClaimDefaultState(const std::string& path) {
  struct stat status{};
  if ((mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) || lstat(path.c_str(), &status) != 0) {
    return Fail(kStateFailed, "cannot create ", Quote(path), ": ", ErrnoText(),
                ". Give a --state-dir.");
  }
  if (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && chmod(path.c_str(), 0700) == 0) {
    return {};
  }
  return Fail(kStateFailed, Quote(path),
              " is not a directory of this user's. Remove it, or give a --state-dir.");
}

void LogPrefetchFailure(const Tenant& tenant, const Error& error) {
  LogFailure("prefetch_failed", "a prefetch failed: ", error, {}, tenant.name);
}

TenantManager::Options OptionsOf(const Flags& flags, const Config& config) {
  TenantManager::Options options{.service = {.state_is_chosen = !flags.state_directory.empty(),
                                             .threads = Loader::DefaultThreads(),
                                             .on_prefetch_failed = LogPrefetchFailure},
                                 .idle_timeout = flags.idle_timeout};
  for (const TenantDeclaration& declared : config.tenants) {
    options.tenants.emplace_back(declared.tenant,
                                 SourceAllowlist{Roots(declared.roots), Prefixes(declared.urls)});
  }
  return options;
}

// Callers ask for what is not there in the ordinary course of things, and those who stop waiting
// know it.
void LogCall(const Tenant& tenant, std::string_view method, const Status& status) {
  if (status || status.error().code == Code::kNotFound || status.error().Is(kCancelled)) return;
  LogFailure("call_failed", Cat(method, " failed: "), status.error(),
             {{"method", std::string(method)}}, tenant.name);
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

using Endpoints = std::vector<std::unique_ptr<Endpoint>>;

// The operator's is opened last, so that when it answers all do.
Status OpenEndpoints(const Flags& flags, const Config& config, const SocketLock& lock,
                     const std::function<ServiceContext(size_t)>& server, Endpoints& endpoints) {
  for (const TenantDeclaration& declared : config.tenants) {
    if (declared.socket == lock.socket().grpc) {
      return Fail(kInvalidArgument, "tenant ", declared.tenant.name, ": ", Quote(declared.socket),
                  " is the server's own socket. Give the tenant another.");
    }
    auto endpoint = Endpoint::Open(server(endpoints.size() + 1), declared);
    if (!endpoint) {
      return Reword(endpoint.error(), "tenant ", declared.tenant.name, ": ",
                    endpoint.error().message);
    }
    endpoints.push_back(*std::move(endpoint));
  }
  ASSIGN_OR_RETURN(auto own, Endpoint::Open(server(0), lock, {.mode = flags.socket_mode}));
  endpoints.push_back(std::move(own));
  return {};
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
  if (flags.state_directory.empty()) RETURN_IF_ERROR(ClaimDefaultState(state));
  std::string no_gpu;
  ASSIGN_OR_RETURN(const Devices devices, OpenDevices(flags, no_gpu));
  Metrics metrics;
  TenantManager::Options options = OptionsOf(flags, config.config);
  options.service.state_directory = state;
  options.listener = [&metrics](const ReplicaEvent& event) {
    metrics.CountReplica(event);
    LogReplica(event);
  };
  ASSIGN_OR_RETURN(options.budgets, ParseBudgetLimits(flags.budgets, devices));
  std::unique_ptr<Membership> membership;
  if (const auto& cluster = config.config.cluster) {
    ASSIGN_OR_RETURN(membership,
                     Membership::Open(*cluster, flags.node_name,
                                      {std::bind_front(&Metrics::CountPeerBytes, &metrics),
                                       std::bind_front(&Metrics::CountPeers, &metrics)}));
  }
  PeerClient* const peers = membership ? &membership->peers() : nullptr;
  options.peers = peers;
  ASSIGN_OR_RETURN(const auto tenants, TenantManager::Open(devices, options));
  CancellationWatcher cancellations;
  ASSIGN_OR_RETURN(const auto attendance,
                   membership ? membership->Serve(*tenants, cancellations) : nullptr);
  Configuration configuration(tenants->operator_service(), config);
  Endpoints endpoints;
  const Owned<TenantManager*> stopping(tenants.get(),
                                       &TenantManager::Stop);  // Before the endpoints close.
  Owned<int> metrics_port;
  if (!flags.metrics_address.empty()) {
    ASSIGN_OR_RETURN(metrics_port, metrics.Serve(flags.metrics_address, *tenants, configuration));
  }
  const auto server = [&](size_t index) {
    TenantService& service = *tenants->all()[index];
    const auto on_call = [&](std::string_view method, Duration time, const Status& status) {
      metrics.CountCall(method, time, status);
      LogCall(service.tenant, method, status);
    };
    return ServiceContext{service,   tenants->signer(),  configuration,   cancellations, on_call,
                          AskToStop, flags.self_started, flags.node_name, peers};
  };
  RETURN_IF_ERROR(OpenEndpoints(flags, config.config, lock, server, endpoints));
  tenants->Start(flags.return_timeout);
  if (detachment) RETURN_IF_ERROR(detachment->Finish(state + "/residentd.log"));

  const std::jthread timers([&](const std::stop_token& stop) {
    tenants->RunTimers(stop, flags.exit_timeout);
    AskToStop();
  });
  LogStart(socket, devices, no_gpu, metrics_port.get());
  const std::jthread readiness_notifier = StartReadinessNotifier(configuration);

  for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) {
    configuration.Reload();
  }
  Log(Level::kInfo, "stopping", "stopping");
  alarm(kSecondsToStop);  // In case a read or a driver call never returns.
  return {};
}

// Libraries throw when the system refuses them a thread or a file.
Status Run(const Flags& flags) try {
  ASSIGN_OR_RETURN(const ConfigFile config, ConfigFile::Read(flags.config));
  if (!flags.check) return Serve(flags, config);
  std::cout << Describe(config.config);
  return {};
} catch (const std::exception& refusal) {
  return Fail(kSystemFailed, "cannot start: ", refusal.what(), " Check `ulimit -a`.");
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
  // gRPC's threads may still be closing TLS connections while the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const auto flags = resident::server::ParseFlags(argc, argv);
  if (!flags) return flags.error();
  resident::server::StartLog(flags->log_format);
  const resident::Status status = resident::server::Run(*flags);
  if (!status) resident::server::Complain(*flags, status.error());
  return status ? 0 : 1;
}
