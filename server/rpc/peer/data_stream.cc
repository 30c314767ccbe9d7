#include "server/rpc/peer/data_stream.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include "server/rpc/peer/peer_credentials.h"
#include "server/rpc/peer/socket_address.h"

namespace resident::server {
namespace {

// A TLS record has 16 KiB, and a system call for each would cost more than its encryption.
constexpr int kSocketBufferSize = 256 << 10;

constexpr std::chrono::milliseconds kSilence{kPeerPingMilliseconds};
constexpr std::chrono::milliseconds kConnectTimeout{kPeerTimeoutMilliseconds};

Failure StreamFailure() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return Fail(kSourceUnavailable, "the connection failed: ", reason ? reason : "it was closed");
}

std::shared_ptr<SSL_CTX> ReadContext(const ClusterDeclaration& cluster) {
  std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (!context) return nullptr;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, kSocketBufferSize);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  X509_VERIFY_PARAM* checks = SSL_CTX_get0_param(context);
  X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);  // The CA may be an intermediate.
  X509_VERIFY_PARAM_set_hostflags(
      checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_WILDCARDS);
  const bool is_usable =
      SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") == 1 &&
      !cluster.name.empty() &&
      X509_VERIFY_PARAM_set1_host(checks, cluster.name.data(), cluster.name.size()) == 1 &&
      SSL_CTX_load_verify_file(context, cluster.ca.c_str()) == 1 &&
      SSL_CTX_use_certificate_chain_file(context, cluster.certificate.c_str()) == 1 &&
      SSL_CTX_use_PrivateKey_file(context, cluster.key.c_str(), SSL_FILETYPE_PEM) == 1 &&
      SSL_CTX_check_private_key(context) == 1;
  return is_usable ? owner : nullptr;
}

}  // namespace

Result<Owned<SSL*>> StreamTls::NewSession() {
  std::shared_ptr<SSL_CTX> context;
  {
    const MutexLock lock(mutex_);
    if (Now() < next_read_) context = context_;
  }
  if (!context) {
    context = ReadContext(cluster_);
    const MutexLock lock(mutex_);
    if (context) context_ = context;
    context = context_;
    next_read_ = Now() + std::chrono::seconds(kCertificateReloadSeconds);
  }
  SSL* const session = context ? SSL_new(context.get()) : nullptr;
  if (!session) return StreamFailure();
  return Owned<SSL*>(session, SSL_free);
}

DataStream::DataStream(Fd socket, Owned<SSL*> session)
    : socket_(std::move(socket)),
      session_(std::move(session)),
      on_silence_([](Duration silence) { return silence < kConnectTimeout; }) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  BIO* const buffer = BIO_new(BIO_f_buffer());
  BIO_set_write_buffer_size(buffer, kSocketBufferSize);
  SSL_set_bio(session_.get(), BIO_new_socket(socket_.get(), BIO_NOCLOSE),
              BIO_push(buffer, BIO_new_socket(socket_.get(), BIO_NOCLOSE)));
}

Result<std::unique_ptr<DataStream>> DataStream::Connect(const std::string& address, StreamTls& tls,
                                                        const CancellationToken& stop) {
  ASSIGN_OR_RETURN(const std::vector<SocketAddress> targets,
                   ResolveAddress(address, AI_NUMERICHOST));
  ASSIGN_OR_RETURN(Owned<SSL*> session, tls.NewSession());
  const SocketAddress& target = targets.front();
  auto stream = std::make_unique<DataStream>(target.NewSocket(), std::move(session));
  const int socket = stream->socket_.get();
  const bool is_begun = connect(socket, target.get(), target.size) == 0 || errno == EINPROGRESS;
  const std::stop_callback on_stop(stop,
                                   [interrupted = stream.get()] { interrupted->Interrupt(); });
  if (is_begun && !Await(socket, POLLOUT, DeadlineIn(kConnectTimeout)))
    return Fail(kSourceUnavailable, "it does not answer");
  if (!is_begun || send(socket, &kDataStreamMark, 1, MSG_NOSIGNAL) != 1)
    return Fail(kSourceUnavailable, "cannot connect: ", ErrnoText());
  RETURN_IF_ERROR(stream->Retry([&] { return SSL_connect(stream->session_.get()); }));
  return stream;
}

Status DataStream::Accept() {
  return Retry([this] { return SSL_accept(session_.get()); });
}

Status DataStream::WriteFrame(std::string_view bytes) {
  const uint32_t size = htole32(bytes.size());
  RETURN_IF_ERROR(Write({reinterpret_cast<const char*>(&size), sizeof size}));
  return Write(bytes);
}

Status DataStream::Write(std::string_view bytes) {
  if (bytes.empty()) return {};
  return Retry(
      [&] { return SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size())); });
}

Status DataStream::Flush() {
  BIO* const buffer = SSL_get_wbio(session_.get());
  while (BIO_flush(buffer) != 1) {
    if (!BIO_should_retry(buffer)) return StreamFailure();
    RETURN_IF_ERROR(AwaitSocket(POLLOUT));
  }
  return {};
}

Result<uint32_t> DataStream::ReadFrameSize() {
  uint32_t size = 0;
  RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(&size, 1))));
  return le32toh(size);
}

Status DataStream::Read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    size_t count = 0;
    RETURN_IF_ERROR(
        Retry([&] { return SSL_read_ex(session_.get(), bytes.data(), bytes.size(), &count); }));
    bytes = bytes.subspan(count);
  }
  return {};
}

Result<std::string> DataStream::ReadSmallFrame() {
  constexpr uint32_t kMaxSize = 1 << 20;
  ASSIGN_OR_RETURN(const uint32_t size, ReadFrameSize());
  if (size > kMaxSize) return Fail(kSourceUnavailable, "it sent a message of ", ByteSize(size));
  std::string bytes(size, 0);
  RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

void DataStream::Interrupt() const { shutdown(socket_.get(), SHUT_RDWR); }

// Repeats a call of OpenSSL until it no longer waits for the socket.
Status DataStream::Retry(const std::function<int()>& call) {
  if (ERR_peek_error() != 0) ERR_clear_error();  // SSL_get_error would take it for this call's.
  for (;;) {
    const int result = call();
    if (result > 0) return {};
    const int cause = SSL_get_error(session_.get(), result);
    if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE) return StreamFailure();
    RETURN_IF_ERROR(AwaitSocket(cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT));
  }
}

Status DataStream::AwaitSocket(short events) const {
  for (const Time begun = Now(); !Await(socket_.get(), events, DeadlineIn(kSilence));) {
    if (!on_silence_(Now() - begun)) return Fail(kSourceUnavailable, "it has stopped answering");
  }
  return {};
}

}  // namespace resident::server
