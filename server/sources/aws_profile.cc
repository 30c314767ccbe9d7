#include "server/sources/aws_profile.h"

#include <aws/common/string.h>
#include <aws/sdkutils/aws_profile.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/owned.h"
#include "server/sources/local.h"

namespace resident::server {
namespace {

using AwsString = Owned<aws_string*>;
using AwsProfiles = Owned<aws_profile_collection*>;

AwsString ToAws(const std::string& text) {
  return {aws_string_new_from_c_str(aws_default_allocator(), text.c_str()), aws_string_destroy};
}

std::string FromAws(const aws_string* text) { return text ? aws_string_c_str(text) : ""; }

// The AWS command line reads these files with Python's configparser, which accepts more than the
// library does: indented comments and settings, a colon for "=", and names in upper case.
std::string InPlainForm(std::string_view text) {
  std::string plain;
  size_t indent = std::string_view::npos;  // That of the section's last setting.
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    std::string words(absl::StripAsciiWhitespace(line));
    if (words.empty() || words.starts_with('#') || words.starts_with(';')) continue;
    const size_t own_indent = line.find_first_not_of(" \t");
    const size_t separator = words.starts_with('[') ? std::string::npos : words.find_first_of("=:");
    if (separator != std::string::npos) {
      words =
          Cat(absl::AsciiStrToLower(words.substr(0, separator)), "=", words.substr(separator + 1));
    }
    const bool is_nested = !words.starts_with('[') && own_indent > indent;
    if (!is_nested) indent = words.starts_with('[') ? std::string_view::npos : own_indent;
    plain += Cat(is_nested ? " " : "", words, "\n");
  }
  return plain;
}

// Holds null if the file is missing. If it cannot be parsed, it also sets `unreadable`.
AwsProfiles ReadProfiles(const AwsString& path, aws_profile_source_type type,
                         std::string& unreadable) {
  const std::string name = FromAws(path.get());
  const auto read = [](const FilePtr& file) { return file->ReadString(0, kMaxHeaderSize); };
  const Result<std::string> text = OpenLocalFile(name, {}).and_then(read);
  if (!text) return {nullptr, nullptr};
  const std::string plain = InPlainForm(*text);
  const aws_byte_buf buffer = aws_byte_buf_from_array(plain.data(), plain.size());
  AwsProfiles profiles(
      aws_profile_collection_new_from_buffer(aws_default_allocator(), &buffer, type),
      aws_profile_collection_release);
  if (!profiles.get() || text->contains('\0')) unreadable = name;
  return profiles;
}

std::string ProfileName() {
  for (const char* variable : {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}) {
    const char* value = std::getenv(variable);
    if (value && *value) return value;
  }
  return "default";
}

// Returns a section's setting, or with `nested` one of the settings that are indented below it.
std::string SettingIn(const aws_profile* section, const char* key, const char* nested = nullptr) {
  const aws_profile_property* property =
      section ? aws_profile_get_property(section, ToAws(key).get()) : nullptr;
  if (!property) return "";
  return FromAws(nested ? aws_profile_property_get_sub_property(property, ToAws(nested).get())
                        : aws_profile_property_get_value(property));
}

}  // namespace

AwsProfile AwsProfile::Read() {
  aws_allocator* const allocator = aws_default_allocator();
  std::string unreadable;
  const AwsProfiles config =
      ReadProfiles({aws_get_config_file_path(allocator, nullptr), aws_string_destroy},
                   AWS_PST_CONFIG, unreadable);
  const AwsProfiles credentials =
      ReadProfiles({aws_get_credentials_file_path(allocator, nullptr), aws_string_destroy},
                   AWS_PST_CREDENTIALS, unreadable);
  const std::shared_ptr<aws_profile_collection> merged(
      aws_profile_collection_new_from_merge(allocator, config.get(), credentials.get()),
      aws_profile_collection_release);
  const std::string name = ProfileName();
  const aws_profile* profile = aws_profile_collection_get_profile(merged.get(), ToAws(name).get());
  const aws_profile* services = aws_profile_collection_get_section(
      merged.get(), AWS_PROFILE_SECTION_TYPE_SERVICES, ToAws(SettingIn(profile, "services")).get());

  const auto has_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](auto key) { return !SettingIn(profile, key).empty(); });
  };
  const std::string s3_endpoint = SettingIn(services, "s3", "endpoint_url");
  return {.files = merged,
          .unreadable_file = unreadable,
          .name = name,
          .exists = profile != nullptr,
          .has_credentials = has_any({"aws_access_key_id", "role_arn", "credential_process"}),
          .runs_a_program = has_any({"credential_process"}),
          .uses_single_sign_on = has_any({"sso_session", "sso_start_url"}),
          .region = SettingIn(profile, "region"),
          .endpoint = s3_endpoint.empty() ? SettingIn(profile, "endpoint_url") : s3_endpoint,
          .addressing_style = SettingIn(profile, "s3", "addressing_style")};
}

}  // namespace resident::server
