// Integer and bool ops against arithmetic in 128 bits.
#include <algorithm>
#include <random>

#include "ir/dtype.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

__extension__ using Wide = __int128;
using Wides = std::vector<Wide>;

Wide wrapped(Wide value, DType dtype) {
  const Wide range = Wide{1} << ir::bit_width(dtype);
  const Wide low = value & (range - 1);
  return ir::is_signed(dtype) && low >= range / 2 ? low - range : low;
}

// Small values, the ends of the range, shift counts around the width, and a few at random.
Wides edges(DType dtype) {
  const int width = ir::bit_width(dtype);
  const Wide half = Wide{1} << (width - 1);
  Wides values{0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, half - 1, half, half + 1, half / 2};
  std::mt19937_64 engine(width);
  for (int i = 0; i < 4; ++i) values.push_back(engine() >> (i * width / 4 + 64 - width));
  for (Wide& value : values) value = wrapped(value, dtype);
  return values;
}

std::vector<uint64_t> low_words(const Wides& values) { return {values.begin(), values.end()}; }

Tensor tensor_of(const Wides& values, DType dtype) {
  return from_data(low_words(values), {values.size()}, {.dtype = dtype});
}

Wide quotient(Wide a, Wide b) { return b == 0 ? 0 : a / b; }
Wide rest(Wide a, Wide b) { return b == 0 ? 0 : a % b; }
Wide floored(Wide a, Wide b) { return quotient(a, b) - (rest(a, b) != 0 && (a < 0) != (b < 0)); }
Wide modulo(Wide a, Wide b) { return b == 0 ? 0 : a - floored(a, b) * b; }
Wide product(Wide a, Wide b) { return static_cast<uint64_t>(a) * static_cast<uint64_t>(b); }

Wide power(Wide a, Wide b) {
  if (b < 0) return a == 1 || a == -1 ? power(a, -b) : 0;
  return b == 0 ? 1 : product(b % 2 == 1 ? a : 1, power(product(a, a), b / 2));
}

struct Case {
  const char* name;
  Tensor (*op)(Operand, Operand);
  Wide (*formula)(Wide, Wide);
};

const std::vector<Case> kDivisions{
    {"/", operator/, quotient},
    {"%", operator%, rest},
    {"floor_divide", floor_divide, floored},
    {"remainder", remainder, modulo},
};

const std::vector<Case> kOthers{
    {"+", operator+, [](Wide a, Wide b) { return a + b; }},
    {"-", operator-, [](Wide a, Wide b) { return a - b; }},
    {"*", operator*, product},
    {"&", operator&, [](Wide a, Wide b) { return a & b; }},
    {"|", operator|, [](Wide a, Wide b) { return a | b; }},
    {"^", operator^, [](Wide a, Wide b) { return a ^ b; }},
    {"<<", operator<<,
     [](Wide a, Wide b) { return b < 0 || b > 63 ? 0 : product(a, Wide{1} << b); }},
    {">>", operator>>, [](Wide a, Wide b) { return a >> (b < 0 || b > 64 ? 64 : b); }},
    {"==", operator==, [](Wide a, Wide b) -> Wide { return a == b; }},
    {"!=", operator!=, [](Wide a, Wide b) -> Wide { return a != b; }},
    {"<", operator<, [](Wide a, Wide b) -> Wide { return a < b; }},
    {"<=", operator<=, [](Wide a, Wide b) -> Wide { return a <= b; }},
    {">", operator>, [](Wide a, Wide b) -> Wide { return a > b; }},
    {">=", operator>=, [](Wide a, Wide b) -> Wide { return a >= b; }},
    {"logical_and", logical_and, [](Wide a, Wide b) -> Wide { return a != 0 && b != 0; }},
    {"logical_or", logical_or, [](Wide a, Wide b) -> Wide { return a != 0 || b != 0; }},
    {"maximum", maximum, [](Wide a, Wide b) { return std::max(a, b); }},
    {"minimum", minimum, [](Wide a, Wide b) { return std::min(a, b); }},
    {"fmod", fmod, rest},
    {"pow", pow, power},
    {"neg", [](Operand a, Operand) { return -(a + 0); }, [](Wide a, Wide) { return -a; }},
    {"~", [](Operand a, Operand) { return ~(a + 0); }, [](Wide a, Wide) { return ~a; }},
    {"!", [](Operand a, Operand) { return !(a + 0); }, [](Wide a, Wide) -> Wide { return a == 0; }},
    {"abs", [](Operand a, Operand) { return abs(a + 0); },
     [](Wide a, Wide) { return std::max(a, -a); }},
    {"sign", [](Operand a, Operand) { return sign(a + 0); },
     [](Wide a, Wide) { return std::clamp<Wide>(a, -1, 1); }},
    {"square", [](Operand a, Operand) { return square(floor(a + 0)); },
     [](Wide a, Wide) { return product(a, a); }},
    {"relu", [](Operand a, Operand) { return relu(a + 0); },
     [](Wide a, Wide) { return std::max<Wide>(a, 0); }},
    {"relu6", [](Operand a, Operand) { return relu6(a + 0); },
     [](Wide a, Wide) { return std::clamp<Wide>(a, 0, 6); }},
    {"clamp", [](Operand a, Operand b) { return clamp(a + 0, b, 100); },
     [](Wide a, Wide b) { return std::min<Wide>(std::max(a, b), 100); }},
};

