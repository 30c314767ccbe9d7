#include "server/formats/format.h"

#include "tests/support/scratch.h"

namespace resident::server {
namespace {

using testing::ElementsAre;

std::string Npy(const std::string& dictionary, const std::string& data, char version = 1) {
  const auto length = static_cast<uint32_t>(dictionary.size());
  return Cat("\x93NUMPY", std::string{version, 0},
             std::string(reinterpret_cast<const char*>(&length), version == 1 ? 2 : 4), dictionary,
             data);
}

std::string Entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  int begin, int end) {
  return Cat("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":[)",
             begin, ",", end, "]}");
}

class FormatTest : public testing::Test {
 protected:
  Result<ParsedSource> Parse(const std::string& name, const std::string& bytes) {
    return ParseSource({scratch.Write(name, bytes)});
  }
  Tensor Only(const std::string& name, const std::string& bytes) {
    return Must(Parse(name, bytes)).files.at(0).tensors.at(0);
  }

  const Scratch scratch;
  const std::string npy = Npy("{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }", "abcd");
  const std::string safetensors = Safetensors("{" + Entry("a", "I16", "[2]", 0, 4) + "}", "abcd");
};

TEST_F(FormatTest, TheExtensionOrElseTheFirstBytesDecide) {
  EXPECT_EQ(Must(Parse("A.NPY", npy)).format, Format::kNpy);
  EXPECT_EQ(Must(Parse("blob", npy)).format, Format::kNpy);
  EXPECT_EQ(Must(Parse("blob", safetensors)).format, Format::kSafetensors);
  EXPECT_EQ(Only("table.bin", "12345"), (Tensor{"data", "U8", {5}, {}, 0, 5}));
  EXPECT_EQ(Must(ParseSource({scratch.Write("a.npy", npy), Format::kRaw})).format, Format::kRaw);
}

TEST_F(FormatTest, AFileThatClaimsAFormatIsNeverTakenForRawBytes) {
  EXPECT_THAT(Outcome(Parse("a.npy", safetensors)), FailsWith(kSourceMalformed, "not in the npy"));
  EXPECT_THAT(Outcome(Parse("a.safetensors", "<!DOCTYPE html>")),
              FailsWith(kSourceMalformed, "<!DOCTYPE html>"));
  EXPECT_THAT(Outcome(Parse("a.safetensors", "version https://git-lfs.github.com/spec/v1\n")),
              FailsWith(kSourceMalformed, "git lfs pull"));
  EXPECT_THAT(Outcome(Parse("model.bin", "PK\3\4")), FailsWith(kSourceUnsupported, "PyTorch"));
  EXPECT_THAT(Outcome(Parse("a.gguf", "GGUF")), FailsWith(kSourceUnsupported, ".gguf"));
}

TEST_F(FormatTest, NpyHeadersOfOtherWritersReadAlike) {
  for (const char version : {1, 2, 3}) {
    for (const char* dictionary :
         {R"({"shape":(2,3),"descr":"<f4","fortran_order":True})",
          "{u'descr': u'<f4', 'fortran_order': True, 'shape': (2L, 3L)}\n",
          "{ 'descr' : 'f4' , 'fortran_order' : True , 'shape' : ( 2 , 3 , ) , }"}) {
      const Tensor tensor = Only("a.npy", Npy(dictionary, std::string(24, 0), version));
      EXPECT_EQ(tensor.dtype, "F32");
      EXPECT_THAT(tensor.shape, ElementsAre(2, 3));
      EXPECT_THAT(tensor.strides, ElementsAre(1, 2));
    }
  }
}

TEST_F(FormatTest, NpyWithoutATensorFormIsRefusedByName) {
  const auto parse = [this](const std::string& type, const std::string& shape = "(1,)") {
    return Outcome(
        Parse("a.npy", Npy(Cat("{'descr':", type, ",'fortran_order':False,'shape':", shape, "}"),
                           std::string(16, 0))));
  };
  EXPECT_THAT(parse("'|O'"), FailsWith(kSourceUnsupported, "pickled"));
  EXPECT_THAT(parse("'>f8'"), FailsWith(kSourceUnsupported, "big-endian"));
  EXPECT_THAT(parse("'<U4'"), FailsWith(kSourceUnsupported, "<U4"));
  EXPECT_THAT(parse("[('a','<i4')]"), FailsWith(kSourceUnsupported, "structured"));
  EXPECT_THAT(parse("'<f8'", "(4611686018427387904,8)"), FailsWith(kSourceMalformed, "impossible"));
  EXPECT_THAT(parse("'<f8'", "(-1,)"), FailsWith(kSourceMalformed, "impossible"));
}

TEST_F(FormatTest, SafetensorsComeInTheOrderOfTheirOffsets) {
  const std::string header =
      Cat("{", Entry("a", "F32", "[]", 3, 7), R"(,"__metadata__":{"k":"v"},)",
          Entry("empty", "F32", "[0,4]", 3, 3), ",", Entry("z", "F4", "[6]", 0, 3), "}");
  const ParsedSource parsed = Must(Parse("a.safetensors", Safetensors(header, "1234567")));
  const uint64_t start = 8 + header.size();
  EXPECT_THAT(parsed.files[0].tensors, ElementsAre(Tensor{"z", "F4", {6}, {}, start, 3},
                                                   Tensor{"empty", "F32", {0, 4}, {}, start + 3, 0},
                                                   Tensor{"a", "F32", {}, {}, start + 3, 4}));
  EXPECT_THAT(parsed.files[0].metadata, ElementsAre(testing::Pair("k", "v")));
}

TEST_F(FormatTest, SafetensorsMustAccountForEveryByteOnce) {
  const auto parse = [this](const std::string& entries) {
    return Outcome(Parse("a.safetensors", Safetensors("{" + entries + "}", "1234")));
  };
  EXPECT_THAT(parse(Entry("a", "U8", "[3]", 0, 4)), FailsWith(kSourceMalformed, "needs 3 bytes"));
  EXPECT_THAT(parse(Entry("a", "U8", "[3]", 0, 3)), FailsWith(kSourceMalformed, "1 byte after"));
  EXPECT_THAT(parse(Entry("a", "U8", "[5]", 0, 5)), FailsWith(kSourceMalformed, "truncated"));
  EXPECT_THAT(parse(Entry("a", "U8", "[3]", 0, 3) + "," + Entry("b", "U8", "[2]", 2, 4)),
              FailsWith(kSourceMalformed, "does not start"));
  EXPECT_THAT(parse(Entry("a", "F128", "[1]", 0, 4)), FailsWith(kSourceUnsupported, "F128"));
  EXPECT_THAT(parse("\"a\":" + std::string(100'000, '[') + std::string(100'000, ']')),
              FailsWith(kSourceMalformed, "lacks"));
}

TEST_F(FormatTest, ShardsMustBeWhatTheirIndexSays) {
  const auto parse = [this](const std::string& weights) {
    scratch.Write("model.safetensors.index.json", R"({"weight_map":{)" + weights + "}}");
    return ParseSource({scratch.path()});
  };
  scratch.Write("model-00001-of-00002.safetensors", safetensors);
  EXPECT_THAT(Outcome(ParseSource({scratch.path()})), FailsWith(kSourceNotFound, "shards but no"));

  scratch.Write("consolidated.safetensors", safetensors);
  const std::string first = R"("a":"model-00001-of-00002.safetensors")";
  EXPECT_EQ(Must(parse(first)).files.size(), 2);
  EXPECT_THAT(Outcome(parse(first + ",\n")), FailsWith(kSourceMalformed, "line 2, column 1"));
  EXPECT_THAT(Outcome(parse(first + R"(,"b":"gone.safetensors")")),
              FailsWith(kSourceNotFound, "gone"));
  EXPECT_THAT(Outcome(parse(R"("b":"consolidated.safetensors")")),
              FailsWith(kSourceMalformed, "lacks"));
  const std::string both = Entry("a", "U8", "[1]", 0, 1) + "," + Entry("b", "U8", "[1]", 1, 2);
  scratch.Write("both.safetensors", Safetensors("{" + both + "}", "ab"));
  EXPECT_THAT(Outcome(parse(first + R"(,"b":"both.safetensors")")),
              FailsWith(kSourceMalformed, "another shard"));
  EXPECT_THAT(Outcome(parse(R"("a":"../a.safetensors")")),
              FailsWith(kSourceMalformed, "directory"));
}

TEST_F(FormatTest, EveryCutOffFileIsRefused) {
  for (const auto& [name, whole] : {std::pair{"a.npy", npy}, {"a.safetensors", safetensors}}) {
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT(Outcome(Parse(name, whole.substr(0, size))), FailsWith(kSourceMalformed)) << size;
    }
  }
}

TEST_F(FormatTest, ADamagedFileIsRefusedOrStaysWithinItsBytes) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = round % 2 ? npy : safetensors;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const Result<ParsedSource> parsed = Parse(round % 2 ? "a.npy" : "a.safetensors", bytes);
    if (!parsed) {
      EXPECT_TRUE(IsUtf8(parsed.error().message));
      continue;
    }
    for (const Tensor& tensor : parsed->files[0].tensors) {
      EXPECT_LE(tensor.offset + tensor.size, bytes.size());
    }
  }
}

}  // namespace
}  // namespace resident::server
