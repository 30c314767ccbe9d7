// Resident's error type: a canonical gRPC code, a stable reason, and a message with the cause and
// the remedy. It is not absl::Status because libresident may depend only on libc.
#pragma once

#include <expected>
#include <string>
#include <string_view>
#include <utility>

#include "common/text.h"

namespace resident {

// The numbers are gRPC's.
enum class Code {
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kInternal = 13,
  kUnavailable = 14,
};

struct Reason {
  Code code;
  std::string_view name;
};

// These names are public. residency.proto lists the server's, and resident.h the client's.
inline constexpr Reason kCancelled{Code::kCancelled, "CANCELLED"};
inline constexpr Reason kDatasetDeclared{Code::kFailedPrecondition, "DATASET_DECLARED"};
inline constexpr Reason kDatasetDurable{Code::kFailedPrecondition, "DATASET_DURABLE"};
inline constexpr Reason kDatasetNotFound{Code::kNotFound, "DATASET_NOT_FOUND"};
inline constexpr Reason kDeadlineExceeded{Code::kDeadlineExceeded, "DEADLINE_EXCEEDED"};
inline constexpr Reason kDeviceAmbiguous{Code::kInvalidArgument, "DEVICE_AMBIGUOUS"};
inline constexpr Reason kDeviceNotFound{Code::kNotFound, "DEVICE_NOT_FOUND"};
inline constexpr Reason kDeviceNotVisible{Code::kFailedPrecondition, "DEVICE_NOT_VISIBLE"};
inline constexpr Reason kDriverFailed{Code::kInternal, "DRIVER_FAILED"};
inline constexpr Reason kIndexOutOfRange{Code::kOutOfRange, "INDEX_OUT_OF_RANGE"};
inline constexpr Reason kInvalidArgument{Code::kInvalidArgument, "INVALID_ARGUMENT"};
inline constexpr Reason kLeaseNotFound{Code::kNotFound, "LEASE_NOT_FOUND"};
inline constexpr Reason kLifelineNotFound{Code::kNotFound, "LIFELINE_NOT_FOUND"};
inline constexpr Reason kNameAmbiguous{Code::kInvalidArgument, "NAME_AMBIGUOUS"};
inline constexpr Reason kNodeNotFound{Code::kNotFound, "NODE_NOT_FOUND"};
inline constexpr Reason kNotPermitted{Code::kPermissionDenied, "NOT_PERMITTED"};
inline constexpr Reason kOutOfMemory{Code::kResourceExhausted, "OUT_OF_MEMORY"};
inline constexpr Reason kReceiptInvalid{Code::kInvalidArgument, "RECEIPT_INVALID"};
inline constexpr Reason kReplicaAbsent{Code::kFailedPrecondition, "REPLICA_ABSENT"};
inline constexpr Reason kReplicaInUse{Code::kFailedPrecondition, "REPLICA_IN_USE"};
inline constexpr Reason kReplyTooLarge{Code::kResourceExhausted, "REPLY_TOO_LARGE"};
inline constexpr Reason kServerUnavailable{Code::kUnavailable, "SERVER_UNAVAILABLE"};
inline constexpr Reason kSourceChanged{Code::kFailedPrecondition, "SOURCE_CHANGED"};
inline constexpr Reason kSourceDenied{Code::kPermissionDenied, "SOURCE_DENIED"};
inline constexpr Reason kSourceMalformed{Code::kInvalidArgument, "SOURCE_MALFORMED"};
inline constexpr Reason kSourceNotFound{Code::kNotFound, "SOURCE_NOT_FOUND"};
inline constexpr Reason kSourceUnavailable{Code::kUnavailable, "SOURCE_UNAVAILABLE"};
inline constexpr Reason kSourceUnreadable{Code::kFailedPrecondition, "SOURCE_UNREADABLE"};
inline constexpr Reason kSourceUnsupported{Code::kInvalidArgument, "SOURCE_UNSUPPORTED"};
inline constexpr Reason kStateFailed{Code::kInternal, "STATE_FAILED"};
inline constexpr Reason kStateNotDurable{Code::kFailedPrecondition, "STATE_NOT_DURABLE"};
inline constexpr Reason kSuperseded{Code::kAborted, "SUPERSEDED"};
inline constexpr Reason kSystemFailed{Code::kInternal, "SYSTEM_FAILED"};
inline constexpr Reason kTensorNotFound{Code::kNotFound, "TENSOR_NOT_FOUND"};
inline constexpr Reason kTicketNotFound{Code::kNotFound, "TICKET_NOT_FOUND"};
inline constexpr Reason kTooManyRequests{Code::kResourceExhausted, "TOO_MANY_REQUESTS"};
inline constexpr Reason kVersionNotFound{Code::kNotFound, "VERSION_NOT_FOUND"};

// The gRPC trailer that carries a failed call's reason.
inline constexpr const char* kReasonTrailer = "resident-reason";

struct Error {
  Code code;
  std::string reason;
  std::string message;

  bool Is(const Reason& other) const { return reason == other.name; }
};

template <typename T>
using Result = std::expected<T, Error>;
using Status = Result<void>;
using Failure = std::unexpected<Error>;

// Returns a failure whose message is Cat(parts...).
Failure Fail(const Reason& reason, const auto&... parts) {
  return Failure(Error{reason.code, std::string(reason.name), Cat(parts...)});
}

// Returns `error` with the message Cat(parts...), which usually quotes the original message.
Failure Reword(const Error& error, const auto&... parts) {
  return Failure(Error{error.code, error.reason, Cat(parts...)});
}

// Returns strerror(errno).
std::string ErrnoText();

// Returns the failure of the system call that has just set errno. Use it if no more specific reason
// applies.
Failure SystemFailure(std::string_view call);

}  // namespace resident

#define RETURN_IF_ERROR(expression)                           \
  do {                                                        \
    if (auto checked = (expression); !checked.has_value()) {  \
      return ::resident::Failure(std::move(checked).error()); \
    }                                                         \
  } while (false)

#define ASSIGN_OR_RETURN(target, expression) \
  RESIDENT_ASSIGN_OR_RETURN(RESIDENT_PASTE(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and declarations.
#define RESIDENT_ASSIGN_OR_RETURN(result, target, expression)                     \
  auto result = (expression);                                                     \
  if (!result.has_value()) return ::resident::Failure(std::move(result).error()); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define RESIDENT_PASTE(a, b) RESIDENT_PASTE_EXPANDED(a, b)
#define RESIDENT_PASTE_EXPANDED(a, b) a##b
