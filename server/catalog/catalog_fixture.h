// A catalog over real files and SQLite, with a clock that tests move and a GPU that they control.
#pragma once

#include <thread>

#include "server/catalog/catalogs.h"
#include "server/device/host_device.h"
#include "tests/support/scratch.h"

namespace resident::server {

// Host memory under a GPU's name. It fills up, and can be held up.
class FakeGpu final : public Device {
 public:
  explicit FakeGpu(std::string id) : id_{std::move(id)} {}

  const DeviceId& id() const override { return id_; }
  const std::string& model() const override { return id_.text; }
  bool has_context() const override { return true; }
  Overhead overhead() const override { return host_->overhead(); }
  std::optional<Capacity> capacity() const override {
    if (!tells_capacity) return std::nullopt;
    return Capacity{total, total - used - foreign};
  }

  Result<std::unique_ptr<Memory>> Allocate(uint64_t size, HandleKind kind) override {
    ++allocations;
    allocations.notify_all();
    held_up.wait(true);
    if (throws) throw std::bad_alloc();
    if (full || used + foreign + Footprint(size) > total) return Fail(kOutOfMemory, "it is full");
    return std::make_unique<Counted>(Must(host_->Allocate(size, kind)), used);
  }

  Result<std::unique_ptr<Memory>> Adopt(uint64_t size, std::vector<Segment> segments) override {
    ASSIGN_OR_RETURN(auto memory, host_->Adopt(size, std::move(segments)));
    return std::make_unique<Counted>(std::move(memory), used);
  }

  void Resume() {
    held_up = false;
    held_up.notify_all();
  }

  std::atomic<int> allocations = 0;
  std::atomic<bool> held_up = false;
  std::atomic<bool> full = false;
  std::atomic<bool> throws = false;
  std::atomic<bool> tells_capacity = true;
  std::atomic<uint64_t> total = 1 << 30;
  std::atomic<uint64_t> used = 0;
  std::atomic<uint64_t> foreign = 0;  // What other processes use.

 private:
  class Counted final : public Memory {
   public:
    Counted(std::unique_ptr<Memory> memory, std::atomic<uint64_t>& used)
        : memory_(std::move(memory)), used_(used) {
      used_ += TotalSize(segments());
    }
    ~Counted() override { used_ -= TotalSize(segments()); }

    std::span<const Segment> segments() const override { return memory_->segments(); }
    std::string_view identity() const override { return memory_->identity(); }
    Result<std::unique_ptr<Upload>> OpenUpload() const override { return memory_->OpenUpload(); }
    Status Seal() const override { return memory_->Seal(); }
    Status Read(uint64_t offset, uint64_t size, const Sink& sink) const override {
      return memory_->Read(offset, size, sink);
    }

   private:
    const std::unique_ptr<Memory> memory_;
    std::atomic<uint64_t>& used_;
  };

  const DeviceId id_;
  const std::unique_ptr<Device> host_ = OpenHost(kBlockSize);
};

class CatalogTest : public testing::Test {
 protected:
  static constexpr Duration kIdleTimeout = std::chrono::minutes(10);

  CatalogTest() { Restart(); }

  void Restart() {
    catalogs.reset();
    catalogs = Must(Open());
    catalogs->AwaitReadersFor(return_timeout);
    catalog = &catalogs->operators();
  }

  Result<std::unique_ptr<Catalogs>> Open() {
    const auto listener = [this](const ReplicaEvent& event) {
      if (event.kind == ReplicaEvent::Kind::kLoaded) last_load_seconds = event.age.count();
    };
    return Catalogs::Open(devices,
                          {scratch.path(), kIdleTimeout, [this] { return now.load(); }, listener,
                           /*state_is_chosen=*/true, budgets, /*threads=*/2, tenants});
  }

  void Pass(Duration time) {
    now = now.load() + time;
    catalogs->Expire();
  }

  // Returns the version.
  Result<uint64_t> Register(const std::string& name, const std::string& path,
                            RegisterCommand more = {}) {
    more.name = name;
    more.source = {path};
    if (more.device.text.empty()) more.device = gpu->id();
    ASSIGN_OR_RETURN(const auto dataset, catalog->Register(more));
    return dataset->version->number;
  }

  Result<Grant> Acquire(const std::string& name, AcquireCommand more = {},
                        const Patience& patience = {}) {
    more.name = name;
    if (more.device.text.empty()) more.device = gpu->id();
    return catalog->Acquire(more, patience);
  }

  Result<uint64_t> Evict(const std::string& name, bool force = false) {
    return catalog->Evict(name, {}, HandleKind::kUnspecified, force);
  }

  std::string BytesOf(const Grant& grant) {
    std::string bytes;
    const auto append = [&](std::span<const std::byte> piece) {
      bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      return Status();
    };
    Must(Must(replicas().Find(grant.id))
             .memory->Read(0, grant.version->content->layout().size, append));
    return bytes;
  }

  Replicas& replicas() { return catalog->replicas(); }
  size_t ReplicaCount() { return replicas().Summarize().replicas.size(); }
  size_t LeaseCount() { return replicas().Summarize().lease_count; }
  uint64_t LoadCount() { return replicas().Summarize().load_count; }

  static void InParallel(int count, const std::function<void(int)>& body) {
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) threads[i] = std::jthread(body, i);
  }

  const Scratch scratch;
  const std::string file = scratch.Write("file", "first");
  FakeGpu* const gpu = new FakeGpu("GPU-a");
  FakeGpu* const other_gpu = new FakeGpu("GPU-b");
  const Devices devices{OwnGpus(), OpenHost(kBlockSize)};
  Budgets budgets;
  Duration return_timeout{};
  std::vector<std::pair<Tenant, SourceAllowlist>> tenants;
  std::atomic<Time> now;
  std::atomic<double> last_load_seconds = 0;
  std::unique_ptr<Catalogs> catalogs;
  Catalog* catalog = nullptr;  // The one that the functions above call.

 private:
  std::vector<std::unique_ptr<Device>> OwnGpus() const {
    std::vector<std::unique_ptr<Device>> gpus;
    gpus.emplace_back(gpu);
    gpus.emplace_back(other_gpu);
    return gpus;
  }
};

}  // namespace resident::server
