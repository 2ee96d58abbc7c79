// The layers of networks, against simpler ops and values worked out by hand. Their gradients are in
// derivatives_test.cc.
#include <gmock/gmock.h>

#include <cmath>

#include "frontend/settings.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

void expect_close(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  EXPECT_EQ(actual.dtype(), expected.dtype());
  expect_rows({{actual, values_of(expected), 1e-11}});
}

Tensor doubles(const Shape& shape) { return normals(shape, float64); }

TEST(Linear, RoundsOnceAfterItsBias) {
  const Tensor x = vector_of({256, 1}, bfloat16);
  expect_rows(
      {{linear(x, ones({1, 2}, {.dtype = bfloat16}), {.bias = vector_of({1}, bfloat16)}), {258}}});
  EXPECT_REFUSED(linear(x, ones({2, 3})), "is not [outputs, inputs]");
  EXPECT_REFUSED(linear(x, ones({3, 2}), {.bias = x}), "the bias must have shape [3]");
}

TEST(Einsum, ContractsInACheapOrder) {
  const frontend::FusionScope fused(true);
  const Tensor tall = normals({2000, 4});
  const Tensor wide = normals({4, 2000});
  const Tensor vector = normals({2000});
  const Cost cost([&] { eval(einsum("ab,bc,cd,de,e->a", {tall, wide, tall, wide, vector})); });
  EXPECT_LT(cost.bytes, 100000);
}

TEST(Einsum, NamesWhatIsWrong) {
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED(einsum("ij,jk", {x}), "names 2 operand(s), and there are 1");
  EXPECT_REFUSED(einsum("ijk", {x}), "\"ijk\" does not fit shape [2, 3]");
  EXPECT_REFUSED(einsum("ij,jk", {x, x}), "j is both 3 and 2");
  EXPECT_REFUSED(einsum("ii", {x}), "i is both 2 and 3");
  EXPECT_REFUSED(einsum("ij->k", {x}), "no operand has the result's k");
  EXPECT_REFUSED(einsum("ij->ii", {x}), "the result has i twice");
  EXPECT_REFUSED(einsum("i..->i", {x}), "must be letters");
  EXPECT_REFUSED(einsum("", {}), "there are 0");
}

TEST(Attention, SharesKeysAmongHeadsAndEndsItsMaskAtTheLastKey) {
  const Tensor q = doubles({2, 6, 3, 4});
  const Tensor k = doubles({2, 2, 5, 4});
  const Tensor v = doubles({1, 2, 5, 7});
  const Tensor slopes = doubles({6, 1, 5});
  const auto shared = [](const Tensor& x) { return index_select(x, 1, arange(6) / 3); };
  const Tensor scores = matmul(q, transpose(shared(k))) / 2 + slopes;
  const Tensor is_later = arange(5) > unsqueeze(arange(3), 1) + 2;
  expect_close(attention(q, k, v, {.causal = true, .mask = slopes}),
               matmul(softmax(masked_fill(scores, is_later, -kInf)), shared(v)));
  EXPECT_REFUSED(attention(q, v, v), "the widths of queries and keys differ");
  EXPECT_REFUSED(attention(q(Slice{}, Slice{1}), k, v), "no multiple");
  EXPECT_REFUSED(attention(q, k, v, {.mask = arange(5)}), "bools or floats");
}

