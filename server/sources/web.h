// Web servers and S3's buckets. A URL that ends in "/" is a folder.
#pragma once

#include <stop_token>
#include <string>

#include "common/access.h"
#include "server/sources/folder.h"

namespace resident::server {

Result<Place> LocateOnWeb(const std::string& url, const Access& access,
                          const std::stop_token& stop);

// `address` is what follows "s3://".
Result<Place> LocateInBucket(const std::string& address, const Access& access,
                             const std::stop_token& stop);

}  // namespace resident::server
