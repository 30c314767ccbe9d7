#include "server/loader/worker_pool.h"

#include <gtest/gtest.h>

#include <semaphore>

namespace resident::server {
namespace {

// A task whose threads stand in their steps until they are let through.
class HeldTask {
 public:
  HeldTask(WorkerPool& crew, const Urgency& urgency)
      : load(urgency),
        caller_([&] { crew.Run(1'000'000, load, [this](uint64_t) { return Step(); }); }) {}

  ~HeldTask() {
    ended_ = true;
    gate_.release(1000);
  }

  // Lets steps end until `other` has that many threads.
  void YieldTo(const HeldTask& other, int threads) {
    while (other.inside < threads) {
      gate_.release();
      std::this_thread::yield();
    }
  }

  void Await(int threads) const {
    while (inside != threads) std::this_thread::yield();
  }

  LoadState load;
  std::atomic<int> inside = 0;

 private:
  bool Step() {
    ++inside;
    gate_.acquire();
    --inside;
    return !ended_;
  }

  std::counting_semaphore<> gate_{0};
  std::atomic<bool> ended_ = false;
  std::jthread caller_;
};

TEST(WorkerPool, AMoreUrgentTaskGetsEveryWorkerAndTheOtherKeepsItsCaller) {
  const auto soon = std::chrono::steady_clock::now();
  const std::vector<std::pair<Urgency, Urgency>> pairs = {
      {{}, {.priority = 1}},
      {{.prefetch = true}, {}},
      {{.deadline = soon}, {.priority = 1, .prefetch = true}},
      {{}, {.deadline = soon}},
      {{.deadline = soon + std::chrono::seconds(1)}, {.deadline = soon}}};
  for (const auto& [less, more] : pairs) {
    WorkerPool crew(4);
    HeldTask background(crew, less);
    background.Await(4);
    const HeldTask urgent(crew, more);
    background.YieldTo(urgent, 4);
    background.Await(1);
    EXPECT_EQ(urgent.inside, 4);
  }
}

TEST(WorkerPool, EqualsShareTheThreadsUntilOneIsHastened) {
  WorkerPool crew(6);
  HeldTask first(crew, {});
  first.Await(6);
  HeldTask second(crew, {});
  second.Await(1);
  first.YieldTo(second, 3);
  first.Await(3);
  EXPECT_EQ(second.inside, 3);
  first.load.RaiseUrgency({.priority = 1});
  second.YieldTo(first, 5);
}

TEST(WorkerPool, OneStepStaysOnItsThreadAndATaskThatHangsStopsNoOther) {
  WorkerPool crew(3);
  const LoadState load;
  std::thread::id worker;
  crew.Run(1, load, [&](uint64_t) { return (worker = std::this_thread::get_id()), true; });
  EXPECT_EQ(worker, std::this_thread::get_id());

  const HeldTask hung(crew, {.priority = 9});
  hung.Await(3);
  std::atomic<uint64_t> sum = 0;
  crew.Run(100, load, [&](uint64_t step) { return (sum += step), true; });
  EXPECT_EQ(sum, 4950);
}

}  // namespace
}  // namespace resident::server
