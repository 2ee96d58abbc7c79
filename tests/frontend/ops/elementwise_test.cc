// Promotion, broadcasting, and float ops and activations against scalar formulas.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <sstream>

#include "ir/dtype.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

TEST(Promotion, OfTwoTensors) {
  // Rows and columns go as kAllDtypes does.
  std::istringstream table(R"(
      b    i8   i16  i32  i64  u8   u16  u32  u64  f16  bf16 f32  f64
      i8   i8   i16  i32  i64  i16  i32  i64  -    f16  bf16 f32  f64
      i16  i16  i16  i32  i64  i16  i32  i64  -    f16  bf16 f32  f64
      i32  i32  i32  i32  i64  i32  i32  i64  -    f16  bf16 f32  f64
      i64  i64  i64  i64  i64  i64  i64  i64  -    f16  bf16 f32  f64
      u8   i16  i16  i32  i64  u8   u16  u32  u64  f16  bf16 f32  f64
      u16  i32  i32  i32  i64  u16  u16  u32  u64  f16  bf16 f32  f64
      u32  i64  i64  i64  i64  u32  u32  u32  u64  f16  bf16 f32  f64
      u64  -    -    -    -    u64  u64  u64  u64  f16  bf16 f32  f64
      f16  f16  f16  f16  f16  f16  f16  f16  f16  f16  f32  f32  f64
      bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 f32  bf16 f32  f64
      f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f64
      f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64)");
  std::vector<std::string> cells;
  for (std::string cell; table >> cell;) cells.push_back(cell);
  auto cell = cells.begin();
  for (const DType a : kAllDtypes) {
    for (const DType b : kAllDtypes) {
      const auto add = [&] { return zeros({2}, {.dtype = a}) + zeros({}, {.dtype = b}); };
      if (*cell == "-") {
        EXPECT_REFUSED(add(), "no dtype holds both");
      } else {
        EXPECT_EQ(cells[static_cast<int>(add().dtype())], *cell) << a << " + " << b;
      }
      ++cell;
    }
  }
}

TEST(Promotion, OfATensorWithANumberOrAlone) {
  for (const DType dtype : kAllDtypes) {
    const Tensor x = zeros({2}, {.dtype = dtype});
    const DType real = ir::is_float(dtype) ? dtype : float32;
    const DType total = ir::is_float(dtype) ? dtype : ir::is_unsigned(dtype) ? uint64 : int64;
    for (const Tensor& same : {x + true, floor(x), relu(x), hardtanh(x), amax(x), pad(x, {1, 1}),
                               masked_fill(x, x == x, 0.5), slice_assign(x, {0}, ones({}))}) {
      EXPECT_EQ(same.dtype(), dtype);
    }
    for (const Tensor& floated : {x * 2.5, exp(x), true_divide(x, x), hardswish(x), mean(x), var(x),
                                  softmax(x), mse_loss(x, x), clamp_min(x, 1.5), layer_norm(x)}) {
      EXPECT_EQ(floated.dtype(), real);
    }
    EXPECT_EQ((int64_t{2} * x).dtype(), dtype == bool_ ? int64 : dtype);
    EXPECT_EQ(sum(x).dtype(), total);
    EXPECT_EQ(prod(x).dtype(), total);
    EXPECT_EQ(argmax(x).dtype(), int64);
    EXPECT_EQ((x < 1).dtype(), bool_);
  }
  EXPECT_EQ(where(tensor(true), 1, 0.5).dtype(), float32);
  EXPECT_EQ(maximum(1, 2).dtype(), int64);
}

