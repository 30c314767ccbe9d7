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

// NOLINTBEGIN(misc-misleading-bidirectional): these tests check that such text is escaped.
TEST(Text, InvisibleCharactersAreEscaped) {
  EXPECT_EQ(Printable("a\u202Eb\u2028c"), R"(a\xe2\x80\xaeb\xe2\x80\xa8c)");
  for (const std::string_view invisible :
       {"\x7F",   "\u0080",     "\u0085",     "\u009F",     "\u00AD",     "\u061C",
        "\u115F", "\u1160",     "\u17B4",     "\u200B",     "\u200E",     "\u200F",
        "\u2028", "\u2029",     "\u202A",     "\u202B",     "\u202C",     "\u202D",
        "\u202E", "\u2060",     "\u2064",     "\u2066",     "\u2067",     "\u2068",
        "\u2069", "\u206F",     "\u3164",     "\uFEFF",     "\uFFA0",     "\uFFF9",
        "\uFFFB", "\U0001BCA0", "\U0001D173", "\U000E0001", "\U000E0041", "\U000E007F"}) {
    std::string escaped;
    for (const char& byte : invisible) escaped += "\\x" + Hex({&byte, 1});
    EXPECT_EQ(Printable(Cat("a", invisible, "é", invisible)), Cat("a", escaped, "é", escaped));
  }
}

TEST(Text, JsonKeepsItsValueAndLayoutAndShowsInvisibleCharacters) {
  EXPECT_EQ(PrintableJson("{\n  \"é\u202E\": \"\\n\x7F\u009B\u2028\U000E0041\"\n}"),
            "{\n  \"é\\u202e\": \"\\n\\u007f\\u009b\\u2028\\udb40\\udc41\"\n}");
}
// NOLINTEND(misc-misleading-bidirectional)

TEST(Text, ScriptsAndEmojiStayReadable) {
  for (const char* text : {
           "modèle e\u0301 模型 한국어 \u05E9\u05DC\u05D5\u05DD \u00A0\u202F",
           "\u0645\u06CC\u200C\u0631\u0648\u0645",  // Persian, with a non-joiner
           "\u0915\u094D\u200D\u0937",              // Devanagari, with a joiner
           "\u1828\u180B\u180E\u1820",  // Mongolian, with a selector and a vowel separator
           "葛\U000E0100",              // A variant of an ideograph
           "\U0001F469\U0001F3FD\u200D\U0001F4BB",  // A technologist
           "\u2764\uFE0F\u200D\U0001F525",          // A heart on fire
           "1\uFE0F\u20E3",                         // A keycap
           "\U0001F3F4\U000E0067\U000E0062\U000E0077\U000E006C\U000E0073\U000E007F",  // Wales
       }) {
    EXPECT_EQ(Printable(text), text);
    EXPECT_EQ(PrintableJson(Quote(text)), Quote(text));
  }
}

TEST(Text, JoinersAndSelectorsAreEscapedWhereNoScriptNeedsThem) {
  EXPECT_EQ(Printable("mo\u200Ddel"), R"(mo\xe2\x80\x8ddel)");
  EXPECT_EQ(Printable("\u200Cé"), R"(\xe2\x80\x8cé)");
  EXPECT_EQ(Printable("v1\uFE0F"), R"(v1\xef\xb8\x8f)");
  EXPECT_EQ(Printable("é\u200D\u200D"), "é\u200D\\xe2\\x80\\x8d");
  EXPECT_EQ(Printable("葛\uFE00\uFE01"), "葛\uFE00\\xef\\xb8\\x81");
  EXPECT_EQ(Printable("\U0001F3F4\U000E0067"), "\U0001F3F4\\xf3\\xa0\\x81\\xa7");
}

TEST(Text, TheLimitDoesNotSplitACharacterFromItsSelector) {
  EXPECT_EQ(Printable("abc", 3), "abc");
  EXPECT_EQ(Printable("abcd", 3), "abc...");
  EXPECT_EQ(Printable("ab\u2764\uFE0F", 3), "ab...");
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
