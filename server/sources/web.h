// Web servers and S3's buckets. A URL that ends in "/" is a folder.
#pragma once

#include <string>

#include "server/sources/folder.h"
#include "server/sources/route.h"

namespace resident::server {

Result<Place> LocateOnWeb(const std::string& url, const Route& route);

// `address` is what follows "s3://".
Result<Place> LocateInBucket(const std::string& address, const Route& route);

}  // namespace resident::server