// `second` stands for the values `b`.
void expect_cases(const std::vector<Case>& cases, DType dtype, const Wides& a, const Wides& b,
                  Operand second) {
  const Tensor first = tensor_of(a, dtype);
  std::vector<Tensor> results;
  results.reserve(cases.size());
  for (const Case& each : cases) results.push_back(each.op(first, second));
  expect_correct(results);
  for (size_t c = 0; c < cases.size(); ++c) {
    Wides expected;
    for (size_t i = 0; i < a.size(); ++i) {
      expected.push_back(wrapped(cases[c].formula(a[i], b[i]), dtype));
    }
    EXPECT_EQ(results[c].to_vector<uint64_t>(), low_words(expected)) << cases[c].name;
  }
}

class Integers : public ::testing::TestWithParam<DType> {};

INSTANTIATE_TEST_SUITE_P(Each, Integers,
                         ::testing::Values(int8, int16, int32, int64, uint8, uint16, uint32,
                                           uint64),
                         [](const auto& each) { return ir::name(each.param); });

TEST_P(Integers, FollowTheirFormulasForAllPairsOfEdges) {
  const DType dtype = GetParam();
  Wides a;
  Wides b;
  for (const Wide first : edges(dtype)) {
    for (const Wide second : edges(dtype)) {
      a.push_back(first);
      b.push_back(second);
    }
  }
  for (const auto& cases : {kDivisions, kOthers})
    expect_cases(cases, dtype, a, b, tensor_of(b, dtype));
}

TEST_P(Integers, DivideByAnyNumberWithOneKernel) {
  const DType dtype = GetParam();
  const auto divide_by = [&](Wide divisor) {
    SCOPED_TRACE(static_cast<int64_t>(divisor));
    // A multiplier that is a little off shows first just below the largest multiple.
    Wides a = edges(dtype);
    const Wide multiple = quotient(std::ranges::max(a), divisor) * divisor;
    for (const Wide near : {multiple - 1, multiple, 1 - multiple})
      a.push_back(wrapped(near, dtype));
    expect_cases(kDivisions, dtype, a, Wides(a.size(), divisor),
                 divisor < 0 ? Operand(static_cast<int64_t>(divisor))
                             : Operand(static_cast<uint64_t>(divisor)));
  };
  divide_by(5);
  const int64_t compiled = stats().kernels_compiled;
  for (const Wide divisor : edges(dtype)) divide_by(divisor);
  EXPECT_EQ(stats().kernels_compiled, compiled);
}

TEST(IntegerEdges, NumbersAndWrapping) {
  const Tensor bytes = vector_of({0, 90, 255}, uint8);
  expect_rows({
      {(bytes * 3).to(int32), {0, 14, 253}},
      {sum(-abs(bytes)), {167}},
      {bytes == -1, {0, 0, 0}},
      {bytes != 511, {1, 1, 1}},
      {bytes > -1, {1, 1, 1}},
      {300 <= bytes, {0, 0, 0}},
      {vector_of({100, -1}, int64) < UINT64_MAX, {1, 1}},
      {true_divide(bytes, 4), {0, 22.5, 63.75}},
      {200 / bytes, {0, 2, 0}},
      {pow(bytes, 2), {0, 164, 1}},
      {pow(bytes, 0), {1, 1, 1}},
      {pow(vector_of({-1, 2, 1}, int32), 257), {-1, 0, 1}},
      {hardtanh(bytes, -1, 100), {0, 90, 100}},
  });
  EXPECT_REFUSED(bytes + 300, "operator+: 300 does not fit uint8");
  EXPECT_REFUSED(bytes * -1, "-1 does not fit uint8");
  EXPECT_REFUSED(clamp(bytes, -1, 300), "-1 does not fit uint8");
  EXPECT_REFUSED(pow(vector_of({2}, int8), -1), "no negative power");
}

TEST(IntegerEdges, Bools) {
  const Tensor a = tensor({false, false, true, true});
  const Tensor b = tensor({false, true, false, true});
  expect_rows({
      {a + b, {0, 1, 1, 1}},
      {a * b, {0, 0, 0, 1}},
      {a ^ b, {0, 1, 1, 0}},
      {~a, {1, 1, 0, 0}},
      {!b, {1, 0, 1, 0}},
      {a < b, {0, 1, 0, 0}},
      {maximum(a, b), {0, 1, 1, 1}},
      {sign(square(abs(a))), {0, 0, 1, 1}},
      {a + 2, {2, 2, 3, 3}},
      {true_divide(a, b), {kNan, 0, kInf, 1}},
      {isfinite(a) & !isnan(b), {1, 1, 1, 1}},
  });
  EXPECT_REFUSED(a - b, "operator-: does not take bool");
  EXPECT_REFUSED(-a, "does not take bool");
  EXPECT_REFUSED(a / b, "does not take bool");
  EXPECT_REFUSED(remainder(a, b), "does not take bool");
  EXPECT_REFUSED(a << b, "does not take bool");
}

}  // namespace
}  // namespace lazyfuse::testing