TEST(Elementwise, Broadcasts) {
  const Tensor column = counting({2, 1});
  const Tensor row = counting({3});
  EXPECT_EQ((zeros({0, 1}) + row).shape(), (Shape{0, 3}));
  expect_rows({
      {column * 10 + row, {0, 1, 2, 10, 11, 12}},
      {where(row > 0, column, tensor({{7.0}})), {7, 0, 0, 7, 1, 1}},
      {clamp(row, column, 1.5), {0, 1, 1.5, 1, 1, 1.5}},
      {masked_fill(column + row, row == 1, -kInf), {0, -kInf, 2, 1, -kInf, 3}},
  });
  EXPECT_REFUSED(where(row, 1, 0), "the condition must be bool, not float32[3]");
  EXPECT_REFUSED(zeros({1 << 30, 1}) + zeros({1 << 30}), "too large");
  EXPECT_REFUSED(row & row, "operator&: does not take float32");
  EXPECT_REFUSED(bitcast(row, int64), "one size");
}

TEST(Elementwise, CompoundAssignmentRebinds) {
  Tensor x = vector_of({12}, int32);
  const Tensor before = x;
  ((((x += 3) -= 1) *= 5) /= 2) %= 29;
  ((((x <<= 3) |= 5) ^= 3) &= 62) >>= 1;
  expect_rows({{x, {27}}, {before, {12}}});
}

