// The service layer over real files and SQLite, with a clock that tests move and a GPU that they
// control.
#pragma once

#include <cstring>
#include <thread>

#include "common/host_mapping.h"
#include "server/device/host_device.h"
#include "server/service/evict.h"
#include "server/service/prefetch.h"
#include "server/service/register.h"
#include "server/service/tenant_manager.h"
#include "server/service/write_sessions.h"
#include "tests/support/scratch.h"

namespace resident::server {

// Host memory under a GPU's name. It can fill up, and its allocations can be made to hang.
class FakeGpu final : public Device {
 public:
  explicit FakeGpu(std::string id) : id_{std::move(id)} {}

  const DeviceId& id() const override { return id_; }
  const std::string& model() const override { return id_.text; }
  bool has_context() const override { return context_exists; }
  Overhead overhead() const override {
    return {.granularity = host_->overhead().granularity, .context = context_size};
  }
  std::optional<Capacity> capacity() const override {
    if (!tells_capacity) return std::nullopt;
    return Capacity{total, total - used - foreign};
  }

  Result<std::unique_ptr<DeviceBuffer>> Allocate(uint64_t size, HandleKind kind) override {
    ++allocations;
    allocations.notify_all();
    held_up.wait(true);
    if (throws) throw std::bad_alloc();
    const uint64_t needed = Footprint(size) + (context_exists ? 0 : context_size.load());
    if (full || used + foreign + needed > total) return Fail(kOutOfMemory, "it is full");
    return std::make_unique<Counted>(Must(host_->Allocate(size, kind)), used);
  }

  Result<std::unique_ptr<DeviceBuffer>> Adopt(uint64_t size,
                                              std::vector<Segment> segments) override {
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
  std::atomic<bool> context_exists = true;
  std::atomic<uint64_t> context_size = 0;  // An allocation needs it too, unless the context exists.
  std::atomic<uint64_t> total = 1 << 30;
  std::atomic<uint64_t> used = 0;
  std::atomic<uint64_t> foreign = 0;  // What other processes use.

 private:
  class Counted final : public DeviceBuffer {
   public:
    Counted(std::unique_ptr<DeviceBuffer> memory, std::atomic<uint64_t>& used)
        : DeviceBuffer(Duplicate(memory->segments()), memory->identity()),
          memory_(std::move(memory)),
          used_(used) {
      used_ += footprint();
    }
    ~Counted() override { used_ -= footprint(); }
    Result<std::unique_ptr<Upload>> OpenUpload() const override { return memory_->OpenUpload(); }
    Status Seal() const override { return memory_->Seal(); }
    Result<Reader> OpenReader() const override { return memory_->OpenReader(); }

   private:
    // The host's buffer keeps its own segments, so that this one is the only user of these.
    static Segments Duplicate(const Segments& originals) {
      Segments copies;
      for (const auto& original : originals) {
        copies.push_back(std::make_shared<DeviceSegment>());
        copies.back()->handle = {original->handle.size, Fd(dup(original->handle.descriptor.get()))};
      }
      return copies;
    }

    const std::unique_ptr<DeviceBuffer> memory_;
    std::atomic<uint64_t>& used_;
  };

  const DeviceId id_;
  const std::unique_ptr<Device> host_ = OpenHost(kBlockSize);
};

// A token whose caller has left.
inline CancellationToken CancelledToken() {
  const CancellationSource source;
  source.Cancel();
  return source.token();
}

// One server.
class TestNode {
 public:
  static constexpr Duration kIdleTimeout = std::chrono::minutes(10);

  TestNode() { Restart(); }

  void Restart() {
    manager.reset();
    manager = Must(Open());
    service = &manager->operator_service();
    manager->Start(return_timeout);
  }

