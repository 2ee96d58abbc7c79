// Conversions and the oracle itself, against values worked out apart from both.
#include "tests/support/oracle.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "tests/support/kernels.h"

namespace lazyfuse::testing {
namespace {

using ir::Op;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr double kInf = HUGE_VAL;
constexpr double kNan = NAN;

Bits f32(double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }
Bits f64(double value) { return std::bit_cast<Bits>(value); }

TEST(Conversions, GiveKnownBits) {
  struct Row {
    DType from;
    Bits value;
    DType to;
    Bits expected;
  };
  const std::vector<Row> rows{
      {float32, f32(1), float16, 0x3c00},
      {float32, f32(65519), float16, 0x7bff},
      {float32, f32(65520), float16, 0x7c00},
      {float32, f32(0x1p-24), float16, 0x0001},
      {float32, f32(-0x1p-25), float16, 0x8000},
      {float32, f32(1 + 0x1p-11), float16, 0x3c00},  // Ties go to even,
      {float32, f32(1 + 0x3p-11), float16, 0x3c02},
      {float32, 0x3f808000, bfloat16, 0x3f80},
      {float32, 0x3f818000, bfloat16, 0x3f82},
      {float64, f64(1 + 0x1p-11 + 0x1p-40), float16, 0x3c01},  // and nothing is rounded twice.
      {float64, f64(1 + 0x1p-8 + 0x1p-40), bfloat16, 0x3f81},
      {int32, 16842753, bfloat16, 0x4b81},
      {uint64, 0x8080000000000001, bfloat16, 0x5f01},
      {int64, 0x4000004000000001, float32, 0x5e800001},
      {float32, 0x7f7fffff, bfloat16, 0x7f80},
      {float32, 0x00018000, bfloat16, 0x0002},
      {float64, f64(1e300), bfloat16, 0x7f80},
      {float16, 0x0001, float32, 0x33800000},
      {float16, 0x3c01, bfloat16, 0x3f80},
      {bfloat16, 0xc2f7, float64, f64(-123.5)},
      {uint64, UINT64_MAX, float64, f64(0x1p64)},
      {float32, f32(-1.9), int8, 0xff},
      {float32, f32(-1.9), uint8, 0},
      {float32, f32(300), int8, 0x7f},
      {float32, f32(-kInf), int16, 0x8000},
      {float32, f32(0x1p31), int32, 0x7fffffff},
      {float64, f64(0x1p63), int64, INT64_MAX},
      {float64, f64(0x1p63), uint64, 0x8000000000000000},
      {float64, f64(kNan), int64, 0},
      {float32, f32(kNan), bool_, 1},
      {float32, f32(-0.0), bool_, 0},
      {int16, 0x100, bool_, 1},
      {int8, 0xfe, uint32, 0xfffffffe},
      {uint8, 0xfe, int32, 0xfe},
      {int32, 0x1234, int8, 0x34},
      {bool_, 1, bfloat16, 0x3f80},
  };
  for (const auto& [from, value, to, expected] : rows) {
    EXPECT_EQ(ir::convert(value, from, to), expected) << from << " " << value << " to " << to;
    EXPECT_EQ(apply_op({Op::cast, from, to}, {value}), expected)
        << from << " " << value << " to " << to;
  }
}

TEST(Oracle, ElementwiseEdgesHaveTheirStatedMeaning) {
  struct Row {
    Op op;
    DType dtype;
    double x;
    double y;
    double expected;
  };
  const std::vector<Row> rows{
      {Op::div, int8, -7, 2, -3},
      {Op::div, int8, 7, 0, 0},
      {Op::div, int64, -0x1p63, -1, -0x1p63},
      {Op::rem, int8, -7, 2, -1},
      {Op::rem, uint8, 7, 0, 0},
      {Op::rem, float32, 1e10, 3, 1},
      {Op::abs, int8, -128, 0, -128},
      {Op::add, uint8, 200, 100, 44},
      {Op::add, bfloat16, 256, 1, 256},
      {Op::mul_high, uint64, 0x1p63, 6, 3},
      {Op::shift_left, int32, 1, 32, 0},
      {Op::shift_left, int32, 1, -1, 0},
      {Op::shift_right, int32, -8, 1, -4},
      {Op::shift_right, int64, -8, 64, -1},
      {Op::shift_right, uint64, 0x1p63, 64, 0},
      {Op::bit_not, bool_, 1, 0, 0},
      {Op::round, float32, 2.5, 0, 2},
      {Op::round, float16, -0.5, 0, -0.0},
      {Op::min, float32, 0, -0.0, -0.0},
      {Op::max, float32, -0.0, 0, 0},
      {Op::min, float64, 1, kNan, kNan},
      {Op::max, float16, kNan, 1, kNan},
  };
  for (const auto& [op, dtype, x, y, expected] : rows) {
    const Bits actual =
        apply_op({op, dtype, dtype}, {ir::from_double(x, dtype), ir::from_double(y, dtype)});
    EXPECT_TRUE(allows(Range::exactly(ir::from_double(expected, dtype)), actual, dtype))
        << ir::name(op) << " of " << x << " and " << y << " is " << ir::to_string(actual, dtype);
  }
}

// The known answers that Philox's authors publish with Random123.
TEST(Oracle, PhiloxGivesItsKnownAnswers) {
  EXPECT_THAT(philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Oracle, MovesAndFoldsElements) {
  using enum ir::Border;
  struct Row {
    Op op;
    Shape from;  // The operand counts from 0, and a fill is 9.
    Shape to;
    ir::Attributes attributes;
    std::vector<Bits> expected;
  };
  const std::vector<Row> rows{
      {Op::permute, {2, 1, 3}, {3, 2, 1}, ir::Permutation{{2, 0, 1}}, {0, 3, 1, 4, 2, 5}},
      {Op::expand, {2, 1}, {2, 2}, {}, {0, 0, 1, 1}},
      {Op::slice, {6}, {3}, ir::Slicing{{5}, {-2}}, {5, 3, 1}},
      {Op::pad, {3}, {4}, ir::Padding{constant, {2}, {-1}}, {9, 9, 0, 1}},
      {Op::pad, {3}, {4}, ir::Padding{replicate, {-1}, {2}}, {1, 2, 2, 2}},
      {Op::pad, {3}, {7}, ir::Padding{reflect, {2}, {2}}, {2, 1, 0, 1, 2, 1, 0}},
      {Op::pad, {3}, {6}, ir::Padding{circular, {1}, {2}}, {2, 0, 1, 2, 0, 1}},
      {Op::unfold, {5}, {2, 3}, ir::Windows{0, 3, 2}, {0, 1, 2, 2, 3, 4}},
      {Op::concat, {2, 2}, {2, 4}, ir::Along{1}, {0, 1, 0, 1, 2, 3, 2, 3}},
      {Op::fold_pad, {4}, {3}, ir::Padding{constant, {2}, {-1}}, {2, 3, 0}},
      {Op::fold_pad, {7}, {3}, ir::Padding{reflect, {2}, {2}}, {2 + 6, 1 + 3 + 5, 0 + 4}},
      {Op::fold_windows, {2, 3}, {6}, ir::Windows{0, 3, 2}, {0, 1, 2 + 3, 4, 5, 0}},
      {Op::reduce, {2, 3}, {1, 3}, ir::Reduce{Op::add, 0b01}, {3, 5, 7}},
      {Op::reduce, {2, 3}, {2, 1}, ir::Reduce{Op::max, 0b10}, {2, 5}},
      {Op::reduce, {0}, {1}, ir::Reduce{Op::mul, 0b1}, {1}},
  };
  for (const Row& row : rows) {
    ir::Graph graph;
    const ir::Id x = graph.add({{Op::iota, int32, row.from}});
    const ir::Id fill = graph.add({{Op::literal, int32, {}, ir::Literal{9}}});
    const ir::Ids operands{x, row.op == Op::concat ? x : fill};
    graph.outputs = {graph.add({{row.op, int32, row.to, row.attributes}, operands})};
    EXPECT_EQ(find_mismatch(run_oracle(graph, {}, Math::library)[0], bytes_of(int32, row.expected)),
              "")
        << ir::to_string(graph);
  }
}

std::vector<Range> terms(const std::vector<double>& values) {
  std::vector<Range> ranges;
  ranges.reserve(values.size());
  for (const double value : values) ranges.push_back(Range::exactly(f32(value)));
  return ranges;
}

TEST(Oracle, AllowsErrorOnlyWhereItIsDue) {
  const auto sum = [](const std::vector<double>& values) {
    return to_string(accumulate(Op::add, float32, terms(values)), float32);
  };
  EXPECT_EQ(sum({1, -2.5, 1024}), "1022.5");  // No order rounds.
  EXPECT_EQ(sum({0x1p24, 1, 1}), "16777216 to 16777220");
  EXPECT_EQ(sum({}), "0");
  EXPECT_EQ(sum({-0.0}), "-0 to 0");
  EXPECT_EQ(sum({0.1, kInf, 0.3}), "inf");
  EXPECT_EQ(sum({-kInf, kInf}), "nan");

  const auto of = [](Op op, double x, Math math) {
    return apply_op({op, float32, float32}, {Range::exactly(f32(x))}, math);
  };
  EXPECT_EQ(of(Op::log2, 8, Math::library), (Range{f32(3) - 1, f32(3) + 1}));
  EXPECT_EQ(of(Op::log2, 8, Math::reference), Range::exactly(f32(3)));
  EXPECT_EQ(of(Op::sqrt, 9, Math::library), Range::exactly(f32(3)));
}

TEST(Oracle, ComparisonsCanFail) {
  const auto mismatch = [](Range range, Bits actual) {
    return find_mismatch({float32, {range}}, bytes_of(float32, {actual}));
  };
  EXPECT_THAT(mismatch(Range::exactly(f32(1)), f32(1) + 1), HasSubstr("[0] is 1.0000001, not 1"));
  EXPECT_NE(mismatch(Range::exactly(f32(0)), f32(-0.0)), "");
  EXPECT_NE(mismatch(Range::exactly(f32(kNan)), f32(1)), "");
  EXPECT_NE(mismatch({f32(1), f32(2)}, f32(kNan)), "");
  EXPECT_NE(mismatch({f32(1), f32(2)}, f32(2) + 1), "");
  EXPECT_THAT(mismatch(anything(float32), f32(1)), HasSubstr("proves nothing"));
  EXPECT_EQ(mismatch(Range::exactly(f32(kNan)), 0xffc00001), "");
}

TEST(Oracle, AnOpOnRangesCoversTheOpOnAnyPointsOfThem) {
  std::mt19937_64 random(3);
  const std::vector<double> pool{-kInf, -200, -3,  -1.6, -1.5, -1,  -0.5, 0, 0,   0.25,
                                 0.9,   1,    1.5, 1.6,  2,    3.2, 6,    7, 100, kInf};
  for (const DType dtype : {bool_, int8, uint8, float16, float32}) {
    for (const Case& one : cases_for(dtype)) {
      if (one.constant_y || one.signature.op == Op::select) continue;
      for (int trial = 0; trial < 300; ++trial) {
        std::array<Range, 3> ranges{};
        std::array<Bits, 3> points{};
        for (int i = 0; i < ir::arity(one.signature.op); ++i) {
          const size_t first = random() % (pool.size() - 4);
          const size_t width = random() % 5;
          ranges[i] = {ir::from_double(pool[first], dtype),
                       ir::from_double(pool[first + width], dtype)};
          if (dtype == bool_ && ranges[i].low > ranges[i].high) ranges[i] = anything(bool_);
          points[i] = ir::from_double(pool[first + random() % (width + 1)], dtype);
          if (!allows(ranges[i], points[i], dtype)) points[i] = ranges[i].low;
        }
        const DType to = one.signature.to;
        const Range range = apply_op(one.signature, ranges, Math::library);
        ASSERT_TRUE(allows(range, apply_op(one.signature, points), to))
            << ir::name(one.signature.op) << " of " << to_string(ranges[0], dtype) << " and "
            << to_string(ranges[1], dtype) << " in " << dtype << " is not only "
            << to_string(range, to);
      }
    }
  }
}

TEST(Oracle, ARangeThatEndsAtInfinityHoldsNumbersToo) {
  const Range zero = Range::exactly(f32(0));
  EXPECT_TRUE(
      allows(accumulate(Op::mul, float32, std::array{zero, anything(float32)}), f32(0), float32));

  const Range huge{f32(3e38), f32(kInf)};
  const std::array sum{product_term(float32, Range::exactly(f32(2)), huge),
                       Range::exactly(f32(-kInf))};
  EXPECT_TRUE(allows(accumulate(Op::add, float32, sum), f32(-kInf), float32));
}

TEST(Oracle, AnAccumulationCoversEveryOrder) {
  std::mt19937_64 random(4);
  std::normal_distribution<double> normal;
  for (int trial = 0; trial < 2000; ++trial) {
    const Op op = trial % 2 == 0 ? Op::add : Op::mul;
    std::vector<double> values(random() % 20);
    const int spread = 1 << (random() % 8);  // Up to overflow and underflow.
    for (double& value : values) {
      value = std::ldexp(normal(random), static_cast<int>(random() % (2 * spread)) - spread);
    }
    const Range range = accumulate(op, float32, terms(values));
    std::ranges::shuffle(values, random);
    Bits result = ir::neutral_element(op, float32);
    for (const double value : values)
      result = apply_op({op, float32, float32}, {result, f32(value)});
    ASSERT_TRUE(allows(range, result, float32))
        << "trial " << trial << ": " << ir::to_string(result, float32) << " is outside "
        << to_string(range, float32);
  }
}

}  // namespace
}  // namespace lazyfuse::testing
