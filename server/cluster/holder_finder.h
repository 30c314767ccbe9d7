#pragma once

#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "server/cluster/coordinator.h"

namespace resident::server {

// Chooses the nodes that one search asks. Without a coordinator's record, those are all the listed
// peers. With one, each round asks a few of the record's holders, and of the nodes that they refer
// to. So the work of a search does not grow with the cluster. Not thread-safe.
class HolderFinder {
 public:
  // `coordinator` may be null.
  HolderFinder(Peers& peers, const Coordinator* coordinator, PeerQuery query)
      : peers_(peers), coordinator_(coordinator), query_(std::move(query)) {}

  // Asks the next round of nodes. The result also has the earlier answer of an owner that has the
  // data only at its origin.
  PeerAnswers AskNext();

  // Whether a node that the last round left out may have the data resident.
  bool has_more() const;

  // Whether a node of the record, or a referral, has not answered or has been excluded.
  bool has_lost_any() const { return !silent_.empty() || has_excluded_; }

  // No later round asks that node, unless it is a listed peer.
  void Exclude(const std::string& address);

 private:
  void Learn(const std::vector<std::string>& addresses);
  std::vector<std::string> ChooseRound();

  Peers& peers_;
  const Coordinator* const coordinator_;
  const PeerQuery query_;

  std::set<std::string> known_;
  std::vector<std::string> unasked_;  // The last one was heard of last.
  std::map<std::string, Holding> answered_;
  std::set<std::string> silent_;
  bool has_excluded_ = false;
  std::vector<std::string> round_;
  std::minstd_rand random_{std::random_device{}()};
};

}  // namespace resident::server
