#include "client/source.h"

#include <unistd.h>

#include "common/access.h"
#include "common/socket_path.h"
#include "common/url.h"

namespace resident::client {
namespace {

Status Describe(Arena& arena, const Access& access, resident_v1_Access* message) {
  resident_v1_Access_set_hub_offline(message, access.offline);
  resident_v1_Access_set_requester_pays(message, access.requester_pays);
  for (const auto& [set, text] :
       {std::pair(&resident_v1_Access_set_endpoint, &access.endpoint),
        {resident_v1_Access_set_region, &access.region},
        {resident_v1_Access_set_key_id, &access.key_id},
        {resident_v1_Access_set_secret_key, &access.secret_key},
        {resident_v1_Access_set_token, &access.token},
        {resident_v1_Access_set_hub_cache, &access.cache},
        {resident_v1_Access_set_ca_file, &access.ca_file},
        {resident_v1_Access_set_http_proxy, &access.http_proxy},
        {resident_v1_Access_set_https_proxy, &access.https_proxy},
        {resident_v1_Access_set_no_proxy, &access.no_proxy},
        {resident_v1_Access_set_addressing_style, &access.addressing_style}}) {
    if (!IsUtf8(*text)) {
      return Fail(kInvalidArgument,
                  "a token, or a variable that says how to reach the URL, is not UTF-8.");
    }
    set(message, arena.Copy(*text));
  }
  return {};
}

Status Describe(Arena& arena, const Interpretation& how, resident_v1_RawArray* message) {
  if (!how.dtype.empty()) RETURN_IF_ERROR(CheckText("dtype", how.dtype));
  if (!how.shape.empty() && !how.shape.data())
    return Fail(kInvalidArgument, "a rank needs a shape.");
  resident_v1_RawArray_set_dtype(message, arena.Copy(how.dtype));
  resident_v1_RawArray_set_offset(message, how.offset);
  for (const int64_t length : how.shape) arena.Add(resident_v1_RawArray_add_shape, message, length);
  return {};
}

}  // namespace

Status CheckText(std::string_view what, std::string_view text) {
  if (!text.empty() && IsUtf8(text)) return {};
  return Fail(kInvalidArgument, "the ", what, " must be text in UTF-8, not ",
              Quote(WithoutSecrets(text)), ".");
}

Error WithHubHint(std::string_view location, Error error) {
  const size_t slash = location.find('/');
  const std::string owner(location.substr(0, slash));
  const bool may_be_id = slash != std::string_view::npos && slash == location.rfind('/') &&
                         slash > 0 && slash + 1 < location.size() && !owner.starts_with('.');
  if (error.Is(kSourceNotFound) && may_be_id && access(owner.c_str(), F_OK) != 0) {
    error.message +=
        Cat(" For the model on Hugging Face, write ", Quote(Cat("hf://", location)), ".");
  }
  return error;
}

Result<resident_v1_Source*> NewSource(Arena& arena, std::string_view location,
                                      const Interpretation& how) {
  RETURN_IF_ERROR(CheckText("path", location));
  auto* source = arena.New(resident_v1_Source_new);
  resident_v1_Source_set_format(source, how.format);
  if (how.describes_raw())
    RETURN_IF_ERROR(Describe(arena, how, arena.Add(resident_v1_Source_mutable_raw, source)));
  if (SchemeOf(location).empty()) {
    ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(location));
    RETURN_IF_ERROR(CheckText("path", absolute));
    resident_v1_Source_set_path(source, arena.Copy(absolute));
    return source;
  }
  resident_v1_Source_set_url(source, arena.Copy(location));
  RETURN_IF_ERROR(Describe(arena, Access::FromEnvironment(location),
                           arena.Add(resident_v1_Source_mutable_access, source)));
  return source;
}

}  // namespace resident::client
