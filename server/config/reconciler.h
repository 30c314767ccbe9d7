#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/base/thread_group.h"
#include "server/config/config_file.h"
#include "server/service/tenant_service.h"

namespace resident::server {

// Makes the operator's datasets match the declared ones, in the background, and tries again
// whatever fails. Each dataset that has work to do has its own thread, so a bad or slow one delays
// no other. Thread-safe.
class Reconciler {
 public:
  // Told of a name's outcome: its new version, null once it is removed, or a new error.
  using Listener = std::function<void(const std::string& name, const Result<DatasetPtr>& outcome)>;

  // A dataset that is not yet as it is declared.
  struct Pending {
    std::string name;
    bool lazy;
    bool delays_readiness;
    std::optional<Error> error;  // Why the last try failed.
  };

  struct Progress {
    std::vector<Pending> pending;
    bool ready = true;  // As in GetStatusResponse.
  };

  // Before it returns, it removes the stored names that an earlier file declared and that `config`
  // does not, or declares with another source. `service` must outlive it.
  Reconciler(TenantService& service, const Config& config, Listener listener,
             Duration first_pause = std::chrono::seconds(1));
  ~Reconciler() { closing_.Cancel(); }

  // It also opens the sources of unchanged declarations again, since their files may have changed.
  void Apply(const Config& config);

  Progress progress() const;

  // Returns false if `token` is cancelled first.
  bool AwaitReady(const CancellationToken& token) const;

 private:
  // A dataset is first registered lazily, so that its readers find the name and wait for the load.
  enum class Step { kRemove, kRegisterName, kLoad, kDone };

  struct Entry {
    bool DelaysReadiness() const;

    std::optional<Declaration> wanted;  // Nothing if the name is to be removed.
    Step next = Step::kDone;
    uint64_t generation = 0;  // Counts the times that a file has been applied to it.
    bool fulfilled = false;   // It has at some time been as it is now declared.
    bool serving = false;     // It is preloaded, if only by an earlier declaration.
    bool has_thread = false;
    std::optional<Error> error;
    Duration pause{};
    Time due;
    CancellationSource cancellation;  // Cancelled when `wanted` changes.
  };

  bool IsReady() const REQUIRES(mutex_);
  bool IsRemovalDue() const REQUIRES(mutex_);
  void SetWanted(const std::string& name, const std::optional<Declaration>& wanted,
                 std::vector<CancellationSource>& outdated) REQUIRES(mutex_);
  void Reconcile(const std::string& name);
  Result<DatasetPtr> TakeStep(const std::string& name, const Entry& entry);
  bool Record(const std::string& name, Entry& entry, const Status& status) REQUIRES(mutex_);

  TenantService& service_;
  const Listener listener_;
  const Duration first_pause_;
  CancellationSource closing_;

  mutable Mutex mutex_;
  CondVar applied_;
  mutable CondVar progressed_;
  std::map<std::string, Entry> entries_ GUARDED_BY(mutex_);
  ThreadGroup threads_;
};

}  // namespace resident::server
