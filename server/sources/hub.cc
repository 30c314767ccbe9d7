#include "server/sources/hub.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/sources/hub_address.h"
#include "server/sources/local.h"
#include "server/sources/remote_file.h"

namespace resident::server {
namespace {

constexpr uint64_t kMaxListingSize = 32 << 20;

struct Repository {
  std::string name;   // "hf://owner/model"
  std::string cache;  // Its directory there, which need not exist.
  Roots roots;
  std::shared_ptr<HttpOrigin> site;
  std::string api;  // These URLs lack the revision.
  std::string resolve;
};

struct Snapshot {
  std::string commit;
  std::map<std::string, std::string> blobs;  // By path: what the cache calls it, if that is known.
};

bool IsHash(const std::string& text) {
  return text.size() >= 40 && std::ranges::all_of(text, absl::ascii_isxdigit);
}

// One directory of a repository at one commit. A file that the cache has is read from there.
class HubFolder final : public Folder {
 public:
  // `directory` is empty, or ends in "/".
  HubFolder(Repository repository, Snapshot snapshot, std::string directory)
      : Folder(Cat(repository.name, "/", directory)),
        repository_(std::move(repository)),
        snapshot_(std::move(snapshot)),
        directory_(std::move(directory)) {}

  Result<FilePtr> Open(const std::string& name) const override {
    const std::string within = Cat(snapshot_.commit, "/", directory_, name);
    const auto in_cache = [this](const std::string& path) {
      return OpenLocalFile(repository_.cache + path, repository_.roots);
    };
    Result<FilePtr> cached = in_cache("/snapshots/" + within);
    const auto blob = snapshot_.blobs.find(directory_ + name);
    if (!cached && blob != snapshot_.blobs.end() && IsHash(blob->second)) {
      cached = in_cache("/blobs/" + blob->second);  // Of another commit.
    }
    if (cached) return cached;
    return OpenRemoteFile(repository_.site, path() + name, repository_.resolve + EncodePath(within),
                          /*immutable=*/true);
  }

  Result<std::vector<std::string>> List(std::span<const std::string_view>) const override {
    std::vector<std::string> names;
    for (const std::string& path : std::views::keys(snapshot_.blobs)) {
      if (!path.starts_with(directory_) || path.find('/', directory_.size()) != std::string::npos)
        continue;
      names.push_back(path.substr(directory_.size()));
    }
    return names;
  }

  bool is_remote() const override { return true; }

 private:
  const Repository repository_;
  const Snapshot snapshot_;
  const std::string directory_;
};

Result<Repository> RepositoryAt(const HubAddress& address, const FetchOptions& route,
                                const Roots& roots) {
  const Access& access = route.access;
  const auto home =
      UrlParts::Parse(access.endpoint.empty() ? "https://huggingface.co" : access.endpoint);
  if (!home)
    return Fail(kInvalidArgument, "HF_ENDPOINT must be a URL such as https://huggingface.co.");
  const std::string root =
      home->origin + home->path.substr(0, home->path.find_last_not_of('/') + 1);
  const std::string id = address.kind == "models" ? address.id : Cat(address.kind, "/", address.id);
  const std::string api = Cat(root, "/api/", address.kind, "/", address.id, "/revision/");
  const std::string resolve = Cat(root, "/", id, "/resolve/");
  const std::string small_files = Cat(root, "/api/resolve-cache/", address.kind, "/", address.id);
  ASSIGN_OR_RETURN(FetchOptions to_hub, route.To("hf://" + id, {api, resolve, small_files}));
  return Repository{.name = "hf://" + id,
                    .cache = Cat(access.cache, "/", address.kind, "--",
                                 absl::StrReplaceAll(address.id, {{"/", "--"}})),
                    .roots = roots,
                    .site = std::make_shared<HttpOrigin>(Service::kHub, *home, std::move(to_hub)),
                    .api = api,
                    .resolve = resolve};
}

// In one reply, since two would differ in the count of downloads.
Result<Snapshot> AskHub(const Repository& repository, const std::string& revision) {
  const std::string name = Cat(repository.name, "@", revision);
  std::string text;
  HttpOrigin& site = *repository.site;
  RETURN_IF_ERROR(site.Retry(name, [&](std::chrono::seconds& wait) -> Status {
    const HttpOrigin::Borrowed connection = site.Borrow();
    const auto sent =
        site.Get(*connection.get(), repository.api + EncodeSegment(revision) + "?blobs=true", "");
    wait = connection.get()->retry_after();
    RETURN_IF_ERROR(sent);
    ASSIGN_OR_RETURN(text, connection.get()->ReceiveText(kMaxListingSize));
    return {};
  }));
  try {
    const auto json = nlohmann::json::parse(text);
    Snapshot snapshot{.commit = json.at("sha")};
    for (const auto& file : json.at("siblings")) {
      snapshot.blobs[file.at("rfilename")] =
          file.value("/lfs/sha256"_json_pointer, file.value("blobId", ""));
    }
    if (IsHash(snapshot.commit)) return snapshot;
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): as for no commit.
  }
  return Fail(kSourceUnreadable, "the Hub's answer about ", Quote(name),
              " is no commit and list of ", "files in at most ", ByteSize(kMaxListingSize),
              ". Check HF_ENDPOINT and the proxy.");
}

}  // namespace

// As the Hub's own client does, it makes do with the cache when it cannot ask.
Result<Place> LocateOnHub(const std::string& address, const std::string& commit,
                          const FetchOptions& route, const Roots& roots) {
  const Access& access = route.access;
  ASSIGN_OR_RETURN(const HubAddress parsed, HubAddress::Parse(address));
  ASSIGN_OR_RETURN(Repository repository, RepositoryAt(parsed, route, roots));
  const std::string& revision = commit.empty() ? parsed.revision : commit;
  Result<Snapshot> snapshot =
      access.offline
          ? Fail(kSourceNotFound, Quote("hf://" + address), " is not in the cache ",
                 Quote(access.cache), ", and HF_HUB_OFFLINE is set. Download it, or unset that.")
          : AskHub(repository, revision);
  if (!snapshot) {
    const std::string known = CachedCommit(repository.cache, revision, roots);
    const std::string path =
        Cat(repository.cache, "/snapshots/", known, parsed.path.empty() ? "" : "/", parsed.path);
    if (!IsHash(known) || !roots.Open(path, O_PATH)) return Failure(snapshot.error());
    ASSIGN_OR_RETURN(Place place, LocatePath(path, roots));
    place.commit = known;
    return place;
  }

  const std::string below = parsed.path.empty() ? "" : parsed.path + "/";
  const bool is_folder = below.empty() || std::ranges::any_of(std::views::keys(snapshot->blobs),
                                                              [&](const std::string& path) {
                                                                return path.starts_with(below);
                                                              });
  const size_t name = parsed.path.rfind('/') + 1;
  Place place{.name = is_folder ? "" : parsed.path.substr(name), .commit = snapshot->commit};
  place.folder = std::make_unique<HubFolder>(std::move(repository), *std::move(snapshot),
                                             is_folder ? below : parsed.path.substr(0, name));
  return place;
}

}  // namespace resident::server
