#include "shim/interposer.h"

#include <algorithm>
#include <charconv>

#include "shim/frameworks.h"

namespace resident::shim {
namespace {

// Without rules, --suggest watches allocations from this size on.
constexpr uint64_t kMinWatchedSize = kBlockSize;

std::optional<Extent> ExtentIn(const Allocation& allocation, CUdeviceptr address, uint64_t size) {
  const uint64_t offset = address - allocation.place().start;
  if (size == 0 || size > allocation.place().size - offset) return std::nullopt;
  return Extent{offset, size};
}

std::string InHex(CUdeviceptr address) {
  std::array<char, 16> digits{};
  return "0x" +
         std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), address, 16).ptr);
}

}  // namespace

// Holds the mutex, and with it the program's launches.
class Interposer::Lock {
 public:
  explicit Lock(Interposer& owner) : owner_(owner), held_(owner.mutex_) {
    owner_.needs_lock_ = true;
  }

  ~Lock() { owner_.needs_lock_ = owner_.table_.HasUnsettled(); }

 private:
  Interposer& owner_;
  const std::scoped_lock<std::mutex> held_;
};

Interposer::Interposer(Settings settings, Report& report, std::vector<Gpu> gpus)
    : settings_(std::move(settings)),
      report_(report),
      gpus_(std::move(gpus)),
      driver_(gpus_.front().driver),
      watching_{settings_, report_, traffic_} {
  if (!settings_.suggest) sharing_.emplace(settings_, report_, traffic_);
}

CUresult Interposer::Allocate(const Call& call, CUdeviceptr* start, uint64_t size) {
  CUcontext context = nullptr;
  const Gpu* gpu = start && Selects(size) ? CurrentGpu(&context) : nullptr;
  if (!gpu) return ForwardAllocation(call, size);
  if (const std::optional<std::string> obstacle = Obstacle(*gpu, size)) {
    return AllocateOther(call, size, *obstacle);
  }
  const Lock lock(*this);
  if (!sharing_) {
    if (const CUresult failed = call.Forward()) return failed;
    table_.Add(
        std::make_shared<Watched>(watching_, Allocation::Place{*gpu, context, *start, size}));
    return CUDA_SUCCESS;
  }
  const Result<std::shared_ptr<Allocation>> selected =
      Selected::Create(*sharing_, *gpu, context, size);
  if (!selected) {
    report_.Add(size, Outcome::kPrivate, selected.error().message);
    return call.Forward();
  }
  *start = (*selected)->place().start;
  table_.Add(*selected);
  return CUDA_SUCCESS;
}

CUresult Interposer::AllocateOther(const Call& call, uint64_t size, std::string_view kind) {
  if (Selects(size)) report_.Add(size, Outcome::kPrivate, kind);
  return ForwardAllocation(call, size);
}

CUresult Interposer::Free(const Call& call, CUdeviceptr start, std::optional<CUstream> stream) {
  const std::shared_ptr<Allocation> allocation = table_.Find(start);
  if (!allocation || allocation->place().start != start) return call.Forward();
  if (allocation->is_the_drivers()) {
    const Lock lock(*this);
    allocation->Inspect(/*wait=*/true);
    table_.Remove(*allocation);
    return call.Forward();
  }
  CUresult waited = CUDA_ERROR_NOT_READY;  // Not under the lock, since it may take long.
  if (!traffic_.capturing() && stream) {
    waited = AwaitStream(driver_, *stream, DeadlineIn(settings_.stall_timeout));
  } else if (!traffic_.capturing()) {
    const Result<Owned<CUcontext>> entered =
        allocation->place().gpu.Enter(allocation->place().context);
    waited = driver_.cuCtxSynchronize();
  }
  const Lock lock(*this);
  if (table_.Find(start) != allocation) return CUDA_ERROR_INVALID_VALUE;
  table_.Remove(*allocation);
  if (waited == CUDA_ERROR_NOT_READY) retired_.push_back(allocation);
  if (!stream) FreeRetired();
  return waited == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : waited;
}

