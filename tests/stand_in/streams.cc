// Streams, events, graphs and kernels.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <string_view>

#include "tests/stand_in/process.h"

using stand_in::Await;
using stand_in::EnterContext;
using stand_in::Process;

struct CUfunc_st {
  std::string_view name;
};

namespace {

CUresult Reach(const CUevent_st& event) {
  return event.stream ? event.stream->RunUntil(event.position) : CUDA_SUCCESS;
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st& context) {
    process.streams.insert(*stream = new CUstream_st{.context = &context});
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return Await(__func__,
               [&](Process&, CUctx_st& context) { return context.Stream(stream).RunUntil(); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* owner) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    *owner = context.Stream(stream).context;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return EnterContext(
      __func__, [&](Process&, CUctx_st& context) { return context.Stream(stream).RunUntil(); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    if (!process.streams.erase(stream)) return CUDA_ERROR_INVALID_HANDLE;
    stream->RunUntil();
    delete stream;
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return EnterContext(__func__, [&](Process& process, CUctx_st& context) {
    process.events.insert(*event = new CUevent_st{.context = &context});
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    if (context.Stream(stream).context != event->context) return CUDA_ERROR_INVALID_HANDLE;
    event->stream = &context.Stream(stream);
    event->position = event->stream->done + event->stream->queue.size();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return Await(__func__, [&](Process&, CUctx_st&) { return Reach(*event); });
}

CUresult cuEventQuery(CUevent event) {
  return EnterContext(__func__, [&](Process&, CUctx_st&) { return Reach(*event); });
}

CUresult cuEventDestroy(CUevent event) {
  return EnterContext(__func__, [&](Process& process, CUctx_st&) {
    if (!process.events.erase(event)) return CUDA_ERROR_INVALID_HANDLE;
    delete event;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return EnterContext(__func__, [&](Process&, CUctx_st&) {
    stream->capture = std::make_unique<CUgraph_st>();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    *status = context.Stream(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                             : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return EnterContext(__func__, [&](Process&, CUctx_st&) {
    *graph = stream->capture.release();
    return CUDA_SUCCESS;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::swap(current, *mode);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  *executable = reinterpret_cast<CUgraphExec>(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return EnterContext(__func__, [&](Process&, CUctx_st& context) {
    for (const Work& node : reinterpret_cast<CUgraph>(executable)->nodes)
      context.Stream(stream).Add(node);
    return CUDA_SUCCESS;
  });
}

// Every module has the kernels of tests/support/cuda_program.py and Resident's, and no others.
// A driver refuses a fat binary from a newer toolkit. CUDA 12.2 writes PTX 8.2, and 13.0 PTX 9.0.
CUresult cuModuleLoadData(CUmodule* /*module*/, const void* image) {
  struct Header {
    uint32_t magic, version_and_size;
    uint64_t size;
  };
  struct Entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size, unused;
    uint16_t minor, major;
  };
  constexpr uint32_t kFatBinary = 0xBA55ED50;
  constexpr uint16_t kPtx = 1;

  const char* const start = static_cast<const char*>(image);
  Header header{};
  std::memcpy(&header, start, sizeof header);
  Entry entry{};
  for (uint64_t offset = 0; header.magic == kFatBinary && offset < header.size;
       offset += entry.header_size + entry.size) {
    std::memcpy(&entry, start + sizeof header + offset, sizeof entry);
    const int toolkit = ((entry.major + 4) * 1000) + (entry.minor * 10);
    if (entry.kind == kPtx && toolkit > stand_in::Setting("version", CUDA_VERSION)) {
      return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule /*module*/) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  static std::array<CUfunc_st, 6> kernels = {{{"copy"},
                                              {"resident_digest_kernel"},
                                              {"spin"},
                                              {"resident_wait_kernel"},
                                              {"resident_prefetch_kernel"},
                                              {"resident_gather_kernel"}}};
  *function = std::ranges::find(kernels, name, &CUfunc_st::name);
  return *function == kernels.end() ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void** parameters, void** /*extra*/) {
  const auto word = [&](int index) { return *static_cast<uint64_t*>(parameters[index]); };
  return EnterContext(__func__, [&](Process& process, CUctx_st& context) {
    if (kernel->name == "resident_digest_kernel") {
      context.Stream(stream).Add(DigestKernel(process, context, blocks, parameters[0]));
    } else if (kernel->name.starts_with("resident_")) {
      context.Stream(stream).Add(FeedKernel(process, kernel->name, parameters[0]));
    } else if (kernel->name == "spin") {
      context.Stream(stream).Add([flag = std::bit_cast<const std::atomic<char>*>(word(0))] {
        return *flag ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
      });
    } else {
      context.Stream(stream).Add(
          [&process, &context, to = word(0), from = word(1), size = word(2)] {
            return Move(process, to, from, size, &context);
          });
    }
    return CUDA_SUCCESS;
  });
}