// 16-bit floats have rules of their own.
TEST(Attention, HasTheFirstAndSecondDerivativesOfItsFormula) {
  const auto derivatives = [](DType dtype, auto attend) {
    const auto data = [&](const Shape& shape, int seed) {
      return noise(shape, float16, seed, -1, 1).to(dtype);
    };
    const std::vector x{data({2, 5, 3}, 1), data({2, 7, 3}, 2), data({3, 2, 7, 4}, 3)};
    const auto first = grad([&](const std::vector<Tensor>& in) { return sum(sin(attend(in))); });
    const auto second = grad([&](const std::vector<Tensor>& in) {
      const std::vector<Tensor> slopes = first(in);
      return sum(square(slopes[0])) + sum(square(slopes[1])) + sum(square(slopes[2]));
    });
    std::vector<Tensor> all = first(x);
    std::ranges::copy(second(x), std::back_inserter(all));
    return all;
  };
  const auto written = derivatives(float64, [](const auto& in) {
    return matmul(softmax(matmul(in[0], transpose(in[1])) * 2), in[2]);
  });
  for (const DType dtype : {float64, float16}) {
    const auto ours = derivatives(
        dtype, [](const auto& in) { return attention(in[0], in[1], in[2], {.scale = 2}); });
    for (size_t i = 0; i < ours.size(); ++i) {
      const Tensor error = vector_norm(ours[i] - written[i]) / vector_norm(written[i]);
      EXPECT_LT(error.item<double>(), 8 * epsilon(dtype)) << dtype << ", result " << i;
    }
  }
}

TEST(Attention, GivesZerosToAQueryThatSeesNothing) {
  const auto attend = [](const Tensors& x) {
    return attention(x[0], x[1], x[2], {.mask = tensor({{false, false}, {true, false}})});
  };
  const auto [y, gradients] =
      vjp(attend, Tensors{ones({2, 1}), ones({2, 1}), counting({2, 1}) + 3}, ones({2, 1}));
  expect_rows({{y, {0, 3}},
               {abs(gradients[0]), {0, 0}},
               {abs(gradients[1]), {0, 0}},
               {gradients[2], {1, 0}}});
  EXPECT_EQ(values_of(attention(ones({2, 1}), ones({0, 1}), ones({0, 1}))), (Values{0, 0}));
}

// 16-bit floats scale late and divide late, and must still take any scale, mask and dropout.
TEST(Attention, OfHalvesFollowsThatOfDoubles) {
  const Tensors x{noise({2, 5, 4}, bfloat16, 1, -2, 2), noise({2, 7, 4}, bfloat16, 2, -2, 2),
                  noise({2, 7, 3}, bfloat16, 3, -2, 2)};
  const Tensor sees = unsqueeze(arange(5), 1) > arange(7);  // The first query sees nothing.
  const std::vector<AttentionOptions> table{{.causal = true, .scale = -0.5},
                                            {.causal = true, .scale = 0},
                                            {.mask = sees},
                                            {.mask = where(sees, 0.0, -8.0)},
                                            {.dropout = 0.5}};
  for (size_t row = 0; row < table.size(); ++row) {
    const auto results = [&](DType dtype) {
      Generator generator(3);
      AttentionOptions options = table[row];
      options.generator = &generator;
      const auto attend = [&](const Tensors& in) {
        return attention(in[0], in[1], in[2], options);
      };
      return leaves(vjp(attend, Tensors{x[0].to(dtype), x[1].to(dtype), x[2].to(dtype)},
                        x[0](Slice{}, Slice{}, Slice{0, 3}).to(dtype)));
    };
    const Tensors exact = results(float64);
    const Tensors quick = results(bfloat16);
    for (size_t i = 0; i < exact.size(); ++i) {
      EXPECT_LE(vector_norm(quick[i] - exact[i]).item<double>(),
                0x1p-6 * vector_norm(exact[i]).item<double>())
          << "row " << row << ", result " << i;
    }
  }
  EXPECT_TRUE(equal(attention(x[0] * 1e15, x[1] * 1e15, ones_like(x[2])),
                    ones({2, 5, 3}, {.dtype = bfloat16})));
}

TEST(Softmax, OfHalvesIsRoundedOnceDownToDenormals) {
  for (const DType dtype : {bfloat16, float16}) {
    const Tensor gaps = (arange(1600) / -16.0).to(dtype);
    const Tensor x = stack({zeros_like(gaps), gaps}, 1);
    const Tensor exact = softmax(x.to(float64));
    const Tensor error = abs(softmax(x).to(float64) - exact);
    const Tensor least = abs(exact.to(dtype).to(float64) - exact);
    EXPECT_TRUE(all(error <= least + exact * 0x1p-15).item<bool>()) << dtype;
  }
}

