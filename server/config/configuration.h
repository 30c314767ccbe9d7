#pragma once

#include <optional>
#include <string>
#include <thread>

#include "server/config/reconciler.h"

namespace resident::server {

// A configuration file's text and meaning. An empty path means no file, which declares nothing.
struct ConfigFile {
  static Result<ConfigFile> Read(const std::string& path);

  std::string path;
  std::string text;
  Config config;
};

// The refusal of an edit of `what`.
Failure NeedsRestart(std::string_view what);

// Applies the configuration file, and its edits. Thread-safe.
class Configuration {
 public:
  struct State : Reconciler::Progress {
    std::string path;
    std::optional<Error> error;  // Why the file's current contents were refused.
  };

  // `service` must outlive the Configuration.
  Configuration(TenantService& service, const ConfigFile& file);

  // Adds and removes tenants to match the list. If it fails, the tenants are as they were.
  using TenantUpdater = std::function<Status(const std::vector<TenantDeclaration>&)>;

  // Applies the file again whenever it changes, for as long as the result lives.
  [[nodiscard]] std::jthread WatchFile(TenantUpdater update_tenants);

  // Applies the file again in the background, whether or not it has changed.
  void Reload();

  State state() const;
  bool AwaitReady(const CancellationToken& stop) const { return reconciler_.AwaitReady(stop); }

 private:
  bool AwaitReload(Duration timeout, const CancellationToken& stop);
  Result<Config> Parse(const std::string& text) const;
  void Apply(const Result<std::string>& text, const TenantUpdater& update_tenants);

  const std::string path_;
  const std::string first_text_;
  const std::optional<ClusterDeclaration> cluster_;
  Reconciler reconciler_;
  mutable Mutex mutex_;
  CondVar reload_requested_;
  bool should_reload_ GUARDED_BY(mutex_) = false;
  std::optional<Error> error_ GUARDED_BY(mutex_);
};

}  // namespace resident::server