CUresult Interposer::Copy(const Call& call, CUdeviceptr to, CUdeviceptr from, uint64_t size,
                          std::optional<CUstream> stream) {
  const std::shared_ptr<Allocation> target = table_.FindFollowed(to);
  if (size == 0 || (!target && !table_.FindFollowed(from))) return call.Forward();
  Use use{{to}, {from}, stream};
  const std::optional<Extent> extent = target ? ExtentIn(*target, to, size) : std::nullopt;
  if (!extent || !IsOnHost(from)) return Access(call, use);
  use.why = "it was uploaded during a graph capture";
  if (traffic_.capturing()) return Access(call, use);

  // Earlier work may still write the source. But an asynchronous copy cannot wait for ever: that
  // work may be waiting for what the program does next.
  const CUresult waited = AwaitStream(driver_, stream.value_or(call.Stream()),
                                      stream ? DeadlineIn(settings_.stall_timeout) : kNoDeadline);
  use.why = "its stream stayed busy with earlier work";
  if (waited != CUDA_SUCCESS) return Access(call, use);
  {
    const Lock lock(*this);
    const Result<bool> done =
        target->Upload({extent->offset, {std::bit_cast<const std::byte*>(from), size}});
    if (done != false) return done ? CUDA_SUCCESS : Refuse(done.error());
  }
  return call.Forward();
}

CUresult Interposer::Memset(const Call& call, CUdeviceptr to, uint32_t value, uint64_t width,
                            uint64_t count, CUstream stream) {
  const std::shared_ptr<Allocation> target = table_.FindFollowed(to);
  if (!target || count == 0) return call.Forward();
  const std::optional<Extent> extent = ExtentIn(*target, to, width * count);
  if (!extent || to % width != 0 || traffic_.capturing()) return Access(call, {{to}, {}, stream});

  const uint32_t repeater = UINT32_MAX / (UINT32_MAX >> (32 - (8 * width)));  // Such as 0x01010101.
  Traffic::Passage passage;
  {
    const Lock lock(*this);
    const Result<bool> done = target->Memset({*extent, value * repeater});
    if (done != false) return done ? CUDA_SUCCESS : Refuse(done.error());
    passage = traffic_.Pass();
  }
  return call.Forward();
}

CUresult Interposer::Access(const Call& call, const Use& use) {
  const auto followed = [this](const std::vector<CUdeviceptr>& addresses) {
    Allocations found;
    for (const CUdeviceptr address : addresses) {
      if (auto allocation = table_.FindFollowed(address)) found.push_back(std::move(allocation));
    }
    return found;
  };
  const Allocations targets = followed(use.targets);
  const Allocations sources = followed(use.sources);
  if (targets.empty() && sources.empty()) return call.Forward();

  std::optional<Lock> lock(std::in_place, *this);
  std::vector<Owned<bool>> lent;
  const bool captured = use.stream && traffic_.capturing() && IsCapturing(*use.stream);
  const auto prepare = [&]() -> Status {
    for (const auto& source : sources) RETURN_IF_ERROR(source->BeforeRead());
    for (const auto& target : targets) {
      if (captured) {
        ASSIGN_OR_RETURN(lent.emplace_back(), target->BeforeCapturedWrite());
      } else {
        RETURN_IF_ERROR(target->BeforeWrite(use.why));
      }
    }
    return {};
  };
  if (const Status prepared = prepare(); !prepared) return Refuse(prepared.error());
  if (captured) return call.Forward();
  const Traffic::Passage passage = traffic_.Pass();
  lock.reset();
  return call.Forward();
}

CUresult Interposer::Launch(const Call& call, bool is_graph) {
  Traffic::Passage passage = traffic_.Pass();
  if (needs_lock_) [[unlikely]] {
    passage.unlock();
    const Lock lock(*this);
    if (const Status settled = SettleAll(is_graph); !settled) return Refuse(settled.error());
    passage.lock();
  }
  return call.Forward();
}

