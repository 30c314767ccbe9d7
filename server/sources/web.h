// Sources on web servers and in S3 buckets. A URL that ends in "/" is a folder.
#pragma once

#include <string>

#include "server/sources/folder.h"
#include "server/sources/http_origin.h"

namespace resident::server {

Result<Place> LocateOnWeb(const std::string& url, const FetchOptions& options);

// `address` is the text after "s3://".
Result<Place> LocateInBucket(const std::string& address, const FetchOptions& options);

}  // namespace resident::server
