#include "server/flags.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <climits>

#include "absl/time/time.h"
#include "common/digest.h"
#include "common/release.h"
#include "server/budget/budget_limits.h"
#include "server/config/tenants.h"

namespace resident::server {
namespace {

void AddDuration(CLI::App& app, const std::string& flag, Duration& value, const std::string& help) {
  const auto parse = [flag, &value](const std::string& text) {
    absl::Duration parsed = absl::InfiniteDuration();
    if (text != "never" && (!absl::ParseDuration(text, &parsed) || parsed < absl::ZeroDuration())) {
      throw CLI::ValidationError(flag,
                                 Quote(text) + " is not a duration. Try 30s, 5m, 2h or never");
    }
    value = std::min(absl::ToChronoNanoseconds(parsed), kNever);
  };
  app.add_option_function<std::string>(flag, parse, help)
      ->type_name("TIME")
      ->default_str(value == kNever ? "never" : absl::FormatDuration(absl::FromChrono(value)));
}

std::string CheckAddress(const std::string& text) { return HostOf(text).error_or(Error()).message; }

void AddOperatorFlags(CLI::App& app, Flags& flags) {
  CLI::Option* config = app.add_option("--config", flags.config,
                                       "A YAML file that declares datasets, tenants and a cluster. "
                                       "It is read again when it changes")
                            ->type_name("FILE");
  app.add_flag("--check", flags.check, "Print what --config declares, or its first error, and exit")
      ->needs(config);
  app.add_option_function<std::string>(
         "--socket-mode",
         [&flags](const std::string& text) {
           const Result<unsigned> mode = ParseMode(text);
           if (!mode) throw CLI::ValidationError("--socket-mode", mode.error().message);
           flags.socket_mode = *mode;
         },
         "Who may connect, as a chmod mode. A client can read whatever the server can")
      ->type_name("MODE")
      ->default_str("600");
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  flags.node_name = Printable(host.data());
  app.add_option("--node-name", flags.node_name,
                 "This server's name in the cluster. Default: the host's name")
      ->transform([](const std::string& name) { return Printable(name, HOST_NAME_MAX * 4); })
      ->type_name("NAME");
  app.add_option("--pod-ip", flags.pod_ip,
                 "The address at which other nodes reach this server, in a cluster that Kubernetes "
                 "coordinates")
      ->type_name("IP");
  app.add_flag("--controller", flags.controller,
               "Serve no data, but be the one controller of a cluster that Kubernetes coordinates")
      ->needs(config);
  app.add_option("--metrics-address", flags.metrics_address,
                 "Serve Prometheus metrics on this address, at /metrics")
      ->check(CheckAddress)
      ->type_name("HOST:PORT");
  app.add_option_function<std::string>(
         "--log-format",
         [&flags](const std::string& text) {
           flags.log_format = text == "json" ? LogFormat::kJson : LogFormat::kText;
         },
         "The format of the log on standard error")
      ->check(CLI::IsMember({"text", "json"}))
      ->default_str("text");
}

}  // namespace

std::expected<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Keeps read-only datasets on GPUs, for any number of processes to map.",
               "residentd");
  app.option_defaults()->take_last();
  app.set_version_flag("--version", kRelease);
  app.add_option("--socket", flags.socket,
                 "Where to listen. Default: $RESIDENT_SOCKET, or what `resident socket` prints")
      ->type_name("PATH");
  app.add_option("--state-dir", flags.state_directory,
                 "Where the catalog is kept. Default: the socket's path plus .state")
      ->type_name("PATH");
  app.add_option("--backend", flags.backend,
                 "cuda: the GPUs and the host. host: the host alone. auto: cuda if there is a GPU")
      ->check(CLI::IsMember({"auto", "cuda", "host"}))
      ->capture_default_str();
  app.add_option("--budget", flags.budgets,
                 "The most memory that datasets may use on each device, such as 40GiB or 50%, or "
                 "on one, such as cuda:1=8GiB or cpu=1GiB. Default: whatever is free")
      ->type_name("[DEVICE=]SIZE")
      ->allow_extra_args(false)
      ->take_all();
  app.add_option("--host-cache", flags.host_cache,
                 "The most host memory that is pinned for suspended, spilled, built and downloaded "
                 "data, such as 64GiB or 25%. auto is 50%, for suspended and spilled data only. 0 "
                 "turns the cache off")
      ->type_name("SIZE")
      ->capture_default_str();
  app.add_option_function<std::string>(
         "--disk-cache",
         [&flags](const std::string& text) {
           const Result<uint64_t> size = ParseCacheSize(text);
           if (!size) throw CLI::ValidationError("--disk-cache", size.error().message);
           flags.disk_cache = *size;
         },
         "The most that built and downloaded data may take in the state directory, such as 500GiB")
      ->type_name("SIZE")
      ->default_str("0");
  AddDuration(app, "--idle-timeout", flags.idle_timeout,
              "Free a replica that has had no reader for this long, unless it is pinned");
  AddDuration(app, "--context-timeout", flags.context_timeout,
              "Drop a CUDA context that has not been used for this long");
  AddDuration(app, "--exit-timeout", flags.exit_timeout,
              "Exit when nothing has been resident for this long");
  AddDuration(app, "--return-timeout", flags.return_timeout,
              "For this long after the start, wait for readers to hand a dataset back instead of "
              "loading it");
  app.add_option("--max-segment-size", flags.max_segment_size,
                 "Split replicas into allocations of this size, 2MiB or more. A reader maps each "
                 "one separately, which takes time. Default: one allocation")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->check(CLI::Range(kBlockSize, UINT64_MAX).description(""))
      ->type_name("SIZE");
  AddOperatorFlags(app, flags);
  app.add_flag("--detach", flags.detach,
               "Return once the server answers, and log to residentd.log in the state directory");
  app.add_flag("--self-started", flags.self_started)->group("");  // libresident passes it.
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return std::unexpected(app.exit(error));
    std::cerr << "residentd: " << Printable(error.what()) << '\n';
    return std::unexpected(1);
  }
  return flags;
}

}  // namespace resident::server
