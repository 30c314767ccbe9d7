#include "common/text.h"

#include <gtest/gtest.h>

#include <random>

#include "common/quantity.h"

namespace resident {
namespace {

TEST(Sizes, AreReadAsPeopleTypeThem) {
  for (const char* text : {"1610612736", "1536MiB", "1536 mib", "1.5GiB", "1.5G", " 1536Mi\r\n"}) {
    EXPECT_EQ(ParseSize(text).value_or(0), 1610612736) << text;
  }
  EXPECT_EQ(ParseSize("16MB").value_or(0), 16'000'000);
  for (const char* text :
       {"", "0", "-1", "MiB", "1,024", "1 2", "0x10", "nan", "inf", "1e3", "9999999TiB"}) {
    EXPECT_FALSE(ParseSize(text)) << text;
  }
  for (const uint64_t size : {1ULL, 1000ULL, 1024ULL, 5ULL << 30, (5ULL << 30) + 1, 1ULL << 41}) {
    EXPECT_EQ(ParseSize(ExactSize(size)).value_or(0), size);
  }
}

TEST(Text, SizesUseTheLargestUnitThatFits) {
  EXPECT_EQ(ByteSize(0), "0 B");
  EXPECT_EQ(ByteSize(1023), "1023 B");
  EXPECT_EQ(ByteSize(1536), "1.5 KiB");
  EXPECT_EQ(ByteSize((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(ByteSize(15ULL << 30), "15.0 GiB");
  EXPECT_EQ(ByteSize(UINT64_MAX), "16.0 EiB");
}

TEST(Text, OnlyWellFormedUtf8IsUtf8) {
  EXPECT_TRUE(IsUtf8("modèle 模型 \xF0\x9F\x98\x80"));
  for (const char* bad : {"\x80", "\xC3", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xFF"}) {
    EXPECT_FALSE(IsUtf8(bad)) << Hex(bad);
  }
}

TEST(Text, QuotedTextCannotSteerATerminal) {
  EXPECT_EQ(Quote("modèle"), "\"modèle\"");
  EXPECT_EQ(Quote("a\nb\x1B[2J\xC2\x9B\xFF"), R"("a\x0ab\x1b[2J\xc2\x9b\xff")");
}

TEST(Text, AnyBytesBecomeShortUtf8OnOneLine) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::string bytes(random() % 64, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string printable = Printable(bytes, 40);
    EXPECT_TRUE(IsUtf8(printable));
    EXPECT_FALSE(printable.contains('\n'));
    EXPECT_LE(printable.size(), 47);
  }
}

}  // namespace
}  // namespace resident
