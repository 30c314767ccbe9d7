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

// A process's connections to one run of one server: the lifeline of its leases, and one gRPC
// channel for each concurrent call. Thread-safe.
class Session {
 public:
  // Returns this process's existing session with the server at `socket`, or opens one.
  static Result<std::shared_ptr<Session>> Get(const SocketPath& socket);

  // Returns whether this process has ever had a session at `socket`.
  static bool IsKnown(const SocketPath& socket);

  // False once the server has disconnected, and in a forked child.
  bool alive() const;

  const SocketPath& socket() const { return socket_; }
  const std::string& lifeline() const { return greeting_.lifeline; }
  bool is_self_started() const { return greeting_.self_started; }

  // The lifeline's descriptor, which can be polled for a hang-up.
  int descriptor() const { return handles_.get(); }

  // Set once the server is known to have no GPU, which cannot change while it runs.
  std::atomic<bool> is_host_only = false;

  Status Stream(std::string_view method, std::string_view request, Deadline deadline,
                const OnMessage& on_message);

  // Makes a unary call with a serialized request, and returns the serialized response.
  Result<std::string> Call(std::string_view method, std::string_view request, Deadline deadline);

  struct Reply {
    std::string message;  // The serialized response.
    // Empty unless the server passed a descriptor. It is -1 if this process could not accept it.
    std::optional<ProcessFd> descriptor;
  };

  // Tries the fast path over the handle socket, and falls back to the gRPC call. A descriptor in
  // the reply is the first segment's, and that segment's ticket is then used up.
  Result<Reply> Acquire(const resident_v1_AcquireRequest* request, Deadline deadline);

  Result<Reply> Redeem(std::string_view ticket, Deadline deadline);

  Status HandBack(std::string_view receipt, std::span<const ProcessFd> segments);

  // Ends the lease that an Acquire took or may still take. With `wait`, the lease has ended when
  // this returns, unless the server is unresponsive or gone.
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
  void SendOrQueue(std::string packet);
  void SendQueued();

  const SocketPath socket_;
  const ProcessFd handles_;
  const Greeting greeting_;
  std::mutex hand_back_mutex_;  // The server takes one lease's segments at a time.
  std::timed_mutex exchange_mutex_;
  uint64_t exchanges_ = 0;
  std::vector<std::unique_ptr<Channel>> idle_;  // Guarded by LockProcess.
  // Abandon packets that could not be sent, and go with the next exchange. Guarded by LockProcess.
  std::vector<std::string> unsent_;
};

}  // namespace resident::client
