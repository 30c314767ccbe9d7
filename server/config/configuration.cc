#include "server/config/configuration.h"

#include <utility>

#include "common/socket_path.h"
#include "server/telemetry/log.h"

namespace resident::server {
namespace {

// The file is polled, because inotify sees neither a link that is swapped further up its path nor
// a change on NFS, and a busy node runs out of inotify instances.
constexpr std::chrono::seconds kPollInterval{1};

// A change counts once it has lasted this long, so that a file is not taken half written.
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
      tenants_(file.config.tenants),
      cluster_(file.config.cluster),
      reconciler_(service, file.config, LogOutcome) {
  if (path_.empty()) return;
  watcher_ =
      std::jthread([this, text = file.text](const std::stop_token& stop) { Watch(stop, text); });
}

void Configuration::Reload() {
  const std::scoped_lock lock(mutex_);
  reload_ = true;
  asked_.notify_all();
}

Configuration::Standing Configuration::standing() const {
  const std::scoped_lock lock(mutex_);
  return {reconciler_.progress(), path_, error_};
}

void Configuration::Watch(const std::stop_token& stop, Result<std::string> applied) {
  const auto asked_within = [&](Duration time) {
    std::unique_lock lock(mutex_);
    return asked_.wait_for(lock, stop, time, [this] { return std::exchange(reload_, false); });
  };
  for (Result<std::string> seen = applied;;) {
    const bool asked = asked_within(Same(seen, applied) ? kPollInterval : kSettleTime);
    if (stop.stop_requested()) return;
    const Result<std::string> before = std::exchange(seen, ReadConfig(path_));
    if (!asked && (Same(seen, applied) || !Same(seen, before))) continue;
    Apply(applied = seen);
  }
}

Result<Config> Configuration::Parse(const std::string& text) const {
  ASSIGN_OR_RETURN(Config config, ParseConfig(path_, text));
  if (config.tenants == tenants_ && config.cluster == cluster_) return config;
  return Fail(kInvalidArgument, Printable(path_),
              config.tenants == tenants_ ? ": the cluster has" : ": the tenants have",
              " changed, which takes effect only at a start. Restart the server: its readers will "
              "carry on.");
}

void Configuration::Apply(const Result<std::string>& text) {
  const Result<Config> config =
      text.and_then([this](const std::string& read) { return Parse(read); });
  if (config) {
    Log(Level::kInfo, "config_applied",
        Cat(Quote(path_), " declares ", Count(config->datasets.size(), "dataset")),
        {{"path", path_}, {"datasets", config->datasets.size()}});
  } else {
    LogFailure("config_refused", "the earlier configuration stays: ", config.error(),
               {{"path", path_}});
  }
  const std::scoped_lock lock(mutex_);
  error_ = config ? std::nullopt : std::optional(config.error());
  if (config) reconciler_.Apply(*config);
}

}  // namespace resident::server
