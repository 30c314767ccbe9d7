#include "server/flags.h"

#include <CLI/CLI.hpp>

#include "absl/time/time.h"
#include "common/release.h"

namespace resident::server {
namespace {

void AddDuration(CLI::App& app, const std::string& flag, Duration& value, const std::string& help) {
  const auto parse = [flag, &value](const std::string& text) {
    absl::Duration parsed = absl::InfiniteDuration();
    if (text != "never" && (!absl::ParseDuration(text, &parsed) || parsed < absl::ZeroDuration())) {
      throw CLI::ValidationError(flag, Quote(text) + " is no duration. Try 30s, 5m, 2h or never");
    }
    value = std::min(absl::ToChronoNanoseconds(parsed), kNever);
  };
  app.add_option_function<std::string>(flag, parse, help)
      ->type_name("TIME")
      ->default_str(value == kNever ? "never" : absl::FormatDuration(absl::FromChrono(value)));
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
  AddDuration(app, "--idle-timeout", flags.idle_timeout,
              "Free a replica that has had no reader for this long, unless it is pinned");
  AddDuration(app, "--context-timeout", flags.context_timeout,
              "Drop a CUDA context that has not been used for this long");
  AddDuration(app, "--exit-timeout", flags.exit_timeout,
              "Exit when nothing has been resident for this long");
  app.add_option("--max-segment-size", flags.max_segment_size,
                 "Split replicas into allocations of this size, 2MiB or more. Each takes a reader "
                 "time to map. Default: one allocation")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->check(CLI::Range(kBlockSize, UINT64_MAX).description(""))
      ->type_name("SIZE");
  app.add_flag("--detach", flags.detach,
               "Return once the server is ready, and log to residentd.log in the state directory");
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
