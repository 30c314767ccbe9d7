#include "server/rpc/peer/peer_credentials.h"

#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/pem.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "common/owned.h"
#include "server/rpc/pem.h"

namespace resident::server {
namespace {

namespace tls = grpc::experimental;

class NameVerifier final : public tls::ExternalCertificateVerifier {
 public:
  explicit NameVerifier(std::string name) : name_(std::move(name)) {}

  bool Verify(tls::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*callback*/, grpc::Status* verdict) override {
    const auto matches = [this](const grpc::string_ref& name) {
      return absl::EqualsIgnoreCase({name.data(), name.size()}, name_);
    };
    if (std::ranges::none_of(request->dns_names(), matches)) {
      *verdict = {grpc::UNAUTHENTICATED, Cat("its certificate lacks the DNS name ", Quote(name_))};
    }
    return true;
  }

  void Cancel(tls::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  const std::string name_;
};

// gRPC would notice a mismatch only during each handshake.
bool KeyMatchesCertificate(const std::string& certificate, const std::string& key) {
  const auto open = [](const std::string& path) {
    return Owned<BIO*>(BIO_new_file(path.c_str(), "r"), BIO_free_all);
  };
  const Owned<X509*> leaf(PEM_read_bio_X509(open(certificate).get(), nullptr, nullptr, nullptr),
                          X509_free);
  const Owned<EVP_PKEY*> secret(PEM_read_bio_PrivateKey(open(key).get(), nullptr, nullptr, nullptr),
                                EVP_PKEY_free);
  return leaf.get() && secret.get() && X509_check_private_key(leaf.get(), secret.get()) == 1;
}

}  // namespace

Result<PeerCredentials> PeerCredentials::Read(const ClusterDeclaration& cluster) {
  for (const std::string& path : {cluster.certificate, cluster.key, cluster.ca})
    RETURN_IF_ERROR(ReadPem(path));
  const auto files = std::make_shared<tls::FileWatcherCertificateProvider>(
      cluster.key, cluster.certificate, cluster.ca, kCertificateReloadSeconds);
  if (const absl::Status valid = files->ValidateCredentials(); !valid.ok()) {
    return Fail(kInvalidArgument,
                "the cluster's certificate, key or ca cannot be used: ", valid.message(),
                ". The key must have no password.");
  }
  if (!KeyMatchesCertificate(cluster.certificate, cluster.key)) {
    return Fail(kInvalidArgument, "the cluster's key ", Quote(cluster.key),
                " does not belong to its certificate ", Quote(cluster.certificate), ".");
  }
  const auto prepare = [&](tls::TlsCredentialsOptions& options) {
    options.watch_root_certs();
    options.watch_identity_key_cert_pairs();
#ifndef __clang_analyzer__  // The analyzer misses that the verifier frees itself, and sees a leak.
    options.set_certificate_verifier(
        tls::ExternalCertificateVerifier::Create<NameVerifier>(cluster.name));
#endif
  };
  tls::TlsChannelCredentialsOptions client;
  client.set_certificate_provider(files);
  client.set_check_call_host(false);
  prepare(client);
  tls::TlsServerCredentialsOptions server(files);
  server.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  prepare(server);
  return PeerCredentials{tls::TlsCredentials(client), tls::TlsServerCredentials(server),
                         std::make_shared<StreamTls>(cluster)};
}

}  // namespace resident::server
