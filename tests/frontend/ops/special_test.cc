// The elementwise functions that are formulas, against the C library's and against identities.
#include <cmath>
#include <numbers>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

Values mapped(Values values, const std::function<double(double)>& f) {
  for (double& value : values) value = f(value);
  return values;
}

TEST(Special, KeepTheirDigitsOverTheWholeRange) {
  for (const DType dtype : {float32, float64}) {
    const double largest = dtype == float32 ? 3e38 : 1.7e308;
    const Tensor x =
        vector_of({0.0, -0.0,  1e-30, -1e-6, 0.3,  -0.75,   0.99999,  1,    -1,    1.00001,
                   2.5, -7.25, 9,     2e8,   -3e8, largest, -largest, kInf, -kInf, kNan},
                  dtype);
    const auto row = [&](const Tensor& actual, double (*expected)(double), const char* label) {
      const auto nearest = [&](double value) { return rounded(expected(value), dtype); };
      return Row{actual, mapped(values_of(x), nearest), 8 * epsilon(dtype), label, 0};
    };
    expect_rows({row(asinh(x), std::asinh, "asinh"), row(acosh(x), std::acosh, "acosh"),
                 row(atanh(x), std::atanh, "atanh"), row(erfc(x), std::erfc, "erfc"),
                 row(
                     hypot(x, x), [](double v) { return std::hypot(v, v); }, "hypot"),
                 row(
                     copysign(2, x), [](double v) { return std::copysign(2.0, v); }, "copysign"),
                 row(
                     log_sigmoid(x),
                     [](double v) { return std::min(v, 0.0) - std::log1p(std::exp(-std::abs(v))); },
                     "log_sigmoid")});
  }
}

TEST(Special, InverseErfUndoesErfAndItsComplement) {
  for (const DType dtype : {float32, float64}) {
    const double eps = epsilon(dtype);
    const Tensor x =
        vector_of({1e-30, 1e-4, 2e-3, 0.1, 0.5, 0.51, 0.9, 1 - 1e-4, 1 - eps / 2}, dtype);
    const Values given = values_of(x);
    const Values found = values_of(-erfinv(-x));
    for (size_t i = 0; i < given.size(); ++i) {
      const double y = found[i];
      const double excess = given[i] > 0.5 ? 1 - given[i] - std::erfc(y) : std::erf(y) - given[i];
      EXPECT_LT(std::abs(excess / (2 * std::numbers::inv_sqrtpi * std::exp(-y * y))), 4 * eps * y)
          << given[i];
    }
    expect_rows({{erfinv(vector_of({0.0, -0.0, 1, -1, 1.5, kNan}, dtype)),
                  {0.0, -0.0, kInf, -kInf, kNan, kNan}}});
  }
}

TEST(Special, GammaFunctionsHaveTheirKnownValues) {
  using std::numbers::egamma, std::numbers::ln2, std::numbers::pi;
  for (const DType dtype : {float32, float64}) {
    const double tolerance = 8 * epsilon(dtype);
    const Tensor x = vector_of({1, 0.5, -0.5, 4}, dtype);
    const Values psi{-egamma, -egamma - 2 * ln2, 2 - egamma - 2 * ln2, 11.0 / 6 - egamma};
    const Function log_gamma = [](const Tensor& v) { return lgamma(v); };
    const Function derivative = [](const Tensor& v) { return digamma(v); };
    expect_rows({{lgamma(x), {0, std::log(pi) / 2, std::log(4 * pi) / 2, std::log(6)}, tolerance},
                 {digamma(x), psi, tolerance},
                 {slope(log_gamma, x), psi, tolerance},
                 {slope(derivative, x),
                  {pi * pi / 6, pi * pi / 2, pi * pi / 2 + 4, pi * pi / 6 - 49.0 / 36},
                  tolerance},
                 {digamma(vector_of({0.0, -0.0, -3, kInf, -kInf}, dtype)),
                  {-kInf, kInf, kNan, kInf, kNan}}});
  }
}

TEST(Special, TakeInfinitiesAndBroadcast) {
  const Tensor a = vector_of({kInf, -kInf, kInf, 1000, -1000});
  const Tensor b = vector_of({kInf, -kInf, kNan, 1000, 3});
  expect_rows(
      {{logaddexp(a, b), {kInf, -kInf, kNan, 1000 + std::numbers::ln2, 3}, 1e-6},
       {hypot(a(2), b(2)), {kInf}},
       {hypot(counting({2, 1}, int32) * 3, vector_of({4, 0})), {4, 0, 5, 3}},
       {mish(vector_of({-kInf, -200, 0, 1, 30, kInf})), {0, 0, 0, 0.86509839, 30, kInf}, 1e-6}});
}

TEST(Special, MultiplyAddRoundsOnce) {
  for (const DType dtype : kFloatDtypes) {
    const double eps = epsilon(dtype);
    const Tensor near_one = vector_of({1 + 4 * eps}, dtype);
    expect_rows({{fma(near_one, near_one, -1 - 8 * eps), {16 * eps * eps}}});
  }
  // The product lies halfway between two neighbours, so the least addend decides.
  const Tensor a = vector_of({17, 17, 17, -17}, bfloat16);
  expect_rows({{fma(a, 17, vector_of({0, 1e-30, -1e-30, -1e-30}, bfloat16)), {288, 290, 288, -290}},
               {fma(vector_of({100}, int8), 3, 1), {45}}});
  EXPECT_REFUSED(fma(tensor(true), true, false), "does not take bool");
}

}  // namespace
}  // namespace lazyfuse::testing
