// The streaming headers on the host, against the server that test_programs.py has started.
#include <gmock/gmock.h>

#include <array>
#include <fstream>
#include <numeric>
#include <resident_device.hpp>
#include <resident_streaming.hpp>

namespace {

using resident::device::Status;

constexpr uint32_t kCount = 3 << 20;

auto FailsWith(const std::string& reason) {
  return testing::Throws<resident::Exception>(
      testing::Property(&resident::Exception::reason, testing::StrEq(reason)));
}

TEST(StreamingApi, AFileIsReadEarlyAndByPages) {
  std::vector<uint32_t> numbers(kCount);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ofstream("numbers", std::ios::binary)
      .write(reinterpret_cast<char*>(numbers.data()), kCount * 4);
  const resident::Client client;
  client.Register("n", "./numbers", {.dtype = "U32", .cache_bytes = 4 << 20});

  const resident::PagedDataset paged(client, "n", {}, {.device = "cpu"});
  EXPECT_EQ(paged["data"].data, nullptr);
  const std::array<int32_t, 3> ids = {kCount - 1, 7, kCount};
  std::array<uint32_t, 3> rows{};
  paged.Prefetch("data", ids.data(), 3);
  EXPECT_THAT([&] { paged.GatherChecked("data", ids.data(), 3, rows.data()); },
              FailsWith("INDEX_OUT_OF_RANGE"));
  paged.Check();
  paged.Gather("data", ids.data(), 3, rows.data());
  EXPECT_THAT(rows, testing::ElementsAre(kCount - 1, 7, ~0U));
  EXPECT_THAT([&] { paged.Check(); }, FailsWith("INDEX_OUT_OF_RANGE"));
  EXPECT_EQ(resident::device::Read(paged.feed(), 65532, 12, rows.data()).Wait(), Status::kOk);
  EXPECT_THAT(rows, testing::ElementsAre(16383, 16384, 16385));
  paged.Check();

  const resident::EarlyDataset early(client, "n", {}, {.device = "cpu"});
  EXPECT_EQ(resident::device::WaitFor(early.feed(), early.MilestoneOf("data")), Status::kOk);
  EXPECT_EQ(resident::device::Arrived(early.feed()), kCount * 4);
  EXPECT_EQ(std::memcmp(early.Await("data").data, numbers.data(), kCount * 4), 0);
  early.Check();
  EXPECT_EQ(resident::device::Read(early.feed(), 0, 4, rows.data()).Wait(), Status::kOutOfRange);

  const resident_acquire_options keyed{.device = "cpu", .key = "key"};
  EXPECT_THAT([&] { resident::EarlyDataset(client, "n", {}, keyed); },
              FailsWith("INVALID_ARGUMENT"));
  client.Unregister("n");
}

}  // namespace
