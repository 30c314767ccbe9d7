#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "shim/allocation.h"

namespace resident::shim {

class ProfiledAllocation;

// The state that all of a process's ProfiledAllocations use.
struct ProfilingState {
  const Settings& settings;
  Report& report;
  LaunchGate& gate;
  std::multimap<std::string, ProfiledAllocation*> by_contents;
  std::set<std::string> duplicated;  // The contents that the process has had twice at once.
  uint64_t peak = 0;                 // The highest total size of the allocations in `by_contents`.
};

// An ordinary allocation under --suggest. It determines whether a size rule would share the
// allocation, and then whether its bytes stay as they were uploaded.
class ProfiledAllocation final : public Allocation {
 public:
  ProfiledAllocation(ProfilingState& profiling, const Location& location)
      : Allocation(location, profiling.report), profiling_(profiling), written_(location.size) {}

  Result<bool> Upload(const Piece& piece) override;
  Result<bool> Memset(const Fill& fill) override;
  Status BeforeRead() override;
  Status BeforeWrite(std::string_view why) override;
  Result<Owned<bool>> BeforeCapturedWrite() override;
  bool needs_preparation() const override;
  Status PrepareForLaunch(bool launching_graph) override;
  void BeforeFree() override;
  bool is_driver_owned() const override { return true; }
  void Inspect(bool wait) override;

 private:
  Result<std::string> ReadContents() const;
  bool is_duplicate() const { return profiling_.duplicated.contains(contents_); }
  void ReportUnchanged(std::string_view caveat);
  void AwaitDevice();
  void FinishProfiling(std::string_view why);
  void UpdatePeak();

  ProfilingState& profiling_;
  Extents written_;
  bool kernel_may_have_written_ = false;
  bool has_nonconstant_upload_ = false;
  bool has_memsets_ = false;
  std::string contents_;  // The GPU's id and a hash of the bytes, once the uploads are complete.
};

}  // namespace resident::shim
