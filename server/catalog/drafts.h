#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/catalog/admission.h"
#include "server/catalog/registry.h"
#include "server/catalog/replicas.h"
#include "server/catalog/turns.h"

namespace resident::server {

// The loader role: datasets that clients write. Until it is sealed, such a dataset is a draft that
// only its loader's lease knows of. residency.proto gives the contracts. Thread-safe.
class Drafts {
 public:
  Drafts(Turns& turns, Registry& registry, BlobStore& vault, Replicas& replicas,
         Admission& admission)
      : turns_(turns),
        registry_(registry),
        vault_(vault),
        replicas_(replicas),
        admission_(admission) {}

  // An Acquire with a key or, without one, to publish.
  struct Offer {
    std::string DatasetName() const;
    DatasetOptions Options() const;

    std::string name;
    std::string key;
    Placement placement;
    LeaseTerms terms;
    Hints hints;
    bool may_wait;
    bool durable;
    std::function<Result<Grant>(const Dataset&)> read;  // Acquires what an earlier loader made.

    // In a cluster: brings here what a loader on another node made, or gives null.
    std::function<Result<std::shared_ptr<const Dataset>>()> fetch;
  };

  // As SealRequest.
  struct Finish {
    std::map<std::string, std::string> metadata;
    std::optional<std::string> digest;
  };

  Result<Grant> Acquire(const Offer& offer, Demand& demand);
  Result<Grant> Allocate(const LeaseId& id, std::vector<Tensor> tensors,
                         const Patience& patience = {});
  Result<Grant> Seal(const LeaseId& id, const Finish& finish);

 private:
  // A lease, with no other Allocate or Seal of it in progress.
  struct Exclusive {
    Turns::Turn turn;
    Replicas::Leased leased;
  };

  Result<Exclusive> Take(const LeaseId& id);
  Result<std::optional<Grant>> TryToRead(const std::string& name, const Offer& offer,
                                         const Patience& patience);

  Turns& turns_;  // By tenant and name: who is the loader.
  Registry& registry_;
  BlobStore& vault_;
  Replicas& replicas_;
  Admission& admission_;
  Turns calls_;  // By lease.
};

}  // namespace resident::server
