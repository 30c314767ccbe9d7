#include "server/kubernetes/watcher.h"

#include <random>
#include <ranges>

#include "server/telemetry/log.h"

namespace resident::server::kubernetes {
namespace {

// A watch is begun again after one to two of these. That also finds a connection that has died.
constexpr std::chrono::seconds kWatchTime{60};
constexpr Duration kFirstRetry = std::chrono::milliseconds(500);
constexpr Duration kLongestRetry = std::chrono::seconds(10);

// The API server no longer has the changes since the watch's position.
constexpr Reason kExpired{Code::kAborted, "EXPIRED"};

// From one to two times `time`, so that many nodes do not all call at once.
Duration WithJitter(Duration time) {
  std::random_device random;
  return time + Duration(std::uniform_int_distribution<Duration::rep>(0, time.count())(random));
}

uint64_t ResourceVersionOf(const Json& object) {
  return std::stoull(object.at("metadata").at("resourceVersion").get<std::string>());
}

}  // namespace

Result<uint64_t> ListObjects(ApiClient& api, const std::string& url,
                             const std::function<void(const Json&)>& visit) try {
  for (std::string next;;) {
    ASSIGN_OR_RETURN(const Json page, api.Get(Cat(url, "&limit=500&continue=", next)));
    for (const Json& object : page.at("items")) visit(object);
    next = page.at("metadata").value("continue", "");
    if (next.empty()) return ResourceVersionOf(page);
  }
} catch (const std::exception& exception) {
  return Fail(kServerUnavailable,
              "cannot read the Kubernetes API server's reply: ", exception.what());
}

Watcher::Watcher(ApiClient& api, Collection collection, Parser parse,
                 std::function<void()> on_change)
    : api_(api),
      collection_(std::move(collection)),
      parse_(std::move(parse)),
      on_change_(std::move(on_change)),
      thread_([this] { Run(); }) {}

Status Watcher::CheckConnected() const {
  const MutexLock lock(mutex_);
  return connected_.value_or(
      Fail(kServerUnavailable, "the Kubernetes API server has not answered yet."));
}

void Watcher::AwaitFirstTry(Time deadline) const {
  const MutexLock lock(mutex_);
  while (!connected_ && tried_.Wait(mutex_, {}, deadline)) continue;
}

void Watcher::Remember(const Json& object) {
  Object parsed = Parse(object);
  {
    const MutexLock lock(mutex_);
    if (parsed.resource_version <= position_) return;
    Keep(std::move(parsed));
  }
  on_change_();
}

std::optional<Object> Watcher::FindObject(const std::string& key) const {
  const MutexLock lock(mutex_);
  const auto found = objects_.find(key);
  if (found == objects_.end() || !found->second.parsed) return std::nullopt;
  return found->second;
}

std::vector<Object> Watcher::AllObjects() const {
  const MutexLock lock(mutex_);
  return objects_ | std::views::values |
         std::views::filter([](const Object& object) { return object.parsed != nullptr; }) |
         std::ranges::to<std::vector>();
}

// It lists again after any failure, since that also shows that the API server is back.
void Watcher::Run() {
  const CancellationToken closing = api_.closing().token();
  for (Duration pause = kFirstRetry;; pause = std::min(2 * pause, kLongestRetry)) {
    Status status = List();
    if (status) SetConnected(status);
    for (const Time listed = Now(); status;) {
      const Time begun = Now();
      status = Watch();
      if (Now() > listed + kLongestRetry) pause = kFirstRetry;
      if (status) SleepFor(begun + kFirstRetry - Now(), closing);
    }
    if (closing.stop_requested()) return;
    if (!status.error().Is(kExpired)) SetConnected(status);
    if (!SleepFor(WithJitter(pause), closing)) return;
  }
}

Status Watcher::List() {
  std::map<std::string, Object> listed;
  const auto add = [&](const Json& json) {
    const Object object = Parse(json);
    listed[object.key] = object;
  };
  ASSIGN_OR_RETURN(const uint64_t position, ListObjects(api_, UrlWith(""), add));
  {
    const MutexLock lock(mutex_);
    for (auto& [key, old] : objects_) {
      const auto same = listed.find(key);
      const bool is_unchanged =
          same != listed.end() && same->second.resource_version == old.resource_version;
      if (is_unchanged) same->second = std::move(old);
    }
    objects_.swap(listed);
    position_ = position;
  }
  is_synced_ = true;
  on_change_();
  return {};
}

Status Watcher::Watch() try {
  const Duration time = WithJitter(kWatchTime);
  std::string query =
      Cat("&watch=1&allowWatchBookmarks=true&timeoutSeconds=", time / std::chrono::seconds(1));
  {
    const MutexLock lock(mutex_);
    query += Cat("&resourceVersion=", position_);
  }
  return api_.Watch(UrlWith(query), time + std::chrono::seconds(10),
                    std::bind_front(&Watcher::Apply, this));
} catch (const std::exception& exception) {
  return Fail(kServerUnavailable,
              "cannot read the Kubernetes API server's event: ", exception.what());
}

Status Watcher::Apply(const Json& event) {
  const std::string type = event.at("type");
  const Json& json = event.at("object");
  if (type == "ERROR") {
    return Fail(json.value("code", 0) == 410 ? kExpired : kServerUnavailable,
                "the Kubernetes API server ended a watch: ", Printable(json.value("message", "")));
  }
  if (type == "BOOKMARK") {
    const MutexLock lock(mutex_);
    position_ = ResourceVersionOf(json);
    return {};
  }
  Object object = Parse(json);
  {
    const MutexLock lock(mutex_);
    position_ = object.resource_version;
    if (type != "DELETED") {
      Keep(std::move(object));
    } else if (objects_[object.key].resource_version <= position_) {
      objects_.erase(object.key);
    }
  }
  on_change_();
  return {};
}

// An object that cannot be read counts as absent, so that it does not keep the others from working.
Object Watcher::Parse(const Json& object) const {
  const Json& metadata = object.at("metadata");
  Object parsed{metadata.at("name"), ResourceVersionOf(object), Now()};
  if (collection_.spans_namespaces)
    parsed.key = Cat(metadata.value("namespace", ""), "/", parsed.key);
  try {
    parsed.parsed = parse_(object);
  } catch (const Json::exception& exception) {
    LogFailure("kubernetes_failed",
               Cat("cannot read ", Quote(parsed.key), " in ", collection_.path, ": "),
               Fail(kInvalidArgument, exception.what()).error());
  }
  return parsed;
}

void Watcher::Keep(Object object) {
  Object& kept = objects_[object.key];
  if (kept.resource_version < object.resource_version) kept = std::move(object);
}

void Watcher::SetConnected(const Status& status) {
  std::optional<Status> before;
  {
    const MutexLock lock(mutex_);
    before = std::exchange(connected_, status);
    tried_.NotifyAll();
  }
  if (before && before->has_value() == status.has_value()) return;
  on_change_();
  if (!status)
    return LogFailure("kubernetes_failed", Cat("cannot watch ", collection_.path, ": "),
                      status.error());
  if (before)
    Log(Level::kInfo, "kubernetes_connected", Cat("watching ", collection_.path, " again"));
}

std::string Watcher::UrlWith(const std::string& query) const {
  return Cat(collection_.path, "?", collection_.selector, query);
}

}  // namespace resident::server::kubernetes
