#include "client/keeper.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <map>

#include "client/self_start.h"

namespace resident::client {
namespace {

using std::chrono_literals::operator""ms;

// A server waits a second for its readers.
constexpr auto kFirstPause = 2ms;
constexpr auto kLongestPause = 100ms;

constexpr auto kPauseAfterRefusal = 500ms;
constexpr std::chrono::seconds kPauseAfterFailedStart{10};

// Each process has its own, which is never destroyed.
class Keeper {
 public:
  // Under LockProcess.
  static Result<Keeper*> Get() {
    static Keeper* current = nullptr;
    if (current && current->epoll_.get() >= 0) return current;
    auto keeper = std::make_unique<Keeper>();
    keeper->epoll_ = ProcessFd(Fd(epoll_create1(EPOLL_CLOEXEC)));
    if (keeper->epoll_.get() < 0) return SystemFailure("epoll_create1");
    RETURN_IF_ERROR(keeper->Start());
    return current = keeper.release();
  }

  // Under LockProcess.
  Status Add(const std::shared_ptr<Lease>& lease, const std::string& server_program) {
    const std::shared_ptr<Session> session = lease->session();
    RETURN_IF_ERROR(Watch(*session));
    Server& server = servers_[session->socket().grpc];
    server.program = server_program;
    // Those that have ended are dropped whenever the list would have to grow.
    if (server.leases.size() == server.leases.capacity()) {
      std::erase_if(server.leases, [](const auto& kept) { return kept.expired(); });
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

  // The thread takes none of the program's signals.
  Status Start() {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const auto run = [](void* keeper) -> void* {
      static_cast<Keeper*>(keeper)->Run();
      return nullptr;
    };
    const int error = pthread_create(&thread, nullptr, run, this);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    errno = error;
    if (error) return SystemFailure("starting a thread");
    pthread_setname_np(thread, "resident");
    pthread_detach(thread);
    return {};
  }

  // For one hang-up, which may already have come. Closing the session ends the watch.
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
      // It fails only if the program has closed a descriptor that is not its own.
      if (epoll_wait(epoll_.get(), &event, 1, timeout) < 0 && errno != EINTR) return;
      const Status returned = ReturnAll();
      pause = returned ? kFirstPause : std::min(2 * pause, kLongestPause);
      const bool is_down = !returned && returned.error().Is(kServerUnavailable);
      timeout = returned ? -1 : static_cast<int>((is_down ? pause : kPauseAfterRefusal).count());
    }
  }

  Status ReturnAll() try {
    auto lock = LockProcess();
    const std::map<std::string, Server> servers = servers_;
    lock.unlock();
    Status all;
    for (const auto& [path, server] : servers) {
      if (Status returned = ReturnTo(server); !returned) all = std::move(returned);
    }
    return all;
  } catch (const std::exception&) {
    return Failure(Error());
  }

  // It holds a lease only while it hands that back, so that a release takes effect at once.
  Status ReturnTo(const Server& server) {
    std::shared_ptr<Session> next;
    Status all;
    for (const std::weak_ptr<Lease>& kept : server.leases) {
      const std::shared_ptr<Session> last = SessionOf(kept);
      if (!last || last == next || last->alive()) continue;
      if (!next) {
        ASSIGN_OR_RETURN(next, Reconnect(*last, server.program));
        RETURN_IF_ERROR(Watch(*next));
      }
      const std::shared_ptr<Lease> lease = kept.lock();
      if (Status returned = lease ? lease->HandBack(next) : Status(); !returned)
        all = std::move(returned);
    }
    return all;
  }

  static std::shared_ptr<Session> SessionOf(const std::weak_ptr<Lease>& kept) {
    const std::shared_ptr<Lease> lease = kept.lock();
    return lease ? lease->session() : nullptr;
  }

  // A server that was told to stop removes its socket, and stays stopped.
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
  std::map<std::string, Server> servers_;  // By socket. Under LockProcess.
  Deadline next_start_;
};

}  // namespace

Status Keep(const std::shared_ptr<Lease>& lease, const std::string& server_program) {
  const auto lock = LockProcess();
  ASSIGN_OR_RETURN(Keeper* const keeper, Keeper::Get());
  return keeper->Add(lease, server_program);
}

}  // namespace resident::client
