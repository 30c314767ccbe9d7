// Tests the ring and the cache, with host threads in place of a GPU's.
#include <thread>

#include "client/streaming/kernels.h"
#include "common/host_mapping.h"
#include "server/device/host_ordered_writer.h"
#include "server/paging/board_poller.h"
#include "tests/support/scratch.h"

namespace resident::server {
namespace {

using device::Read;
using device::internal::kRingSize;
using device::internal::Load;
using device::internal::Store;
using enum device::Status;

// A file in which each word holds its own offset. A test can block its reads, or change it.
class OffsetFile final : public File {
 public:
  explicit OffsetFile(uint64_t size) : File("counting", size) {}

  Status Read(uint64_t offset, std::span<std::byte> bytes) const override {
    blocked.wait(true);
    if (offset / kPageSize >= 1024) late_pages_blocked.wait(true);
    for (uint64_t at = 0; at < bytes.size(); at += 8) {
      const uint64_t word = changed ? 0 : offset + at;
      std::memcpy(&bytes[at], &word, 8);
    }
    return {};
  }
  Status CheckUnchanged() const override { return changed ? ChangedMeanwhile(path()) : Status(); }

  std::atomic<bool> blocked = false;
  std::atomic<bool> late_pages_blocked = false;
  std::atomic<bool> changed = false;
};

// Readers and writers use the same addresses, so that TSan can see races between them.
class PlainUpload final : public Upload {
 public:
  explicit PlainUpload(std::span<uint64_t> words) : bytes_(std::as_writable_bytes(words)) {}

  uint64_t size() const override { return bytes_.size(); }
  Status Write(uint64_t offset, uint64_t size, const Fill& fill) override {
    return fill(bytes_.subspan(offset, size));
  }
  Result<std::unique_ptr<OrderedWriter>> OpenOrderedWriter(uint64_t staging_size) override {
    return std::make_unique<HostOrderedWriter>(bytes_.data(), staging_size);
  }

 private:
  std::span<std::byte> bytes_;
};

class PagingTest : public testing::Test {
 protected:
  // One reading process.
  struct Reader {
    device::internal::Board& board() const { return device::internal::BoardOf(feed); }

    std::shared_ptr<const Segment> segment;
    Owned<std::byte*> mapping;
    std::vector<uint64_t> ledger;
    resident_feed feed;
  };

  ~PagingTest() override { Resume(); }

  void Start(uint64_t pages, uint64_t slots) {
    file = std::make_shared<OffsetFile>(pages * kPageSize);
    const CacheShape shape{pages, slots};
    memory.assign(shape.size() / 8, ~uint64_t{0});
    pager =
        Must(Pager::Start(std::make_shared<OpenedSource>(OpenedSource::OfImage(file, file->size())),
                          shape, std::make_unique<PlainUpload>(memory), /*threads=*/2));
  }

  Reader AddReader(std::chrono::nanoseconds timeout = std::chrono::minutes(1)) {
    Reader reader{Must(poller->AddForPages(pager))};
    reader.mapping = Must(MapHostSegments(
        {{{reader.segment->descriptor.get(), reader.segment->size}}}, /*writable=*/true));
    reader.ledger.resize(16 + pager->shape().pages);
    reader.feed = {file->size(),         static_cast<uint64_t>(timeout.count()),
                   reader.mapping.get(), reader.ledger.data(),
                   memory.data(),        &memory[pager->shape().table_offset() / 8]};
    return reader;
  }

  void Resume() {
    file->blocked = false;
    file->blocked.notify_all();
  }

  static device::Status Fetch(const Reader& reader, uint64_t offset, size_t count = 1) {
    std::vector<uint64_t> words(count);
    const device::Status status = Read(reader.feed, offset, count * 8, words.data()).Wait();
    for (size_t i = 0; status == kOk && i < count; ++i) EXPECT_EQ(words[i], offset + (8 * i));
    return status;
  }

  std::shared_ptr<OffsetFile> file;
  std::vector<uint64_t> memory;
  std::shared_ptr<Pager> pager;
  std::unique_ptr<BoardPoller> poller = std::make_unique<BoardPoller>();
};

TEST_F(PagingTest, ReadersGetRightBytesWhileSlotsAreRefilledUnderThem) {
  Start(/*pages=*/12, /*slots=*/4);
  const std::array readers = {AddReader(), AddReader()};
  std::vector<std::jthread> threads(4);
  for (unsigned seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      std::minstd_rand random(seed + 1);
      for (int turn = 0; turn < 150; ++turn) {
        const uint64_t offset = random() % (10 * kPageSize / 8) * 8;
        EXPECT_EQ(Fetch(readers[seed % 2], offset, random() % 4 ? 64 : kPageSize / 8), kOk);
      }
    });
  }
  threads.clear();
  EXPECT_GT(pager->paged_in_bytes(), 100 * kPageSize);
}