  Result<std::unique_ptr<TenantManager>> Open() {
    const auto listener = [this](const ReplicaEvent& event) {
      if (event.kind == ReplicaEvent::Kind::kLoaded) last_load_seconds = event.age.count();
    };
    const auto on_failure = [](const Tenant&, const Error& error) {
      ADD_FAILURE() << error.message;
    };
    return TenantManager::Open(
        devices,
        {{.state_directory = scratch.path(), .threads = 2, .on_prefetch_failed = on_failure},
         tenants,
         budgets,
         kIdleTimeout,
         listener,
         peers,
         /*coordinator=*/nullptr,
         [this] { return now.load(); }});
  }

  // Moves the clock, and waits for the work that is then due.
  void Pass(Duration time) {
    now = now.load() + time;
    manager->Expire();
    service->background.Join();
  }

  // Returns the version.
  Result<uint64_t> Register(const std::string& name, const std::string& path,
                            RegisterCommand more = {}, const CancellationToken& token = {}) {
    more.name = name;
    more.source = {path};
    if (more.device.text.empty()) more.device = gpu->id();
    ASSIGN_OR_RETURN(const DatasetPtr dataset, server::Register(*service, more, token));
    return dataset->version->number;
  }

  Result<Grant> Acquire(const std::string& name, AcquireCommand more = {},
                        const CancellationToken& token = {}) {
    more.query.name = name;
    if (more.query.device.text.empty()) more.query.device = gpu->id();
    return server::Acquire(*service, more, token);
  }

  Result<uint64_t> Evict(const std::string& name, bool force = false) {
    return server::Evict(*service, name, {}, HandleKind::kUnspecified, force);
  }

  std::shared_ptr<const DeviceBuffer> MemoryOf(const Grant& grant) {
    return Must(leases().Find(grant.id)).replica.View().memory;
  }

  std::string BytesOf(const Grant& grant) {
    std::string bytes;
    const auto append = [&](std::span<const std::byte> piece) {
      bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      return Status();
    };
    Must(MemoryOf(grant)->Read(0, grant.version->content->layout().size, append));
    return bytes;
  }

  Owned<std::byte*> MapToWrite(const Grant& allocated) {
    return Must(MapHostSegments(DescriptorsOf(MemoryOf(allocated)->segments()), /*writable=*/true));
  }

  // Allocates, writes and seals as a loader does.
  Grant Write(const Grant& loader, const std::string& bytes) {
    const Grant allocated =
        Must(server::Allocate(*service, loader.id, {{"data", "U8", {std::ssize(bytes)}}}));
    std::memcpy(MapToWrite(allocated).get(), bytes.data(), bytes.size());
    return Must(Seal(*service, loader.id)).grant;
  }

  LeaseTable& leases() { return service->node.leases; }
  ReplicaTable& replicas() { return service->node.replicas; }
  size_t ReplicaCount() { return replicas().ReportAll().size(); }
  size_t LeaseCount() { return replicas().lease_count(); }
  uint64_t LoadCount() { return replicas().load_count(); }

  static void Await(const std::function<bool()>& condition) {
    while (!condition()) std::this_thread::yield();
  }

  static void InParallel(int count, const std::function<void(int)>& body) {
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) threads[i] = std::jthread(body, i);
  }

  const Scratch scratch;
  const std::string file = scratch.Write("file", "first");
  FakeGpu* const gpu = new FakeGpu("GPU-a");
  FakeGpu* const other_gpu = new FakeGpu("GPU-b");
  const Devices devices{OwnGpus(), OpenHost(kBlockSize)};
  BudgetLimits budgets;
  Peers* peers = nullptr;
  Duration return_timeout{};
  std::vector<std::pair<Tenant, SourceAllowlist>> tenants;
  std::atomic<Time> now;
  std::atomic<double> last_load_seconds = 0;
  std::unique_ptr<TenantManager> manager;
  TenantService* service = nullptr;  // The one that the functions above call.

 private:
  std::vector<std::unique_ptr<Device>> OwnGpus() const {
    std::vector<std::unique_ptr<Device>> gpus;
    gpus.emplace_back(gpu);
    gpus.emplace_back(other_gpu);
    return gpus;
  }
};

class ServiceTest : public testing::Test, public TestNode {};

}  // namespace resident::server