// Little can be done during a capture, so everything is settled before it.
CUresult Interposer::BeginCapture(const Call& call, CUstream stream) {
  const Lock lock(*this);
  if (const Status settled = SettleAll(/*launching_graph=*/false); !settled)
    return Refuse(settled.error());
  const CUresult result = call.Forward();
  CUcontext context = nullptr;
  CurrentGpu(&context);
  if (result == CUDA_SUCCESS) traffic_.BeginCapture(stream, context);
  return result;
}

CUresult Interposer::EndCapture(const Call& call, CUstream stream, bool destroys) {
  if (!traffic_.capturing()) return call.Forward();
  const Lock lock(*this);
  const bool was_capturing = IsCapturing(stream);
  const CUresult result = call.Forward();
  if (was_capturing && (destroys || !IsCapturing(stream))) traffic_.EndCapture(stream);
  if (traffic_.capturing()) return result;
  FreeRetired();
  std::ignore = SettleAll(/*launching_graph=*/false);  // If it fails, so will the launch.
  return result;
}

std::optional<Allocation::Place> Interposer::PlaceAt(CUdeviceptr address) const {
  const std::shared_ptr<Allocation> allocation = table_.Find(address);
  if (!allocation || allocation->is_the_drivers()) return std::nullopt;
  return allocation->place();
}

CUresult Interposer::Query(const Call& call, CUdeviceptr address) {
  const std::shared_ptr<Allocation> allocation = table_.FindFollowed(address);
  if (!allocation) return call.Forward();
  const Lock lock(*this);
  const Status prepared = allocation->BeforeQuery();
  return prepared ? call.Forward() : Refuse(prepared.error());
}

uint64_t Interposer::OwedOnCurrentGpu() {
  if (!needs_lock_) return 0;
  const Gpu* gpu = CurrentGpu();
  const std::scoped_lock lock(mutex_);
  uint64_t owed = 0;
  for (const auto& allocation : table_.All())
    owed += &allocation->place().gpu == gpu ? allocation->owed() : 0;
  return owed;
}

CUresult Interposer::EnablePeerAccess(const Call& call, CUcontext owner) {
  if (const CUresult failed = call.Forward()) return failed;
  CUcontext context = nullptr;
  const Gpu* gpu = CurrentGpu(&context);
  const Lock lock(*this);
  if (gpu) traffic_.AddPeer({gpu, context, owner});
  for (const auto& allocation : table_.All()) allocation->AdmitPeers();
  return CUDA_SUCCESS;
}

void Interposer::NotePrimaryContext(CUdevice device, CUcontext context) {
  const std::scoped_lock lock(mutex_);
  primary_contexts_[device] = context;
}

// Mapped memory outlives its context, unlike the memory that it stands for.
CUresult Interposer::DestroyContext(const Call& call, CUcontext context) {
  Inspect(/*is_last=*/true);
  const Lock lock(*this);
  const CUresult result = call.Forward();
  if (result == CUDA_SUCCESS) RemoveContext(context);
  return result;
}

CUresult Interposer::EndPrimaryContext(const Call& call, CUdevice device, bool is_reset) {
  Inspect(/*is_last=*/true);
  const Lock lock(*this);
  if (const CUresult failed = call.Forward()) return failed;
  unsigned flags = 0;
  int active = 1;
  driver_.cuDevicePrimaryCtxGetState(device, &flags, &active);
  if (is_reset || !active) RemoveContext(primary_contexts_[device]);
  return CUDA_SUCCESS;
}

void Interposer::Blame() {
  if (has_blamed_.exchange(true)) return;
  const std::scoped_lock lock(mutex_);
  std::string suspects;
  for (const auto& allocation : table_.All()) {
    if (allocation->blamed_flag().empty()) continue;
    const auto& place = allocation->place();
    suspects += Cat(suspects.empty() ? "" : ", or ", "the ", place.size, " bytes at ",
                    InHex(place.start), " (", allocation->blamed_flag(), ")");
  }
  if (suspects.empty()) return;
  Print(Cat(
      "a kernel made an illegal access. It may have written to shared memory, which is read-only: ",
      Printable(suspects, 4096), ". Leave that flag out, or see what --suggest finds."));
}