TEST_F(PagingTest, APageIsReadOnceForAllReadersAndAHitAsksForNothing) {
  Start(/*pages=*/64, /*slots=*/8);
  const std::array readers = {AddReader(), AddReader()};
  for (const Reader& reader : readers)
    EXPECT_EQ(device::Prefetch(reader.feed, 0, 8 * kPageSize), kOk);
  for (const Reader& reader : readers) EXPECT_EQ(Fetch(reader, 0, kPageSize), kOk);
  EXPECT_EQ(pager->paged_in_bytes(), 8 * kPageSize);

  Reader late = AddReader();
  EXPECT_EQ(Fetch(late, 0, kPageSize), kOk);
  EXPECT_EQ(Load(&late.board().ring[0]), 0);
}

TEST_F(PagingTest, WaitAnyGivesEachReadOnceAndAHitBeforeAMiss) {
  Start(/*pages=*/4, /*slots=*/4);
  const Reader reader = AddReader();
  ASSERT_EQ(Fetch(reader, kPageSize), kOk);
  file->blocked = true;
  std::array<uint64_t, 2> words{};
  std::array reads = {Read(reader.feed, 8, 8, words.data()), Read(),
                      Read(reader.feed, kPageSize, 8, &words[1])};
  EXPECT_EQ(WaitAny(reads.data(), 3), 2);
  EXPECT_EQ(reads[0].Poll(), kPending);
  Resume();
  EXPECT_EQ(WaitAny(reads.data(), 3), 0);
  EXPECT_EQ(WaitAny(reads.data(), 3), -1);
  EXPECT_THAT(words, testing::ElementsAre(8, kPageSize));
}

TEST_F(PagingTest, ARowOutOfRangeIsMarkedAndSpoilsNoOther) {
  Start(/*pages=*/2, /*slots=*/2);
  const Reader reader = AddReader();
  const std::array<int32_t, 4> ids = {3, -1, 16384, 16383};
  std::array<int64_t, 4> rows{};
  client::GatherOnHost(
      {reader.feed, 0, ids.data(), 4, 4, 0, 16384, 8, reinterpret_cast<char*>(rows.data())});
  EXPECT_THAT(rows, testing::ElementsAre(24, -1, -1, 16383 * 8));
  EXPECT_TRUE(reader.board().out_of_range);
  EXPECT_EQ(Read(reader.feed, 8, ~uint64_t{0}, nullptr).Wait(), kOutOfRange);
  EXPECT_EQ(Fetch(reader, 0), kOk);
}

TEST_F(PagingTest, AChangedSourceFailsEveryMissAndNoHit) {
  Start(/*pages=*/4, /*slots=*/2);
  const std::array readers = {AddReader(), AddReader()};
  ASSERT_EQ(Fetch(readers[0], 8), kOk);
  file->changed = true;
  for (const Reader& reader : readers) {
    EXPECT_EQ(Fetch(reader, kPageSize), kFailed);
    EXPECT_STREQ(reader.board().reason, "SOURCE_CHANGED");
    EXPECT_EQ(Fetch(reader, 8), kOk);
  }
}

TEST_F(PagingTest, AStuckSourceAndAFullRingEndTheWait) {
  Start(/*pages=*/2 * kRingSize, /*slots=*/4);
  file->blocked = true;
  const Reader waiter = AddReader(std::chrono::milliseconds(50));
  EXPECT_EQ(Fetch(waiter, 0), kTimedOut);
  EXPECT_EQ(Fetch(waiter, kPageSize), kTimedOut);

  const Reader flooder = AddReader(std::chrono::milliseconds(50));
  while (!pager->is_queue_full()) device::Prefetch(flooder.feed, 0, file->size());
  EXPECT_EQ(device::Prefetch(flooder.feed, 0, file->size()), kRingFull);
  EXPECT_EQ(Fetch(flooder, file->size() - 8), kRingFull);
  Resume();
}

