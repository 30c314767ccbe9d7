#include "server/sources/hub.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "server/sources/hub_address.h"
#include "server/sources/local.h"
#include "server/sources/remote_file.h"

namespace resident::server {
namespace {

constexpr uint64_t kMaxListingSize = 32 << 20;
constexpr size_t kMaxListingDepth = 64;

struct Repository {
  std::string name;   // "hf://owner/model"
  std::string cache;  // The repository's directory in the cache, which need not exist.
  Roots roots;
  std::shared_ptr<HttpOrigin> origin;
  std::string api;      // The URL of a listing, without the revision.
  std::string resolve;  // The URL of the files, without the revision.
};

struct Snapshot {
  std::string commit;
  std::map<std::string, std::string> blobs;  // Each path's blob name in the cache, if known.
  uint64_t listing_size = 0;
};

// Fills a Snapshot from the Hub's JSON listing. A tree of the JSON would take many times its size.
struct ListingReader {
  bool key(const std::string& key) {
    keys.back() = key.substr(0, 16);  // Longer than every key that is used.
    return true;
  }
  bool string(const std::string& text) {
    const std::string field = absl::StrJoin(keys, "/");
    if (field == "sha") snapshot.commit = text;
    if (field == "siblings//rfilename") path = text;
    if (field == "siblings//lfs/sha256" || (field == "siblings//blobId" && blob.empty()))
      blob = text;
    return true;
  }
  bool start_object(size_t /*size*/) {
    has_files |= keys.size() == 1 && keys[0] == "siblings";
    keys.emplace_back();
    return keys.size() <= kMaxListingDepth;
  }
  bool end_object() {
    keys.pop_back();
    if (keys.size() == 2 && !path.empty()) snapshot.blobs[std::exchange(path, {})] = blob;
    if (keys.size() == 2) blob.clear();
    return snapshot.blobs.size() <= kMaxEntries;
  }
  bool start_array(size_t size) { return start_object(size); }
  bool end_array() { return end_object(); }
  static bool null() { return true; }
  static bool boolean(auto&&...) { return true; }
  static bool number_integer(auto&&...) { return true; }
  static bool number_unsigned(auto&&...) { return true; }
  static bool number_float(auto&&...) { return true; }
  static bool binary(auto&&...) { return true; }
  static bool parse_error(auto&&...) { return false; }

  Snapshot snapshot;
  bool has_files = false;
  std::vector<std::string> keys;  // The current key at each level. An array's key is empty.
  std::string path;
  std::string blob;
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
      cached = in_cache("/blobs/" + blob->second);  // Cached for another commit.
    }
    if (cached) return cached;
    return OpenRemoteFile(repository_.origin, path() + name,
                          repository_.resolve + EncodePath(within),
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

Result<Repository> RepositoryAt(const HubAddress& address, const FetchOptions& options,
                                const Roots& roots) {
  const Access& access = options.access;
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
  ASSIGN_OR_RETURN(FetchOptions to_hub,
                   options.ForAddress("hf://" + id, {api, resolve, small_files}));
  return Repository{
      .name = "hf://" + id,
      .cache = Cat(access.cache, "/", address.kind, "--",
                   absl::StrReplaceAll(address.id, {{"/", "--"}})),
      .roots = roots,
      .origin = std::make_shared<HttpOrigin>(OriginKind::kHub, *home, std::move(to_hub)),
      .api = api,
      .resolve = resolve};
}

// Reads the listing in one reply. It includes a download count, so it cannot be resumed.
Result<Snapshot> FetchSnapshot(const Repository& repository, const std::string& revision) {
  const std::string name = Cat(repository.name, "@", revision);
  std::string text;
  HttpOrigin& origin = *repository.origin;
  RETURN_IF_ERROR(origin.Retry(name, [&](std::chrono::seconds& retry_after) -> Status {
    const HttpOrigin::PooledConnection connection = origin.AcquireConnection();
    const auto sent =
        origin.Get(*connection.get(), repository.api + EncodeSegment(revision) + "?blobs=true", "");
    retry_after = connection.get()->retry_after();
    RETURN_IF_ERROR(sent);
    ASSIGN_OR_RETURN(text, connection.get()->ReceiveText(kMaxListingSize));
    return {};
  }));
  ListingReader reader{.snapshot = {.listing_size = text.size()}};
  if (nlohmann::json::sax_parse(text, &reader) && reader.has_files &&
      IsHash(reader.snapshot.commit)) {
    return std::move(reader.snapshot);
  }
  return Fail(kSourceUnreadable, "the Hub's reply for ", Quote(name),
              " is not a commit with a list of at most ", kMaxEntries, " files in ",
              ByteSize(kMaxListingSize), ". Check HF_ENDPOINT and the proxy.");
}

}  // namespace

Result<Place> LocateOnHub(const std::string& address, const std::string& commit,
                          const FetchOptions& options, const Roots& roots) {
  const Access& access = options.access;
  ASSIGN_OR_RETURN(const HubAddress parsed, HubAddress::Parse(address));
  ASSIGN_OR_RETURN(Repository repository, RepositoryAt(parsed, options, roots));
  const std::string& revision = commit.empty() ? parsed.revision : commit;
  Result<Snapshot> snapshot =
      access.offline ? Fail(kSourceNotFound, Quote("hf://" + address), " is not in the cache ",
                            Quote(access.cache),
                            ", and HF_HUB_OFFLINE is set. Download it, or unset the variable.")
                     : FetchSnapshot(repository, revision);
  if (!snapshot) {
    RETURN_IF_ERROR(CheckNotCancelled(options.cancellation));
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
  Place place{.name = is_folder ? "" : parsed.path.substr(name),
              .commit = snapshot->commit,
              .listing_size = snapshot->listing_size};
  place.folder = std::make_unique<HubFolder>(std::move(repository), *std::move(snapshot),
                                             is_folder ? below : parsed.path.substr(0, name));
  return place;
}

}  // namespace resident::server