TEST(Attention, DropsSharesWithTheGivenGenerator) {
  Generator first(3);
  Generator second(3);
  const Tensor x = doubles({4, 4});
  expect_close(attention(x, x, x, {.scale = 0.1, .dropout = 0.5, .generator = &first}),
               matmul(dropout(softmax(matmul(x, transpose(x)) * 0.1), 0.5, {&second}), x));
}

TEST(Convolution, AlongOneAxisOrThreeIsMadeOfThoseAlongTwo) {
  const Tensor x = doubles({2, 4, 3, 5, 9});
  const Tensor w = doubles({6, 2, 2, 2, 3});
  const ConvOptions flat{.stride = {1, 2}, .padding = {0, 1}, .dilation = 2, .groups = 2};
  const auto plane = [&](int64_t depth, int64_t tap) {
    return conv2d(x(Slice{}, Slice{}, depth), w(Slice{}, Slice{}, tap), flat);
  };
  expect_close(
      conv3d(x, w, {.stride = {1, 1, 2}, .padding = {0, 0, 1}, .dilation = {1, 2, 2}, .groups = 2}),
      stack({plane(0, 0) + plane(1, 1), plane(1, 0) + plane(2, 1)}, 2));
  const Tensor rows = x(0, Slice{}, 0, Slice{0, 1});
  const Tensor taps = w(Slice{}, Slice{}, 0, Slice{0, 1});
  expect_close(conv1d(squeeze(rows, 1), squeeze(taps, 2),
                      {.stride = 2, .padding = 1, .dilation = 2, .groups = 2}),
               squeeze(conv2d(rows, taps, flat), 1));
}

TEST(Convolution, Transposed) {
  const Tensor x = doubles({2, 4, 9, 8});
  const Tensor w = doubles({6, 2, 3, 2});
  // With a dilation, the output padding may be a whole stride, whose pixels have no gradient.
  const auto longer = [&](int64_t more) {
    const auto f = [=](const Tensors& a) {
      const Tensor y = conv_transpose2d(a[0], a[1], {.output_padding = more, .dilation = 2});
      return sum(square(y(ellipsis, Slice{0, 13}, Slice{0, 10})));
    };
    return grad(f)(Tensors{x, w(Slice{2})});
  };
  for (const int i : {0, 1}) expect_close(longer(1)[i], longer(0)[i]);
  expect_rows({{conv_transpose1d(tensor({{1, 10}}), reshape(tensor({1, 2, 3}), {1, 1, 3}),
                                 {.bias = tensor({100}), .stride = 2}),
                {101, 102, 113, 120, 130}}});
  EXPECT_EQ(conv_transpose3d(x, doubles({2, 5, 2, 2, 2}), {.stride = 2}).shape(),
            (Shape{5, 8, 18, 16}));
  EXPECT_REFUSED(conv_transpose2d(x, w), "does not fit images");
  EXPECT_REFUSED(conv_transpose2d(x, w(Slice{2}), {.output_padding = 1}), "must be less than");
  EXPECT_REFUSED(conv_transpose2d(x, w(Slice{2}), {.padding = 6}), "leaves nothing");
}

TEST(Pools, OverhangDilateAndCountAsAsked) {
  const Tensor x = reshape(vector_of({-6, -1, -4, -2, -9, -3}), {1, 6});
  const PoolOptions over{.stride = 2, .padding = 1, .ceil_mode = true};
  PoolOptions inside = over;
  inside.count_padding = false;
  expect_rows(
      {{max_pool1d(x, {3}, over), {-1, -1, -2, -3}},
       {max_pool1d(x, {2}, {.stride = 1, .padding = 1, .dilation = 2}), {-1, -4, -1, -4, -2, -9}},
       {max_pool1d(x(Slice{}, Slice{1}), {2}, over), {-1, -2, -3}},
       {avg_pool1d(x, {3}, over), {-7.0 / 3, -7.0 / 3, -14.0 / 3, -1.5}, 1e-6},
       {avg_pool1d(x, {3}, inside), {-3.5, -7.0 / 3, -14.0 / 3, -3}, 1e-6},
       {max_pool3d(counting({1, 2, 2, 4}), {2}), {13, 15}},
       {avg_pool3d(counting({1, 2, 2, 4}), {2, 1, 4}), {5.5, 9.5}},
       {adaptive_avg_pool2d(counting({1, 2, 5}), {1, 3}), {3, 4.5, 6}, 1e-6},
       {adaptive_avg_pool2d(counting({1, 2, 4}), {2}), {0.5, 2.5, 4.5, 6.5}}});
  EXPECT_REFUSED(max_pool3d(x, {2}), "depth, height, width");
  EXPECT_REFUSED(avg_pool1d(x, {2, 2}), "must be one number, not [2, 2]");
}

