#include "server/config/configuration.h"

#include <utility>

#include "common/socket_path.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

// The file is polled, because inotify sees neither a symbolic link that is swapped in a parent
// directory nor a change on NFS, and a busy node runs out of inotify instances.
constexpr std::chrono::seconds kPollInterval{1};

// A change is applied once it has lasted this long, so that a half-written file is not applied.
constexpr std::chrono::milliseconds kSettleTime{200};

bool Same(const Result<std::string>& a, const Result<std::string>& b) {
  return a ? b && *a == *b : !b && a.error().reason == b.error().reason;
}

void LogOutcome(const std::string& name, const Result<DatasetPtr>& outcome) {
  if (!outcome) {
    LogFailure("declaration_failed", Cat(Quote(name), " is not as declared: "), outcome.error(),
               {{"dataset", name}});
  } else if (const DatasetPtr& dataset = *outcome) {
    LogVersion(/*tenant=*/"", name, dataset->version->number,
               dataset->sighting.source.location.shown);
  } else {
    LogRemoval(/*tenant=*/"", name);
  }
}

}  // namespace

Failure NeedsRestart(std::string_view what) {
  return Fail(kInvalidArgument, what,
              " has changed, which takes effect only at a start. Restart the server: its readers "
              "will carry on.");
}

Result<ConfigFile> ConfigFile::Read(const std::string& path) {
  ConfigFile file;
  if (path.empty()) return file;
  ASSIGN_OR_RETURN(file.path, AbsolutePath(path));
  ASSIGN_OR_RETURN(file.text, ReadConfig(file.path));
  ASSIGN_OR_RETURN(file.config, ParseConfig(file.path, file.text));
  return file;
}

Configuration::Configuration(TenantService& service, const ConfigFile& file)
    : path_(file.path),
      first_text_(file.text),
      cluster_(file.config.cluster),
      reconciler_(service, file.config, LogOutcome) {}

void Configuration::Reload() {
  const MutexLock lock(mutex_);
  should_reload_ = true;
  reload_requested_.NotifyAll();
}

// Apply clears the error after it has told the reconciler, and this function reads the error first.
// So the state never pairs a cleared error with the previous file's progress.
Configuration::State Configuration::state() const {
  std::optional<Error> error;
  {
    const MutexLock lock(mutex_);
    error = error_;
  }
  return {reconciler_.progress(), path_, std::move(error)};
}

std::jthread Configuration::WatchFile(TenantUpdater update_tenants) {
  if (path_.empty()) return {};
  return std::jthread(
      [this, update_tenants = std::move(update_tenants)](const CancellationToken& stop) {
        Result<std::string> applied = first_text_;
        for (Result<std::string> seen = applied;;) {
          const bool forced = AwaitReload(Same(seen, applied) ? kPollInterval : kSettleTime, stop);
          if (stop.stop_requested()) return;
          const Result<std::string> before = std::exchange(seen, ReadConfig(path_));
          if (forced || (!Same(seen, applied) && Same(seen, before)))
            Apply(applied = seen, update_tenants);
        }
      });
}

// Waits up to `timeout` for a call of Reload, and returns whether there was one.
bool Configuration::AwaitReload(Duration timeout, const CancellationToken& stop) {
  const MutexLock lock(mutex_);
  if (!should_reload_) reload_requested_.Wait(mutex_, stop, Now() + timeout);
  return std::exchange(should_reload_, false);
}

Result<Config> Configuration::Parse(const std::string& text) const {
  ASSIGN_OR_RETURN(Config config, ParseConfig(path_, text));
  if (config.cluster == cluster_) return config;
  return NeedsRestart(Cat(Printable(path_), ": the cluster"));
}

void Configuration::Apply(const Result<std::string>& text, const TenantUpdater& update_tenants) {
  const Result<Config> config = text.and_then([&](const std::string& read) -> Result<Config> {
    ASSIGN_OR_RETURN(Config parsed, Parse(read));
    const Status updated = update_tenants(parsed.tenants);
    if (!updated) return Reword(updated.error(), Printable(path_), ": ", updated.error().message);
    return parsed;
  });
  if (config) {
    Log(Level::kInfo, "config_applied",
        Cat(Quote(path_), " declares ", Count(config->datasets.size(), "dataset")),
        {{"path", path_}, {"datasets", config->datasets.size()}});
    reconciler_.Apply(*config);
  } else {
    LogFailure("config_refused", "the previous configuration stays in effect: ", config.error(),
               {{"path", path_}});
  }
  const MutexLock lock(mutex_);
  error_ = config ? std::nullopt : std::optional(config.error());
}

}  // namespace resident::server
