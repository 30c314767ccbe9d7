#include "server/sources/hub.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/str_replace.h"
#include "server/sources/hub_address.h"
#include "server/sources/hub_listing.h"
#include "server/sources/local.h"
#include "server/sources/remote_file.h"

namespace resident::server {
namespace {

constexpr uint64_t kMaxListingSize = 32 << 20;

using Resolution = HttpOrigin::Resolution;

struct Repository {
  std::string name;   // "hf://owner/model"
  std::string cache;  // The repository's directory in the cache, which need not exist.
  Roots roots;
  std::shared_ptr<HttpOrigin> origin;
  std::string api;      // The URL of a listing, without the revision.
  std::string resolve;  // The URL of the files, without the revision.
};

// Asks the Hub about one repository. Not thread-safe.
class HubClient {
 public:
  // Without `retries`, a call fails with the first error's short message.
  HubClient(const Repository& repository, bool retries)
      : repository_(repository), retries_(retries) {}

  // Reads the listing in one reply. It includes a download count, so it cannot be resumed.
  Result<Snapshot> List(const std::string& revision) {
    const std::string name = Cat(repository_.name, "@", revision);
    const std::string url = repository_.api + EncodeSegment(revision) + "?blobs=true";
    std::string text;
    RETURN_IF_ERROR(Ask(name, [&](Connection& connection) -> Status {
      RETURN_IF_ERROR(repository_.origin->Get(connection, url, ""));
      ASSIGN_OR_RETURN(text, connection.ReceiveText(kMaxListingSize));
      return {};
    }));
    if (std::optional<Snapshot> snapshot = Snapshot::Parse(text)) return *std::move(snapshot);
    return Fail(kSourceUnreadable, "the Hub's reply for ", Quote(name),
                " is not a commit with a list of at most ", kMaxEntries, " files in ",
                ByteSize(kMaxListingSize), ". Check HF_ENDPOINT and the proxy.");
  }

  Result<Resolution> Resolve(const std::string& revision, const std::string& path) {
    const std::string url =
        Cat(repository_.resolve, EncodeSegment(revision), "/", EncodePath(path));
    Resolution found;
    RETURN_IF_ERROR(Ask(Cat(repository_.name, "/", path), [&](Connection& connection) -> Status {
      ASSIGN_OR_RETURN(found, repository_.origin->Resolve(connection, url, /*is_head=*/true));
      return {};
    }));
    return found;
  }

  // Whether the Hub has said that the revision or the file does not exist.
  bool has_denied_existence() const { return has_denied_existence_; }

 private:
  Status Ask(const std::string& name, const std::function<Status(Connection&)>& request) {
    const auto attempt = [&](RetryAfter& retry_after) {
      const HttpOrigin::PooledConnection connection = repository_.origin->AcquireConnection();
      Status status = request(*connection.get());
      retry_after = connection.get()->retry_after();
      const std::string code = connection.get()->header("X-Error-Code");
      has_denied_existence_ |= !status && (code == "RevisionNotFound" || code == "EntryNotFound");
      return status;
    };
    if (retries_) return repository_.origin->Retry(name, attempt);
    RetryAfter ignored;
    return attempt(ignored);
  }

  const Repository& repository_;
  const bool retries_;
  bool has_denied_existence_ = false;
};

// One directory of a repository at one commit. A file that the cache has is read from there.
class HubFolder final : public Folder {
 public:
  // `directory` is empty, or ends in "/". `resolved` has the files that need no more request.
  HubFolder(Repository repository, Snapshot snapshot, std::string directory,
            std::map<std::string, Resolution> resolved = {})
      : Folder(Cat(repository.name, "/", directory)),
        repository_(std::move(repository)),
        snapshot_(std::move(snapshot)),
        directory_(std::move(directory)),
        resolved_(std::move(resolved)) {}

