#pragma once

#include <memory>
#include <string>

#include "server/base/keyed_mutex.h"
#include "server/base/quota.h"
#include "server/loader/loader.h"
#include "server/model/content.h"

namespace resident::server {

// One tenant's contents, by id and by the files that held them. A content is listed, and its layout
// is charged to the tenant's metadata, for as long as anything refers to it. Thread-safe.
class ContentIndex {
 public:
  ContentIndex(Loader& loader, Quota& metadata);

  // Fails with TOO_MANY_REQUESTS if the layout does not fit the metadata limit.
  Result<ContentPtr> Create(std::string id, Layout layout);

  // Lists a content that exists already, whatever the limit. It does nothing the second time.
  void Restore(const ContentPtr& content);

  // Null if there is none.
  ContentPtr Find(const std::string& id) const;

  struct Recognized {
    ContentPtr content;
    Sighting sighting;
  };

  // Tells which content a source's files hold: the one that the same inodes or URLs held last,
  // `previous` if that is not null, or a new one. The files' identities decide where they can, and
  // otherwise the files are read for their digest, which `scan` can cancel.
  Result<Recognized> Recognize(const OpenedSource& source, ContentPtr previous,
                               const RequestContext& context, const CancellationToken& scan);

  // Records that the sighting's files held the content.
  void Remember(const Sighting& sighting, const ContentPtr& content);

  // Stops trusting the identities of files whose bytes turned out to have changed.
  void Distrust(const Sighting& sighting);

  // About the memory that a layout takes.
  static uint64_t MetadataSize(const Layout& layout);

 private:
  struct Tables;

  // A content, and the files that held it.
  struct Candidate {
    ContentPtr content;
    std::vector<FileIdentity> files;
    bool settled = false;
  };

  void Add(const ContentPtr& content, Quota::Charge charge);
  Candidate Recall(const std::string& key) const;
  Result<bool> Holds(const OpenedSource& source, const Sighting& sighting,
                     const Candidate& candidate, const RequestContext& context);

  Loader& loader_;
  Quota& metadata_;
  KeyedMutex recognizing_;
  const std::shared_ptr<Tables> tables_;  // Contents remove themselves, and may outlive the index.
};

}  // namespace resident::server
