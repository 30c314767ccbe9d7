#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "server/kubernetes/api_client.h"

namespace resident::server::kubernetes {

// One object of a collection, as a watch saw it last.
struct Object {
  std::string key;  // Its name, after its namespace and a slash if the collection spans them.
  uint64_t resource_version = 0;
  Time changed;  // When this process saw that version.
  std::shared_ptr<const void> parsed;
};

// Keeps a copy of a collection current: lists it, watches it, and starts again after a failure. The
// copy stays as it is while the API server does not answer. Informer gives it a type. Thread-safe.
class Watcher {
 public:
  struct Collection {
    std::string path;
    std::string selector;  // Such as "labelSelector=a%3Db".
    bool spans_namespaces = false;
  };
  using Parser = std::function<std::shared_ptr<const void>(const Json& object)>;

  // `on_change` must not block. The watcher ends when `api` is closing, and closes `api` when it is
  // destroyed.
  Watcher(ApiClient& api, Collection collection, Parser parse, std::function<void()> on_change);
  ~Watcher() { api_.closing().Cancel(); }

  // Whether the collection has been listed at least once.
  bool is_synced() const { return is_synced_; }

  // Fails, with the cause, while the copy is not being kept current.
  Status CheckConnected() const;

  // Waits until the first list has succeeded or failed, or until `deadline`.
  void AwaitFirstTry(Time deadline) const;

  // Takes an object that a call has returned, unless the watch has got that far already. So a
  // writer sees its own write.
  void Remember(const Json& object);

 protected:
  std::optional<Object> FindObject(const std::string& key) const;
  std::vector<Object> AllObjects() const;

 private:
  void Run();
  Status List();
  Status Watch();
  Status Apply(const Json& event);
  Object Parse(const Json& object) const;
  void Keep(Object object) REQUIRES(mutex_);
  void SetConnected(const Status& status);
  std::string UrlWith(const std::string& query) const;

  ApiClient& api_;
  const Collection collection_;
  const Parser parse_;
  const std::function<void()> on_change_;
  std::atomic<bool> is_synced_ = false;

  mutable Mutex mutex_;
  mutable CondVar tried_;
  std::map<std::string, Object> objects_ GUARDED_BY(mutex_);
  uint64_t position_ GUARDED_BY(mutex_) = 0;  // The resource version that the watch has reached.
  std::optional<Status> connected_ GUARDED_BY(mutex_);
  std::jthread thread_;
};

// A Watcher whose objects are of the type T, which has a function `static T Parse(const Json&)`.
template <typename T>
class Informer : public Watcher {
 public:
  // It is null for an object that does not exist.
  struct Entry : std::shared_ptr<const T> {
    std::string key;
    std::string resource_version;
    Time changed;
  };

  Informer(ApiClient& api, Collection collection, std::function<void()> on_change)
      : Watcher(
            api, std::move(collection),
            [](const Json& object) { return std::make_shared<const T>(T::Parse(object)); },
            std::move(on_change)) {}

  Entry Find(const std::string& key) const {
    return FindObject(key).transform(Typed).value_or(Entry());
  }

  // They are in the order of their keys.
  std::vector<Entry> All() const {
    std::vector<Entry> entries;
    for (const Object& object : AllObjects()) entries.push_back(Typed(object));
    return entries;
  }

 private:
  static Entry Typed(const Object& object) {
    return {std::static_pointer_cast<const T>(object.parsed), object.key,
            Cat(object.resource_version), object.changed};
  }
};

// Calls `visit` for each object of a collection, a page at a time. `url` has a query. Returns the
// list's resource version.
Result<uint64_t> ListObjects(ApiClient& api, const std::string& url,
                             const std::function<void(const Json&)>& visit);

}  // namespace resident::server::kubernetes