TEST_F(PagingTest, APageThatCameAndWentUnseenDoesNotTimeItsReadOut) {
  Start(/*pages=*/8, /*slots=*/2);
  const Reader other = AddReader();
  const Reader reader = AddReader(std::chrono::nanoseconds(1));
  file->blocked = true;
  uint64_t word = 0;
  Read read(reader.feed, 8, 8, &word);
  ASSERT_EQ(read.Poll(), kPending);
  while (pager->paged_in_bytes() == 0) std::this_thread::yield();
  Resume();
  for (uint64_t page = 0; page < 8; ++page) ASSERT_EQ(Fetch(other, page * kPageSize), kOk);
  file->blocked = true;
  EXPECT_EQ(read.Poll(), kPending);
  Resume();
  ASSERT_EQ(Fetch(other, 0), kOk);
  EXPECT_EQ(read.Poll(), kOk);
  EXPECT_EQ(word, 8);
}

TEST_F(PagingTest, TheRingGoesRound) {
  Start(/*pages=*/4, /*slots=*/2);
  Reader reader = AddReader();
  ASSERT_EQ(Fetch(reader, 0), kOk);
  // This reader forgets what it has asked for, and takes a present page for an absent one.
  const std::array<uint64_t, 1> empty_table{};
  resident_feed blind = reader.feed;
  blind.table = empty_table.data();
  for (uint64_t asked = 0; asked < 3 * kRingSize; asked += device::Prefetch(blind, 0, 1) == kOk) {
    reader.ledger[16] = 0;
  }
  EXPECT_EQ(Fetch(reader, 3 * kPageSize), kOk);
  EXPECT_EQ(pager->paged_in_bytes(), 2 * kPageSize);
}

TEST_F(PagingTest, ASilentServerEndsTheWait) {
  Start(/*pages=*/2, /*slots=*/2);
  Reader reader = AddReader();
  const auto unserved = std::make_unique<device::internal::Board>();
  reader.feed.board = unserved.get();
  EXPECT_EQ(Fetch(reader, 0), kServerGone);
  EXPECT_EQ(unserved->fault, std::to_underlying(kServerGone));
}

TEST_F(PagingTest, ASilentServerEndsAPrefetchThatIsTriedUntilThereIsRoom) {
  Start(/*pages=*/kRingSize + 1, /*slots=*/2);
  Reader reader = AddReader();
  const auto unserved = std::make_unique<device::internal::Board>();
  reader.feed.board = unserved.get();
  device::Status status = device::Prefetch(reader.feed, 0, file->size());
  EXPECT_EQ(status, kRingFull);
  while (status == kRingFull) status = device::Prefetch(reader.feed, file->size() - 1, 1);
  EXPECT_EQ(status, kServerGone);
}

TEST_F(PagingTest, APrefetchFindsTheRoomThatCameSinceTheLastLook) {
  Start(/*pages=*/kRingSize + 1, /*slots=*/2);
  Reader reader = AddReader();
  const auto board = std::make_unique<device::internal::Board>();
  reader.feed.board = board.get();
  ASSERT_EQ(device::Prefetch(reader.feed, 0, kRingSize * kPageSize), kOk);
  board->taken = kRingSize;
  EXPECT_EQ(device::Prefetch(reader.feed, kRingSize * kPageSize, 1), kOk);
  EXPECT_EQ(board->ring[0], device::internal::RequestFor(kRingSize, kRingSize));
}

TEST_F(PagingTest, NothingThatAReaderWritesOnItsBoardHarmsAnother) {
  Start(/*pages=*/16, /*slots=*/8);
  const std::array readers = {AddReader(), AddReader()};
  device::internal::Board& board = readers[0].board();
  std::mt19937_64 random(1);
  for (uint64_t ticket = 0; ticket < kRingSize; ++ticket) {
    const uint64_t page = ticket % 64 ? static_cast<uint32_t>(random()) : random() % 16;
    Store(&board.ring[ticket],
          ticket < 4000 ? device::internal::RequestFor(ticket, page) : random());
    for (uint64_t* word : {&board.beat, &board.taken, &board.failure}) Store(word, random());
  }
  EXPECT_NE(ftruncate(readers[0].segment->descriptor.get(), 0), 0);
  for (uint64_t page = 0; page < 16; ++page) EXPECT_EQ(Fetch(readers[1], page * kPageSize), kOk);
}

TEST_F(PagingTest, AllBoardsShareOneThread) {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  Start(/*pages=*/256, /*slots=*/8);
  const Reader first = AddReader();
  const auto threads = count_threads();
  std::vector<Reader> readers(256);
  for (Reader& reader : readers) reader = AddReader();
  const auto early = Must(poller->AddForLoad(std::make_shared<EarlyProgress>(), 1, ""));
  EXPECT_LE(count_threads(), threads);
  for (size_t i = 0; i < readers.size(); ++i) EXPECT_EQ(Fetch(readers[i], i * kPageSize), kOk);
}

