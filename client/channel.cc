#include "client/channel.h"

#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <new>
#include <optional>

#include "client/waiting.h"
#include "common/unix_socket.h"

namespace resident::client {
namespace {

// Each message is preceded by a compression flag and a four-byte big-endian length.
constexpr size_t kPrefixSize = 5;

// The window is larger than any reply, so that no reply waits for a window update.
constexpr int32_t kWindowSize = 16 << 20;

Failure ConnectionBroke(std::string_view cause) {
  return Fail(kServerUnavailable, "the connection to the server broke: ", cause,
              ". Check that it is running, with `resident doctor`.");
}

std::string_view Text(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv Header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string Frame(std::string_view message) {
  std::string frame(1, 0);
  for (const int shift : {24, 16, 8, 0}) frame += static_cast<char>(message.size() >> shift);
  return frame.append(message);
}

// Passes each complete message at the start of `received` to `on_message`, and removes it.
Status Deliver(std::string& received, const OnMessage& on_message) {
  while (received.size() >= kPrefixSize) {
    size_t size = 0;
    for (size_t i = 1; i < kPrefixSize; ++i) size = (size << 8) | static_cast<uint8_t>(received[i]);
    if (received.size() < kPrefixSize + size) break;
    RETURN_IF_ERROR(on_message(std::string_view(received).substr(kPrefixSize, size)));
    received.erase(0, kPrefixSize + size);
  }
  return {};
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<uint8_t>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

// The state of one call, which nghttp2's callbacks update.
struct Channel::CallState {
  // Runs `update` on the stream's CallState. Exceptions must not propagate through nghttp2.
  static int Update(nghttp2_session* http, int32_t stream, const auto& update) {
    try {
      void* call = nghttp2_session_get_stream_user_data(http, stream);
      if (call) update(*static_cast<CallState*>(call));
      return 0;
    } catch (const std::bad_alloc&) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  static int OnHeader(nghttp2_session* http, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t /*flags*/,
                      void* /*user*/) {
    return Update(http, frame->hd.stream_id, [&](CallState& call) {
      const std::string_view key = Text(name, name_size);
      const std::string_view text = Text(value, value_size);
      if (key == "grpc-status") std::from_chars(text.begin(), text.end(), call.code.emplace(2));
      if (key == "grpc-message") call.message = PercentDecode(text);
      if (key == kReasonTrailer) call.reason = text;
    });
  }

  static int OnData(nghttp2_session* http, uint8_t /*flags*/, int32_t stream, const uint8_t* data,
                    size_t size, void* /*user*/) {
    return Update(http, stream, [&](CallState& call) { call.received += Text(data, size); });
  }

  static int OnClose(nghttp2_session* http, int32_t stream, uint32_t /*error*/, void* /*user*/) {
    return Update(http, stream, [](CallState& call) { call.closed = true; });
  }

  static nghttp2_ssize OnSend(nghttp2_session* /*http*/, int32_t /*stream*/, uint8_t* buffer,
                              size_t capacity, uint32_t* flags, nghttp2_data_source* source,
                              void* /*user*/) {
    std::string_view& unsent = static_cast<CallState*>(source->ptr)->unsent;
    const size_t size = unsent.copy(reinterpret_cast<char*>(buffer), capacity);
    unsent.remove_prefix(size);
    if (unsent.empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<nghttp2_ssize>(size);
  }

  Status FinalStatus() const {
    if (!code) return ConnectionBroke("it dropped the call");
    if (code == 0) return {};
    if (!reason.empty()) return Failure(Error{static_cast<Code>(*code), reason, message});
    // An error without a reason comes from gRPC itself.
    if (Code{*code} == Code::kUnavailable || Code{*code} == Code::kCancelled)
      return ConnectionBroke(message);
    return Failure(Error{static_cast<Code>(*code), std::string(kSystemFailed.name),
                         Cat("the server refused the call with code ", *code, ": ", message)});
  }

  std::string_view unsent;
  std::string received;
  std::optional<int> code;
  std::string reason;
  std::string message;
  bool closed = false;
};

Result<std::unique_ptr<Channel>> Channel::Open(const std::string& path, Deadline deadline) {
  ASSIGN_OR_RETURN(ProcessFd socket, ProcessFd::Open([] { return NewSocket(SOCK_STREAM); }));
  if (const Status connected = Connect(socket.get(), path, deadline); !connected) {
    return ConnectionBroke(connected.error().message);
  }
  nghttp2_session_callbacks* callbacks = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) throw std::bad_alloc();
  const Owned<nghttp2_session_callbacks*> owner(callbacks, nghttp2_session_callbacks_del);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, CallState::OnHeader);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, CallState::OnData);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, CallState::OnClose);

  std::unique_ptr<Channel> channel(new Channel(std::move(socket)));
  nghttp2_session* http = nullptr;
  if (nghttp2_session_client_new(&http, callbacks, nullptr) != 0) throw std::bad_alloc();
  channel->http_ = {http, nghttp2_session_del};
  const nghttp2_settings_entry window{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowSize};
  if (nghttp2_submit_settings(http, NGHTTP2_FLAG_NONE, &window, 1) != 0 ||
      nghttp2_session_set_local_window_size(http, NGHTTP2_FLAG_NONE, 0, kWindowSize) != 0) {
    throw std::bad_alloc();
  }
  return channel;
}

Status Channel::Call(std::string_view method, std::string_view request, Deadline deadline,
                     const OnMessage& on_message) {
  const std::string frame = Frame(request);
  CallState call{.unsent = frame};
  usable_ = false;
  RETURN_IF_ERROR(Submit(method, call));
  RETURN_IF_ERROR(Flush(deadline));
  Status flushed;
  while (!call.closed) {
    RETURN_IF_ERROR(flushed);
    RETURN_IF_ERROR(Receive(deadline));
    RETURN_IF_ERROR(Deliver(call.received, on_message));
    flushed = Flush(deadline);
  }
  usable_ = flushed && call.code;
  return call.FinalStatus();
}

Status Channel::Submit(std::string_view method, CallState& call) {
  const std::string path = Cat("/resident.v1.", method.contains('/') ? "" : "Residency/", method);
  const std::array headers = {
      Header(":method", "POST"), Header(":scheme", "http"),
      Header(":path", path),     Header(":authority", "localhost"),
      Header("te", "trailers"),  Header("content-type", "application/grpc")};
  const nghttp2_data_provider2 body{.source = {.ptr = &call}, .read_callback = CallState::OnSend};
  const int32_t stream =
      nghttp2_submit_request2(http_.get(), nullptr, headers.data(), headers.size(), &body, &call);
  if (stream < 0) return ConnectionBroke(nghttp2_strerror(stream));
  return {};
}

Status Channel::Flush(Deadline deadline) {
  std::string frames;  // The frames are sent together, so that the server wakes only once.
  const uint8_t* data = nullptr;
  while (const nghttp2_ssize size = nghttp2_session_mem_send2(http_.get(), &data)) {
    if (size < 0) return ConnectionBroke(nghttp2_strerror(static_cast<int>(size)));
    frames += Text(data, size);
  }
  for (std::string_view unsent = frames; !unsent.empty();) {
    const ssize_t sent =
        send(socket_.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      unsent.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      RETURN_IF_ERROR(Await(socket_.get(), POLLOUT, deadline));
    } else if (errno != EINTR) {
      return ConnectionBroke(ErrnoText());
    }
  }
  return {};
}

Status Channel::Receive(Deadline deadline) {
  RETURN_IF_ERROR(Ticker::AwaitReply(socket_.get(), deadline));
  std::array<uint8_t, 16 << 10> buffer;
  const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (size < 0) return errno == EAGAIN || errno == EINTR ? Status() : ConnectionBroke(ErrnoText());
  if (size == 0) return ConnectionBroke("it closed the connection");
  const nghttp2_ssize used = nghttp2_session_mem_recv2(http_.get(), buffer.data(), size);
  if (used < 0) return ConnectionBroke(nghttp2_strerror(static_cast<int>(used)));
  return {};
}

}  // namespace resident::client
