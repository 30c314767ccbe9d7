#include "client/reconnect_thread.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "client/self_start.h"

namespace resident::client {
namespace {

using std::chrono_literals::operator""ms;

// The pauses are short because a restarted server waits only a second for its readers.
constexpr auto kFirstPause = 2ms;
constexpr auto kLongestPause = 100ms;

constexpr auto kPauseAfterRefusal = 500ms;
constexpr std::chrono::seconds kPauseAfterFailedStart{10};

// Each process has one instance, which is never destroyed.
class ReconnectThread {
 public:
  // Returns this process's instance, and starts it if necessary. Requires LockProcess.
  static Result<ReconnectThread*> Get() {
    static ReconnectThread* current = nullptr;
    if (current && current->epoll_.get() >= 0) return current;
    auto instance = std::make_unique<ReconnectThread>();
    instance->epoll_ = ProcessFd(Fd(epoll_create1(EPOLL_CLOEXEC)));
    if (instance->epoll_.get() < 0) return SystemFailure("epoll_create1");
    RETURN_IF_ERROR(StartThread([started = instance.get()] { started->Run(); }));
    return current = instance.release();
  }

  // Requires LockProcess.
  Status Add(const std::shared_ptr<Lease>& lease, const std::string& server_program) {
    const std::shared_ptr<Session> session = lease->session();
    RETURN_IF_ERROR(Watch(*session));
    Server& server = servers_[session->socket().grpc];
    server.program = server_program;
    // Ended leases are dropped whenever the vector would otherwise grow.
    if (server.leases.size() == server.leases.capacity()) {
      std::erase_if(server.leases, [](const auto& entry) { return entry.expired(); });
      server.leases.reserve(2 * server.leases.size());
    }
    server.leases.push_back(lease);
    return {};
  }

 private:
  struct Server {
    std::string program;
    std::vector<std::weak_ptr<Lease>> leases;
  };

  // Watches for one hang-up, which may already have happened. Closing the session ends the watch.
  Status Watch(const Session& session) const {
    epoll_event event{.events = EPOLLONESHOT};
    for (const int operation : {EPOLL_CTL_MOD, EPOLL_CTL_ADD}) {
      if (epoll_ctl(epoll_.get(), operation, session.descriptor(), &event) == 0) return {};
    }
    return SystemFailure("epoll_ctl");
  }

  void Run() {
    auto pause = kFirstPause;
    for (int timeout = -1;;) {
      epoll_event event{};
      // epoll_wait fails only if the program has closed the library's descriptor.
      if (epoll_wait(epoll_.get(), &event, 1, timeout) < 0 && errno != EINTR) return;
      const Status status = HandBackAll();
      pause = status ? kFirstPause : std::min(2 * pause, kLongestPause);
      const bool is_down = !status && status.error().Is(kServerUnavailable);
      timeout = status ? -1 : static_cast<int>((is_down ? pause : kPauseAfterRefusal).count());
    }
  }

  Status HandBackAll() try {
    auto lock = LockProcess();
    const std::map<std::string, Server> servers = servers_;
    lock.unlock();
    Status all;
    for (const auto& [path, server] : servers) {
      if (Status status = HandBackTo(server); !status) all = std::move(status);
    }
    return all;
  } catch (const std::exception&) {
    return Failure(Error());
  }

  // Holds each lease only while handing it back, so that a release takes effect at once.
  Status HandBackTo(const Server& server) {
    std::shared_ptr<Session> next;
    Status all;
    for (const std::weak_ptr<Lease>& entry : server.leases) {
      const std::shared_ptr<Session> last = SessionOf(entry);
      if (!last || last == next || last->alive()) continue;
      if (!next) {
        ASSIGN_OR_RETURN(next, Reconnect(*last, server.program));
        RETURN_IF_ERROR(Watch(*next));
      }
      const std::shared_ptr<Lease> lease = entry.lock();
      if (Status status = lease ? lease->HandBack(next) : Status(); !status)
        all = std::move(status);
    }
    return all;
  }

  static std::shared_ptr<Session> SessionOf(const std::weak_ptr<Lease>& entry) {
    const std::shared_ptr<Lease> lease = entry.lock();
    return lease ? lease->session() : nullptr;
  }

  // Connects, and restarts a self-started server that died. A server that was told to stop has
  // removed its socket, and is not restarted.
  Result<std::shared_ptr<Session>> Reconnect(const Session& last, const std::string& program) {
    const SocketPath& socket = last.socket();
    Result<std::shared_ptr<Session>> session = Session::Get(socket);
    if (session || !session.error().Is(kServerUnavailable) || !last.is_self_started() ||
        DeadlineIn({}) < next_start_ || access(socket.handles().c_str(), F_OK) != 0) {
      return session;
    }
    session = StartServer(socket, program);
    if (!session) next_start_ = DeadlineIn(kPauseAfterFailedStart);
    return session;
  }

  ProcessFd epoll_;
  std::map<std::string, Server> servers_;  // Keyed by socket path. Guarded by LockProcess.
  Deadline next_start_;
};

}  // namespace

Status HandBackAfterRestarts(const std::shared_ptr<Lease>& lease,
                             const std::string& server_program) {
  const auto lock = LockProcess();
  ASSIGN_OR_RETURN(ReconnectThread* const instance, ReconnectThread::Get());
  return instance->Add(lease, server_program);
}

}  // namespace resident::client
