#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "client/client.h"
#include "client/source.h"
#include "resident/v1/residency.pb.h"

namespace resident::cli {

// Returns the path of a file in the bundle that contains this program.
std::filesystem::path InBundle(const std::string& path);

// Returns the result of client::NewSource as a C++ message.
Result<v1::Source> SourceAt(const std::string& location, const client::Interpretation& how = {});

// Calls the server with the protocol's C++ messages. Thread-safe.
class Server {
 public:
  explicit Server(SocketPath socket);

  client::Client& client() { return client_; }

  template <typename Response>
  Result<Response> Call(std::string_view method, const google::protobuf::Message& request) {
    return client_.Call(method, request.SerializeAsString(), kNoDeadline).and_then(Parse<Response>);
  }

  template <typename Response>
  static Result<Response> Parse(std::string_view bytes) {
    Response response;
    if (response.ParseFromString(bytes)) return response;
    return Fail(kSystemFailed, "the reply is not a valid Resident message");
  }

  Result<v1::GetStatusResponse> GetStatus();

  // Like Call, but never starts a server, and gives up on one that does not answer in ten seconds.
  template <typename Response>
  Result<Response> CallIfRunning(std::string_view method,
                                 const google::protobuf::Message& request) {
    ASSIGN_OR_RETURN(const auto session, client::Session::Get(client_.socket()));
    return session->Call(method, request.SerializeAsString(), DeadlineIn(std::chrono::seconds(10)))
        .and_then(Parse<Response>);
  }

  // Converts the value of --device to the device field of a request.
  Result<std::string> DeviceFor(const std::string& typed);

 private:
  client::Client client_;
};

}  // namespace resident::cli
