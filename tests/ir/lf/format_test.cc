// The .lf format: what it means, what it forgives and what it refuses.
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include <map>
#include <random>

#include "frontend/inspect/explanation.h"
#include "frontend/inspect/system.h"
#include "ir/lf/lf.h"
#include "lazyfuse/error.h"
#include "tests/support/oracle.h"

namespace lazyfuse::ir {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct VersionOne : ::testing::Test {
  void SetUp() override {
    const auto path = std::filesystem::path(LAZYFUSE_GOLDEN_DIR) / "../ir/lf/version_1.lf";
    if (!exists(path)) GTEST_SKIP() << "The file is in the source tree";
    text = inspect::read_file(path);
    listing = read_lf(text);
  }

  std::string text;
  Listing listing;
};

TEST_F(VersionOne, PrintsAsItWasAndHoldsEveryPrimitive) {
  EXPECT_EQ(to_lf(listing), text.substr(text.find("lazyfuse 1")));
  verify(listing.graph);
  EXPECT_EQ(listing.sources[0], (SourceLine{"src/a \"b\".cc", 1}));
  EXPECT_EQ(listing.sources[5], (SourceLine{"C:\\é.cc", 2}));
  for (const OpInfo& info : kOps) {
    const Op op = info.op;
    if (is_kind<OpKind::scalar_math>(op) || op == Op::fma || op == Op::exp2_flushed) {
      continue;  // They came after 0.1.
    }
    if (is_kind<OpKind::control>(op)) continue;  // They are of version 2.
    if (std::ranges::count(listing.graph.values, op, &Value::op) > 0) continue;
    EXPECT_THAT([&] { read_lf(std::string("lazyfuse 1\nx = ") + name(op)); },
                ThrowsMessage<ArgumentError>(HasSubstr("made by the compiler's passes")));
  }
}

TEST_F(VersionOne, KeepsItsMeaning) {
  const std::map<Id, std::vector<double>> expected{
      {5, {0, 1, 2, 3, 4, 5}},
      {7, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
      {8, {-2.5, -2.5}},
      {9, {0xc0200000}},
      {12, {-3}},
      {14, {-2}},
      {39, {-3}},
      {40, {-1}},
      {49, {-2}},
      {54, {-7, -7, 2, 3, 4, 5}},
      {56, {0, 3, 1, 4, 2, 5}},
      {58, {5, 3, 5, 3}},
      {59, {-7, 3, 4, 5, -7, -7}},
      {60, {5, 5, 5, 3, 3}},
      {61, {2, 1, 0, 1, 2, 1}},
      {62, {3, 5, 3, 5, 3}},
      {63, {-7, 3, 4, 4, 5, -7}},
      {64, {5, 1, 3, 3, 4, 5}},
      {65, {5, 3, 5, 5, 5, 3, 3}},
      {66, {15, 6}},
      {67, {-7, 3, 8, 5, -7, 0}},
      {68, {3, 5, 7}},
      {69, {0, 60}},
      {70, {-7}},
      {71, {2, 5}},
      {72, {0, 1, 3, 3, 7, 12}},
      {73, {3, 4, 5, 3, 4, 5}},
      {75, {2, 0, 0, 1}},
      {76, {2, 0, 3, 4}},
      {79, {0, -5, -4, -3, -2, -1}},
      {82, {1, 6, 11, 3, 4, 5}},
      {84, {11, 11, -9, -3}},
      {86, {-128}},
      {93, {5e-324}},
  };
  const testing::Feed feed{{std::string(24, '\0'), std::string(16, '\0')}, listing.scalars};
  listing.graph.outputs.clear();
  for (const auto& [id, numbers] : expected) listing.graph.outputs.push_back(id);
  const auto results = testing::run_oracle(listing.graph, feed, testing::Math::reference);
  auto result = results.begin();
  for (const auto& [id, numbers] : expected) {
    std::string bytes;
    for (const double number : numbers) {
      const Bits bits = from_double(number, result->dtype);
      bytes.append(reinterpret_cast<const char*>(&bits), element_size(result->dtype));
    }
    EXPECT_EQ(testing::find_mismatch(*result++, bytes), "") << to_string(listing.graph, id);
  }
  EXPECT_THAT(listing.scalars, ::testing::ElementsAre(0x3dcccccd, 0, 0xfffffff9, 0x7fc00001));
}

TEST(Format, HoldsThePrimitivesThatCameAfterTheFirstRelease) {
  const std::string text = R"(lazyfuse 1
%0 = input : float32[2]
%1 = sinh %0 : float32[2]
%2 = cosh %1 : float32[2]
%3 = erfc %2 : float32[2]
%4 = lgamma %3 : float32[2]
%5 = fma %2 %3 %4 : float32[2]
return %5
)";
  EXPECT_EQ(to_lf(read_lf(text)), text);
}

// Whatever the reader lets through, the compiler must take.
TEST_F(VersionOne, WithAWordChangedIsRefusedOrCompiles) {
  const std::vector<std::string> numbers{"0", "1", "2", "3", "-1", "281474976710656", "9e99"};
  std::vector<std::pair<size_t, size_t>> words;
  for (size_t start = text.find("%0"); start < text.size();) {
    const size_t end = text.find_first_of(" =[],\n", start);
    if (end > start) words.emplace_back(start, end - start);
    start = end + 1;
  }
  std::mt19937 random(1);
  int accepted = 0;
  for (int turn = 0; turn < 1500; ++turn) {
    const auto [start, length] = words[random() % words.size()];
    const auto [other, other_length] = words[random() % words.size()];
    std::string changed = text;
    changed.replace(
        start, length,
        turn % 2 == 0 ? text.substr(other, other_length) : numbers[random() % numbers.size()]);
    // It ends with the changed line.
    const size_t line = changed.rfind('\n', start) + 1;
    const std::string name = changed.substr(line, changed.find(' ', line) - line);
    changed.replace(changed.find('\n', start), std::string::npos, "\nreturn " + name);
    try {
      const char* target = ++accepted % 2 == 0 ? "cpu" : "sm_90";
      const inspect::Explanation lowered(read_lf(changed), inspect::named_target(target), true);
    } catch (const ArgumentError& error) {
      --accepted;
      ASSERT_THAT(error.what(), ::testing::ContainsRegex("^[0-9]+:[0-9]+: ")) << changed;
    }
  }
  EXPECT_GT(accepted, 50);
}

constexpr char kClean[] = R"(lazyfuse 1
x = input : float32[2, 3]
top = reduce x op=max dims=[1]
return top x
)";

