#include "server/store/receipt_signer.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <nlohmann/json.hpp>
#include <tuple>

namespace resident::server {
namespace {

// A signed receipt is an HMAC-SHA256 followed by what it signs: a MessagePack array of these
// fields. Receipts outlive upgrades and rollbacks, so a new field goes at the end. Check ignores
// fields that it does not know, and leaves the default in a missing field that is not one of the
// required ones.
constexpr size_t kRequiredReceiptFields = 16;
auto FieldsOf(auto& receipt) {
  return std::tie(receipt.lease.text, receipt.lease.tenant, receipt.request_id, receipt.reader.pid,
                  receipt.reader.program, receipt.owner, receipt.name, receipt.version,
                  receipt.content, receipt.size, receipt.replica, receipt.device.text, receipt.kind,
                  receipt.footprint, receipt.segment_size, receipt.identity);
}

}  // namespace

std::string ReceiptSigner::Sign(const Receipt& receipt) const {
  std::string body;
  nlohmann::json::to_msgpack(FieldsOf(receipt), body);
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
  Receipt receipt;
  const nlohmann::json values = nlohmann::json::from_msgpack(body);
  size_t index = 0;
  const auto read = [&](auto& field) {
    if (index < std::max(kRequiredReceiptFields, values.size())) values.at(index++).get_to(field);
  };
  std::apply([&](auto&... fields) { (read(fields), ...); }, FieldsOf(receipt));
  if (receipt.lease.tenant != tenant) return invalid;
  return receipt;
} catch (const nlohmann::json::exception&) {
  return Fail(kReceiptInvalid, "this server cannot decode the receipt. The mapping stays valid, ",
              "but is not counted. Acquire the dataset again.");
}

std::string ReceiptSigner::SignatureOf(std::string_view body) const {
  std::string signature(SHA256_DIGEST_LENGTH, 0);
  if (!HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
            reinterpret_cast<const unsigned char*>(body.data()), body.size(),
            reinterpret_cast<unsigned char*>(signature.data()), nullptr)) {
    throw std::bad_alloc();
  }
  return signature;
}

}  // namespace resident::server
