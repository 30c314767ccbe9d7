#include "client/cli/run.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "client/cli/child.h"
#include "client/requests.h"
#include "common/quantity.h"
#include "shim/report.h"
#include "shim/settings.h"

namespace resident::cli {
namespace {

// Sets `variable` to the list of `values`. With no values, the variable keeps its inherited value.
Status Export(const char* variable, const std::vector<std::string>& values) {
  std::string list;
  for (const std::string& value : values) {
    if (value.empty()) return Fail(kInvalidArgument, "a flag's value is empty.");
    list += (list.empty() ? "" : ",") + value;
  }
  if (!list.empty()) setenv(variable, list.c_str(), /*overwrite=*/1);
  return {};
}

Result<shim::Settings> Export(const RunOptions& options) {
  RETURN_IF_ERROR(Export(shim::kShareVariable, options.share));
  RETURN_IF_ERROR(Export(shim::kTrustVariable, options.trust));
  // Each size is checked before joining, or "1,048,576" would become three sizes.
  for (const std::string& size : options.sizes) {
    if (const auto parsed = ParseSize(size); !parsed) {
      return Reword(parsed.error(), "--size: ", parsed.error().message);
    }
  }
  RETURN_IF_ERROR(Export(shim::kSizeVariable, options.sizes));
  if (options.min_size) RETURN_IF_ERROR(Export(shim::kMinSizeVariable, {*options.min_size}));
  if (options.stall_timeout)
    RETURN_IF_ERROR(Export(shim::kStallTimeoutVariable, {*options.stall_timeout}));
  if (options.duplicates) RETURN_IF_ERROR(Export(shim::kDuplicatesVariable, {"1"}));
  if (options.suggest) RETURN_IF_ERROR(Export(shim::kSuggestVariable, {"1"}));
  return shim::Settings::FromEnvironment();
}

// Fails for a mistyped name. A missing server is not an error, because the program can run without
// it.
Status CheckNames(Server& server, const shim::Settings& settings) {
  for (const auto& [name, trusted] : settings.names) {
    const auto summary =
        client::Summarize(server.client(), name, DeadlineIn(settings.stall_timeout));
    if (!summary) return summary.error().Is(kDatasetNotFound) ? Failure(summary.error()) : Status();
    if (summary->tensor_count == 1) continue;
    return Fail(
        kInvalidArgument, Quote(name), " has ", Count(summary->tensor_count, "tensor"),
        ", and only a dataset with one tensor can replace an upload. Use --size or --min-size.");
  }
  return {};
}

Status Preload() {
  const std::string shim = InBundle("lib/libresident_shim.so");
  if (access(shim.c_str(), R_OK) != 0) return SystemFailure(Cat("reading ", Quote(shim)));
  if (shim.find_first_of(" :") != std::string::npos) {
    return Fail(kInvalidArgument, "LD_PRELOAD cannot name ", Quote(shim),
                ". Move Resident to a path with no space or colon.");
  }
  // The shim goes last, because a sanitizer's runtime must be first.
  const char* others = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", (others && *others ? Cat(others, ":", shim) : shim).c_str(), 1);
  return {};
}

// Puts the directory of Resident's sitecustomize.py on PYTHONPATH, so that Python runs it at
// start-up. In a wheel, the bundle's root is the package itself.
Status HookPython() {
  std::string directory = InBundle("python/resident/autoload");
  if (access(directory.c_str(), R_OK) != 0) directory = InBundle("autoload");
  if (directory.contains(':')) {
    return Fail(kInvalidArgument, "PYTHONPATH cannot name ", Quote(directory),
                ". Move Resident to a path with no colon.");
  }
  const char* others = std::getenv("PYTHONPATH");
  setenv("PYTHONPATH", (others && *others ? Cat(directory, ":", others) : directory).c_str(), 1);
  return {};
}

}  // namespace

Status RunProgram(Server& server, const RunOptions& options) {
  ASSIGN_OR_RETURN(const shim::Settings settings, Export(options));
  if (!settings.suggest) RETURN_IF_ERROR(CheckNames(server, settings));
  const bool uses_shim = settings.suggest || settings.asks_to_share();
  RETURN_IF_ERROR(uses_shim ? Preload() : HookPython());
  const SocketPath& socket = server.client().socket();
  if (!socket.is_default) setenv("RESIDENT_SOCKET", socket.grpc.c_str(), 1);

  std::error_code unknown;
  std::string path = std::filesystem::absolute(std::filesystem::temp_directory_path(unknown) /
                                               "resident-run-XXXXXX");
  if (!Fd(mkstemp(path.data()))) return SystemFailure(Cat("creating ", Quote(path)));
  setenv(shim::kReportVariable, path.c_str(), 1);

  const Result<int> status = RunChild(options.command);
  std::ostringstream entries;
  entries << std::ifstream(path).rdbuf();
  unlink(path.c_str());
  RETURN_IF_ERROR(status);
  shim::Report report;
  report.Merge(entries.view());
  shim::Print(uses_shim ? report.Line(settings.suggest) : report.LineOfModels());
  ExitWithStatus(*status);
}

}  // namespace resident::cli
