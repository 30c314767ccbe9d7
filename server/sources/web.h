// Web servers and S3's buckets. A URL that ends in "/" is a folder.
#pragma once

#include <string>

#include "server/sources/fetch_options.h"
#include "server/sources/folder.h"

namespace resident::server {

Result<Place> LocateOnWeb(const std::string& url, const FetchOptions& route);

// `address` is what follows "s3://".
Result<Place> LocateInBucket(const std::string& address, const FetchOptions& route);

}  // namespace resident::server
