#pragma once

#include <string>

namespace resident::client {

// What this process tells the server of itself, as in resident.v1.Reader.
struct ReaderIdentity {
  // Finds it at the first call.
  static const ReaderIdentity& Get();

  std::string program;
  std::string command;
  std::string pod;
};

}  // namespace resident::client
