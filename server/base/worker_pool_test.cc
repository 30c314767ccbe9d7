#include "server/base/worker_pool.h"

#include <gtest/gtest.h>

#include <semaphore>

namespace resident::server {
namespace {

// A task whose threads block in their steps until the test releases them.
class HeldTask {
 public:
  HeldTask(WorkerPool& pool, const Urgency& initial)
      : urgency(initial),
        caller_([&] { pool.Run(1'000'000, urgency, [this](uint64_t) { return Step(); }); }) {}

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

  void FinishOneStep() { gate_.release(); }

  void Await(int threads) const {
    while (inside != threads) std::this_thread::yield();
  }

  SharedUrgency urgency;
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
    WorkerPool pool(4, kNever);
    HeldTask background(pool, less);
    background.Await(4);
    const HeldTask urgent(pool, more);
    background.YieldTo(urgent, 4);
    background.Await(1);
    EXPECT_EQ(urgent.inside, 4);
  }
}

TEST(WorkerPool, EqualsShareTheThreadsUntilOneBecomesMoreUrgent) {
  WorkerPool pool(6, kNever);
  HeldTask first(pool, {});
  first.Await(6);
  HeldTask second(pool, {});
  second.Await(1);
  first.YieldTo(second, 3);
  first.Await(3);
  EXPECT_EQ(second.inside, 3);
  first.urgency.RaiseUrgency({.priority = 1});
  second.YieldTo(first, 5);
}

TEST(WorkerPool, OneStepStaysOnItsThreadAndATaskThatHangsStopsNoOther) {
  WorkerPool pool(3, kNever);
  const SharedUrgency urgency;
  std::thread::id worker;
  pool.Run(1, urgency, [&](uint64_t) { return (worker = std::this_thread::get_id()), true; });
  EXPECT_EQ(worker, std::this_thread::get_id());

  const HeldTask hung(pool, {.priority = 9});
  hung.Await(3);
  std::atomic<uint64_t> sum = 0;
  pool.Run(100, urgency, [&](uint64_t step) { return (sum += step), true; });
  EXPECT_EQ(sum, 4950);
}

TEST(WorkerPool, WorkersOfStalledTasksAreReplacedForATaskThatMakesProgress) {
  std::atomic<Time> now;
  WorkerPool pool(4, std::chrono::seconds(1), [&] { return now.load(); });
  std::list<HeldTask> silent;
  for (int i = 0; i < 50; ++i) {
    silent.emplace_back(pool, Urgency{.priority = 9}).Await(i == 0 ? 4 : 1);
    now = now.load() + std::chrono::seconds(2);
  }
  HeldTask healthy(pool, {});
  healthy.Await(1);
  healthy.FinishOneStep();
  healthy.Await(4);
  EXPECT_EQ(silent.back().inside, 1);
}

}  // namespace
}  // namespace resident::server