TEST(Format, ReadsFilesAsTheyAreSaved) {
  const std::string expected = R"(lazyfuse 1
%0 = input : float32[2, 3]
%1 = reduce %0 op=max dims=[1] : float32[2, 1]
return %1 %0
)";
  const auto with = [](const char* from, const char* to) {
    return absl::StrReplaceAll(kClean, {{from, to}});
  };
  for (const std::string& text :
       {std::string(kClean), with("\n", "\r\n"), with("\n", "\r"), with(" ", "\t"),
        with("\n", "  \n\n\t\n  "), with("\n", " # é \" = @\n"), with("x\n", "x"), with(" = ", "="),
        with("=max", " = max"), with(", 3]", ",3,]"), with("lazyfuse", "\xef\xbb\xbflazyfuse"),
        with("lazyfuse", "\xef\xbb\xbf# A title\n\nlazyfuse")}) {
    EXPECT_EQ(to_lf(read_lf(text)), expected) << text;
  }
  EXPECT_EQ(read_lf(with("\n", "\r\n\r\n"), "a.lf").sources[1], (SourceLine{"a.lf", 5}));
}

TEST(Format, KeepsEveryBitOfAConstant) {
  std::mt19937_64 random(1);
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const auto dtype = static_cast<DType>(number);
    Listing listing;
    for (int i = 0; i < 400; ++i) {
      const Bits bits =
          (random() >> (64 - (dtype == bool_ ? 1 : bit_width(dtype)))) >> (i % 3 == 0 ? i % 64 : 0);
      listing.graph.add({{Op::scalar, dtype, {}, Numbered{i}}});
      listing.scalars.push_back(bits);
    }
    EXPECT_EQ(read_lf(to_lf(listing)).scalars, listing.scalars) << dtype;
  }
  // Just above half way between two floats, but exactly half way as a double.
  EXPECT_EQ(parse_element("1.00000005960464477540", float32), 0x3f800001);
}

void expect_refused(const std::string& text, const std::string& message) {
  EXPECT_THAT([&] { read_lf(text, "f.lf"); },
              ThrowsMessage<ArgumentError>(::testing::StartsWith("f.lf:" + message)))
      << text;
}

TEST(Format, RefusesWhatIsNoWholeFile) {
  using namespace std::string_literals;
  expect_refused(
      "", "1:1: expected \"lazyfuse 1\", with which an .lf file starts, but the file is empty");
  expect_refused("\xff\xfel\0a\0"s, "1:1: this file is UTF-16");
  expect_refused("\xfe\xff\0l\0a"s, "1:1: this file is UTF-16");
  expect_refused("x = input", "1:1: expected \"lazyfuse 1\"");
  expect_refused("\nlazyfuse 3\n?",
                 "2:10: this file has version 3 of the format and needs a newer");
  expect_refused("lazyfuse 1.0", "1:10: expected an integer");
  expect_refused("lazyfuse 1\nx = iota : int32[1]\n", "3:1: the file ends without a \"return\"");
  expect_refused("lazyfuse 1\nreturn\nreturn", "3:1: nothing may follow");
}

