// Every derivative rule against finite differences: the gradient, jvp and the second derivative.
#include <numeric>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using X = const Tensor&;

struct Case {
  const char* name;
  Function f;  // Of a float64[3, 4] whose elements are at least 0.01 from any kink and each other.
};

const Values kPoint{-3.62, 0.27, 1.83, -0.71, 3.41, -1.36, 2.58, -0.13, 0.92, -2.24, 4.15, 1.19};

Tensor at(const Values& point) { return from_data(point, {3, 4}); }

Tensor positive(X x) { return x + 5; }
Tensor small(X x) { return x / 5; }
Tensor other(X x) { return flip(x, {}) + 0.02; }  // A second operand that varies too.

Tensor image(X x) { return x(newaxis, newaxis); }

Tensor dropped(X x) {
  Generator generator(1);
  return dropout(x, 0.4, {.generator = &generator});
}

const std::vector<Case> kCases{
    {"arithmetic", [](X x) { return (x + other(x)) * -x - x / positive(other(x)); }},
    {"zero_d_operands", [](X x) { return x(0, 0) * x + x(1, 1) - x(2, 2) / positive(x); }},
    {"broadcast", [](X x) { return x(0) * x(Slice{}, Slice{1, 2}); }},
    {"abs_sign", [](X x) { return abs(x) + sign(x) * x; }},
    {"rounding", [](X x) { return x * (floor(x) + ceil(x) + round(x) + trunc(x)); }},
    {"square", [](X x) { return square(x); }},
    {"sqrt", [](X x) { return sqrt(positive(x)); }},
    {"rsqrt", [](X x) { return rsqrt(positive(x)); }},
    {"reciprocal", [](X x) { return reciprocal(positive(x)); }},
    {"exponentials", [](X x) { return exp(x) + 2 * exp2(x) + 3 * expm1(x); }},
    {"logarithms",
     [](X x) {
       const Tensor p = positive(x);
       return log(p) + 2 * log2(p) + 3 * log10(p) + 4 * log1p(p);
     }},
    {"trigonometry", [](X x) { return sin(x) + 2 * cos(x) + 3 * tan(small(x)); }},
    {"inverse_trigonometry", [](X x) { return asin(small(x)) + 2 * acos(small(x)) + 3 * atan(x); }},
    {"sinh_cosh", [](X x) { return sinh(x) + 2 * cosh(x); }},
    {"tanh_erf", [](X x) { return tanh(x) + 2 * erf(x); }},
    {"inverse_hyperbolic",
     [](X x) { return asinh(x) + 2 * acosh(positive(x) + 1) + 3 * atanh(small(x)); }},
    {"erfc_erfinv", [](X x) { return erfc(x) + 2 * erfinv(small(x)); }},
    {"gammas",
     [](X x) {
       return lgamma(positive(x)) + 2 * digamma(positive(x)) + digamma(small(x) / 4 - 1.5);
     }},
    {"hypot_logaddexp", [](X x) { return hypot(x, other(x)) + 2 * logaddexp(x, x(0, 0)); }},
    {"copysign_fma", [](X x) { return copysign(x, other(x)) + fma(x, other(x), x(1, 1)); }},
    {"pow", [](X x) { return pow(positive(x), small(other(x))) + pow(x, 3) + pow(2, x); }},
    {"atan2", [](X x) { return atan2(x, other(x)); }},
    {"fmod", [](X x) { return fmod(x * 7, positive(other(x))); }},
    {"remainder", [](X x) { return remainder(x * 7, positive(other(x))); }},
    {"floor_divide", [](X x) { return floor_divide(x * 7, positive(other(x))) * x; }},
    {"maximum_minimum", [](X x) { return maximum(x, other(x)) + 2 * minimum(x, 0.5); }},
    {"where", [](X x) { return where(x > 0, x, other(x)) + masked_fill(x, x < 1, x(0, 0)); }},
    {"clamp", [](X x) { return clamp(x, small(other(x)), x(0, 2)) + clamp_max(x, other(x)); }},
    {"clone", [](X x) { return clone(x); }},
    {"dropout", dropped},

    {"hardtanh_relu6", [](X x) { return hardtanh(x) + 2 * relu6(2 * x); }},
    {"hardsigmoid", [](X x) { return hardsigmoid(x); }},
    {"hardswish", [](X x) { return hardswish(x); }},
    {"shrinks", [](X x) { return hardshrink(x) + 2 * softshrink(x); }},
    {"relus", [](X x) { return relu(x) + 2 * leaky_relu(x, 0.3) + 3 * elu(x, 2); }},
    {"softplus", [](X x) { return softplus(x, 2); }},
    {"sigmoid_silu", [](X x) { return sigmoid(x) + 2 * silu(x); }},
    {"log_sigmoid_mish", [](X x) { return log_sigmoid(x) + 2 * mish(x); }},
    {"gelu", [](X x) { return gelu(x) + 2 * gelu(x, {.approximate = true}); }},

    {"linear_einsum",
     [](X x) {
       return linear(x, other(x), {x(Slice{}, 0)}) +
              einsum("ij,kj,ll->ik", {x, x, x(Slice{}, Slice{1})});
     }},
    {"attention",
     [](X x) { return attention(small(x), other(x), x, {.causal = true, .mask = x(Slice{}, 0)}); }},
    {"conv1d", [](X x) { return conv1d(x, other(x)(newaxis, Slice{}, Slice{2}), {.padding = 1}); }},
    {"conv_transpose",
     [](X x) {
       return conv_transpose1d(x, reshape(other(x), {3, 2, 2}),
                               {.stride = 2, .padding = 1, .dilation = 3});
     }},
    {"pools",
     [](X x) {
       return avg_pool1d(x, {3}, {.stride = 2, .ceil_mode = true}) +
              adaptive_avg_pool2d(x(newaxis), {3, 2}) *
                  max_pool1d(x, {2}, {.stride = 1, .dilation = 2});
     }},
    {"channel_norms",
     [](X x) {
       return group_norm(x, 1, {x(0), x(1)}) + 2 * batch_norm_training(x).values +
              3 * batch_norm(x, x(0), positive(x(1)));
     }},
    {"vector_norm",
     [](X x) {
       return vector_norm(x, 1) + 2 * vector_norm(x, 1, {3}) + 3 * vector_norm(x, {}, {1});
     }},
    {"interpolate",
     [](X x) {
       return interpolate(image(x), {5, 3}) +
              interpolate(square(image(x)), {5, 3}, {Interpolation::linear, true}) +
              interpolate(image(x), {5, 3}, {Interpolation::cubic, false, true});
     }},
    {"grid_sample",
     [](X x) {
       const Tensor grid = reshape(other(x) / 3, {1, 2, 3, 2});
       return grid_sample(image(x), grid) +
              grid_sample(image(x), grid, {Interpolation::cubic, PadMode::reflect});
     }},
    {"index_tensors", [](X x) { return square(x(tensor({0, 2, 0}), tensor({{1}, {3}}))); }},

    {"l1_mse", [](X x) { return l1_loss(x, other(x)) + mse_loss(x, x(0), {Reduction::sum}); }},
    {"huber", [](X x) { return huber_loss(x, other(x), {3, Reduction::none}); }},
    {"smooth_l1", [](X x) { return smooth_l1_loss(x, other(x), {3, Reduction::none}); }},
    {"bce", [](X x) { return binary_cross_entropy_with_logits(x, small(other(x))); }},
    {"cross_entropy",
     [](X x) { return cross_entropy(x, tensor({3, -100, 0}), {.label_smoothing = 0.1}); }},

    {"permute", [](X x) { return permute(reshape(x, {3, 2, 2}), {2, 0, 1}); }},
    {"expand_repeat", [](X x) { return expand(repeat(x, {2, 1}), {2, 6, 4}); }},
    {"slice", [](X x) { return x(Slice{{}, {}, -2}, Slice{1, {}, 2}); }},
    {"slice_assign",
     [](X x) { return slice_assign(x, {Slice{1}, Slice{{}, {}, 2}}, x(0, Slice{2})); }},
    {"roll_tril", [](X x) { return tril(roll(x, 1, 1)); }},
    {"unfold", [](X x) { return unfold(unfold(x, 1, 2, 1), 0, 1, 2); }},
    {"cat", [](X x) { return cat({x, split(x, 2)[1], ones({1, 4})}); }},
    {"pad_constant", [](X x) { return pad(x, {2, -1, 1, 0}, PadMode::constant, 2); }},
    {"pad_replicate", [](X x) { return pad(x, {2, -1, 1, 3}, PadMode::replicate); }},
    {"pad_reflect", [](X x) { return pad(x, {3, 3, -1, 2}, PadMode::reflect); }},
    {"pad_circular", [](X x) { return pad(x, {4, 4, -1, 2}, PadMode::circular); }},

    {"cumsum", [](X x) { return cumsum(x, 0) * cumsum(x, 1); }},
    {"cumprod",
     [](X x) { return cumprod(small(x), 0) + cumprod(small(x) - tril(small(at(kPoint))), 1); }},
    {"cummax_cummin", [](X x) { return cummax(x, 1).values * cummin(x, 0).values; }},
    {"sort_topk", [](X x) { return sort(x, {.dim = 0}).values * topk(x, 1).values; }},

    {"sum_mean", [](X x) { return sum(x, 0) + mean(x, 1, {.keepdim = true}); }},
    {"prod", [](X x) { return prod(small(x), 1); }},
    {"prod_with_zeros", [](X x) { return prod(x - tril(at(kPoint)), 1); }},
    {"amax_amin", [](X x) { return amax(x, 0) + 2 * amin(x); }},
    {"with_indices",
     [](X x) { return max_with_indices(x, 1).values + 2 * min_with_indices(x, 1).values; }},
    {"logsumexp", [](X x) { return logsumexp(x, 0); }},
    {"var_stddev", [](X x) { return var(x, 1) + 2 * stddev(x, 1, {.correction = 0}); }},
    {"softmax", [](X x) { return softmax(x); }},
    {"log_softmax", [](X x) { return log_softmax(x, 0); }},
    {"layer_norm", [](X x) { return layer_norm(x, {.weight = x(0), .bias = x(1)}); }},
    {"rms_norm", [](X x) { return rms_norm(x, {.weight = other(x), .dims = 2}); }},
};

