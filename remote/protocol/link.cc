#include "remote/protocol/link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>

#include "shim/threads.h"

namespace resident::remote {

Link::Link(std::unique_ptr<Transport> transport, Receiver& receiver)
    : receiver_(receiver),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      socket_(transport->socket()),
      transport_(std::move(transport)) {}

bool Link::Start() {
  return wake_ && shim::StartDetachedThread([this] { Run(); });
}

void Link::Send(const Header& header, Bytes payload, Bytes rest, When when) {
  if (const Monitor::Lock lock = monitor_.Enter(); !is_closed_) {
    Put(queued_, header);
    queued_.append(payload).append(rest);
    unsent_ += sizeof header + header.size;
  }
  if (when == When::kNow) {
    const std::unique_lock lock(transport_mutex_, std::try_to_lock);
    if (lock && transport_) Flush();
  }
  if (unsent_ > 0) Wake();
}

void Link::AwaitUnsent(size_t size) {
  Monitor::Lock lock = monitor_.Enter();
  monitor_.Await(lock, [&] { return unsent_ <= size || is_closed_; });
}

void Link::Close() {
  is_closed_ = true;
  Wake();
}

void Link::CloseInChild() const {
  if (socket_ >= 0) close(socket_);
}

void Link::Wake() {
  if (!is_asleep_.exchange(false)) return;
  const Monitor::Lock lock = monitor_.Enter();
  if (wake_) eventfd_write(wake_.get(), 1);
}

void Link::Run() {
  constexpr std::chrono::seconds kSecond(1);
  Deadline spin_end;
  Deadline next_second = DeadlineIn(kSecond);
  for (bool may_read = true; !is_closed_;) {
    const std::optional<size_t> read = may_read ? Receive() : 0;
    if (!read) break;
    bool wrote = false;
    if (unsent_ > 0) {
      const std::scoped_lock lock(transport_mutex_);
      wrote = Flush();
    }
    if (*read > 0 || wrote) spin_end = DeadlineIn(SpinTime());
    const Deadline now = DeadlineIn({});
    if (now >= next_second) {
      next_second = now + kSecond;
      if (!receiver_.OnSecond()) break;
    }
    if (*read > 0) continue;

    const bool spins = now < spin_end;
    is_asleep_ = !spins;
    const short wanted = unsent_ > 0 ? POLLIN | POLLOUT : POLLIN;
    std::array polled = {pollfd{socket_, wanted}, pollfd{wake_.get(), POLLIN}};
    poll(polled.data(), polled.size(), spins || is_closed_ ? 0 : 1000);
    is_asleep_ = false;
    may_read = (polled[0].revents & ~POLLOUT) != 0;
    if (eventfd_t count = 0; polled[1].revents) eventfd_read(wake_.get(), &count);
  }
  {
    const std::scoped_lock transport_lock(transport_mutex_);
    const Monitor::Lock lock = monitor_.Enter();
    is_closed_ = true;
    socket_ = -1;
    transport_.reset();
    wake_ = {};
    std::ignore = std::exchange(received_, {});
    std::string().swap(sending_);
    std::string().swap(queued_);
    monitor_.Notify();
  }
  receiver_.OnEnd();
}

// Returns how many bytes it has read, or nullopt if the link must end.
std::optional<size_t> Link::Receive() {
  std::unique_lock lock(transport_mutex_);
  const std::optional<size_t> read = transport_->Read(received_.Space());
  lock.unlock();
  received_.Commit(read.value_or(0));
  while (const std::optional<Frame> frame = received_.Next()) {
    if (!receiver_.OnFrame(*frame)) return std::nullopt;
  }
  return received_.is_broken() ? std::nullopt : read;
}

// Requires `transport_mutex_`. Returns whether it wrote anything. It leaves a connection that has
// ended for Receive to notice, after the frames that are still to be read.
bool Link::Flush() {
  if (sent_ == sending_.size()) {
    sending_.clear();
    sent_ = 0;
    const Monitor::Lock lock = monitor_.Enter();
    sending_.swap(queued_);
  }
  const size_t before = sent_;
  for (size_t written = 1; written > 0 && sent_ < sending_.size(); sent_ += written) {
    const Bytes rest = Bytes(sending_).substr(sent_);
    written = transport_->Write(rest).value_or(rest.size());
  }
  const Monitor::Lock lock = monitor_.Enter();
  unsent_ -= sent_ - before;
  monitor_.Notify();
  return sent_ > before;
}

}  // namespace resident::remote
