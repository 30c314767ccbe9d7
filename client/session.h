#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/arena.h"
#include "client/channel.h"
#include "client/process.h"
#include "common/socket_path.h"

namespace resident::client {

// A process's connections to one run of one server: the lifeline of its leases, and as many gRPC
// channels as it makes calls at once. Thread-safe.
class Session {
 public:
  // The session that this process already has with that server, or a new one.
  static Result<std::shared_ptr<Session>> Get(const SocketPath& socket);

  // Whether it has ever had one there.
  static bool IsKnown(const SocketPath& socket);

  // False once the server has gone, and in a forked child.
  bool alive() const;

  const SocketPath& socket() const { return socket_; }
  const std::string& lifeline() const { return greeting_.lifeline; }
  bool is_self_started() const { return greeting_.self_started; }

  // The lifeline's, to watch for its hang-up.
  int descriptor() const { return handles_.get(); }

  // Set once the server is known to have no GPU, which holds for as long as it runs.
  std::atomic<bool> is_host_only = false;

  Status Stream(std::string_view method, std::string_view request, Deadline deadline,
                const OnMessage& on_message);

  // A unary call, from serialized request to serialized response.
  Result<std::string> Call(std::string_view method, std::string_view request, Deadline deadline);

  struct Reply {
    std::string message;  // Serialized.
    // None unless the server passed one, and -1 if this process had no room for it.
    std::optional<ProcessFd> descriptor;
  };

  // Takes the handle socket's shortcut, and makes the call if that will not do. A descriptor is the
  // first segment's, whose ticket is then spent.
  Result<Reply> Acquire(const resident_v1_AcquireRequest* request, Deadline deadline);

  Result<Reply> Redeem(std::string_view ticket, Deadline deadline);

  Status HandBack(std::string_view receipt, std::span<const ProcessFd> segments);

  // Ends the lease that an Acquire took or may yet take. With `wait` it has ended on return, unless
  // the server is stuck or gone.
  void Abandon(std::string_view request_id, bool wait) noexcept;

 private:
  struct Greeting {
    std::string lifeline;
    bool self_started;
  };

  Session(SocketPath socket, ProcessFd handles, Greeting greeting)
      : socket_(std::move(socket)), handles_(std::move(handles)), greeting_(std::move(greeting)) {}

  static Result<Greeting> Greet(int handles, const SocketPath& socket);
  static Result<std::shared_ptr<Session>> Open(const SocketPath& socket);
  Result<std::unique_ptr<Channel>> TakeChannel(Deadline deadline);
  Result<Reply> Exchange(Arena& arena, resident_v1_HandleRequest* request, Deadline deadline,
                         int passed = -1);
  void SendOrKeep(std::string packet);
  void SendUnsent();

  const SocketPath socket_;
  const ProcessFd handles_;
  const Greeting greeting_;
  std::timed_mutex exchange_mutex_;
  uint64_t exchanges_ = 0;
  std::vector<std::unique_ptr<Channel>> idle_;  // Under LockProcess.
  std::vector<std::string> unsent_;  // Ends of leases, which go with the next exchange. Likewise.
};

}  // namespace resident::client
