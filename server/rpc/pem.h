#pragma once

#include <string>

#include "server/sources/local.h"

namespace resident::server {

// Returns the text of a certificate or key file. Fails if the file is not in the PEM format.
inline Result<std::string> ReadPem(const std::string& path) {
  ASSIGN_OR_RETURN(const FilePtr file, OpenLocalFile(path));
  ASSIGN_OR_RETURN(std::string text, file->ReadString(0, 1 << 20));
  if (text.contains("-----BEGIN ")) return text;
  return Fail(kInvalidArgument, Quote(path), " is not a PEM file. Convert it with openssl.");
}

}  // namespace resident::server
