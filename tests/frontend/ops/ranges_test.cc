// Results that are ordinary numbers, though a step of the plain formula would overflow or
// underflow, or would multiply an infinity by 0.
#include <cmath>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using X = const Tensor&;

constexpr double kClose = 2e-6;

// With an error that is relative to each value, however small.
Row close(const Tensor& actual, const Values& expected,
          std::source_location where = std::source_location::current()) {
  return {actual, expected, kClose, "", 0, where};
}

Tensor pulled_back(const Function& f, const Values& x, double dy) {
  return slope([&](X v) { return f(v) * dy; }, vector_of(x));
}

Tensor angle(X v) { return atan2(v(0), v(1)); }

TEST(Ranges, OfDerivatives) {
  expect_rows({
      close(slope(angle, vector_of({3e-25, 4e-25})), {1.6e24, -1.2e24}),
      close(slope(angle, vector_of({3e25, 4e25})), {1.6e-26, -1.2e-26}),
      close(slope(angle, vector_of({3e-200, 4e-200}, float64)), {1.6e199, -1.2e199}),
      close(pulled_back([](X v) { return atan(v); }, {1e20}, 1e20), {1e-20}),
      close(pulled_back([](X v) { return log10(v); }, {3e38}, 3e38), {0.4342945}),
      close(pulled_back([](X v) { return exp2(v); }, {127}, 2), {0x1p128 * std::log(2)}),
      close(pulled_back([](X v) { return rsqrt(v); }, {1e-30}, 1e-20), {-5e24}),
      close(pulled_back([](X v) { return reciprocal(v); }, {1e-25}, 1e-20), {-1e30}),
      close(pulled_back([](X v) { return reciprocal(v); }, {1e25}, 1e30), {-1e-20}),
      close(vjp([](X v) { return square(v); }, vector_of({0.25}, float16),
                vector_of({40000}, float16))
                .second,
            {20000}),
  });
}

TEST(Ranges, OfHyperbolicFunctionsWhereExpOverflows) {
  expect_rows({
      close(sinh(vector_of({89.25, -89.25})), {std::sinh(89.25), -std::sinh(89.25)}),
      close(cosh(vector_of({89.25, -89.25})), {std::cosh(89.25), std::cosh(89.25)}),
      close(sinh(vector_of({710.25}, float64)), {std::sinh(710.25)}),
      close(cosh(vector_of({-710.25}, float64)), {std::cosh(710.25)}),
  });
}

TEST(Ranges, OfTheGradientsOfProducts) {
  const auto scattered = [](X v) { return scatter(ones({1}), 0, tensor({0, 0}), v, Combine::mul); };
  for (const double size : {1e-30, 1e30}) {
    const Tensor x = vector_of({size, 2 * size});
    expect_rows({
        close(slope([](X v) { return prod(v); }, x), {2 * size, size}),
        close(slope([](X v) { return cumprod(v, 0)(1); }, x), {2 * size, size}),
        close(slope(scattered, x), {2 * size, size}),
    });
  }
}

TEST(Ranges, OfMeansAndDeviations) {
  const double root = std::sqrt(0.5);
  for (const auto& [size, dtype] : {std::pair{3e19, float32},
                                    {3e-25, float32},
                                    {2e38, float32},
                                    {3e200, float64},
                                    {3e-200, float64}}) {
    SCOPED_TRACE(size);
    const Tensor x = vector_of({size, -size}, dtype);
    expect_rows({
        close(stddev(x), {size / root}),
        close(slope([](X v) { return stddev(v); }, x), {root, -root}),
        close(slope([](X v) { return var(v, {}, {.correction = 0}); }, x), {size, -size}),
    });
  }
  const Tensor large = vector_of({3e38, 3e38, 2e38, 2e38});
  expect_rows({
      close(mean(large), {2.5e38}),
      close(mean(vector_of({1e308, 1e308}, float64)), {1e308}),
      {mean(vector_of({0x1p-149, 0x1p-149})), {0x1p-149}},
      close(avg_pool2d(reshape(large, {1, 2, 2}), {2}), {2.5e38}),
      close(stddev(large, {}, {.correction = 0}), {5e37}),
      close(var(vector_of({1.5e19, -1.5e19, 1.5e19, -1.5e19}), {}, {.correction = 0}), {2.25e38}),
      close(linspace(-1e308, 1e308, 3, {.dtype = float64}), {-1e308, 0, 1e308}),
  });
}

