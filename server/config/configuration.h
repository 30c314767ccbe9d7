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

// Applies the configuration file, and applies it again whenever it changes. Thread-safe.
class Configuration {
 public:
  struct State : Reconciler::Progress {
    std::string path;
    std::optional<Error> error;  // Why the file's current contents were refused.
  };

  // `service` must outlive the Configuration.
  Configuration(TenantService& service, const ConfigFile& file);

  // Applies the file again in the background, whether or not it has changed.
  void Reload();

  State state() const;
  bool AwaitReady(const CancellationToken& stop) const { return reconciler_.AwaitReady(stop); }

 private:
  void Watch(const CancellationToken& stop, Result<std::string> applied);
  bool AwaitReload(Duration timeout, const CancellationToken& stop);
  Result<Config> Parse(const std::string& text) const;
  void Apply(const Result<std::string>& text);

  const std::string path_;
  const std::vector<TenantDeclaration> tenants_;
  const std::optional<ClusterDeclaration> cluster_;
  Reconciler reconciler_;
  mutable Mutex mutex_;
  CondVar reload_requested_;
  bool should_reload_ GUARDED_BY(mutex_) = false;
  std::optional<Error> error_ GUARDED_BY(mutex_);
  std::jthread watcher_;
};

}  // namespace resident::server
