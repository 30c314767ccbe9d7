#include "remote/client/session.h"

#include <pthread.h>

#include <cerrno>
#include <cstdlib>

#include "shim/settings.h"

namespace resident::remote::client {
namespace {

constinit std::mutex session_mutex;
constinit std::atomic<Session*> current_session = nullptr;
constinit std::atomic<bool> is_forked_child = false;

// The features that need the program and the GPU on one machine, which a program must not choose.
constexpr CUdevice_attribute kHiddenAttributes[] = {
    CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY,
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
    CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_INTEGRATED,
    CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
};

std::string ShimSettings() {
  std::string settings;
  for (const char* variable : shim::kVariables) {
    if (const char* value = std::getenv(variable)) settings += Cat(variable, "=", value) + '\0';
  }
  return settings;
}

void OnForkInChild() {
  const Session* parents = current_session;
  if (!parents) return;
  parents->connection.CloseInChild();
  is_forked_child = true;
  auto* unusable = new Session;
  unusable->connection.Fail(CUDA_ERROR_NOT_INITIALIZED);
  current_session = unusable;
}

Session* OpenSession() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, OnForkInChild);
  auto* session = new Session;
  session->connection.Open();
  std::string outputs;
  const std::string request = Encode(Bytes(program_invocation_short_name), ShimSettings());
  if (const CUresult failed = session->connection.Call(Op::Open, request, outputs)) {
    session->connection.Fail(failed);
  }
  session->connection.Post(Op::PrepareCopies, {});
  session->device = Reader(outputs).Get<DeviceDescription>();
  session->device.name.back() = '\0';
  for (const CUdevice_attribute hidden : kHiddenAttributes) session->device.attributes[hidden] = 0;
  return session;
}

// Under --suggest, the worker must look at the memory once more before it goes.
void FinishReport(Session& session) {
  const Result<shim::Settings> settings = shim::Settings::FromEnvironment();
  std::string none;
  if (settings && settings->suggest) session.connection.Call(Op::Close, {}, none);
}

[[gnu::destructor]] void AtExit() {
  if (Session* session = current_session) FinishReport(*session);
}

}  // namespace

Session& TheSession() {
  if (Session* session = current_session) return *session;
  const std::scoped_lock lock(session_mutex);
  if (!current_session) current_session = OpenSession();
  return *current_session;
}

bool IsCurrent(const Session* session) { return session == current_session; }

void EndSession() {
  if (is_forked_child) return;
  const std::scoped_lock lock(session_mutex);
  Session* session = current_session;
  if (!session) return;
  std::string none;
  session->connection.Call(Op::WaitForDevice, {}, none);
  FinishReport(*session);
  session->connection.Fail(CUDA_ERROR_CONTEXT_IS_DESTROYED);
  current_session = nullptr;
}

bool IsForkedChild() { return is_forked_child; }

}  // namespace resident::remote::client
