#include "shim/report.h"

#include <gtest/gtest.h>

namespace resident::shim {
namespace {

TEST(Report, GroupsEqualDetailsAndKeepsTheLatestOutcome) {
  Report report;
  report.Set(1, 1024, Outcome::kPrivate, "empty");
  report.Set(1, 1024, Outcome::kShared, "a");
  report.Merge("other:1 1024 s a\nother:2 4096 s b\nother:3 5 p why\nnonsense\n");
  report.Add(0, Outcome::kRemark, "two\nlines");
  EXPECT_EQ(
      report.Line(/*suggest=*/false),
      R"(shared 4.0 KiB (b), 2.0 KiB in 2 allocations (a); not shared: 5 B (why); two\x0alines)");
}

TEST(Report, EscapesNamesThatOtherProcessesWrote) {
  Report report;
  report.Merge("p:1S 2048 S be\u2028rt\u200B\n");
  EXPECT_EQ(report.LineOfModels(), R"(shared be\xe2\x80\xa8rt\xe2\x80\x8b (2.0 KiB))");
}

TEST(Report, SuggestsNoSizeThatAKernelChangedInAnyProcess) {
  Report report;
  report.Merge("p:1 1024 u \np:2 1024 u \np:3 77 u \nq:1 1024 u \nq:2 77 c changed\n");
  EXPECT_EQ(
      report.Line(/*suggest=*/true),
      "use --size 1KiB to save 2.0 KiB for each process after the first; unsafe: 77 B (changed)");
}

TEST(Report, NamesEachModelOnceWithItsProcesses) {
  Report report;
  report.Merge(
      "p:1S 2048 S bert\nq:1S 2048 S bert\nq:2S 4096 S gpt2\nq:2S 0 S gpt2\n"
      "q:2P 4096 P gpt2 it is being trained\n");
  EXPECT_EQ(report.LineOfModels(),
            "shared bert (2.0 KiB, one copy for 2 processes); not shared: gpt2 (4.0 KiB: it is "
            "being trained)");
}

}  // namespace
}  // namespace resident::shim
