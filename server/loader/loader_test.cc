#include "server/loader/loader.h"

#include <bit>

#include "server/device/host_device.h"
#include "tests/fuzz/specimens.h"
#include "tests/support/scratch.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace resident::server {
namespace {

class LoaderTest : public testing::Test {
 protected:
  struct Loaded {
    std::string bytes;
    Digest digest;
  };

  Result<Loaded> Load(const OpenedSource& source, const Digest* expected = nullptr,
                      Loader* other = nullptr) {
    ASSIGN_OR_RETURN(const auto memory, host->Allocate(source.layout().size, HandleKind::kHost));
    ASSIGN_OR_RETURN(const auto upload, memory->OpenUpload());
    Loaded loaded;
    LoadState load;
    ASSIGN_OR_RETURN(loaded.digest,
                     (other ? *other : loader).Load(source, *upload, load, {expected}));
    progress = load.loaded;
    RETURN_IF_ERROR(memory->Read(0, source.layout().size, [&](std::span<const std::byte> piece) {
      loaded.bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      return Status();
    }));
    return loaded;
  }

  OpenedSource Open(const std::string& bytes, const std::string& name = "file") {
    return Must(OpenedSource::Open({scratch.Write(name, bytes)}, {}, {}));
  }

  const Scratch scratch;
  const std::unique_ptr<Device> host = OpenHost(/*max_segment_size=*/2 * kBlockSize);
  Loader loader{/*threads=*/4};
  Loader direct{/*threads=*/2, Reading::kDirect};
  uint64_t progress = 0;
};

TEST_F(LoaderTest, TensorsOfAnySizeArriveAlignedWithZerosBetween) {
  std::mt19937 random(1);
  const std::array<size_t, 7> sizes = {0, 1, 3, 256, 70'001, kBlockSize, (3 * kBlockSize) + 5};
  const std::string pool = RandomBytes(4 * kBlockSize, 1);
  for (int round = 0; round < 6; ++round) {
    std::string header;
    std::string data;
    std::string expected;
    for (int i = 0; i < 12; ++i) {
      const std::string bytes = pool.substr(random() % 1000, sizes[random() % sizes.size()]);
      header += Cat(i ? "," : "{", "\"", 10 + i, R"(":{"dtype":"U8","shape":[)", bytes.size(),
                    R"(],"data_offsets":[)", data.size(), ",", data.size() + bytes.size(), "]}");
      data += bytes;
      expected.resize(RoundUp(expected.size(), 256));
      expected += bytes;
    }
    const OpenedSource source = Open(Safetensors(header + "}", data));
    const Loaded cached = Must(Load(source));
    EXPECT_TRUE(cached.bytes == expected) << round;
    EXPECT_TRUE(Must(Load(source, &cached.digest, &direct)).bytes == expected) << round;
    EXPECT_EQ(progress, expected.size());
  }
}

TEST_F(LoaderTest, ViewsOfAFileArriveWholeWithCachedAndDirectReads) {
  const std::string data = RandomBytes(3 * 5 * 7 * 49'152, 4);  // Blocks end within its rows.
  std::string reversed = data;
  for (auto word = reversed.begin(); word != reversed.end(); word += 4)
    std::reverse(word, word + 4);
  const std::string npy = Npy("'>f4'", Cat("(", data.size() / 4, ",)"), reversed);
  std::string rows;
  for (size_t at = 0; at < data.size(); at += 105) rows += Packed(105) + data.substr(at, 105);

  for (const auto& [name, bytes] : {std::pair{"a.npy", npy},
                                    {"a.bvecs", rows},
                                    {"stored.npz", Zip({{"a.npy", npy}}, false)},
                                    {"deflated.npz", Zip({{"a.npy", npy}}, true)}}) {
    const OpenedSource source = Open(bytes, name);
    EXPECT_TRUE(Must(Load(source)).bytes == data) << name;
    EXPECT_TRUE(Must(Load(source, nullptr, &direct)).bytes == data) << name;
  }
}

TEST_F(LoaderTest, DamageThatOnlyTheDataShowsFailsTheLoad) {
  const auto load = [this](const std::string& name, const std::string& bytes) {
    return Outcome(Load(Open(bytes, name)));
  };
  for (const bool deflated : {false, true}) {
    std::string npz =
        Zip({{"a.npy", Npy("'u1'", "(5000000,)", RandomBytes(5'000'000, 5))}}, deflated);
    npz[npz.size() / 2] ^= 1;
    EXPECT_THAT(load("a.npz", npz), FailsWith(kSourceMalformed, "a.npz/a.npy\" is damaged: CRC"));
  }
  EXPECT_THAT(load("a.ivecs", Packed(1, 7, 1, 8, 2, 9)),
              FailsWith(kSourceMalformed, "row 2 has 2"));
}

TEST_F(LoaderTest, TheDigestIsXxh3OfEachBlock) {
  const std::string bytes = RandomBytes((2 * kBlockSize) + 999, 2);
  Digest expected;
  for (size_t start = 0; start < bytes.size(); start += kBlockSize) {
    const std::string block = bytes.substr(start, kBlockSize);
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits(block.data(), block.size()));
    expected.push_back(std::bit_cast<Hash>(hash));
  }
  const OpenedSource source = Open(bytes);
  EXPECT_EQ(Must(Load(source)).digest, expected);
  EXPECT_EQ(Must(loader.Scan(source, &expected, {})), expected);
}

TEST_F(LoaderTest, OneOtherByteFailsAgainstTheDigest) {
  const std::string bytes = RandomBytes(3 * kBlockSize, 3);
  const Digest digest = Must(Load(Open(bytes))).digest;
  for (const size_t at : {size_t{0}, bytes.size() / 2, bytes.size() - 1}) {
    std::string other = bytes;
    other[at] ^= 1;
    EXPECT_THAT(Outcome(Load(Open(other), &digest)), FailsWith(kSourceChanged));
  }
}

TEST_F(LoaderTest, AFileThatShrinksOrGrowsMeanwhileFails) {
  for (const char* later : {"12", "123456"}) {
    const OpenedSource source = Open("1234");
    scratch.Write("file", later);
    EXPECT_THAT(Outcome(Load(source)), FailsWith(kSourceChanged, "while it was being read"));
    EXPECT_THAT(Outcome(Load(source, nullptr, &direct)), FailsWith(kSourceChanged));
  }
}

TEST_F(LoaderTest, ACancelledLoadFails) {
  const CancellationSource cancellation;
  cancellation.Cancel();
  EXPECT_THAT(Outcome(loader.Scan(Open("1234"), nullptr, {.cancellation = cancellation.token()})),
              FailsWith(kCancelled));
}

// A URL whose server sends no data until it is resumed.
class SilentFile final : public File {
 public:
  SilentFile() : File("silent", kBlockSize) {}

  Seeking seeking() const override { return Seeking::kRoundTrip; }
  Status Read(uint64_t /*offset*/, std::span<std::byte> bytes) const override {
    ++reads;
    resumed.wait(false);
    std::ranges::fill(bytes, std::byte{7});
    return {};
  }

  mutable std::atomic<int> reads = 0;
  std::atomic<bool> resumed = false;
};

// Counts its writes, each of which would take a staging buffer on a GPU.
class CountingUpload final : public Upload {
 public:
  uint64_t size() const override { return kBlockSize; }
  Status Write(uint64_t /*offset*/, uint64_t size, const Fill& fill) override {
    ++writes;
    std::vector<std::byte> block(size);
    return fill(block).transform([&] { EXPECT_EQ(block.back(), std::byte{7}); });
  }

  std::atomic<int> writes = 0;
};

TEST_F(LoaderTest, SilentUrlsHoldFewStagingBuffersAndStopNoLocalLoad) {
  const auto file = std::make_shared<SilentFile>();
  const OpenedSource silent = OpenedSource::OfImage(file, file->size());
  CountingUpload upload;
  std::vector<std::jthread> callers(30);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      LoadState load;
      Must(loader.Load(silent, upload, load, {}));
    });
  }
  while (file->reads < 30) std::this_thread::yield();
  EXPECT_EQ(upload.writes, 20);
  EXPECT_EQ(Must(Load(Open("1234"))).bytes, "1234");
  file->resumed = true;
  file->resumed.notify_all();
  callers.clear();
  EXPECT_EQ(upload.writes, 30);
}

}  // namespace
}  // namespace resident::server
