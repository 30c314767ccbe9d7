#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <string>

#include "server/device/device.h"
#include "server/sources/file.h"
#include "server/store/metadata_store.h"

namespace resident::server {

// The bytes of durable datasets: in the state directory, one file for each content, laid out as its
// replicas are. The catalog has the rest. Thread-safe.
class BlobStore {
 public:
  // `chosen` says that the user named the directory, and so means to keep it.
  BlobStore(MetadataStore& store, const std::string& state_directory, bool chosen)
      : store_(store),
        state_directory_(state_directory),
        directory_(state_directory + "/data"),
        chosen_(chosen) {}

  // Fails with STATE_NOT_DURABLE if what is kept here would not outlast the server.
  Status CheckDurable() const;

  // Writes a content's file, and gives it its digest. The file is on disk when this returns, and
  // goes with the result unless the content has a name by then.
  Result<Owned<std::string>> Keep(Content& content, const Memory& memory);

  Result<FilePtr> Open(const Content& content) const;

  // Removes the files that the catalog knows to have no name. It touches no other, so that a
  // catalog that is lost or out of date destroys nothing.
  void Sweep();

  // The last Sweep left something to do.
  bool is_behind() const { return behind_; }

 private:
  std::string PathOf(const std::string& content_id) const {
    return Cat(directory_, "/", content_id, ".replica");
  }
  Result<Digest> Write(const Content& content, const Memory& memory) const;

  MetadataStore& store_;
  const std::string state_directory_;
  const std::string directory_;
  const bool chosen_;
  std::atomic<bool> behind_ = false;
  std::mutex mutex_;
  std::set<std::string> writing_;
};

}  // namespace resident::server