TEST(Format, NamesTheColumnAndCauseOfAWrongLine) {
  const std::string start = R"(lazyfuse 1
x = input : float32[2, 3]
h = input : float16[1, 2, 2]
i = input : int32[1, 2, 1]
)";
  // The mark stands before the word to blame.
  const std::pair<std::string, std::string> cases[] = {
      {"y = exp ^z", "\"z\" is not defined on an earlier line"},
      {"y = exp ^y", "\"y\" is not defined"},
      {"^x = exp x", "\"x\" is already defined on line 2"},
      {"y = ^relu x", "\"relu\" is no primitive"},
      {"y = exp^(x)", "expected an operand"},
      {"y =^\xc2\xa0"
       "exp x",
       "expected a primitive, not a character outside ASCII"},
      {"y = exp x @\"é\":1 ^x", "expected the end of the line"},
      {"y = exp x @^\"a.cc:1", "this path has no closing quote"},
      {R"(y = exp x @^"C:\src":1)", "this path has an unknown escape"},
      {"y = ^add x", "add: it takes 2 operands, not 1"},
      {"y = add x ^i", "add: \"i\" is int32[1, 2, 1], but its dtype must be float32"},
      {"y = exp ^i", "exp: \"i\" is int32[1, 2, 1], but exp does not take that dtype"},
      {"y = exp x : ^float32[3, 2]", "exp: it gives float32[2, 3], not float32[3, 2]"},
      {"y = exp x ^dim=1", "exp: the attribute \"dim\" is unknown"},
      {"y = ^input", "input: its type must be written"},
      {"y = input : ^float[2]", "\"float\" is none of the dtypes bool, int8"},
      {"y = input : int8[^-1]", "input: an extent cannot be negative"},
      {"y = input : int8[2 ^3]", "expected \",\" or \"]\""},
      {"y = input : int8[^99999999999999999999]", "expected an integer of at most 64 bits"},
      {"y = input : ^int8[4294967296, 0, 4294967296]",
       "input: shape [4294967296, 0, 4294967296] is too large"},
      {"y = literal value=^256 : uint8[]", "literal: \"256\" is no value of uint8"},
      {"y = literal value=^1.5 : int32[]", "literal: \"1.5\" is no value of int32"},
      {"y = literal value=^1e5 : float16[]", "literal: \"1e5\" is no value of float16"},
      {"y = literal value=1^,5 : float32[]", "expected an operand"},
      {"y = scalar bits=^0x2 : bool[]", "scalar: bits must be those of one bool"},
      {"y = reshape ^x : float32[5]", "reshape: \"x\" is float32[2, 3], but [5] has 5 elements"},
      {"y = expand ^x : float32[4, 3]", "expand: \"x\" is float32[2, 3], but its dim 0 must have"},
      {"y = permute x order=^[1, 1]", "permute: order must name each dim once"},
      {"y = ^slice x start=[0, 1] step=[1, 2] : float32[2, 2]",
       "slice: 2 elements from 1 in steps of 2 leave dim 1"},
      {"y = slice x start=^[0] step=[1] : float32[1, 1]",
       "slice: start must have a number for each dim"},
      {"y = ^pad x border=reflect before=[2, 0] after=[0, 0]",
       "pad: a reflect border of 2 is too wide"},
      {"y = pad x border=^wrap", "pad: border must be one of constant, replicate"},
      {"y = unfold x dim=1 size=2 step=^0", "unfold: step must be from 1 to"},
      {"y = ^reduce x op=add", "reduce: the attribute \"dims\" is missing"},
      {"y = reduce x op=add dims=^[2]", "reduce: dims holds 2, which is no dim of [2, 3]"},
      {"y = reduce x op=add dims=[1] ^op=max", "reduce: the attribute \"op\" is given twice"},
      {"y = reduce ^h op=add dims=[1]",
       "reduce: \"h\" is float16[1, 2, 2], but a 16-bit float must"},
      {"y = matmul i ^i", "matmul: \"i\" is int32[1, 2, 1], but its shape must start with 1, 1"},
      {"y = gather h ^h dim=1",
       "gather: \"h\" is float16[1, 2, 2], but positions are int32 or int64"},
  };
  for (const auto& [marked, cause] : cases) {
    const std::string before =
        absl::StrReplaceAll(marked.substr(0, marked.find('^')), {{"é", "e"}});
    expect_refused(start + absl::StrReplaceAll(marked, {{"^", ""}}) + "\nreturn y",
                   "5:" + std::to_string(before.size() + 1) + ": " + cause);
  }
}

}  // namespace
}  // namespace lazyfuse::ir