TEST(ChannelNorms, AreTheirFormulas) {
  const Tensor x = doubles({3, 4, 5});
  const ChannelNormOptions options{.weight = doubles({4}), .bias = doubles({4}), .eps = 0.1};
  const auto scaled = [&](const Tensor& y) {
    return y * unsqueeze(*options.weight, 1) + unsqueeze(*options.bias, 1);
  };
  expect_close(group_norm(x, 2, options),
               scaled(reshape(layer_norm(reshape(x, {3, 2, 10}), {.eps = 0.1}), x.shape())));
  const Tensor means = mean(x, {0, 2});
  const Tensor biased = var(x, {0, 2}, {.correction = 0});
  const Tensor expected = scaled((x - unsqueeze(means, 1)) / sqrt(unsqueeze(biased, 1) + 0.1));
  expect_close(batch_norm(x, means, biased, options), expected);
  const BatchNormResult trained = batch_norm_training(x, options);
  expect_close(trained.values, expected);
  expect_close(trained.mean, means);
  expect_close(trained.variance, var(x, {0, 2}));
  const Function statistics = [](const Tensor& v) { return batch_norm_training(v).mean; };
  EXPECT_EQ(values_of(slope(statistics, x)), Values(60, 0));
  EXPECT_REFUSED(group_norm(x, 3), "do not make 3 groups");
  EXPECT_REFUSED(batch_norm(x, means, x(0, 0)), "the variance has shape [5]");
  EXPECT_REFUSED(batch_norm_training(ones({1, 4})), "more than one value for each channel");
}

TEST(VectorNorm, NeitherOverflowsNorHasASlopeAtZero) {
  const Tensor x = reshape(vector_of({3e37, -4e37, 3e-38, 4e-38, 0, 0}), {3, 2});
  const auto of_order = [](double order) -> Function {
    return [=](const Tensor& v) { return vector_norm(v, 1, {.order = order}); };
  };
  const auto row = [&](double order, double factor) {
    return Row{of_order(order)(x), {factor * 1e37, factor * 1e-38, 0}, 1e-6, "", 0};
  };
  expect_rows({row(2, 5),
               row(1, 7),
               row(3, std::cbrt(91)),
               row(-1, 12.0 / 7),
               row(kInf, 4),
               row(-kInf, 3),
               {of_order(0)(x), {2, 2, 0}},
               {slope(of_order(2), x), {0.6, -0.8, 0.6, 0.8, 0, 0}, 1e-6},
               {slope(of_order(0.5), x(Slice{2})), {0, 0}},
               {vector_norm(zeros({0})), {0}}});
  EXPECT_REFUSED(vector_norm(zeros({0}), {}, {.order = kInf}), "has no value for the empty dims");
}

