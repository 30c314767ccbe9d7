#include "server/sources/aws_profile.h"

#include <aws/common/string.h>
#include <aws/sdkutils/aws_profile.h>

#include <algorithm>
#include <initializer_list>

#include "common/owned.h"

namespace resident::server {
namespace {

using AwsString = Owned<aws_string*>;
using AwsProfiles = Owned<aws_profile_collection*>;

AwsString ToAws(const std::string& text) {
  return {aws_string_new_from_c_str(aws_default_allocator(), text.c_str()), aws_string_destroy};
}

std::string FromAws(const aws_string* text) { return text ? aws_string_c_str(text) : ""; }

// Holds null if the file is missing or cannot be parsed.
AwsProfiles ReadProfiles(const AwsString& path, aws_profile_source_type type) {
  if (!path.get()) return {nullptr, nullptr};
  return {aws_profile_collection_new_from_file(aws_default_allocator(), path.get(), type),
          aws_profile_collection_release};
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
  const AwsProfiles config = ReadProfiles(
      {aws_get_config_file_path(allocator, nullptr), aws_string_destroy}, AWS_PST_CONFIG);
  const AwsProfiles credentials = ReadProfiles(
      {aws_get_credentials_file_path(allocator, nullptr), aws_string_destroy}, AWS_PST_CREDENTIALS);
  const AwsProfiles merged(
      aws_profile_collection_new_from_merge(allocator, config.get(), credentials.get()),
      aws_profile_collection_release);
  const AwsString name(aws_get_profile_name(allocator, nullptr), aws_string_destroy);
  const aws_profile* profile = aws_profile_collection_get_profile(merged.get(), name.get());
  const aws_profile* services = aws_profile_collection_get_section(
      merged.get(), AWS_PROFILE_SECTION_TYPE_SERVICES, ToAws(SettingIn(profile, "services")).get());

  const auto has_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](auto key) { return !SettingIn(profile, key).empty(); });
  };
  const std::string s3_endpoint = SettingIn(services, "s3", "endpoint_url");
  return {.name = FromAws(name.get()),
          .exists = profile != nullptr,
          .has_credentials = has_any({"aws_access_key_id", "role_arn", "credential_process"}),
          .uses_single_sign_on = has_any({"sso_session", "sso_start_url"}),
          .region = SettingIn(profile, "region"),
          .endpoint = s3_endpoint.empty() ? SettingIn(profile, "endpoint_url") : s3_endpoint,
          .addressing_style = SettingIn(profile, "s3", "addressing_style")};
}

}  // namespace resident::server
