#pragma once

#include <openssl/types.h>

#include <string>
#include <string_view>

#include "common/error.h"
#include "common/owned.h"
#include "server/model/receipt.h"

namespace resident::server {

// Signs receipts, so that a reader can neither forge nor change one. Thread-safe.
class ReceiptSigner {
 public:
  explicit ReceiptSigner(const std::string& key);

  std::string Sign(const Receipt& receipt) const;

  // Fails with RECEIPT_INVALID unless the receipt has this key's signature, can be decoded, and
  // belongs to `tenant`.
  Result<Receipt> Check(std::string_view signed_receipt, const std::string& tenant) const;

 private:
  std::string SignatureOf(std::string_view body) const;

  // Each signature starts from a copy of this, which spares every Acquire OpenSSL's slow set-up.
  const Owned<EVP_MAC_CTX*> keyed_;
};

}  // namespace resident::server