TEST(Ranges, OfNorms) {
  const Tensor weights = vector_of({1, 0, 0, 0});
  for (const auto& [size, eps] :
       {std::pair{3e19, 1e-5}, {1e30, 1e-5}, {1e27, 1e-12}, {1e30, 0.0}, {1e-25, 0.0}}) {
    SCOPED_TRACE(size);
    const Tensor x = vector_of({size, -size, size, -size});
    const NormOptions options{.eps = eps};
    const double unit = 0.25 / size;
    expect_rows({
        close(layer_norm(x, options), {1, -1, 1, -1}),
        close(rms_norm(x, options), {1, -1, 1, -1}),
        close(slope([&](X v) { return rms_norm(v, options) * weights; }, x),
              {3 * unit, unit, -unit, unit}),
    });
  }
  expect_rows({close(rms_norm(vector_of({1e-30, 0}), {.eps = 1e-4}), {1e-28, 0})});
}

TEST(Ranges, OfGatedActivations) {
  const Tensor x = vector_of({-kInf, -3e38, -1e20, 1e20, 3e38, kInf});
  for (const Function& f : std::vector<Function>{
           [](X v) { return silu(v); }, [](X v) { return gelu(v); },
           [](X v) { return gelu(v, {.approximate = true}); }, [](X v) { return hardswish(v); },
           [](X v) { return leaky_relu(v, 0); }}) {
    expect_rows({close(f(x), {0, 0, 0, 1e20, 3e38, kInf}),
                 close(slope([&](X v) { return f(v) * 8; }, x), {0, 0, 0, 8, 8, 8})});
  }
}

TEST(MaskedInfinities, ReachNoGradient) {
  const Tensor x = tensor({{-kInf, -kInf}, {0.0, 0.0}});
  const Tensor classes = tensor({-100, 1});
  const Function ignoring = [&](X v) { return cross_entropy(v, classes); };
  const Function corner = [&](X v) { return slope(ignoring, v)(1, 0); };
  expect_rows({
      close(slope(ignoring, x), {0, 0, 0.5, -0.5}),
      close(slope(ignoring, tensor({{kNan, kInf}, {0.0, 0.0}})), {0, 0, 0.5, -0.5}),
      close(slope(corner, x), {0, 0, 0.25, -0.25}),
      close(slope([](X v) { return logsumexp(logsumexp(v, 1)); }, x), {0, 0, 0.5, 0.5}),
      close(slope([](X v) { return log_softmax(v)(1, 0); }, x), {0, 0, 0.5, -0.5}),
      close(slope([](X v) { return softmax(v)(1, 0); }, x), {0, 0, 0.25, -0.25}),
      close(softmax(x), {kNan, kNan, 0.5, 0.5}),
      close(slope([](X v) { return softmax(v)(0); }, vector_of({kNan, 0})), {kNan, kNan}),
  });
}

TEST(MaskedInfinities, CostNothingOnTheSideOfTheirTarget) {
  const Tensor logits = vector_of({-kInf, kInf, -kInf, kInf, kNan});
  const auto loss = [](X v) {
    return binary_cross_entropy_with_logits(v, vector_of({0, 1, 1, 0, 0}), {Reduction::none});
  };
  expect_rows({close(loss(logits), {0, 0, kInf, kInf, kNan}),
               close(slope(loss, logits), {0, 0, -1, 1, kNan})});
}

TEST(MaskedInfinities, StayInAParameterWithoutDecay) {
  for (const double momentum : {0.0, 0.9}) {
    Tensor mask = vector_of({-kInf, 1});
    Sgd({.lr = 0.5, .momentum = momentum}).step(mask, vector_of({0, 1}));
    EXPECT_EQ(values_of(mask), (Values{-kInf, 0.5}));
  }
}

}  // namespace
}  // namespace lazyfuse::testing
