#include "server/formats/format.h"

#include "server/sources/local.h"
#include "tests/fuzz/specimens.h"
#include "tests/support/scratch.h"

namespace resident::server {
namespace {

using testing::ElementsAre;
using testing::Pair;

constexpr auto Entry = SafetensorsEntry;

class FormatTest : public testing::Test {
 protected:
  static Result<ParsedPlace> ParsePath(const std::string& path, Format format = {},
                                       const RawArray& raw = {}) {
    return ParsePlace(Must(LocatePath(path)), format, raw);
  }
  Result<ParsedPlace> Parse(const std::string& name, const std::string& bytes) {
    return ParsePath(scratch.Write(name, bytes));
  }
  Tensor Only(const std::string& name, const std::string& bytes) {
    return Must(Parse(name, bytes)).files.back().tensors.at(0);
  }

  const Scratch scratch;
  const std::string npy = Npy("'<i2'", "(2,)", "abcd");
  const std::string npz = Zip({{"a.npy", npy}}, false);
  const std::string gguf = Gguf({}, {GgufTensor("a", {1}, 0, 0)}, "abcd");
  const std::string safetensors = Safetensors("{" + Entry("a", "I16", "[2]", 0, 4) + "}", "abcd");
};

TEST_F(FormatTest, TheExtensionOrElseTheFirstBytesDecide) {
  EXPECT_EQ(Must(Parse("A.NPY", npy)).format, Format::kNpy);
  EXPECT_EQ(Must(Parse("A.FBin", Packed(1, 1, 1))).format, Format::kFbin);
  EXPECT_EQ(Must(Parse("blob", npy)).format, Format::kNpy);
  EXPECT_EQ(Must(Parse("blob", npz)).format, Format::kNpz);
  EXPECT_EQ(Must(Parse("blob", gguf)).format, Format::kGguf);
  EXPECT_EQ(Must(Parse("blob", safetensors)).format, Format::kSafetensors);
  const std::string indented = "{\n  " + Entry("a", "U8", "[1]", 0, 1) + "\n}";
  EXPECT_EQ(Only("blob", Safetensors(indented, "x")).name, "a");
  EXPECT_EQ(Only("a.safetensors", Safetensors("\n" + indented, "x")).name, "a");
  EXPECT_EQ(Only("numbers.bin", Packed(5L, 8827L)).name, "data");  // The second is `{"` too.
  EXPECT_EQ(Only("table.bin", "12345"), (Tensor{"data", "U8", {5}, {}, 0, 5}));
  EXPECT_EQ(Must(ParsePath(scratch.Write("a.npy", "<html>"), Format::kRaw)).format, Format::kRaw);
}

TEST_F(FormatTest, AWholeFileIsReadWhateverItsNameAdds) {
  const std::string vectors = Packed(1, 2, 1.0F, 2.0F);
  EXPECT_EQ(Must(Parse("base.1B.fbin.crop_nb_1", vectors)).format, Format::kFbin);
  EXPECT_EQ(Must(Parse("query.ivecs.1", Packed(1, 7))).format, Format::kIvecs);
  EXPECT_EQ(Must(Parse("a.npz", npy)).format, Format::kNpy);
  EXPECT_EQ(Must(Parse("a.npy", npz)).format, Format::kNpz);
  EXPECT_EQ(Must(Parse("a.safetensors", gguf)).format, Format::kGguf);
  EXPECT_EQ(Must(Parse("a.ckpt", safetensors)).format, Format::kSafetensors);
  EXPECT_THAT(Outcome(Parse("base.fbin.crop_nb_1", vectors + "more")),
              FailsWith(kSourceUnsupported, "partly downloaded"));
  EXPECT_THAT(Outcome(Parse("query.ivecs.PART", Packed(1, 7))),
              FailsWith(kSourceUnsupported, "partly downloaded"));

  std::filesystem::create_directory(scratch.path() + "/one");
  scratch.Write("one/model-00001-of-00001.safetensors", safetensors);
  EXPECT_EQ(Outcome(ParsePath(scratch.path() + "/one")), "OK");
}

TEST_F(FormatTest, AnIndexIsNeverRawBytes) {
  scratch.Write("shard", safetensors);
  const std::string index =
      "\xEF\xBB\xBF{\r\n"
      R"("metadata": {}, "weight_map": {"a": "shard"}})";
  for (const char* name : {"blob", "index.json", "m.safetensors.fp16.index.json"}) {
    EXPECT_EQ(Only(name, index).name, "a") << name;
  }
  scratch.Write("shard", Zip({{"m/data.pkl", "."}}, false));
  EXPECT_THAT(Outcome(Parse("pytorch_model.bin.index.fp16.json", index)),
              FailsWith(kSourceUnsupported, "pickle"));
}

// The sizes are those of block_q2_0 and block_q8_1 in ggml, whose Python package has neither right.
TEST_F(FormatTest, GgufTypesHaveGgmlsSizes) {
  const auto only = [this](int type) {
    const Tensor tensor =
        Only("a.gguf", Gguf({}, {GgufTensor("w", {128, 3}, type, 0)}, std::string(432, 0)));
    return std::pair(tensor.dtype, tensor.size);
  };
  EXPECT_THAT(only(42), Pair("Q2_0", 108));
  EXPECT_THAT(only(9), Pair("Q8_1", 432));
}

TEST_F(FormatTest, PlaceholdersAndPicklesAreRecognisedUnderAnyName) {
  const std::string old_torch = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
  for (const std::string_view extension : kFormatNames) {
    const auto parse = [&](const std::string& bytes) {
      return Outcome(Parse(Cat("a.", extension), bytes));
    };
    EXPECT_THAT(parse(""), FailsWith(kSourceMalformed, "empty"));
    EXPECT_THAT(parse("\xEF\xBB\xBF\r\n<!DOCTYPE html>"), FailsWith(kSourceMalformed, "HTML"));
    EXPECT_THAT(parse("<?xml version=\"1.0\"?><Error>"), FailsWith(kSourceMalformed, "XML"));
    EXPECT_THAT(parse("version https://git-lfs.github.com/spec/v1\n"),
                FailsWith(kSourceMalformed, "git lfs pull"));
    EXPECT_THAT(parse(old_torch), FailsWith(kSourceUnsupported, "resident.torch.share"));
    EXPECT_THAT(parse(Zip({{"m/data.pkl", "."}}, false)),
                FailsWith(kSourceUnsupported, "resident.torch.share"));
  }
}

TEST_F(FormatTest, AFileThatClaimsAFormatIsNeverTakenForRawBytes) {
  for (const char* name : {"a.npy", "a.npz", "a.gguf", "a.safetensors"}) {
    EXPECT_THAT(Outcome(Parse(name, "Entry not found")),
                FailsWith(kSourceMalformed, "Entry not found"));
  }
  for (const char* name : {"a.PT", "pytorch_model-00001-of-00002.bin"}) {
    EXPECT_THAT(Outcome(Parse(name, "anything")), FailsWith(kSourceUnsupported, "pickle"));
  }
  for (const char* bytes : {"PK\3\4", "\x80\x04}\x94."}) {
    EXPECT_THAT(Outcome(Parse("weights.bin", bytes)), FailsWith(kSourceUnsupported, "pickle"));
  }
  EXPECT_THAT(Outcome(Parse("a.fvecs.gz", "\x1F\x8B")),
              FailsWith(kSourceUnsupported, "compressed"));
  for (const std::string& whole : {npy, npz, gguf, safetensors}) {
    for (const size_t size : {size_t{36}, whole.size() - (whole == npz ? 30 : 1)}) {
      EXPECT_THAT(Outcome(Parse("blob", whole.substr(0, size))),
                  FailsWith(kSourceMalformed, "truncated"))
          << size << whole;
    }
  }
}

TEST_F(FormatTest, PastALimitAFileIsRefusedBeforeTheRestIsRead) {
  const auto limit = [this](const std::string& name, const std::string& start) {
    const std::string path = scratch.Write(name, start);
    std::filesystem::resize_file(path, name.ends_with("json") ? kMaxHeaderSize : uint64_t{1} << 36);
    return Outcome(ParsePath(path));
  };
  const auto past = [](const char* what) { return FailsWith(kSourceUnsupported, what); };
  std::string nested = GgufString("k") + Packed(9);
  std::string long_shape = R"({"a":{"shape":[)";
  for (int level = 0; level < 70; ++level) {
    nested += Packed(9, 1UL);
    long_shape += "1,";
  }
  EXPECT_THAT(limit("a.safetensors", Packed(kMaxHeaderSize + 1) + "{"),
              past("100000000 bytes of header"));
  EXPECT_THAT(limit("a.safetensors", Packed(kMaxHeaderSize) + long_shape), past("64 dimensions"));
  EXPECT_THAT(
      limit("a.safetensors", Packed(kMaxHeaderSize) + R"({"a":{"b":)" + std::string(70, '[')),
      past("64 levels"));
  EXPECT_THAT(limit("a.safetensors.index.json", std::string(70, '[')), past("64 levels"));
  EXPECT_THAT(limit("a.npy", "\x93NUMPY" + Packed(uint16_t{2}, 1 << 21)),
              past("1048576 bytes of header"));
  EXPECT_THAT(limit("a.gguf", "GGUF" + Packed(3, kMaxEntries + 1, 0UL)), past("1000000 tensors"));
  EXPECT_THAT(limit("a.gguf", "GGUF" + Packed(3, 0UL, 1UL, 1UL << 33)),
              past("100000000 bytes of header"));
  EXPECT_THAT(limit("a.gguf", Gguf({GgufString("k") + Packed(9, 4, 1UL << 30)}, {}, "")),
              past("bytes of header"));
  EXPECT_THAT(limit("a.gguf", Gguf({nested}, {}, "")), past("64 levels"));
  EXPECT_THAT(limit("a.gguf", Gguf({}, {GgufString("a") + Packed(65)}, "")), past("64 dimensions"));
}

TEST_F(FormatTest, ALargeArchiveNeedsAListOfMembersWithinTheLimit) {
  constexpr uint64_t kMembers = 1'000'000'000;
  constexpr uint64_t kEnd = 100 + (46 * kMembers);
  const std::string path = scratch.Write("a.npz", npz);
  std::filesystem::resize_file(path, kEnd);
  EXPECT_THAT(Outcome(ParsePath(path)), FailsWith(kSourceMalformed, "truncated"));
  std::ofstream(path, std::ios::app)
      << "PK\6\6" << Packed(44UL, 45, 0UL, kMembers, kMembers, kEnd - 100, 100UL) << "PK\6\7"
      << Packed(0, kEnd, 1) << "PK\5\6" << Packed(0, -1, -1L, int16_t{0});
  EXPECT_THAT(Outcome(ParsePath(path)), FailsWith(kSourceUnsupported, "100000000 bytes of header"));
}

TEST_F(FormatTest, TheHeadersOfAnArchivesMembersShareOneLimit) {
  // Each byte of the field's name becomes four bytes of metadata.
  const std::string records = Npy(Cat("{'descr':[('", std::string(1'000'000, '\1'),
                                      "','|u1')],'fortran_order':False,'shape':(1,)}"),
                                  "x", 2);
  std::vector<std::pair<std::string, std::string>> members;
  while (members.size() < 26) members.emplace_back(Cat(members.size(), ".npy"), records);
  EXPECT_THAT(Outcome(Parse("a.npz", Zip(members, true))),
              FailsWith(kSourceUnsupported, "100000000 bytes of headers"));
  members.resize(24);
  EXPECT_EQ(Outcome(Parse("a.npz", Zip(members, true))), "OK");
}

TEST_F(FormatTest, AnIndexItsShardsAndTheListingShareOneLimit) {
  const std::string index = R"({"weight_map":{"a":"1","b":"2"}})";
  const std::string second = Safetensors("{" + Entry("b", "I16", "[2]", 0, 4) + "}", "abcd");
  scratch.Write("model.safetensors.index.json", index);
  scratch.Write("1", safetensors);
  scratch.Write("2", second);
  const auto parse = [&](uint64_t listing_size) {
    Place place = Must(LocatePath(scratch.path()));
    place.listing_size = listing_size;
    return Outcome(ParsePlace(std::move(place), {}));
  };
  const uint64_t headers = index.size() + (2 * (second.size() - 8 - 4));
  EXPECT_EQ(parse(kMaxHeaderSize - headers), "OK");
  EXPECT_THAT(parse(kMaxHeaderSize - headers + 1),
              FailsWith(kSourceUnsupported, "100000000 bytes of headers"));
}

TEST_F(FormatTest, ThePartsOfASplitFileShareOneLimit) {
  // The second part claims exactly what one file may have.
  const auto parse = [this](const std::string& counts) {
    scratch.Write("m-00002-of-00002.gguf", "GGUF" + Packed(3) + counts);
    return Outcome(Parse("m-00001-of-00002.gguf", GgufPart(0, "a")));
  };
  EXPECT_THAT(parse(Packed(kMaxEntries, 0UL)), FailsWith(kSourceUnsupported, "1000000 tensors"));
  EXPECT_THAT(parse(Packed(0UL, kMaxEntries)), FailsWith(kSourceUnsupported, "1000000 keys"));
  EXPECT_THAT(parse(Packed(0UL, 1UL, kMaxHeaderSize - 32)),
              FailsWith(kSourceUnsupported, "100000000 bytes of headers"));
}

TEST_F(FormatTest, LongGgufStringsKeepTheirCharactersAndCountAsText) {
  const auto parse = [this](const std::string& text) {
    return Parse("a.gguf", Gguf({GgufString("one") + Packed(8) + GgufString(text),
                                 GgufString("list") + Packed(9, 8, 1UL) + GgufString(text)},
                                {}, ""));
  };
  std::string text;
  while (text.size() < 300'000) text += "a\U0001F600\u20AC\u00E9b";
  const auto metadata = Must(parse(text + "\n\xFF")).files[0].metadata;
  EXPECT_TRUE(metadata.at("one") == text + "\n\uFFFD");
  EXPECT_TRUE(metadata.at("list") == "[\"" + text + "\\n\uFFFD\"]");
  EXPECT_THAT(Outcome(parse(std::string(15 << 20, '\1'))),
              FailsWith(kSourceUnsupported, "100000000 bytes of headers"));
}

TEST_F(FormatTest, RawBytesMustFitTheirDescription) {
  const std::string path = scratch.Write("a.npy", std::string(24, 'x'));
  const auto only = [&](const RawArray& raw) {
    return Must(ParsePath(path, {}, raw)).files[0].tensors[0];
  };
  EXPECT_EQ(only({"float32"}), (Tensor{"data", "F32", {6}, {}, 0, 24}));
  EXPECT_EQ(only({"bf16", {-1, 2}, 4}), (Tensor{"data", "BF16", {5, 2}, {}, 4, 20}));
  EXPECT_EQ(only({"", {2, 3}, 1}), (Tensor{"data", "U8", {2, 3}, {}, 1, 6}));
  EXPECT_EQ(only({"F4", {}, 1}), (Tensor{"data", "F4", {46}, {}, 1, 23}));
  EXPECT_EQ(only({"q4_0", {}, 6}), (Tensor{"data", "Q4_0", {32}, {}, 6, 18}));

  const auto parse = [&](const RawArray& raw) { return Outcome(ParsePath(path, {}, raw)); };
  EXPECT_THAT(parse({"F32", {7}}), FailsWith(kSourceMalformed, "need 28"));
  EXPECT_THAT(parse({"F16", {6}}), FailsWith(kSourceMalformed, "need 12"));
  EXPECT_THAT(parse({"F32", {-1, 4}}), FailsWith(kSourceMalformed, "multiple of 16"));
  EXPECT_THAT(parse({"F32", {-1, -1}}), FailsWith(kInvalidArgument, "one length of -1"));
  EXPECT_THAT(parse({"F32", {}, 24}), FailsWith(kInvalidArgument, "past the data"));
  for (const char* either : {"f4", "i8", "u8"})
    EXPECT_THAT(parse({either}), FailsWith(kInvalidArgument, "in numpy"));
  EXPECT_THAT(parse({"float"}), FailsWith(kInvalidArgument, "not a dtype"));
  EXPECT_THAT(Outcome(ParsePath(path, Format::kNpy, {"F32"})),
              FailsWith(kInvalidArgument, "for raw"));
}

TEST_F(FormatTest, VectorFilesMustHaveTheSizeThatTheySay) {
  EXPECT_THAT(Outcome(Parse("a.fbin", Packed(2, 2, 1, 2, 3))),
              FailsWith(kSourceMalformed, "truncated"));
  EXPECT_THAT(Outcome(Parse("a.u8bin", Packed(1, 1, 1))),
              FailsWith(kSourceMalformed, "another type"));
  EXPECT_THAT(Outcome(Parse("a.fvecs", Packed(2, 7, 7, 2, 7))),
              FailsWith(kSourceMalformed, "truncated"));
  EXPECT_THAT(Outcome(Parse("a.bvecs", Packed(4, 7, 7, 7, 7))),
              FailsWith(kSourceMalformed, "another type"));

  const std::string path = scratch.Write("billion.u8bin", Packed(3'000'000'000U, 2));
  std::filesystem::resize_file(path, 6'000'000'008);
  EXPECT_THAT(Must(ParsePath(path)).files[0].tensors[0].shape, ElementsAre(3'000'000'000, 2));
}

TEST_F(FormatTest, GgufThatCouldBeReadWronglyIsRefused) {
  const auto parse = [this](const std::vector<std::string>& entries,
                            const std::vector<std::string>& tensors) {
    return Outcome(Parse("a.gguf", Gguf(entries, tensors, std::string(64, 0))));
  };
  const auto key = [](const char* name, int value) { return GgufString(name) + Packed(4, value); };
  EXPECT_EQ(parse({key("k", 1), key("k", 1)}, {}), "OK");
  EXPECT_THAT(parse({key("k", 1), key("k", 2)}, {}), FailsWith(kSourceMalformed, "duplicate key"));
  EXPECT_THAT(parse({key("general.alignment", 0)}, {}), FailsWith(kSourceMalformed, "alignment"));
  EXPECT_THAT(parse({}, {GgufTensor("a", {1}, 4, 0)}), FailsWith(kSourceUnsupported, "type 4"));
  EXPECT_THAT(parse({}, {GgufTensor("a", {16, 2}, 2, 0)}),
              FailsWith(kSourceMalformed, "multiple of 32"));
  EXPECT_THAT(parse({}, {GgufTensor("a", {9}, 0, 0), GgufTensor("b", {1}, 0, 32)}),
              FailsWith(kSourceMalformed, "overlaps"));
  EXPECT_THAT(parse({}, {GgufTensor("a", {1}, 0, 0), GgufTensor("a", {1}, 0, 32)}),
              FailsWith(kSourceMalformed, "second tensor"));
  EXPECT_THAT(Outcome(Parse("a.gguf", "GGUF" + Packed(1, 0, 0))),
              FailsWith(kSourceUnsupported, "version 1"));
}

TEST_F(FormatTest, AnyPartOfASplitFileNeedsThemAll) {
  EXPECT_THAT(Outcome(Parse("m-00002-of-00002.gguf", GgufPart(1, "b"))),
              FailsWith(kSourceNotFound, "m-00001-of-00002.gguf\" does not exist"));
  EXPECT_THAT(Outcome(Parse("m-00001-of-00002.gguf", GgufPart(1, "a"))),
              FailsWith(kSourceMalformed, "not part 1 of 2"));
  EXPECT_EQ(Must(Parse("m-00001-of-00002.gguf", GgufPart(0, "a"))).files.size(), 2);
  EXPECT_EQ(Must(ParsePath(scratch.path())).files.size(), 2);
  EXPECT_THAT(Outcome(Parse("renamed.gguf", GgufPart(0, "a"))),
              FailsWith(kSourceNotFound, "one of 2 parts"));
}

TEST_F(FormatTest, ADirectoryResolvesToItsModel) {
  const auto add = [this](const std::string& name, const std::string& bytes) {
    scratch.Write(name, bytes);
    const Result<ParsedPlace> parsed = ParsePath(scratch.path());
    return parsed ? parsed->files[0].file->path().substr(scratch.path().size() + 1)
                  : Outcome(parsed);
  };
  EXPECT_THAT(add("._model.safetensors", "twin"),
              FailsWith(kSourceNotFound, "no other checkpoint"));
  EXPECT_THAT(add("pytorch_model.bin", "pickle"),
              FailsWith(kSourceUnsupported, "resident.torch.share"));
  EXPECT_THAT(add("weights.npz", npz), FailsWith(kSourceUnsupported, "name that file"));
  std::filesystem::remove(scratch.path() + "/pytorch_model.bin");
  EXPECT_EQ(add("training_args.bin", "pickle"), "weights.npz");
  EXPECT_EQ(add("Q4.GGUF", gguf), "Q4.GGUF");
  EXPECT_EQ(add("mmproj-f16.gguf", gguf), "Q4.GGUF");
  EXPECT_THAT(add("Q8.gguf", gguf), FailsWith(kInvalidArgument, "several checkpoints"));
  EXPECT_EQ(add("model.fp16.safetensors", safetensors), "model.fp16.safetensors");
  EXPECT_EQ(add("value_head.safetensors", safetensors), "model.fp16.safetensors");
  EXPECT_THAT(add("model.safetensors.index.bf16.json", "{}"),
              FailsWith(kInvalidArgument, "several"));
  EXPECT_EQ(add("model.safetensors", safetensors), "model.safetensors");
  EXPECT_EQ(Must(ParsePath(scratch.path(), Format::kNpz)).format, Format::kNpz);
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

TEST_F(FormatTest, NpyWithoutATensorFormIsBytesOrRefusedByName) {
  const auto parse = [this](const std::string& type, const std::string& shape = "(1,)") {
    return Parse("a.npy", Npy(type, shape, std::string(16, 0)));
  };
  const ParsedFile text = Must(parse("'<U2'", "(2,)")).files[0];
  EXPECT_THAT(text.tensors[0].shape, ElementsAre(2, 8));
  EXPECT_THAT(text.metadata, ElementsAre(Pair("data.dtype", "<U2")));
  EXPECT_THAT(Outcome(parse("'|O'")), FailsWith(kSourceUnsupported, "pickled"));
  EXPECT_THAT(Outcome(parse("[('a', [('b', '|O')])]")), FailsWith(kSourceUnsupported, "pickled"));
  EXPECT_THAT(Outcome(parse("'<f8'", "(4611686018427387904,8)")),
              FailsWith(kSourceMalformed, "impossible"));
  EXPECT_THAT(Outcome(parse("'<f8'", "(-1,)")), FailsWith(kSourceMalformed, "impossible"));
}

TEST_F(FormatTest, SafetensorsComeInTheOrderOfTheirOffsets) {
  const std::string header =
      Cat("{", Entry("a", "F32", "[]", 3, 7), R"(,"__metadata__":{"k":"v"},)",
          Entry("empty", "F32", "[0,4]", 3, 3), ",", Entry("z", "F4", "[6]", 0, 3), "}");
  const ParsedPlace parsed = Must(Parse("a.safetensors", Safetensors(header, "1234567")));
  const uint64_t start = 8 + header.size();
  EXPECT_THAT(parsed.files[0].tensors, ElementsAre(Tensor{"z", "F4", {6}, {}, start, 3},
                                                   Tensor{"empty", "F32", {0, 4}, {}, start + 3, 0},
                                                   Tensor{"a", "F32", {}, {}, start + 3, 4}));
  EXPECT_THAT(parsed.files[0].metadata, ElementsAre(Pair("k", "v")));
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
    return ParsePath(scratch.path());
  };
  scratch.Write("model-00001-of-00002.safetensors", safetensors);
  EXPECT_THAT(Outcome(ParsePath(scratch.path())), FailsWith(kSourceNotFound, "shards but no"));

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
  const ParsedPlace overridden = Must(parse(first + R"(,"b":"both.safetensors")"));
  EXPECT_THAT(overridden.files[1].tensors, ElementsAre(testing::Field(&Tensor::name, "b")));
  EXPECT_THAT(overridden.files[2].tensors, ElementsAre(testing::Field(&Tensor::dtype, "I16")));
  EXPECT_THAT(Outcome(parse(R"("a":"consolidated.safetensors","b":"both.safetensors")")), "OK");
  scratch.Write("later.safetensors", Safetensors("{" + both + "}", "ab"));
  EXPECT_THAT(Outcome(parse(R"("a":"consolidated.safetensors","b":"later.safetensors")")),
              FailsWith(kSourceMalformed, "sorts later"));
  EXPECT_THAT(Outcome(parse(R"("a":"../a.safetensors")")),
              FailsWith(kSourceMalformed, "directory"));
}

}  // namespace
}  // namespace resident::server
