// What became of each allocation, and the one line that says so.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace resident::shim {

// The values are those in a report's file.
enum class Outcome : char {
  kShared = 's',
  kPrivate = 'p',
  kUnchanged = 'u',  // Under --suggest: it could be shared. A detail is a reservation.
  kPeak = 'm',       // Under --suggest: the most that was unchanged at one time.
  kChanged = 'c',    // Under --suggest: sharing its size would make a kernel fault.
  kRemark = 'r',     // About no allocation.
  // These two are a Python model's bytes in one process. torch/_run_report.py writes them. The
  // detail is the model's name and, after a space, any reason.
  kSharedModel = 'S',
  kPrivateModel = 'P',
};

// Thread-safe.
class Report {
 public:
  // With a `file`, entries are appended to it at once, so that they outlast a kill.
  explicit Report(std::string file = "");

  // Replaces what was last said of the allocation with this `number`. Past 10,000 entries, it
  // ignores new numbers.
  void Set(uint64_t number, uint64_t size, Outcome outcome, std::string_view detail);

  // For what has no number. Saying it again changes nothing.
  void Add(uint64_t size, Outcome outcome, std::string_view detail);

  // Takes up the contents of a file that other processes' reports have appended to.
  void Merge(std::string_view lines);

  // Without a newline.
  std::string Line(bool suggest) const;

  // The same for a program whose Python models were to be shared.
  std::string LineOfModels() const;

  bool has_file() const { return !file_.empty(); }

 private:
  struct Entry {
    uint64_t size;
    Outcome outcome;
    std::string detail;

    bool operator==(const Entry&) const = default;
  };

  void Put(const std::string& id, const Entry& entry);
  std::string List(Outcome outcome) const;
  std::string ListModels(Outcome outcome) const;
  std::string Suggestion() const;

  const std::string file_;
  const std::string process_;  // Process ids can be equal.
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;  // By process, a colon, and the allocation.
};

// Writes "resident: " and a line to standard error.
void Print(std::string_view line);

}  // namespace resident::shim
