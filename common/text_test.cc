#include "common/text.h"

#include <gtest/gtest.h>

#include <random>

namespace resident {
namespace {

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