// By central differences along each element.
Values numeric_gradient(const Function& scalar) {
  constexpr double kStep = 1e-6;
  Values gradient;
  for (size_t i = 0; i < kPoint.size(); ++i) {
    Values above = kPoint;
    Values below = kPoint;
    above[i] += kStep;
    below[i] -= kStep;
    const double rise = scalar(at(above)).item<double>() - scalar(at(below)).item<double>();
    gradient.push_back(rise / (2 * kStep));
  }
  return gradient;
}

class Derivatives : public ::testing::TestWithParam<size_t> {};

INSTANTIATE_TEST_SUITE_P(Each, Derivatives, ::testing::Range<size_t>(0, kCases.size()),
                         [](const auto& each) { return kCases[each.param].name; });

TEST_P(Derivatives, MatchFiniteDifferences) {
  const Function& f = kCases[GetParam()].f;
  const Tensor x = at(kPoint);
  const Tensor weights = noise(f(x).shape(), float64, 1, 0.5, 1.5);
  const Tensor direction = noise(x.shape(), float64, 2, -1, 1);
  // The bend makes the cotangent depend on x, so the second derivative runs through each adjoint.
  const Function scalar = [&](X v) { return sum(sqrt(square(f(v) + 1) + 4) * weights); };
  const Function along = [&](X v) { return sum(grad(scalar)(v) * direction); };

  const Values first = numeric_gradient(scalar);
  const Values steps = values_of(direction);
  constexpr double kTolerance = 1e-6;
  expect_rows({
      {grad(scalar)(x), first, kTolerance, "gradient"},
      {jvp(scalar, x, direction).second,
       {std::inner_product(first.begin(), first.end(), steps.begin(), 0.0)},
       kTolerance,
       "jvp"},
      {grad(along)(x), numeric_gradient(along), kTolerance, "second derivative"},
  });
}

// A plain sum gives each rule a cotangent that is one number for all elements.
TEST_P(Derivatives, OfAPlainSumMatchThoseForACotangentOfOnes) {
  const Function& f = kCases[GetParam()].f;
  const Tensor x = at(kPoint);
  const Tensor uniform = slope(f, x);
  const Tensor general = vjp(f, x, ones_like(f(x))).second;
  expect_rows({{uniform - general, Values(kPoint.size(), 0), 1e-12}});
}

}  // namespace
}  // namespace lazyfuse::testing
