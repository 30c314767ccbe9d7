#include "server/catalog/catalogs.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace resident::server {

Result<std::unique_ptr<Catalogs>> Catalogs::Open(const Devices& devices, const Options& options) {
  std::unique_ptr<Catalogs> catalogs(new Catalogs(devices, options));
  RETURN_IF_ERROR(catalogs->Add(options, {}, {}));
  for (const auto& [tenant, bounds] : options.tenants) {
    if (bounds.roots.Contain(options.state_directory)) {
      return Fail(kInvalidArgument, "a root of the tenant ", Quote(tenant.name),
                  " contains the state directory, and with it all tenants' data. Narrow it.");
    }
    RETURN_IF_ERROR(catalogs->Add(options, tenant, bounds));
  }
  ASSIGN_OR_RETURN(std::string key, catalogs->operators().store().ReceiptKey());
  catalogs->notary_.emplace(std::move(key));
  if (unlink(catalogs->vacated_.c_str()) != 0) catalogs->ExpectReaders();
  catalogs->Expire();
  return catalogs;
}

Catalogs::Catalogs(const Devices& devices, const Options& options)
    : clock_(options.clock),
      vacated_(options.state_directory + "/vacated"),
      pool_(devices, options.budgets, options.clock, options.idle_timeout, options.listener) {}

Catalogs::~Catalogs() {
  for (const auto& catalog : all_) {
    catalog->Stop();
    catalog->AwaitDetachedLoads();
  }
  pool_.replicas.FallSilent();
  while (!all_.empty()) all_.pop_back();
}

Catalog* Catalogs::Of(const std::string& tenant) const {
  for (const auto& catalog : all_) {
    if (catalog->tenant().name == tenant) return catalog.get();
  }
  return nullptr;
}

void Catalogs::AwaitReadersFor(Duration time) {
  pool_.replicas.Expect({}, time);
  Expire();
}

void Catalogs::Expire() {
  pool_.replicas.Expire();
  for (const auto& catalog : all_) catalog->Prune();
}

void Catalogs::Tend(const std::stop_token& stop, Duration limit) {
  const auto end = [&] { return pool_.replicas.empty_since().value_or(clock_()) + limit; };
  while (pool_.replicas.AwaitWork(stop, end()) && clock_() < end()) Expire();
}

void Catalogs::Stop() {
  for (const auto& catalog : all_) catalog->Stop();
  if (pool_.replicas.expects_any() || pool_.replicas.Summarize().lease_count > 0) return;
  const Fd file(open(vacated_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

Status Catalogs::Add(const Options& options, const Tenant& tenant, const SourceAllowlist& bounds) {
  const std::string directory =
      options.state_directory + (tenant.is_operator() ? "" : "/tenants/" + tenant.name);
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    return Fail(kStateFailed, "cannot create the state directory ", Quote(directory), ": ",
                error.message(), ". Use another --state-dir.");
  }
  ASSIGN_OR_RETURN(
      std::unique_ptr<Catalog> catalog,
      Catalog::Open(pool_, {tenant, bounds, directory, options.state_is_chosen, options.threads,
                            all_.empty() ? nullptr : &operators(), options.peers}));
  all_.push_back(std::move(catalog));
  return {};
}

// What has never been loaded cannot have readers.
void Catalogs::ExpectReaders() {
  std::set<std::string> loaded;
  for (const auto& catalog : all_) {
    for (const auto& dataset : catalog->registry().All()) {
      const Content& content = *dataset->version->content;
      if (content.digest() || dataset->has_no_source()) loaded.insert(content.id());
    }
  }
  pool_.replicas.Expect(std::move(loaded), kNever);
}

}  // namespace resident::server
