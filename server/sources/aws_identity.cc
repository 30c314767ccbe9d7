#include "server/sources/aws_identity.h"

#include <aws/auth/auth.h>
#include <aws/auth/credentials.h>
#include <aws/common/thread.h>
#include <aws/http/proxy.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <aws/io/tls_channel_handler.h>

#include <algorithm>
#include <cstdlib>
#include <future>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "server/sources/aws_profile.h"
#include "server/sources/connection.h"

namespace resident::server {
namespace {

// Keys are renewed half-way through their life, and at least this often.
constexpr Duration kLongestUseOfKeys = std::chrono::minutes(15);
// Denied requests and failed renewals cause at most one fetch in this time.
constexpr Duration kShortestUseOfKeys = std::chrono::seconds(2);
constexpr Duration kLongestFetch = std::chrono::seconds(60);
constexpr std::chrono::nanoseconds kLongestShutdown = std::chrono::seconds(2);

// The sources of credentials, in the order in which AWS's SDKs prefer them.
enum class Provider { kWebIdentity, kProfile, kContainer, kInstanceMetadata, kNone };

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// The SDKs try instance metadata unless it is disabled. The server tries it only if it is enabled,
// because the node's role is often far wider than a pod should have.
Provider ChooseProvider(const AwsProfile& profile) {
  if (!Variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty()) return Provider::kWebIdentity;
  if (profile.has_credentials || profile.uses_single_sign_on || !profile.unreadable_file.empty() ||
      (!profile.exists && profile.name != "default")) {
    return Provider::kProfile;
  }
  if (!Variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").empty() ||
      !Variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").empty()) {
    return Provider::kContainer;
  }
  return absl::EqualsIgnoreCase(Variable("AWS_EC2_METADATA_DISABLED"), "false")
             ? Provider::kInstanceMetadata
             : Provider::kNone;
}

Failure NoKeys(Provider provider, const AwsProfile& profile, std::string_view cause) {
  const std::array<std::string, 5> names = {
      "its web identity (AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN)",
      Cat("its profile ", Quote(profile.name)),
      "its container's agent (AWS_CONTAINER_CREDENTIALS_FULL_URI or RELATIVE_URI)",
      "instance metadata", "its settings"};
  return Fail(kSourceDenied, "the server could not get AWS credentials from ",
              names.at(std::to_underlying(provider)), ": ", cause);
}

// Makes the library's objects for one fetch. They are reference-counted, and the provider keeps
// those that it needs. Returns null if the settings are incomplete.
aws_credentials_provider* NewProvider(Provider provider, const AwsProfile& profile) {
  aws_allocator* const allocator = aws_default_allocator();
  const Access server = Access::FromEnvironment("s3://");
  const Owned<aws_event_loop_group*> loop(aws_event_loop_group_new_default(allocator, 1, nullptr),
                                          aws_event_loop_group_release);
  if (!loop.get()) return nullptr;
  const aws_host_resolver_default_options resolving{.max_entries = 4, .el_group = loop.get()};
  const Owned<aws_host_resolver*> resolver(aws_host_resolver_new_default(allocator, &resolving),
                                           aws_host_resolver_release);
  const aws_client_bootstrap_options connecting{.event_loop_group = loop.get(),
                                                .host_resolver = resolver.get()};
  const Owned<aws_client_bootstrap*> bootstrap(aws_client_bootstrap_new(allocator, &connecting),
                                               aws_client_bootstrap_release);
  aws_tls_ctx_options trust{};
  aws_tls_ctx_options_init_default_client(&trust, allocator);
  const Owned<aws_tls_ctx_options*> trust_owner(&trust, aws_tls_ctx_options_clean_up);
  aws_tls_ctx_options_override_default_trust_store_from_path(&trust, nullptr,
                                                             CertificatesFor(server).c_str());
  const Owned<aws_tls_ctx*> tls(aws_tls_client_ctx_new(allocator, &trust), aws_tls_ctx_release);
  if (!bootstrap.get() || !tls.get()) return nullptr;

  // Only STS is reached through a proxy. The other two services are on the node.
  proxy_env_var_settings proxy{.env_var_type = AWS_HPEV_ENABLE};
  if (provider == Provider::kWebIdentity) {
    const std::string region = !server.region.empty()    ? server.region
                               : !profile.region.empty() ? profile.region
                                                         : "us-east-1";
    const aws_credentials_provider_sts_web_identity_options options{
        .bootstrap = bootstrap.get(),
        .tls_ctx = tls.get(),
        .proxy_ev_settings = &proxy,
        .region = aws_byte_cursor_from_c_str(region.c_str())};
    return aws_credentials_provider_new_sts_web_identity(allocator, &options);
  }
  if (provider == Provider::kProfile) {
    const aws_credentials_provider_profile_options options{
        .profile_name_override = aws_byte_cursor_from_c_str(profile.name.c_str()),
        .profile_collection_cached = profile.files.get(),
        .bootstrap = bootstrap.get(),
        .tls_ctx = tls.get(),
        .proxy_ev_settings = &proxy};
    return aws_credentials_provider_new_profile(allocator, &options);
  }
  if (provider == Provider::kContainer) {
    const aws_credentials_provider_ecs_environment_options options{.bootstrap = bootstrap.get(),
                                                                   .tls_ctx = tls.get()};
    return aws_credentials_provider_new_ecs_from_environment(allocator, &options);
  }
  const aws_credentials_provider_imds_options options{.bootstrap = bootstrap.get(),
                                                      .ec2_metadata_v1_disabled = true};
  return aws_credentials_provider_new_imds(allocator, &options);
}

struct FetchedKeys {
  int error = 0;
  AwsKeys keys;
  Duration lifetime{};
};

// The library calls it once, on any thread. It takes ownership of `promise`.
void OnCredentials(aws_credentials* credentials, int error, void* promise) {
  const std::unique_ptr<std::promise<FetchedKeys>> result(
      static_cast<std::promise<FetchedKeys>*>(promise));
  if (!credentials) return result->set_value({.error = error ? error : AWS_ERROR_UNKNOWN});
  const auto text = [](aws_byte_cursor bytes) {
    return std::string(bytes.ptr, bytes.ptr + bytes.len);
  };
  const uint64_t now = std::time(nullptr);
  const uint64_t expiry = aws_credentials_get_expiration_timepoint_seconds(credentials);
  result->set_value({.keys = {text(aws_credentials_get_access_key_id(credentials)),
                              text(aws_credentials_get_secret_access_key(credentials)),
                              text(aws_credentials_get_session_token(credentials))},
                     .lifetime = std::chrono::seconds(std::clamp(expiry, now, now + 86400) - now)});
}

Result<FetchedKeys> FetchKeys(const CancellationToken& token) {
  const AwsProfile profile = AwsProfile::Read();
  const Provider chosen = ChooseProvider(profile);
  if (chosen == Provider::kNone) return NoKeys(chosen, profile, "they have been removed");
  if (chosen == Provider::kProfile && !profile.unreadable_file.empty()) {
    return NoKeys(chosen, profile,
                  Cat(Quote(profile.unreadable_file), " is not an INI file in UTF-8"));
  }
  if (chosen == Provider::kProfile && !profile.has_credentials) {
    return NoKeys(chosen, profile,
                  profile.exists ? "single sign-on is not supported. Use a profile with "
                                   "`credential_process = aws configure export-credentials`"
                                 : "there is no such profile");
  }
  const Owned<aws_credentials_provider*> provider(NewProvider(chosen, profile),
                                                  aws_credentials_provider_release);
  if (!provider.get()) return NoKeys(chosen, profile, "its settings are incomplete or invalid");

  auto* const promise = new std::promise<FetchedKeys>;
  std::future<FetchedKeys> future = promise->get_future();
  if (aws_credentials_provider_get_credentials(provider.get(), OnCredentials, promise) != 0) {
    OnCredentials(nullptr, aws_last_error(), promise);
  }
  const Time deadline = Now() + kLongestFetch;
  while (future.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    RETURN_IF_ERROR(CheckNotCancelled(token));
    if (Now() > deadline) return NoKeys(chosen, profile, "it did not answer");
  }
  FetchedKeys fetched = future.get();
  if (fetched.error == 0) return fetched;
  if (chosen == Provider::kProfile && profile.runs_a_program) {
    return NoKeys(
        chosen, profile,
        "its credential_process failed or printed no keys. Run that as the server's user");
  }
  if (chosen == Provider::kContainer) {
    return NoKeys(
        chosen, profile,
        "it gave none. Check that it runs, and that its token is right and has no line break");
  }
  return NoKeys(chosen, profile, absl::StripSuffix(aws_error_str(fetched.error), "."));
}

}  // namespace

AwsIdentity::~AwsIdentity() {
  if (!has_fetched_) return;
  aws_thread_set_managed_join_timeout_ns(kLongestShutdown.count());
  aws_thread_join_all_managed();
}

bool AwsIdentity::Configure(Access& server) {
  std::call_once(library_initialized_, aws_auth_library_init, aws_default_allocator());
  const AwsProfile profile = AwsProfile::Read();
  if (server.region.empty()) server.region = profile.region;
  if (server.endpoint.empty()) server.endpoint = profile.endpoint;
  if (server.addressing_style.empty()) server.addressing_style = profile.addressing_style;
  return ChooseProvider(profile) != Provider::kNone;
}

Result<AwsKeys> AwsIdentity::Keys(const CancellationToken& token) {
  return KeysNoOlderThan(kNever, token);
}

Result<AwsKeys> AwsIdentity::RenewKeys(const CancellationToken& token) {
  return KeysNoOlderThan(kShortestUseOfKeys, token);
}

// If a renewal fails, the old keys serve until they expire.
Result<AwsKeys> AwsIdentity::KeysNoOlderThan(Duration age, const CancellationToken& token) {
  ASSIGN_OR_RETURN(const KeyedMutex::Guard guard, mutex_.Lock({}, token));
  if (cached_ && Now() < std::min(cached_->renewal, cached_->fetched + age)) return cached_->keys;
  has_fetched_ = true;
  const Result<FetchedKeys> fetched = FetchKeys(token);
  const Time now = Now();
  if (fetched) {
    cached_ = {fetched->keys, now, now + std::min(fetched->lifetime / 2, kLongestUseOfKeys),
               now + fetched->lifetime};
  } else if (cached_ && now < cached_->expiry && !fetched.error().Is(kCancelled)) {
    cached_->fetched = now;
    cached_->renewal = now + kShortestUseOfKeys;
  } else {
    return Failure(fetched.error());
  }
  return cached_->keys;
}

}  // namespace resident::server
