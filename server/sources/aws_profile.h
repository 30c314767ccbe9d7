// The server's own profile in AWS's shared config and credentials files.
#pragma once

#include <memory>
#include <string>

struct aws_profile_collection;

namespace resident::server {

struct AwsProfile {
  // Reads the profile that AWS_PROFILE names, or else the default one, as the files are now.
  static AwsProfile Read();

  std::shared_ptr<aws_profile_collection> files;  // Both files' profiles.
  std::string unreadable_file;                    // The path of one that could not be parsed.
  std::string name;
  bool exists = false;
  bool has_credentials = false;  // It has keys, a role or a program that gives keys.
  bool runs_a_program = false;
  bool uses_single_sign_on = false;
  std::string region;
  std::string endpoint;
  std::string addressing_style;
};

}  // namespace resident::server
