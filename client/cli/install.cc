#include "client/cli/install.h"

#include <filesystem>
#include <iostream>

#include "client/cli/server.h"

namespace resident::cli {
namespace {

namespace fs = std::filesystem;

// Replaces the file instead of overwriting it, because a running program may have it mapped.
void Replace(const fs::path& from, const fs::path& to) {
  const fs::path partial = to.string() + ".partial";
  fs::create_directories(to.parent_path());
  fs::remove(partial);
  fs::copy_file(from, partial);
  fs::rename(partial, to);
}

}  // namespace

Status Install(const std::string& directory) {
  const fs::path bundle = InBundle("");
  if (std::error_code error; !fs::exists(bundle / "python", error)) {
    return Fail(kInvalidArgument,
                "this copy of Resident came from a wheel. Use `pip install --target`, or run this "
                "from the bundle or the image.");
  }
  try {
    for (const char* part : {"bin", "include", "lib", "python", "share"}) {
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(bundle / part)) {
        if (entry.is_directory()) continue;
        Replace(entry, directory / entry.path().lexically_relative(bundle));
      }
    }
    for (const char* notice : {"LICENSE", "THIRD_PARTY_LICENSES"}) {
      Replace(bundle / notice, fs::path(directory) / notice);
    }
  } catch (const fs::filesystem_error& error) {
    return Fail(kSystemFailed, "cannot install into ", Quote(directory), ": ", error.what());
  }
  std::cout << "Installed in " << Printable(directory) << ".\n";
  return {};
}

}  // namespace resident::cli
