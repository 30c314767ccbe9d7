#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "server/config/reconciler.h"

namespace resident::server {

// A configuration file as it was read. Without a path there is none, and nothing is declared.
struct ConfigFile {
  static Result<ConfigFile> Read(const std::string& path);

  std::string path;
  std::string text;
  Config config;
};

// Keeps the server in line with its configuration file, as that changes. Thread-safe.
class Configuration {
 public:
  struct Standing : Reconciler::Progress {
    std::string path;
    std::optional<Error> error;  // Why the file as it is now is not in effect.
  };

  // `catalog` must outlive it.
  Configuration(TenantService& service, const ConfigFile& file);

  // Applies the file again shortly, whether or not it has changed.
  void Reload();

  Standing standing() const;
  bool AwaitReady(const std::stop_token& stop) const { return reconciler_.AwaitReady(stop); }

 private:
  void Watch(const std::stop_token& stop, Result<std::string> applied);
  Result<Config> Parse(const std::string& text) const;
  void Apply(const Result<std::string>& text);

  const std::string path_;
  const std::vector<TenantDeclaration> tenants_;
  const std::optional<ClusterDeclaration> cluster_;
  Reconciler reconciler_;
  mutable std::mutex mutex_;
  std::condition_variable_any asked_;
  bool reload_ = false;
  std::optional<Error> error_;
  std::jthread watcher_;
};

}  // namespace resident::server
