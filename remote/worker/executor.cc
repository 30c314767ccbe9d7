#include "remote/worker/executor.h"

namespace resident::remote {

Executor::Executor(const WorkerOptions& options, std::string client, Program& program,
                   Output output)
    : program_(program),
      output_(std::move(output)),
      device_(options, std::move(client), cuda_),
      memory_(cuda_, options.max_memory),
      kernels_(cuda_, ModuleCache(options.shared_directory)) {}

Op Executor::Run() {
  for (;;) {
    if (const std::optional<Program::Call> call = program_.Next(streams_.NextPoll())) {
      const std::optional<Reply> reply = Execute(*call);
      if (!reply) return call->op;
      if (streams_.Defer(call->request)) continue;
      if (call->request != 0) {
        Answer(call->request, *reply);
      } else if (reply->result != CUDA_SUCCESS) {
        output_.SendTo(program_);
        program_.Send(Notice::kFailed, 0, Encode(call->op, reply->result));
      }
    } else {
      copies_.Poll();
    }
    if (!device_.is_open()) continue;
    for (const auto& [request, result] : streams_.Poll()) Answer(request, {result});
  }
}

std::optional<Reply> Executor::Execute(const Program::Call& call) {
  if (!device_.is_open() && call.op != Op::Open) return std::nullopt;
  // NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define REMOTE_CASE(name, function)                 \
  case Op::name:                                    \
    return Decode<Op::name>(call.payload, handles_, \
                            [&](const auto&... arguments) { return function(arguments...); });
#define REMOTE_DRIVER_CASE(name, mode) REMOTE_CASE(name, cuda_.name)
#define REMOTE_WORKER_CASE(name, mode, part, types) REMOTE_CASE(name, part##_.name)
#define REMOTE_BLAS_CASE(name, mode, types) REMOTE_CASE(name, CallBlas<Op::name>)
  // NOLINTEND(bugprone-macro-parentheses)
  switch (call.op) {
    REMOTE_DRIVER_CALLS(REMOTE_DRIVER_CASE)
    REMOTE_WORKER_CALLS(REMOTE_WORKER_CASE)
    REMOTE_BLAS_CALLS(REMOTE_BLAS_CASE)
    default:
      return std::nullopt;
  }
}

// What a kernel has printed comes before the reply that says that the kernel is done.
void Executor::Answer(uint64_t request, const Reply& reply) {
  output_.SendTo(program_);
  program_.Send(Notice::kReply, request, Encode(reply.result) + reply.outputs);
}

}  // namespace resident::remote
