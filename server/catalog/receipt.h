#pragma once

#include <string>
#include <string_view>

#include "common/device_id.h"
#include "common/handle_kind.h"
#include "server/catalog/leases.h"

namespace resident::server {

// All that a later server must know of a lease to take it back. The reader carries it, so that an
// Acquire writes nothing to disk, and a reader may stay away for any number of restarts.
struct Receipt {
  LeaseId lease;
  std::string request_id;
  Reader reader;

  std::string owner;  // The tenant whose name it is.
  std::string name;
  uint64_t version = 0;
  std::string content;
  uint64_t size = 0;

  std::string replica;
  DeviceId device;
  HandleKind kind = HandleKind::kUnspecified;
  uint64_t footprint = 0;
  uint64_t segment_size = 0;  // Only the last may be smaller.
  std::string identity;       // As Memory's.
};

// Signs receipts, so that a reader can neither make one up nor change it. Thread-safe.
class Notary {
 public:
  explicit Notary(std::string key) : key_(std::move(key)) {}

  std::string Sign(const Receipt& receipt) const;

  // Fails with RECEIPT_INVALID unless it was signed with this key, for `tenant`.
  Result<Receipt> Check(std::string_view signed_receipt, const std::string& tenant) const;

 private:
  std::string SignatureOf(std::string_view body) const;

  const std::string key_;
};

}  // namespace resident::server