TEST(Interpolate, PlacesPixelsByTheirCentresOrTheirCorners) {
  const Tensor x = reshape(vector_of({0, 8, 4}), {1, 1, 3});
  const Tensor wide = reshape(vector_of({0, 8, 16, 0, 8, 0}), {1, 1, 6});
  constexpr auto kLinear = Interpolation::linear;
  expect_rows({{interpolate(x.to(uint8), {6}), {0, 0, 8, 8, 4, 4}},
               {interpolate(x > 5, {4}), {0, 0, 1, 0}},
               {interpolate(wide, {4}), {0, 8, 0, 8}},
               {interpolate(x, {6}, {kLinear}), {0, 2, 6, 7, 5, 4}},
               {interpolate(x, {5}, {kLinear, true}), {0, 4, 8, 6, 4}},
               {interpolate(wide(ellipsis, Slice{1}), {1}, {kLinear, true}), {8}},
               {interpolate(wide, {3}, {kLinear}), {4, 8, 4}},
               {interpolate(wide, {3}, {.mode = kLinear, .antialias = true}),
                {40.0 / 7, 8, 24.0 / 7},
                1e-6},
               {interpolate(x, {5}, {Interpolation::cubic, true}), {0, 4.375, 8, 6.75, 4}, 1e-6}});
  const Tensor volume = doubles({2, 2, 3, 4, 5});
  const Tensor each_row = interpolate(reshape(volume, {1, -1, 5}), {7}, {kLinear});
  expect_close(interpolate(volume, {3, 4, 7}, {kLinear}), reshape(each_row, {2, 2, 3, 4, 7}));
  EXPECT_REFUSED(interpolate(x(0), {2}), "takes a batch, channels and 1 to 3 more dims");
  EXPECT_REFUSED(interpolate(x, {2}, {.align_corners = true}), "need the linear or the cubic mode");
  EXPECT_REFUSED(interpolate(x, {0}), "the size must be from 1");
}

TEST(Interpolate, HasAGradientWithoutAScatter) {
  const Function resize = [](const Tensor& x) {
    return square(interpolate(x, {9, 5}, {Interpolation::cubic}));
  };
  EXPECT_THAT(explain({slope(resize, normals({1, 2, 4, 7}))}).text(),
              ::testing::Not(::testing::HasSubstr("= scatter")));
}

TEST(GridSample, OnARegularGridIsAnInterpolation) {
  const Tensor x = doubles({2, 3, 4, 5});
  const Tensor across = expand(linspace(-1, 1, 7, {.dtype = float64}), {2, 6, 7});
  const Tensor down = expand(unsqueeze(linspace(-1, 1, 6, {.dtype = float64}), 1), {2, 6, 7});
  for (const Interpolation mode : {Interpolation::linear, Interpolation::cubic}) {
    expect_close(grid_sample(x, stack({across, down}, -1), {mode, PadMode::replicate, true}),
                 interpolate(x, {6, 7}, {mode, true}));
  }
  EXPECT_REFUSED(grid_sample(x, across),
                 "need a grid of 4 dims that starts with 2 and ends with 2");
}

TEST(GridSample, IsTheSameInARecordedFunction) {
  const Tensor images = noise({2, 1, 3, 4, 5}, float64);
  const Tensor grid = noise({1, 4, 5, 2}, float64, 1, -1, 1);
  const auto loss = [&](const Tensor& x) { return sum(square(grid_sample(x, grid))); };
  const Tensor expected = grad(loss)(images(1));
  EXPECT_TRUE(allclose(grad(checkpoint(loss))(images(1)), expected));
  EXPECT_TRUE(
      allclose(grad([&](const Tensor& all) { return sum(vmap(loss)(all)); })(images)(1), expected));
}

TEST(GridSample, ReadsEachKindOfBorder) {
  const Tensor x = reshape(vector_of({2, 4, 8, 16}), {1, 1, 4});
  // At the pixels -2, -0.5, 1.25, 4 and very far.
  const Tensor grid = reshape(vector_of({-1.75, -1, -0.125, 1.25, 1e30}), {1, 5, 1});
  const Tensor near = grid(Slice{}, Slice{0, 4});
  expect_rows({{grid_sample(x, grid), {0, 1, 5, 0, 0}},
               {grid_sample(x, grid, {.padding = PadMode::replicate}), {2, 2, 5, 16, 16}},
               {grid_sample(x, near, {.padding = PadMode::reflect}), {4, 2, 5, 16}},
               {grid_sample(x, near, {.padding = PadMode::circular}), {8, 9, 5, 2}},
               {grid_sample(x.to(int8), grid, {Interpolation::nearest}), {0, 2, 4, 0, 0}}});
}

}  // namespace
}  // namespace lazyfuse::testing
