#include "remote/network/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <functional>

#include "remote/protocol/wire.h"

namespace resident::remote {
namespace {

// The name in the certificate of a cluster's nodes.
constexpr const char* kClusterName = "resident-peer";

// Returns the first cause in OpenSSL's queue of errors, and empties the queue.
std::string TlsErrorText() {
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::strerror(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason ? reason : "the other end closed the connection";
}

// A TLS record holds 16 KiB, and a system call for each would cost more than the encryption. So
// records pass through a buffer. It is small, so that the other end can start on a message early.
class TlsTransport : public Transport {
 public:
  TlsTransport(Fd connected, SSL_CTX* context)
      : Transport(std::move(connected)), ssl_(SSL_new(context), SSL_free) {
    BIO* buffer = BIO_push(BIO_new(BIO_f_buffer()), BIO_new_socket(socket(), BIO_NOCLOSE));
    BIO_set_buffer_size(buffer, kBatchSize + kRoomForHeaders);
    SSL_set_bio(ssl(), buffer, buffer);
  }

  SSL* ssl() const { return ssl_.get(); }

  std::optional<size_t> Read(std::span<char> space) override {
    size_t total = 0;
    for (size_t moved = 0; total < std::min(space.size(), kBatchSize); total += moved) {
      const int result = SSL_read_ex(ssl(), &space[total], space.size() - total, &moved);
      if (result == 1) continue;
      const int error = SSL_get_error(ssl(), result);
      const bool would_block = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
      if (total == 0 && !would_block) return std::nullopt;
      break;
    }
    return total;
  }

  // Bytes count as moved only when they have left the buffer.
  std::optional<size_t> Write(std::string_view bytes) override {
    const size_t size = std::min(bytes.size(), kBatchSize);
    if (buffered_ == 0 && SSL_write_ex(ssl(), bytes.data(), size, &buffered_) != 1) {
      return std::nullopt;
    }
    BIO* buffer = SSL_get_wbio(ssl());
    if (BIO_flush(buffer) == 1) return std::exchange(buffered_, 0);
    return BIO_should_retry(buffer) ? std::optional<size_t>(0) : std::nullopt;
  }

  // Repeats a call of OpenSSL until it is done.
  Status Complete(const std::function<int()>& call, Deadline deadline) const {
    for (int result = 0; (result = call()) <= 0;) {
      const int error = SSL_get_error(ssl(), result);
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
        const long verified = SSL_get_verify_result(ssl());
        if (verified == X509_V_OK) return Fail(kNotPermitted, TlsErrorText());
        return Fail(kNotPermitted,
                    "its certificate is not accepted: ", X509_verify_cert_error_string(verified));
      }
      if (!Await(socket(), error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline)) {
        return Fail(kDeadlineExceeded, "it did not answer in time");
      }
    }
    return {};
  }

 private:
  static constexpr size_t kBatchSize = 64 << 10;
  static constexpr size_t kRoomForHeaders = 8 << 10;

  const std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
  size_t buffered_ = 0;
};

}  // namespace

Result<Credentials> Credentials::Load(const std::string& directory, Role role) {
  Credentials credentials;
  credentials.context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = credentials.context_.get();
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // A worker has no terminal on which to ask for a key's password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  const auto read = [&](const char* name, const char* contents, const auto& use) -> Status {
    const std::string path = Cat(directory, "/", name);
    if (access(path.c_str(), R_OK) != 0) return SystemFailure(Cat("reading ", Quote(path)));
    if (use(context, path.c_str()) == 1) return {};
    return Fail(kInvalidArgument, Quote(path), " must be ", contents, ", in PEM format (",
                TlsErrorText(), ").");
  };
  RETURN_IF_ERROR(read("ca.crt", "the authority's certificate", SSL_CTX_load_verify_file));
  RETURN_IF_ERROR(read("tls.crt", "a certificate", SSL_CTX_use_certificate_chain_file));
  RETURN_IF_ERROR(read("tls.key", "the key of the first certificate in tls.crt, with no password",
                       [](SSL_CTX* to, const char* path) {
                         return SSL_CTX_use_PrivateKey_file(to, path, SSL_FILETYPE_PEM) &&
                                SSL_CTX_check_private_key(to);
                       }));
  X509* own = SSL_CTX_get0_certificate(context);
  const bool is_node = role == Role::kNode;
  if (X509_check_purpose(own, is_node ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT, 0) !=
      1) {
    return Fail(kInvalidArgument, "the certificate in ", Quote(directory), " is not for a ",
                is_node ? "node" : "client", ". Each end has a directory of its own.");
  }
  if (X509_check_host(own, kClusterName, 0, 0, nullptr) == 1) {
    return Fail(kInvalidArgument, Quote(directory),
                " has the certificate of a cluster's nodes. Remote programs need a certificate "
                "authority of their own.");
  }
  return credentials;
}

Result<std::unique_ptr<Transport>> Credentials::Connect(const Address& node) const {
  const Deadline deadline = DeadlineIn(kNetworkTimeout);
  Result<Fd> socket = ConnectTo(node, deadline);
  if (!socket) {
    return Reword(socket.error(), socket.error().message,
                  ". Check the address, and that `resident serve-remote` runs there.");
  }
  auto transport = std::make_unique<TlsTransport>(*std::move(socket), context_.get());
  SSL* ssl = transport->ssl();
  if (SSL_set1_host(ssl, node.host.c_str()) != 1) return Fail(kInvalidArgument, TlsErrorText());
  if (const Status met = transport->Complete([&] { return SSL_connect(ssl); }, deadline); !met) {
    return Reword(met.error(), met.error().message,
                  ". It must be `resident serve-remote`, with a certificate from ca.crt whose "
                  "subjectAltName is ",
                  Quote(node.host), ".");
  }

  // In TLS 1.3, only the first read shows whether the worker has accepted the certificate.
  char version = 0;
  const Status greeted = transport->Complete([&] { return SSL_read(ssl, &version, 1); }, deadline);
  if (!greeted) {
    return Reword(greeted.error(), "it did not accept this machine's certificate (",
                  greeted.error().message, "). Its log says why.");
  }
  if (version == kProtocolVersion) return transport;
  return Fail(kServerUnavailable, "it has protocol ", int{version}, ", and this machine has ",
              int{kProtocolVersion}, ". Install the same release of Resident on both.");
}

Result<std::unique_ptr<Transport>> Credentials::Accept(Fd socket, std::string& subject) const {
  const Deadline deadline = DeadlineIn(kNetworkTimeout);
  auto transport = std::make_unique<TlsTransport>(std::move(socket), context_.get());
  SSL* ssl = transport->ssl();
  RETURN_IF_ERROR(transport->Complete([&] { return SSL_accept(ssl); }, deadline));
  std::array<char, 256> name{};
  X509_NAME_oneline(X509_get_subject_name(SSL_get0_peer_certificate(ssl)), name.data(),
                    name.size());
  subject = name.data();
  if (transport->Write({&kProtocolVersion, 1}) == 1) return transport;
  return Fail(kNotPermitted, TlsErrorText());
}

}  // namespace resident::remote
