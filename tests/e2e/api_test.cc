// resident.h and resident.hpp, against the server that test_programs.py has started.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <array>
#include <cstring>
#include <fstream>
#include <optional>
#include <resident.hpp>
#include <thread>

extern "C" uint64_t SizeFromC(const char* source);

namespace {

std::string Write(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string ReasonOf(resident_error* error) {
  std::string reason = error ? resident_error_reason(error) : "OK";
  resident_error_free(error);
  return reason;
}

auto Throws(const std::string& reason) {
  return testing::Throws<resident::Exception>(
      testing::Property(&resident::Exception::reason, testing::StrEq(reason)));
}

TEST(Api, TheHeaderIsC) { EXPECT_EQ(SizeFromC(Write("./c", "12345").c_str()), 5); }

TEST(Api, HintsReachTheServer) {
  const resident::Client client;
  client.Register("h", Write("h", "bytes"), {.device = "cpu", .lazy = 1, .priority = 3});
  const resident_acquire_options at_once{.device = "cpu", .flags = RESIDENT_ACQUIRE_NO_WAIT};
  EXPECT_THAT([&] { return client.Acquire("h", at_once); }, Throws("REPLICA_ABSENT"));
  client.Prefetch("h", {.device = "cpu"});
  EXPECT_EQ(client.Acquire("h", at_once).info().size, 5);

  const resident_acquire_options greedy{.device = "cpu", .private_bytes = UINT64_MAX};
  EXPECT_THAT([&] { return client.Acquire("h", greedy); }, Throws("OUT_OF_MEMORY"));
  EXPECT_THAT([&] { client.Prefetch("h", greedy); }, Throws("INVALID_ARGUMENT"));
  EXPECT_THAT([&] { client.Reclaim(UINT64_MAX, {.device = "cpu"}); }, Throws("OUT_OF_MEMORY"));
  client.Unregister("h");
}

TEST(Api, ALoaderNamesTheTensorsThatHaveNotChanged) {
  constexpr int64_t kSize = 4 << 20;
  const resident::Client client;
  const std::vector<resident::Draft::Tensor> tensors = {{"new", "U8", {1}}, {"old", "U8", {kSize}}};
  const std::string old(kSize, 'o');
  const resident::Dataset base = client.Publish("changes",
                                                [&](resident::Draft& draft) {
                                                  draft.Allocate(tensors);
                                                  draft.Write("old", old.data());
                                                },
                                                {.device = "cpu"});

  for (const uint64_t flags : {0, +RESIDENT_ACQUIRE_MAY_BORROW}) {
    const resident::Dataset next = client.Publish(
        "changes",
        [&](resident::Draft& draft) {
          EXPECT_THAT([&] { draft.Allocate(tensors, base, {"none"}); }, Throws("INVALID_ARGUMENT"));
          draft.Allocate(tensors, base, {"old"});
          draft.Write("new", "n");
          if (!flags) return;
          EXPECT_THAT([&] { draft.Write("old", old.data()); }, Throws("INVALID_ARGUMENT"));
        },
        {.device = "cpu", .flags = flags});
    EXPECT_EQ(next["new"].offset > next["old"].offset, flags != 0);
    EXPECT_EQ(*static_cast<const char*>(next["new"].data), 'n');
    EXPECT_TRUE(std::string_view(static_cast<const char*>(next["old"].data), kSize) == old);
  }
  client.Unregister("changes");
}

TEST(Api, ADatasetResumesAtItsAddress) {
  resident::Dataset dataset = resident::Client().Acquire(Write("./s", "bytes"));
  const void* address = dataset["data"].data;
  dataset.Suspend();
  if (dataset.info().ordinal >= 0) {
    EXPECT_THAT([&] { dataset.Resume({.private_bytes = UINT64_MAX}); }, Throws("OUT_OF_MEMORY"));
  }
  dataset.Resume({.deadline_ms = 1000});
  EXPECT_EQ(dataset["data"].data, address);
  EXPECT_EQ(ReasonOf(resident_suspend(nullptr)), "INVALID_ARGUMENT");
}

TEST(Api, ADatasetDescribesItselfAndOutlivesItsClientAndName) {
  const std::string header =
      R"({"__metadata__":{"k":"a\u0000b"},"w":{"dtype":"I8","shape":[2,3],"data_offsets":[0,6]}})";
  Write("m.safetensors", static_cast<char>(header.size()) + std::string(7, 0) + header + "abcdef");
  std::optional<resident::Client> client(std::in_place);
  EXPECT_EQ(client->Register("m", "m.safetensors", {.device = "cpu"}), 1);
  resident::Dataset moved = client->Acquire("m", {.device = "cpu"});
  client->Unregister("m");
  EXPECT_THAT([&] { return client->Acquire("m"); }, Throws("DATASET_NOT_FOUND"));
  client.reset();

  const resident::Dataset dataset = std::move(moved);
  EXPECT_STREQ(dataset.info().name, "m");
  EXPECT_EQ(dataset.info().handle_kind, RESIDENT_HANDLE_HOST);
  EXPECT_EQ(dataset.metadata().at("k"), std::string("a\0b", 3));
  const resident_tensor& tensor = dataset["w"];
  EXPECT_EQ(&tensor, &dataset[0]);
  EXPECT_THAT(std::vector(tensor.strides, tensor.strides + tensor.rank),
              testing::ElementsAre(3, 1));
  EXPECT_EQ(std::string(static_cast<const char*>(tensor.data), tensor.size), "abcdef");
  EXPECT_THAT([&] { dataset["x"]; }, Throws("TENSOR_NOT_FOUND"));
  EXPECT_THAT([&] { dataset[1]; }, Throws("TENSOR_NOT_FOUND"));
}

TEST(Api, OptionsMayComeFromAnOlderOrANewerHeader) {
  resident_client* client = nullptr;
  ASSERT_EQ(ReasonOf(resident_connect(nullptr, &client)), "OK");
  const std::string path = Write("./options", "x");
  struct {
    resident_acquire_options known;
    uint64_t later;
  } options{{.device = "cpu", .version = 99}, 0};
  const auto acquire = [&](size_t size) {
    options.known.struct_size = size;
    resident_dataset* dataset = nullptr;
    std::string reason = ReasonOf(resident_acquire(client, path.c_str(), &options.known, &dataset));
    resident_release(&dataset);
    resident_release(&dataset);
    return reason;
  };
  EXPECT_EQ(acquire(0), "INVALID_ARGUMENT");
  EXPECT_EQ(acquire(offsetof(resident_acquire_options, version)), "OK");
  EXPECT_EQ(acquire(sizeof options), "VERSION_NOT_FOUND");
  options.later = 1;
  EXPECT_EQ(acquire(sizeof options), "INVALID_ARGUMENT");
  resident_disconnect(&client);
  EXPECT_EQ(acquire(sizeof options.known), "INVALID_ARGUMENT");
}

class Loader : public testing::Test {
 protected:
  Loader() { EXPECT_EQ(ReasonOf(resident_connect(nullptr, &client)), "OK"); }
  ~Loader() override {
    for (resident_dataset*& dataset : datasets) resident_release(&dataset);
    resident_disconnect(&client);
  }

  std::string Offer(size_t index, resident_acquire_options options = {}) {
    options.struct_size = sizeof options;
    options.key = testing::UnitTest::GetInstance()->current_test_info()->name();
    return ReasonOf(resident_acquire(client, "built", &options, &datasets.at(index)));
  }

  // Either kind of memory, with the driver opened as the library opens it.
  void Copy(const void* to, const void* from, size_t size) {
    if (resident_get_info(datasets[0])->ordinal < 0) {
      std::memcpy(const_cast<void*>(to), from, size);
      return;
    }
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    const auto call = [&](const char* name, auto... arguments) {
      return reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(driver, name))(arguments...);
    };
    void* context = nullptr;
    ASSERT_EQ(call("cuDevicePrimaryCtxRetain", &context, 0), 0);
    ASSERT_EQ(call("cuCtxSetCurrent", context), 0);
    ASSERT_EQ(call("cuMemcpy", to, from, size), 0);
  }

  resident_client* client = nullptr;
  std::array<resident_dataset*, 2> datasets{};
  const std::array<int64_t, 2> shape = {2, 3};
  const std::array<int64_t, 2> strides = {1, 2};
  const std::array<resident_tensor, 2> tensors = {
      {{sizeof(resident_tensor), "a", "U8", 2, shape.data(), strides.data()},
       {sizeof(resident_tensor), "b", "I16", 0}}};
};

TEST_F(Loader, WhatItSealsIsWhatReadersGet) {
  ASSERT_EQ(Offer(0), "OK");
  const resident_dataset_info& info = *resident_get_info(datasets[0]);
  EXPECT_EQ(info.role, RESIDENT_ROLE_LOADER);
  EXPECT_EQ(ReasonOf(resident_seal(datasets[0], nullptr)), "INVALID_ARGUMENT");
  ASSERT_EQ(ReasonOf(resident_allocate(datasets[0], tensors.data(), tensors.size())), "OK");
  Copy(resident_find_tensor(datasets[0], "a")->data, "abcdef", 6);
  Copy(resident_find_tensor(datasets[0], "b")->data, "gh", 2);

  const std::string large(1 << 20, 'v');
  const resident_metadata entry{.struct_size = sizeof entry, .key = "k", .value = large.c_str()};
  const std::array twice = {entry, entry};
  const resident_seal_options ambiguous{sizeof ambiguous, twice.data(), 2};
  EXPECT_EQ(ReasonOf(resident_seal(datasets[0], &ambiguous)), "INVALID_ARGUMENT");
  const resident_seal_options long_label{
      .struct_size = sizeof long_label, .labels = &entry, .label_count = 1};
  EXPECT_EQ(ReasonOf(resident_seal(datasets[0], &long_label)), "INVALID_ARGUMENT");
  const resident_seal_options options{sizeof options, &entry, 1, "sixteen bytes...", 16};
  ASSERT_EQ(ReasonOf(resident_seal(datasets[0], &options)), "OK");
  EXPECT_EQ(info.role, RESIDENT_ROLE_READER);
  EXPECT_EQ(ReasonOf(resident_report_progress(datasets[0], 1)), "INVALID_ARGUMENT");

  ASSERT_EQ(Offer(1, {.flags = RESIDENT_ACQUIRE_DIGEST}), "OK");
  EXPECT_STREQ(resident_get_info(datasets[1])->name, info.name);
  EXPECT_EQ(std::memcmp(resident_get_info(datasets[1])->digest, options.digest, 16), 0);
  for (const resident_dataset* dataset : datasets) {
    std::string bytes(resident_get_info(dataset)->size, '?');
    Copy(bytes.data(), resident_get_info(dataset)->data, bytes.size());
    EXPECT_EQ(bytes, "abcdef" + std::string(250, 0) + "gh");
    EXPECT_EQ(resident_get_tensor(dataset, 0)->strides[1], 2);
    EXPECT_EQ(resident_get_metadata(dataset, 0)->value, large);
  }

  const std::string name = info.name;
  resident_summary summary{sizeof summary};
  EXPECT_EQ(ReasonOf(resident_summarize(client, name.c_str(), nullptr, &summary)), "OK");
  EXPECT_EQ(summary.size, 258);
  EXPECT_EQ(ReasonOf(resident_evict(client, name.c_str(), nullptr)), "REPLICA_IN_USE");
  for (resident_dataset*& dataset : datasets) resident_release(&dataset);
  EXPECT_EQ(ReasonOf(resident_evict(client, name.c_str(), nullptr)), "OK");
  EXPECT_EQ(ReasonOf(resident_summarize(client, name.c_str(), nullptr, &summary)),
            "DATASET_NOT_FOUND");
}

TEST_F(Loader, AWaiterHearsOfTheProgressAndCanGiveUp) {
  ASSERT_EQ(Offer(0), "OK");
  EXPECT_EQ(ReasonOf(resident_write(datasets[0], 0, "a", 1)), "INVALID_ARGUMENT");
  ASSERT_EQ(ReasonOf(resident_allocate(datasets[0], tensors.data(), tensors.size())), "OK");
  EXPECT_EQ(ReasonOf(resident_write(datasets[0], 257, "ab", 2)), "INVALID_ARGUMENT");
  ASSERT_EQ(ReasonOf(resident_report_progress(datasets[0], 6)), "OK");
  const auto on_wait = [](void* /*context*/, uint64_t loaded, uint64_t size) -> int {
    return loaded == 6 && size == 258;
  };
  EXPECT_EQ(Offer(1, {.on_wait = on_wait}), "CANCELLED");
}

TEST_F(Loader, InCppOneBuildsAndPublishingMakesVersions) {
  const resident::Client cpp;
  int builds = 0;
  const auto build = [&](resident::Draft& draft) {
    draft.Allocate({{"a", "U8", {4}}});
    if (++builds == 1) throw std::runtime_error("the first fails");
    draft.Write("a", "abcd");
    draft.metadata["build"] = std::to_string(builds);
    draft.labels["model"] = "acme/tiny";
  };
  EXPECT_THROW(std::ignore = cpp.GetOrCreate("cpp", "key", build), std::runtime_error);
  for (int call = 0; call < 2; ++call) {
    EXPECT_EQ(cpp.GetOrCreate("cpp", "key", build).metadata(),
              (std::map<std::string, std::string>{{"build", "2"}}));
  }
  EXPECT_THROW(std::ignore = cpp.GetOrCreate("cpp", {"key\0other", 9}, build), resident::Exception);

  std::thread publisher([&] { EXPECT_EQ(cpp.Publish("cpp", build).info().version, 1); });
  EXPECT_EQ(cpp.Watch("cpp", 0), 1);
  publisher.join();
  EXPECT_THROW(cpp.Watch("cpp", 1, {.timeout_ms = 20}), resident::Exception);
  ASSERT_EQ(ReasonOf(resident_acquire(client, "cpp", nullptr, datasets.data())), "OK");
  std::string bytes(4, '?');
  Copy(bytes.data(), resident_get_info(datasets[0])->data, bytes.size());
  EXPECT_EQ(bytes, "abcd");
}

TEST_F(Loader, OthersWaitOnlyAsLongAsTheySayAndTakeOverIfItLeaves) {
  ASSERT_EQ(Offer(0), "OK");
  EXPECT_EQ(Offer(1, {.flags = RESIDENT_ACQUIRE_NO_WAIT}), "REPLICA_ABSENT");
  EXPECT_EQ(Offer(1, {.timeout_ms = 20}), "DEADLINE_EXCEEDED");
  EXPECT_EQ(Offer(1, {.stall_timeout_ms = 50}), "DEADLINE_EXCEEDED");
  EXPECT_EQ(Offer(1, {.flags = 1 << 20}), "INVALID_ARGUMENT");
  std::thread waiter([&] { EXPECT_EQ(Offer(1), "OK"); });
  resident_release(&datasets[0]);
  waiter.join();
  EXPECT_EQ(resident_get_info(datasets[1])->role, RESIDENT_ROLE_LOADER);
}

}  // namespace
