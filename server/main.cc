// residentd: creates the server's components, and shuts them down when it is told to stop.
#include <openssl/crypto.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <optional>
#include <thread>

#include "common/quantity.h"
#include "common/release.h"
#include "common/socket_path.h"
#include "server/config/configuration.h"
#include "server/daemon.h"
#include "server/device/gpu_device.h"
#include "server/device/host_device.h"
#include "server/flags.h"
#include "server/kubernetes/controller.h"
#include "server/kubernetes/node_agent.h"
#include "server/rpc/peer/peer_server.h"
#include "server/rpc/tenant_endpoints.h"
#include "server/service/tenant_manager.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"

namespace resident::server {
namespace {

constexpr unsigned kSecondsToStop = 10;

// Sets the process's limits and signal mask. Returns the signals that the server acts on. They are
// blocked in every thread that starts later, so only sigwait receives them.
sigset_t PrepareProcess(const Flags& flags) {
  // The server needs descriptors for each reader and each segment.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  umask(077);  // Whoever can reach the socket can read what the server can.
  for (const int write_error : {SIGPIPE, SIGXFSZ}) signal(write_error, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int stop : {SIGTERM, SIGINT}) sigaddset(&signals, stop);
  if (!flags.config.empty()) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  return signals;
}

void RequestStop() { kill(getpid(), SIGTERM); }

Result<Devices> OpenDevices(const Flags& flags, std::string& why_no_gpu) {
  why_no_gpu = "--backend is host";
  if (flags.backend != "host") {
    Result<Devices> opened = OpenGpusAndHost({flags.max_segment_size, flags.context_timeout});
    if (opened) return opened;
    if (flags.backend != "auto" || !opened.error().Is(kDeviceNotVisible)) {
      return Reword(opened.error(), opened.error().message,
                    ". Check nvidia-smi, or use --backend host.");
    }
    why_no_gpu = opened.error().message;
  }
  return Devices({}, OpenHost(flags.max_segment_size));
}

// The default state directory is beside the socket, where another user may have created it first.
Status CreateDefaultStateDirectory(const std::string& path) {
  struct stat status{};
  if ((mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) || lstat(path.c_str(), &status) != 0) {
    return Fail(kStateFailed, "cannot create ", Quote(path), ": ", ErrnoText(),
                ". Give a --state-dir.");
  }
  if (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && chmod(path.c_str(), 0700) == 0) {
    return {};
  }
  return Fail(kStateFailed, Quote(path),
              " is not a directory that this user owns. Remove it, or give a --state-dir.");
}

void LogPrefetchFailure(const Tenant& tenant, const Error& error) {
  LogFailure("prefetch_failed", "a prefetch failed: ", error, {}, tenant.name);
}

void LogCachingFailure(const Tenant& tenant, const Error& error) {
  LogFailure("caching_failed", "", error, {}, tenant.name);
}

void LogRateLimit(const std::string& tenant, const std::string& message) {
  Log(Level::kWarning, "rate_limited", "a download waits: " + message, {}, tenant);
}

SourceAllowlist AllowlistOf(const std::shared_ptr<AwsIdentity>& aws,
                            const TenantDeclaration& declared) {
  return {.roots = Roots(declared.roots),
          .prefixes = Prefixes(declared.urls),
          .aws = aws,
          .on_rate_limit = std::bind_front(LogRateLimit, declared.tenant.name)};
}

TenantManager::Options OptionsOf(const Flags& flags, const Config& config,
                                 const std::shared_ptr<AwsIdentity>& aws) {
  TenantManager::Options options{
      .service = {.state_is_chosen = !flags.state_directory.empty(),
                  .threads = Loader::DefaultThreads(),
                  .disk_cache = Quota(flags.disk_cache),
                  .fills_host_cache = Trimmed(flags.host_cache) != "auto",
                  .on_prefetch_failed = LogPrefetchFailure,
                  .on_caching_failed = LogCachingFailure},
      .idle_timeout = flags.idle_timeout};
  options.service.allowlist = {.aws = aws, .on_rate_limit = std::bind_front(LogRateLimit, "")};
  for (const TenantDeclaration& declared : config.tenants) {
    options.tenants.emplace_back(declared.tenant, AllowlistOf(aws, declared));
  }
  return options;
}

void LogStart(const SocketPath& socket, const Devices& devices, const std::string& why_no_gpu,
              int metrics_port) {
  const size_t gpus = devices.gpu_count();
  Log(Level::kInfo, "started",
      Cat("residentd ", kRelease, " serves ", Quote(socket.grpc), " with ",
          gpus ? Count(gpus, "GPU") : "host memory alone, because " + why_no_gpu,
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
  ASSIGN_OR_RETURN(Fd parent, flags.detach ? ForkDaemon() : Fd());

  ASSIGN_OR_RETURN(const SocketLock lock, SocketLock::Take(socket));
  if (flags.state_directory.empty()) RETURN_IF_ERROR(CreateDefaultStateDirectory(state));
  std::string why_no_gpu;
  ASSIGN_OR_RETURN(const Devices devices, OpenDevices(flags, why_no_gpu));
  Metrics metrics;
  const auto aws = std::make_shared<AwsIdentity>();
  TenantManager::Options options = OptionsOf(flags, config.config, aws);
  options.service.state_directory = state;
  options.listener = [&metrics](const ReplicaEvent& event) {
    metrics.CountReplica(event);
    LogReplica(event);
  };
  ASSIGN_OR_RETURN(options.budgets, ParseBudgetLimits(flags.budgets, flags.host_cache, devices));

  const std::optional<ClusterDeclaration>& cluster = config.config.cluster;
  ASSIGN_OR_RETURN(const PeerCredentials credentials,
                   cluster ? PeerCredentials::Read(*cluster) : PeerCredentials());
  ASSIGN_OR_RETURN(const std::unique_ptr<kubernetes::ClusterView> view,
                   cluster && cluster->kubernetes
                       ? kubernetes::ClusterView::Open(*cluster, flags.node_name, flags.pod_ip)
                       : nullptr);
  const auto peers = cluster
                         ? std::make_unique<PeerClient>(cluster->peers, view ? view->address : "",
                                                        credentials, view.get(), metrics)
                         : nullptr;
  options.peers = peers.get();
  options.coordinator = view.get();
  ASSIGN_OR_RETURN(const auto tenants, TenantManager::Open(devices, options));
  CancellationWatcher cancellations;
  PeerServer peer_server;
  if (cluster) {
    RETURN_IF_ERROR(peer_server.Start(cluster->address, credentials,
                                      {*tenants, cancellations, metrics, *peers, flags.node_name}));
  }

  Configuration configuration(tenants->operator_service(), config);
  const auto context_for = [&](TenantService& service) {
    return ServiceContext{service,     *tenants,           configuration,   cancellations, metrics,
                          RequestStop, flags.self_started, flags.node_name, peers.get()};
  };
  std::optional<kubernetes::NodeAgent> agent;
  TenantEndpoints tenant_endpoints(*tenants, socket.grpc, std::bind_front(AllowlistOf, aws),
                                   context_for);
  Endpoint operator_endpoint;
  // On every return, TenantManager::Stop runs before the endpoints close.
  const Owned<TenantManager*> stopping(tenants.get(), &TenantManager::Stop);
  Owned<int> metrics_port;
  if (!flags.metrics_address.empty()) {
    ASSIGN_OR_RETURN(metrics_port, metrics.Serve(flags.metrics_address, *tenants, configuration));
  }
  // The operator's endpoint opens last, so that all endpoints answer once that one does.
  RETURN_IF_ERROR(tenant_endpoints.Update(config.config.tenants));
  RETURN_IF_ERROR(operator_endpoint.Listen(context_for(tenants->operator_service()), lock,
                                           {.mode = flags.socket_mode}));
  tenants->Start(flags.return_timeout);
  if (view) agent.emplace(*view, *tenants);
  const std::jthread config_watcher =
      configuration.WatchFile(std::bind_front(&TenantEndpoints::Update, &tenant_endpoints));
  if (parent) RETURN_IF_ERROR(FinishDetaching(std::move(parent), state + "/residentd.log"));

  const std::jthread timers([&](const CancellationToken& stop) {
    tenants->RunTimers(stop, flags.exit_timeout);
    RequestStop();
  });
  LogStart(socket, devices, why_no_gpu, metrics_port.get());
  const std::jthread readiness_notifier([&](const CancellationToken& stop) {
    if (!configuration.AwaitReady(stop)) return;
    Log(Level::kInfo, "ready", "ready");
    NotifyServiceManager();
  });

  for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) {
    configuration.Reload();
  }
  Log(Level::kInfo, "stopping", "stopping");
  alarm(kSecondsToStop);  // Ends the process even if a read or a driver call never returns.
  return {};
}

Status Control(const Flags& flags, const ConfigFile& config) {
  const sigset_t signals = PrepareProcess(flags);
  Status outcome;
  {
    const std::jthread controller([&](const CancellationToken& stop) {
      outcome = kubernetes::RunController(config, stop);
      RequestStop();
    });
    for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) continue;
  }
  return outcome;
}

// Libraries throw when the system refuses them a thread or a file.
Status Run(const Flags& flags) try {
  ASSIGN_OR_RETURN(const ConfigFile config, ConfigFile::Read(flags.config));
  if (!flags.check) return flags.controller ? Control(flags, config) : Serve(flags, config);
  std::cout << Describe(config.config);
  return {};
} catch (const std::exception& exception) {
  return Fail(kSystemFailed, "cannot start: ", exception.what(), " Check `ulimit -a`.");
}

void LogFatalError(const Flags& flags, const Error& error) {
  if (flags.log_format == LogFormat::kJson) {
    Log(Level::kError, "failed", error.message, {{"reason", error.reason}});
  } else {
    std::cerr << "residentd: " << error.message << '\n';
  }
}

}  // namespace
}  // namespace resident::server

#ifdef __SANITIZE_ADDRESS__
// Repeats the option of tests/run_in_bazel.sh, since a self-started server does not inherit it.
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
#endif

int main(int argc, char** argv) {
  // gRPC's threads may still be closing TLS connections while the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const auto flags = resident::server::ParseFlags(argc, argv);
  if (!flags) return flags.error();
  resident::server::StartLog(flags->log_format);
  const resident::Status status = resident::server::Run(*flags);
  if (!status) resident::server::LogFatalError(*flags, status.error());
  return status ? 0 : 1;
}
