#include "server/model/location.h"

#include "common/digest.h"
#include "common/text.h"

namespace resident::server {

std::string Location::Key() const {
  const std::string_view trimmed =
      std::string_view(shown).substr(0, shown.find_last_not_of('/') + 1);
  const size_t query = is_url() ? typed.find('?') : std::string::npos;
  return Fingerprint(Cat(trimmed, " ", query == std::string::npos ? "" : typed.substr(query), " ",
                         WithoutSecrets(access.endpoint)));
}

}  // namespace resident::server
