#include "server/store/receipt_signer.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <nlohmann/json.hpp>
#include <tuple>

namespace resident::server {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Receipt::Part, id, origin, size, footprint, segment_size,
                                   identity)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Arrangement::Extent, offset, position)

namespace {

// A signed receipt is an HMAC-SHA256 followed by what it signs: a MessagePack array of these
// fields. Receipts outlive upgrades and rollbacks, so a new field goes at the end. Check ignores
// fields that it does not know, and leaves the default in a missing field that is not one of the
// required ones. `first` is the first part, which is the only one in a canonical replica.
constexpr size_t kRequiredReceiptFields = 16;
auto FieldsOf(auto& receipt, auto& first) {
  return std::tie(receipt.lease.text, receipt.lease.tenant, receipt.request_id, receipt.reader.pid,
                  receipt.reader.program, receipt.owner, receipt.name, receipt.version,
                  receipt.content, receipt.size, receipt.replica, receipt.device.text, receipt.kind,
                  first.footprint, first.segment_size, first.identity, receipt.gpu_bytes,
                  receipt.audience, first.id, first.origin, receipt.reader.command,
                  receipt.reader.pod);
}

// The receipt of a rearranged replica is a map, which a server that knows only canonical layouts
// refuses.
nlohmann::json Encode(const Receipt& receipt) {
  nlohmann::json fields = FieldsOf(receipt, receipt.parts.front());
  if (receipt.arrangement.is_canonical()) return fields;
  return {{"fields", std::move(fields)},
          {"parts", receipt.parts},
          {"extents", receipt.arrangement.extents},
          {"footprint", receipt.arrangement.footprint},
          {"audience", receipt.arrangement.audience}};
}

Receipt Decode(const nlohmann::json& body) {
  const nlohmann::json& values = body.is_object() ? body.at("fields") : body;
  Receipt receipt;
  Receipt::Part first;
  size_t index = 0;
  const auto read = [&](auto& field) {
    if (index < std::max(kRequiredReceiptFields, values.size())) values.at(index++).get_to(field);
  };
  std::apply([&](auto&... fields) { (read(fields), ...); }, FieldsOf(receipt, first));
  if (body.is_object()) {
    body.at("parts").get_to(receipt.parts);
    receipt.arrangement = {body.at("extents"), body.at("footprint"), body.at("audience")};
    return receipt;
  }
  if (first.id.empty()) {
    first.id = receipt.replica;
    first.origin = receipt.content;
  }
  first.size = receipt.size;
  receipt.parts = {std::move(first)};
  return receipt;
}

Owned<EVP_MAC_CTX*> NewHmac(const std::string& key) {
  const Owned<EVP_MAC*> algorithm(EVP_MAC_fetch(nullptr, "HMAC", nullptr), EVP_MAC_free);
  if (!algorithm.get()) throw std::runtime_error("OpenSSL has no HMAC.");
  Owned<EVP_MAC_CTX*> context(EVP_MAC_CTX_new(algorithm.get()), EVP_MAC_CTX_free);
  std::string digest = "SHA256";
  const std::array parameters = {OSSL_PARAM_construct_utf8_string("digest", digest.data(), 0),
                                 OSSL_PARAM_construct_end()};
  const auto* bytes = reinterpret_cast<const unsigned char*>(key.data());
  if (!context.get() || !EVP_MAC_init(context.get(), bytes, key.size(), parameters.data())) {
    throw std::runtime_error("OpenSSL has no HMAC with SHA-256.");
  }
  return context;
}

}  // namespace

ReceiptSigner::ReceiptSigner(const std::string& key) : keyed_(NewHmac(key)) {}

std::string ReceiptSigner::Sign(const Receipt& receipt) const {
  std::string body;
  nlohmann::json::to_msgpack(Encode(receipt), body);
  return SignatureOf(body) + body;
}

Result<Receipt> ReceiptSigner::Check(std::string_view signed_receipt,
                                     const std::string& tenant) const try {
  const Failure invalid =
      Fail(kReceiptInvalid, "the receipt is not from a server with this state directory and this ",
           "tenant. The mapping stays valid, but is not counted. Acquire the dataset again.");
  if (signed_receipt.size() < SHA256_DIGEST_LENGTH) return invalid;
  const std::string_view body = signed_receipt.substr(SHA256_DIGEST_LENGTH);
  if (CRYPTO_memcmp(SignatureOf(body).data(), signed_receipt.data(), SHA256_DIGEST_LENGTH) != 0) {
    return invalid;
  }
  Receipt receipt = Decode(nlohmann::json::from_msgpack(body));
  if (receipt.lease.tenant != tenant) return invalid;
  return receipt;
} catch (const nlohmann::json::exception&) {
  return Fail(kReceiptInvalid, "this server cannot decode the receipt. The mapping stays valid, ",
              "but is not counted. Acquire the dataset again.");
}

std::string ReceiptSigner::SignatureOf(std::string_view body) const {
  std::string signature(SHA256_DIGEST_LENGTH, 0);
  const Owned<EVP_MAC_CTX*> hmac(EVP_MAC_CTX_dup(keyed_.get()), EVP_MAC_CTX_free);
  if (!hmac.get() ||
      !EVP_MAC_update(hmac.get(), reinterpret_cast<const unsigned char*>(body.data()),
                      body.size()) ||
      !EVP_MAC_final(hmac.get(), reinterpret_cast<unsigned char*>(signature.data()), nullptr,
                     signature.size())) {
    throw std::bad_alloc();
  }
  return signature;
}

}  // namespace resident::server
