#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "client/client.h"
#include "client/source.h"
#include "resident/v1/residency.pb.h"

namespace resident::cli {

// A file of the bundle that this program is in.
std::filesystem::path InBundle(const std::string& path);

// As client::NewSource.
Result<v1::Source> SourceAt(const std::string& location, const client::Interpretation& how = {});

// The server, called with the contract's C++ messages. Thread-safe.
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
    return Fail(kSystemFailed, "the reply is not one that a Resident server gives");
  }

  Result<v1::GetStatusResponse> GetStatus();

  // Like Call, but it starts no server, and gives up on one that does not answer soon.
  template <typename Response>
  Result<Response> AskRunning(std::string_view method, const google::protobuf::Message& request) {
    ASSIGN_OR_RETURN(const auto session, client::Session::Get(client_.socket()));
    return session->Call(method, request.SerializeAsString(), DeadlineIn(std::chrono::seconds(10)))
        .and_then(Parse<Response>);
  }

  // The device of a request, for the value of --device.
  Result<std::string> DeviceFor(const std::string& typed);

 private:
  client::Client client_;
};

}  // namespace resident::cli
