// resident.h and resident.hpp, against the server that test_programs.py has started.
#include <gmock/gmock.h>

#include <fstream>
#include <optional>
#include <resident.hpp>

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

}  // namespace