TEST_F(PagingTest, ABoardOutlivesThePollerAndItsLastReferenceFreesThePager) {
  for (int round = 0; round < 20; ++round) {
    Start(/*pages=*/64, /*slots=*/4);
    Reader reader = AddReader();
    const std::weak_ptr<Pager> watched = std::exchange(pager, nullptr);
    if (round % 2) poller = std::make_unique<BoardPoller>();
    EXPECT_EQ(Fetch(reader, 0), kOk);
    device::Prefetch(reader.feed, 0, file->size());
    reader.segment.reset();
    EXPECT_TRUE(watched.expired());
    EXPECT_EQ(file.use_count(), 1);
  }
}

TEST_F(PagingTest, ReadersOfAFullPagerTakeTurns) {
  Start(/*pages=*/2 * kRingSize, /*slots=*/4);
  file->blocked = true;
  const std::array readers = {AddReader(), AddReader()};
  device::Prefetch(readers[0].feed, 0, kRingSize * kPageSize);
  while (!pager->is_queue_full()) std::this_thread::yield();
  device::Prefetch(readers[1].feed, kRingSize * kPageSize, kPageSize);
  file->late_pages_blocked = true;
  Resume();
  while (Load(&readers[1].board().taken) == 0) std::this_thread::yield();
  EXPECT_LT(Load(&readers[0].board().taken), kRingSize);
  file->late_pages_blocked = false;
  file->late_pages_blocked.notify_all();
}

TEST_F(PagingTest, AStuckSourceDelaysNoReaderOfAnother) {
  Start(/*pages=*/kRingSize, /*slots=*/4);
  file->blocked = true;
  std::vector<uint64_t> stuck_memory;  // It outlives the pager that `stuck` holds.
  const Reader stuck = AddReader();
  while (!pager->is_queue_full()) device::Prefetch(stuck.feed, 0, file->size());
  const auto stuck_file = file;
  stuck_memory.swap(memory);
  Start(/*pages=*/4, /*slots=*/4);
  EXPECT_EQ(Fetch(AddReader(), 0), kOk);
  stuck_file->blocked = false;
  stuck_file->blocked.notify_all();
}

TEST(LedgerTest, EachTurnGoesToOneThreadHoweverFarBehindTheOthersAre) {
  constexpr uint64_t kTurns = 200'000;
  device::internal::Ledger ledger{};
  std::atomic<uint64_t> taken = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (uint64_t turn = 0; turn < kTurns; ++turn) {
        taken += TakeTurn(ledger, turn * device::internal::kNanosecondsBetweenLooks);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(taken, kTurns);
}

TEST(PageCacheTest, APageThatIsRequestedDuringItsEvictionIsReloadedAfterwards) {
  PageCache cache({.pages = 3, .slots = 2});
  const auto begin = [&](uint64_t page) {
    cache.Request(page);
    return cache.BeginRefill();
  };
  const auto first = begin(0).value_or(PageCache::Refill());
  cache.EndRefill(first);
  cache.EndRefill(begin(1).value_or(first));
  const auto third = begin(2).value_or(first);
  EXPECT_EQ(third.victim, 0);
  EXPECT_EQ(third.victim_entry | device::internal::kPresent, first.entry);
  EXPECT_NE(third.entry, first.entry);
  EXPECT_FALSE(begin(0));
  cache.EndRefill(third);
  EXPECT_EQ(cache.BeginRefill().value_or(third).page, 0);
}

TEST(ProgressPublisherTest, BlocksCountInTheHintedOrderOnceConfirmedAndNeverTheLast) {
  Layout layout;
  for (const char* name : {"a", "b", "c"})
    layout.Append({.name = name, .size = 3 * kBlockSize / 2});
  EarlyProgress early;
  early.Arrange(OrderWith(std::vector<std::string>{"c", "unknown", "b", "c"}, layout));
  ASSERT_THAT(early.order(), testing::ElementsAre(3, 4, 1, 2, 0));
  early.Watch();
  ProgressPublisher publisher(early, 5, [] { return Status(); });
  for (const auto& [block, count] :
       std::vector<std::pair<int, uint64_t>>{{4, 0}, {0, 0}, {3, 2}, {2, 2}, {1, 4}}) {
    Must(publisher.MarkWritten(block));
    EXPECT_EQ(early.bytes(), count * kBlockSize);
  }

  EarlyProgress unconfirmed;
  unconfirmed.Watch();
  EXPECT_FALSE(ProgressPublisher(unconfirmed, 5, [] {
                 return Status(ChangedMeanwhile("file"));
               }).MarkWritten(0));
  EXPECT_EQ(unconfirmed.bytes(), 0);
}

}  // namespace
}  // namespace resident::server
