#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "remote/protocol/monitor.h"
#include "remote/protocol/transport.h"
#include "remote/protocol/wire.h"

namespace resident::remote {

// Sends and receives frames on a thread of its own, so that a sender does not wait for the network
// and frames that follow each other quickly go out together. Thread-safe. Once started, it and its
// receiver must never be destroyed.
class Link {
 public:
  // The link's thread calls these. They must not wait for the other end. Returning false ends the
  // link.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual bool OnFrame(const Frame& frame) = 0;
    virtual bool OnSecond() = 0;
    virtual void OnEnd() = 0;
  };

  // kNow writes on the caller's thread if it can, which is sooner but costs the caller more.
  enum class When { kSoon, kNow };

  Link(std::unique_ptr<Transport> transport, Receiver& receiver);

  // Returns false if the system has no thread or descriptor for the link.
  bool Start();

  // Never waits. After the link has ended, it drops the frame. `rest` is appended to the payload.
  void Send(auto kind, uint64_t request, Bytes payload, When when, Bytes rest = {}) {
    const auto size = static_cast<uint32_t>(payload.size() + rest.size());
    Send(Header{size, std::to_underlying(kind), request}, payload, rest, when);
  }

  // Waits until at most `size` bytes are unsent, or the link has ended.
  void AwaitUnsent(size_t size);

  // Ends the link soon, and drops what is unsent.
  void Close();

  // For a forked child, which must not keep its parent's connection open.
  void CloseInChild() const;

 private:
  void Send(const Header& header, Bytes payload, Bytes rest, When when);
  void Run();
  std::optional<size_t> Receive();
  bool Flush();
  void Wake();

  Receiver& receiver_;
  FrameBuffer received_;
  Fd wake_;
  std::atomic<int> socket_;
  std::atomic<bool> is_asleep_ = false;
  std::atomic<bool> is_closed_ = false;
  std::atomic<size_t> unsent_ = 0;

  // This mutex comes before `monitor_`.
  std::mutex transport_mutex_;
  std::unique_ptr<Transport> transport_;
  std::string sending_;
  size_t sent_ = 0;

  Monitor monitor_;
  std::string queued_;
};

}  // namespace resident::remote