  Result<FilePtr> Open(const std::string& name) const override {
    const std::string file = directory_ + name;
    const std::string within = Cat(snapshot_.commit, "/", file);
    if (auto cached = OpenCached("/snapshots/" + within)) return cached;
    if (snapshot_.blobs.contains(file)) {
      if (auto cached = OpenBlob(snapshot_.blobs.at(file))) return cached;
    }
    ASSIGN_OR_RETURN(
        const Resolution resolution,
        resolved_.contains(file)
            ? resolved_.at(file)
            : HubClient(repository_, /*retries=*/true).Resolve(snapshot_.commit, file));
    if (auto cached = OpenBlob(resolution.blob)) return cached;
    return OpenRemoteFile(repository_.origin, path() + name,
                          repository_.resolve + EncodePath(within), &resolution);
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
  Result<FilePtr> OpenCached(const std::string& path) const {
    return OpenLocalFile(repository_.cache + path, repository_.roots);
  }

  // The cache may have a file's bytes from another commit.
  Result<FilePtr> OpenBlob(const std::string& blob) const {
    if (!IsHash(blob)) return Fail(kSourceNotFound, "the blob has no name");
    return OpenCached("/blobs/" + blob);
  }

  const Repository repository_;
  const Snapshot snapshot_;
  const std::string directory_;
  const std::map<std::string, Resolution> resolved_;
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

// A file needs no listing, unless the Hub is a mirror that does not name the file's commit.
Result<Place> LocateOnline(HubClient& hub, const Repository& repository,
                           const HubAddress& address) {
  const std::string& path = address.path;
  const size_t name_start = path.rfind('/') + 1;
  const auto place_of = [&](Snapshot snapshot, size_t start,
                            std::map<std::string, Resolution> resolved) {
    Place place{.name = path.substr(std::min(start, path.size())),
                .commit = snapshot.commit,
                .listing_size = snapshot.listing_size};
    place.folder = std::make_unique<HubFolder>(repository, std::move(snapshot),
                                               (path + "/").substr(0, start), std::move(resolved));
    return place;
  };
  if (!path.empty()) {
    const Result<Resolution> file = hub.Resolve(address.revision, path);
    if (file && IsHash(file->commit)) return place_of({file->commit}, name_start, {{path, *file}});
    if (!file && !file.error().Is(kSourceNotFound)) return Failure(file.error());
  }
  ASSIGN_OR_RETURN(Snapshot snapshot, hub.List(address.revision));
  if (path.empty()) return place_of(std::move(snapshot), 0, {});
  const auto next = snapshot.blobs.lower_bound(path + "/");
  const bool is_folder = next != snapshot.blobs.end() && next->first.starts_with(path + "/");
  return place_of(std::move(snapshot), is_folder ? path.size() + 1 : name_start, {});
}

std::optional<Place> LocateInCache(const Repository& repository, const HubAddress& address) {
  const std::string commit = CachedCommit(repository.cache, address.revision, repository.roots);
  const std::string path =
      Cat(repository.cache, "/snapshots/", commit, address.path.empty() ? "" : "/", address.path);
  if (!IsHash(commit) || !repository.roots.Open(path, O_PATH)) return std::nullopt;
  Result<Place> place = LocatePath(path, repository.roots);
  if (!place) return std::nullopt;
  place->commit = commit;
  return *std::move(place);
}

}  // namespace

Result<Place> LocateOnHub(const std::string& address, const std::string& commit,
                          const FetchOptions& options, const Roots& roots) {
  ASSIGN_OR_RETURN(HubAddress parsed, HubAddress::Parse(address));
  if (!commit.empty()) parsed.revision = commit;
  ASSIGN_OR_RETURN(const Repository repository, RepositoryAt(parsed, options, roots));
  std::optional<Place> cached = LocateInCache(repository, parsed);
  if (options.access.offline) {
    if (cached) return *std::move(cached);
    return Fail(kSourceNotFound, Quote("hf://" + address), " is not in the cache ",
                Quote(options.access.cache),
                ", and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set. ",
                "Download it, or unset the variable.");
  }

  const auto with_retries = [repository, parsed] {
    HubClient hub(repository, /*retries=*/true);
    return LocateOnline(hub, repository, parsed);
  };
  if (!cached) return with_retries();
  HubClient hub(repository, /*retries=*/false);
  if (Result<Place> online = LocateOnline(hub, repository, parsed)) return online;
  RETURN_IF_ERROR(CheckNotCancelled(options.cancellation));
  if (hub.has_denied_existence()) return with_retries();  // That gives the whole message.
  cached->locate_online = with_retries;
  return *std::move(cached);
}

}  // namespace resident::server
