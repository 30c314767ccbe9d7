#include "server/formats/npz.h"

#include "server/formats/file_sniffing.h"
#include "server/formats/npy.h"
#include "server/formats/raw.h"
#include "server/formats/zip_archive.h"

namespace resident::server {

bool LooksLikeNpz(std::string_view start) { return FirstZipMember(start).ends_with(".npy"); }

Result<ParsedFiles> ParseNpz(const FilePtr& file) {
  ASSIGN_OR_RETURN(const std::string start, file->ReadString(0, 2));
  if (start != "PK") return NotOfFormat(*file, "npz");
  ParsedFiles files = Alone({file});
  RETURN_IF_ERROR(VisitZipMembers(file, [&](const std::string& name, FilePtr member) -> Status {
    if (name.starts_with("__MACOSX/")) return {};  // What the Finder adds when it compresses.
    ASSIGN_OR_RETURN(files.emplace_back(), name.ends_with(".npy")
                                               ? ParseNpy(member, name.substr(0, name.size() - 4))
                                               : ParseRaw(std::move(member), {}, name));
    return {};
  }));
  return files;
}

}  // namespace resident::server