Values samples(DType dtype) {
  Values values{0, -0.0, 0.3, -0.3, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.75, 7, -9, kInf, -kInf, kNan};
  for (double& value : values) value = rounded(value, dtype);
  return values;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

struct Unary {
  const char* name;
  Tensor (*op)(In);
  double (*formula)(double);
  int ulps;  // 0: correctly rounded.
};

double gated(double x, double gate) { return gate == 0 ? -0.0 : x * gate; }

const std::vector<Unary> kUnary{
    {"neg", operator-, [](double x) { return -x; }, 0},
    {"abs", abs, std::fabs, 0},
    {"sign", sign, [](double x) { return x > 0   ? 1.0
                                         : x < 0 ? -1
                                                 : 0; }, 0},
    {"square", square, [](double x) { return x * x; }, 0},
    {"sqrt", sqrt, std::sqrt, 0},
    {"reciprocal", reciprocal, [](double x) { return 1 / x; }, 0},
    {"floor", floor, std::floor, 0},
    {"ceil", ceil, std::ceil, 0},
    {"round", round, std::nearbyint, 0},
    {"trunc", trunc, std::trunc, 0},
    {"isnan", isnan, [](double x) -> double { return std::isnan(x); }, 0},
    {"isinf", isinf, [](double x) -> double { return std::isinf(x); }, 0},
    {"isfinite", isfinite, [](double x) -> double { return std::isfinite(x); }, 0},
    {"relu", relu, [](double x) { return x < 0 ? 0 : x; }, 0},
    {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
    {"exp", exp, std::exp, 4},
    {"exp2", exp2, std::exp2, 4},
    {"expm1", expm1, std::expm1, 4},
    {"log", log, std::log, 4},
    {"log2", log2, std::log2, 4},
    {"log10", log10, std::log10, 4},
    {"log1p", log1p, std::log1p, 4},
    {"sin", sin, std::sin, 4},
    {"cos", cos, std::cos, 4},
    {"tan", tan, std::tan, 4},
    {"asin", asin, std::asin, 4},
    {"acos", acos, std::acos, 4},
    {"atan", atan, std::atan, 4},
    {"sinh", sinh, std::sinh, 4},
    {"cosh", cosh, std::cosh, 4},
    {"tanh", tanh, std::tanh, 4},
    {"erf", erf, std::erf, 4},
    {"sigmoid", sigmoid, logistic, 4},
    {"silu", silu, [](double x) { return gated(x, logistic(x)); }, 4},
    {"leaky_relu", [](In x) { return leaky_relu(x, 0.25); },
     [](double x) { return x > 0 ? x : x / 4; }, 0},
    {"softshrink", [](In x) { return softshrink(x); },
     [](double x) { return std::abs(x) <= 0.5 ? 0 : x - std::copysign(0.5, x); }, 0},
    {"elu", [](In x) { return elu(x, 2); }, [](double x) { return x > 0 ? x : 2 * std::expm1(x); },
     4},
    {"softplus", [](In x) { return softplus(x, 2); },
     [](double x) { return std::log1p(std::exp(2 * x)) / 2; }, 4},
    {"gelu", [](In x) { return gelu(x); },
     [](double x) { return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2); }, 4},
    {"gelu with tanh", [](In x) { return gelu(x, {.approximate = true}); },
     [](double x) {
       return gated(x, logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
     },
     4},
};

struct Binary {
  const char* name;
  Tensor (*op)(Operand, Operand);
  double (*formula)(double, double);
  int ulps;
};

double larger(double a, double b) {
  if (std::isunordered(a, b)) return kNan;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

const std::vector<Binary> kBinary{
    {"+", operator+, [](double a, double b) { return a + b; }, 0},
    {"-", operator-, [](double a, double b) { return a - b; }, 0},
    {"*", operator*, [](double a, double b) { return a * b; }, 0},
    {"/", operator/, [](double a, double b) { return a / b; }, 0},
    {"%", operator%, std::fmod, 0},
    {"==", operator==, [](double a, double b) -> double { return a == b; }, 0},
    {"!=", operator!=, [](double a, double b) -> double { return a != b; }, 0},
    {"<", operator<, [](double a, double b) -> double { return a < b; }, 0},
    {">=", operator>=, [](double a, double b) -> double { return a >= b; }, 0},
    {"logical_and", logical_and, [](double a, double b) -> double { return a != 0 && b != 0; }, 0},
    {"maximum", maximum, larger, 0},
    {"minimum", minimum, [](double a, double b) { return -larger(-a, -b); }, 0},
    {"pow", pow, std::pow, 4},
    {"atan2", atan2, std::atan2, 4},
};

class Floats : public ::testing::TestWithParam<DType> {
 protected:
  // A 16-bit result is rounded once from float32, so it is at most one step away.
  static double tolerance(int ulps) {
    return (ir::is_half(GetParam()) ? std::min(ulps, 1) : ulps) * epsilon(GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(Each, Floats, ::testing::ValuesIn(kFloatDtypes),
                         [](const auto& each) { return ir::name(each.param); });

TEST_P(Floats, UnaryOpsFollowTheirFormulas) {
  const DType dtype = GetParam();
  const Tensor x = vector_of(samples(dtype), dtype);
  std::vector<Row> rows;
  for (const auto& [name, op, formula, ulps] : kUnary) {
    Values expected = samples(dtype);
    for (double& value : expected) value = rounded(formula(value), dtype);
    // gelu's 1 + erf cancels, so its error is relative to 1.
    const double scale = std::string_view(name).starts_with("gelu") ? 1 : 0;
    rows.push_back({op(x), expected, tolerance(ulps), name, scale});
  }
  expect_rows(rows);
}

TEST_P(Floats, BinaryOpsFollowTheirFormulas) {
  const DType dtype = GetParam();
  const Tensor x = vector_of(samples(dtype), dtype);
  std::vector<Row> rows;
  for (const auto& [name, op, formula, ulps] : kBinary) {
    Values expected;
    for (const double a : samples(dtype)) {
      for (const double b : samples(dtype)) expected.push_back(rounded(formula(a, b), dtype));
    }
    rows.push_back({op(x(Slice{}, newaxis), x), expected, tolerance(ulps), name, 0});
  }
  expect_rows(rows);
}

TEST(FloatEdges, NoRewriteChangesABit) {
  const Tensor big = vector_of({1e25, 120, -120});
  const Tensor half = vector_of({2048}, float16);
  expect_rows({
      {vector_of({kInf, kNan, -3}) * 0, {kNan, kNan, -0.0}},
      {1 / (vector_of({-0.0}) + 0), {kInf}},
      {log(exp(big)), {kInf, kInf, -kInf}},
      {sqrt(big * big), {kInf, 120, 120}},
      {vector_of({1}) * (2.0 / 3), {rounded(2.0 / 3, float32)}},
      {vector_of({259, 70000}).to(bfloat16).to(float32), {260, 70144}},
      {vector_of({259, 70000}).to(float16).to(float32), {259, kInf}},
      {(half + 1) - half, {0}},
      {bitcast(vector_of({1, -0.0}), int32), {0x3f800000, INT32_MIN}},
      {vector_of({2.9, -2.9, 3e9, -kInf, kNan}).to(int32), {2, -2, INT32_MAX, INT32_MIN, 0}},
      {vector_of({-2.9, 300}).to(uint8), {0, 255}},
  });
}

// LLVM takes these for a minimum or maximum, and would rebuild them with another comparison.
TEST(FloatEdges, ASelectAcrossACastKeepsTheSignOfZero) {
  for (const DType from : {float16, float32, float64}) {
    for (const DType to : {float16, float32, float64}) {
      SCOPED_TRACE(::testing::Message() << from << " to " << to);
      const Tensor x = vector_of({-0.0, 0}, from);
      // Unlike a number, these are constants in the kernel.
      const Tensor zero = zeros({}, {.dtype = from});
      const Tensor limit = zeros({}, {.dtype = to});
      expect_rows({
          {where(x < zero, limit, x.to(to)), {-0.0, 0}},
          {where(x > zero, limit, x.to(to)), {-0.0, 0}},
          {where(x < zero, x.to(to), -limit), {-0.0, -0.0}},
          {where(x >= zero, x.to(to), limit), {-0.0, 0}},
      });
    }
  }
}

TEST(FloatEdges, ANumberScalesAHalfInFloat32) {
  expect_rows({
      {vector_of({0.001}, float16) * 100000.0, {100.0625}},
      {vector_of({60000}, float16) / 100000.0, {rounded(0.6, float16)}},
      {vector_of({-60000}, float16) + 100000.0, {kInf}},
      {slope([](const Tensor& x) { return hardtanh(x, -0.9, 0.9); }, vector_of({0.9}, bfloat16)),
       {1}},
  });
}

// The value of `f(a, b)` and both of its gradients.
std::vector<Row> with_gradients(Tensor (*f)(Operand, Operand), const Values& a, const Values& b,
                                const Values& y, const Values& da, const Values& db) {
  const auto call = [f](const std::array<Tensor, 2>& x) { return f(x[0], x[1]); };
  const auto [value, gradients] =
      vjp(call, std::array{vector_of(a), vector_of(b)}, vector_of(Values(a.size(), 1)));
  return {
      {value, y, 1e-6, "value"}, {gradients[0], da, 1e-6, "da"}, {gradients[1], db, 1e-6, "db"}};
}

TEST(FloatEdges, OfDivision) {
  const Values a{-7, 7, -4, 1, 3, 3, -3, kInf, 1e10};
  const Values b{2, -2, 2, 0.1, 0, kInf, kInf, 2, 7};
  const Values one(a.size(), 1);
  const Values zero(a.size(), 0);
  expect_rows(with_gradients(remainder, a, b, {1, -1, 0, 0.1, kNan, 3, kInf, kNan, 4}, one,
                             {4, 4, 2, -9, -kInf, 0, 1, kNan, -1.428571e9}));
  expect_rows(with_gradients(fmod, a, b, {-1, 1, 0, 0.1, kNan, 3, -3, kNan, 4}, one,
                             {3, 3, 2, -10, -kInf, 0, 0, -kInf, -1.428571e9}));
  expect_rows(with_gradients(floor_divide, a, b, {-4, -4, -2, 9, kInf, 0, -1, kNan, 1.428571e9},
                             zero, zero));
}

TEST(FloatEdges, OfPow) {
  expect_rows(with_gradients(pow, {0, 0, 0, 0, 0, -0.0, -2, -2, kNan, 1, -kInf},
                             {0, 1, 2, 0.5, -1, -1, 3, 0.5, 0, kNan, 0.5},
                             {1, 0, 0, 0, kInf, -kInf, -8, kNan, 1, 1, kInf},
                             {0, 1, 0, kInf, -kInf, -kInf, 12, kNan, 0, kNan, 0},
                             {0, 0, 0, 0, -kInf, kInf, kNan, kNan, kNan, 0, kNan}));
}

TEST(FloatEdges, OfTiesAndBounds) {
  const Values a{1, kNan, 1, kInf, -kInf};
  const Values b{1, 1, kNan, kInf, 1};
  const Values y{1, kNan, kNan, kInf, 1};
  expect_rows(with_gradients(maximum, a, b, y, {0.5, 1, 1, 0.5, 0}, {0.5, 1, 1, 0.5, 1}));
  expect_rows(with_gradients([](Operand x, Operand low) { return clamp_min(x * 1, low); }, a, b, y,
                             {1, 0, 0, 1, 0}, {0, 0, 0, 0, 1}));

  const auto limit = [](const std::array<Tensor, 3>& x) { return clamp(x[0], x[1], x[2]); };
  const auto [value, gradients] =
      vjp(limit,
          std::array{vector_of({0, 1, 1, 0, 3, 0.5, 0.5}), vector_of({0, 0, 1, 2, 2, kNan, 0}),
                     vector_of({1, 1, 1, 1, 1, 1, kNan})},
          ones({7}));
  expect_rows({
      {value, {0, 1, 1, 1, 1, kNan, kNan}},
      {gradients[0], {1, 1, 1, 0, 0, 0, 0}},
      {gradients[1], {0, 0, 0, 0, 0, 0, 0}},
      {gradients[2], {0, 0, 0, 1, 1, 0, 0}},
      {clamp_min(vector_of({-0.0}), 0), {-0.0}},
  });
}

TEST(FloatEdges, OfUnaryGradients) {
  const Tensor x = vector_of({0, -0.0, kNan, kInf, -kInf});
  const auto at_edges = [&](Tensor (*f)(In)) { return slope(f, x); };
  constexpr double kClose = 1e-7;
  expect_rows({
      {at_edges(relu), {0, 0, 1, 1, 0}, kClose},
      {at_edges([](In v) { return leaky_relu(v); }), {0.01, 0.01, 0.01, 1, 0.01}, kClose},
      {at_edges([](In v) { return softshrink(v); }), {0, 0, 0, 1, 1}, kClose},
      {at_edges([](In v) { return softplus(v); }), {0.5, 0.5, kNan, 1, 0}, kClose},
      {at_edges(abs), {0, 0, 0, 1, -1}, kClose},
      {at_edges(sign), {0, 0, 0, 0, 0}, kClose},
      {at_edges(sqrt), {kInf, -kInf, kNan, 0, kNan}, kClose},
      {at_edges(rsqrt), {-kInf, kInf, kNan, 0, kNan}, kClose},
      {at_edges(log), {kInf, -kInf, kNan, 0, 0}, kClose},
      {at_edges(sigmoid), {0.25, 0.25, kNan, 0, 0}, kClose},
      {at_edges(sinh), {1, 1, kNan, kInf, kInf}, kClose},
      {at_edges(cosh), {0, 0, kNan, kInf, -kInf}, kClose},
      {at_edges(tanh), {1, 1, kNan, 0, 0}, kClose},
      {at_edges(silu), {0.5, 0.5, kNan, 1, 0}, kClose},
      {slope([](const Tensor& v) { return where(v > 0, sqrt(v), 0); }, vector_of({-1})), {kNan}},
      {softplus(vector_of({3e38, -200}), 2), {rounded(3e38, float32), 0}},
      {binary_cross_entropy_with_logits(vector_of({200, -200, 0}), vector_of({0, 0, 0.3}),
                                        {.reduction = Reduction::none}),
       {200, 0, std::numbers::ln2},
       kClose},
  });
  EXPECT_REFUSED(hardtanh(x, 1, -1), "hardtanh: needs min <= max, not 1 and -1");
  EXPECT_REFUSED(softshrink(x, -1), "lambda must not be negative");
  EXPECT_REFUSED(softplus(x, 0), "beta");
  EXPECT_REFUSED(huber_loss(x, x, {.delta = 0}), "delta must be positive");
  EXPECT_REFUSED(smooth_l1_loss(x, x, {.beta = -1}), "beta must not be negative");
}

}  // namespace
}  // namespace lazyfuse::testing