void Interposer::Inspect(bool is_last) {
  if (sharing_) return;
  for (const auto& allocation : table_.All()) {
    const std::scoped_lock lock(mutex_);
    allocation->Inspect(is_last);
  }
}

void Interposer::RemoveContext(CUcontext context) {
  for (const auto& allocation : table_.All()) {
    if (allocation->place().context == context) table_.Remove(*allocation);
  }
  std::erase_if(retired_, [&](const auto& freed) { return freed->place().context == context; });
  traffic_.Forget(context);
}

void Interposer::FreeRetired() {
  std::erase_if(retired_, [this](const auto& freed) {
    return traffic_.TryToStop(freed->place().gpu, freed->place().context, settings_.stall_timeout)
        .has_value();
  });
}

const Gpu* Interposer::CurrentGpu(CUcontext* context) const {
  CUdevice device = 0;
  if (driver_.cuCtxGetDevice(&device) != CUDA_SUCCESS) return nullptr;
  if (context && driver_.cuCtxGetCurrent(context) != CUDA_SUCCESS) return nullptr;
  const auto gpu = std::ranges::find(gpus_, device, &Gpu::device);
  return gpu == gpus_.end() ? nullptr : &*gpu;
}

bool Interposer::Selects(uint64_t size) const {
  if (size == 0) return false;
  if (settings_.SizeRuleFor(size)) return true;
  if (sharing_) return !sharing_->server.Named(size).empty();
  return settings_.sizes.empty() && !settings_.min_size && size >= kMinWatchedSize;
}

// Why an allocation that a rule selects must be left to the driver.
std::optional<std::string> Interposer::Obstacle(const Gpu& gpu, uint64_t size) const {
  if (const char* why = given_up_) return why;
  if (traffic_.capturing()) return "it was allocated during a graph capture";
  if (const auto framework = CallingFramework())
    return Cat("it belongs to ", *framework, "'s caching allocator");

  // Some programs allocate until that fails.
  size_t room = 0;
  driver_.cuDeviceTotalMem(&room, gpu.device);
  for (const auto& allocation : table_.All()) {
    if (&allocation->place().gpu == &gpu) room -= std::min<size_t>(room, allocation->place().size);
  }
  if (size > room) return "it cannot fit the GPU";
  return std::nullopt;
}

CUresult Interposer::ForwardAllocation(const Call& call, uint64_t size) {
  CUresult result = CUDA_SUCCESS;
  const auto forward = [&] {
    result = call.Forward();
    return result != CUDA_ERROR_OUT_OF_MEMORY;
  };
  if (forward() || !sharing_) return result;
  const std::scoped_lock lock(mutex_);
  if (const Gpu* gpu = CurrentGpu()) sharing_->server.RetryWithRoom(*gpu, size, forward);
  return result;
}

// The driver knows nothing of pageable memory, nor of an allocation that is still empty.
bool Interposer::IsOnHost(CUdeviceptr address) const {
  std::array asked = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
  unsigned type = 0;
  unsigned managed = 0;
  std::array<void*, 2> answers = {&type, &managed};
  return address != 0 && !table_.Find(address) &&
         driver_.cuPointerGetAttributes(asked.size(), asked.data(), answers.data(), address) ==
             CUDA_SUCCESS &&
         (type == 0 || type == CU_MEMORYTYPE_HOST) && !managed;
}

bool Interposer::IsCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver_.cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Status Interposer::SettleAll(bool launching_graph) {
  Allocations all = table_.All();
  std::ranges::stable_partition(all, &Allocation::is_unsealed);
  for (const auto& allocation : all) RETURN_IF_ERROR(allocation->Settle(launching_graph));
  return {};
}

// What the program's call returns when the shim could not prepare for it. A kernel's fault shows in
// every later call, and is then the cause.
CUresult Interposer::Refuse(const Error& error) const {
  if (error.Is(kOutOfMemory)) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult state = driver_.cuStreamQuery(CU_STREAM_PER_THREAD);
  if (state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY) return state;
  report_.Add(0, Outcome::kRemark, error.message);
  return CUDA_ERROR_UNKNOWN;
}

}  // namespace resident::shim
