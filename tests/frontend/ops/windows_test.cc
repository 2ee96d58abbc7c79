// Convolution and pooling, against plain loops and finite differences.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;

using Numbers = std::vector<double>;
using Reference = std::function<Numbers(const std::vector<Numbers>&)>;

struct Sliding {
  Shape window;
  Shape stride;
  Shape padding;
  Shape dilation{1, 1};
};

// Calls `visit` for each window of one image, with the position of each of its elements in the
// image, or -1 in the padding.
void for_each_window(const Shape& images, const Sliding& sliding,
                     const std::function<void(const std::vector<int64_t>&)>& visit) {
  const auto& [window, stride, padding, dilation] = sliding;
  const int64_t height = images[-2];
  const int64_t width = images[-1];
  for (int64_t top = -padding[0]; top + (window[0] - 1) * dilation[0] < height + padding[0];
       top += stride[0]) {
    for (int64_t left = -padding[1]; left + (window[1] - 1) * dilation[1] < width + padding[1];
         left += stride[1]) {
      std::vector<int64_t> positions;
      for (int64_t tap = 0; tap < window[0] * window[1]; ++tap) {
        const int64_t y = top + tap / window[1] * dilation[0];
        const int64_t x = left + tap % window[1] * dilation[1];
        positions.push_back(y >= 0 && y < height && x >= 0 && x < width ? y * width + x : -1);
      }
      visit(positions);
    }
  }
}

// Checks the value of `f`, and each element of its gradients by a central difference of the loops.
void expect_matches(const Expression& f, const Reference& reference, const Tensors& arguments) {
  const Tensor dy = normals(f(arguments).shape(), float64);
  const Tensors results = leaves(vjp(f, arguments, dy));
  expect_correct(results);

  std::vector<Numbers> numbers;
  for (const Tensor& x : arguments) numbers.push_back(x.to_vector<double>());
  ASSERT_THAT(results[0].to_vector<double>(), Pointwise(DoubleNear(1e-9), reference(numbers)));

  constexpr double kStep = 0x1p-20;
  const Numbers weights = dy.to_vector<double>();
  for (size_t argument = 0; argument < numbers.size(); ++argument) {
    Numbers slopes;
    for (double& number : numbers[argument]) {
      const auto loss_at = [&, middle = number](double step) {
        number = middle + step;
        const Numbers y = reference(numbers);
        number = middle;
        return std::inner_product(y.begin(), y.end(), weights.begin(), 0.0);
      };
      slopes.push_back((loss_at(kStep) - loss_at(-kStep)) / (2 * kStep));
    }
    EXPECT_THAT(results[1 + argument].to_vector<double>(), Pointwise(DoubleNear(1e-5), slopes))
        << "argument " << argument;
  }
}

struct Convolution {
  Shape images;
  int64_t outputs;
  int64_t groups;
  Sliding sliding;

  Shape weight() const {
    return {outputs, images[1] / groups, sliding.window[0], sliding.window[1]};
  }

  // Calls `visit` with the positions in the result, the images and the weight of each product.
  // Gives the number of results.
  size_t for_each_term(const std::function<void(size_t, int64_t, int64_t)>& visit) const {
    const int64_t channels = images[1] / groups;
    size_t result = 0;
    for (int64_t plane = 0; plane < images[0] * outputs; ++plane) {
      const int64_t output = plane % outputs;
      const int64_t first = plane / outputs * images[1] + output / (outputs / groups) * channels;
      for_each_window(images, sliding, [&](const std::vector<int64_t>& positions) {
        int64_t tap = output * channels * std::ssize(positions);
        for (int64_t channel = first; channel < first + channels; ++channel) {
          for (const int64_t position : positions) {
            if (position >= 0) visit(result, channel * images[2] * images[3] + position, tap);
            ++tap;
          }
        }
        ++result;
      });
    }
    return result;
  }

  // Planes of `count` elements in all, each filled with the bias of its channel.
  Numbers biases(const Numbers& bias, size_t count) const {
    Numbers planes(count);
    const size_t pixels = count / images[0] / bias.size();
    for (size_t i = 0; i < count; ++i) planes[i] = bias[i / pixels % bias.size()];
    return planes;
  }

  Numbers by_loops(const Numbers& x, const Numbers& weight, const Numbers& bias) const {
    Numbers y = biases(bias, for_each_term([](auto...) {}));
    for_each_term([&](size_t to, int64_t from, int64_t tap) { y[to] += weight[tap] * x[from]; });
    return y;
  }

  Numbers transposed_by_loops(const Numbers& y, const Numbers& weight, const Numbers& bias) const {
    Numbers x = biases(bias, images[0] * images[1] * images[2] * images[3]);
    for_each_term([&](size_t from, int64_t to, int64_t tap) { x[to] += weight[tap] * y[from]; });
    return x;
  }

  Tensor operator()(const Tensors& a) const {
    return conv2d(a[0], a[1], {a[2], sliding.stride, sliding.padding, sliding.dilation, groups});
  }

  Tensor transposed(const Tensors& a) const {
    const auto& [window, stride, padding, dilation] = sliding;
    const auto rest = [&](int axis) {
      return (images[2 + axis] + 2 * padding[axis] - (window[axis] - 1) * dilation[axis] - 1) %
             stride[axis];
    };
    return conv_transpose2d(a[0], a[1],
                            {.bias = a[2],
                             .stride = stride,
                             .padding = padding,
                             .output_padding = {rest(0), rest(1)},
                             .dilation = dilation,
                             .groups = groups});
  }
};

std::vector<Convolution> convolutions() {
  return {
      {{2, 2, 6, 7}, 5, 1, {{3, 3}, {1, 1}, {1, 1}}},
      {{2, 4, 9, 8}, 8, 2, {{2, 3}, {2, 1}, {0, 2}, {3, 2}}},
      {{3, 4, 5, 5}, 6, 1, {{3, 3}, {2, 2}, {0, 0}}},  // More weights than pixels.
      {{2, 3, 8, 6}, 3, 3, {{2, 2}, {3, 3}, {3, 0}}},  // Depthwise, and with gaps between windows.
      {{2, 4, 5, 4}, 6, 2, {{2, 3}, {1, 1}, {3, 1}, {2, 1}}},  // Padding wider than the window.
      {{2, 5, 4, 4}, 4, 1, {{1, 1}, {1, 1}, {0, 0}}},
      {{1, 1, 4, 5}, 9, 1, {{2, 2}, {1, 1}, {1, 0}}},  // Many outputs for each channel.
      {{2, 2, 1, 3}, 2, 1, {{1, 2}, {9, 1}, {3, 0}}},  // Every window lies in the padding.
      // Windows of whole strides.
      {{2, 4, 6, 7}, 6, 2, {{4, 4}, {2, 2}, {1, 1}}},
      {{2, 2, 8, 5}, 3, 1, {{3, 2}, {3, 2}, {0, 5}}},
      {{1, 2, 7, 6}, 3, 1, {{6, 2}, {3, 1}, {4, 0}, {1, 3}}},
  };
}

TEST(Conv2d, ValuesAndGradients) {
  for (const Convolution& c : convolutions()) {
    SCOPED_TRACE(::testing::Message() << c.images);
    expect_matches(
        c, [&](const std::vector<Numbers>& a) { return c.by_loops(a[0], a[1], a[2]); },
        {normals(c.images, float64), normals(c.weight(), float64), normals({c.outputs}, float64)});
  }
}

TEST(Conv2d, TransposedValuesAndGradients) {
  for (const Convolution& c : convolutions()) {
    SCOPED_TRACE(::testing::Message() << c.images);
    const Shape y = c({zeros(c.images), zeros(c.weight()), zeros({c.outputs})}).shape();
    expect_matches(
        [&](const Tensors& a) { return c.transposed(a); },
        [&](const std::vector<Numbers>& a) { return c.transposed_by_loops(a[0], a[1], a[2]); },
        {normals(y, float64), normals(c.weight(), float64), normals({c.images[1]}, float64)});
  }
}

// Their taps have another order. The sums are small whole numbers, and so exact.
TEST(Conv2d, NarrowDtypesAgreeWithWideOnes) {
  for (const Convolution& c : {Convolution{{2, 16, 4, 6}, 16, 2, {{3, 2}, {1, 1}, {1, 1}}},
                               {{1, 8, 12, 24}, 8, 1, {{4, 2}, {2, 2}, {1, 0}}}}) {
    Tensors narrow, wide;
    for (const Shape& shape : {c.images, c.weight(), Shape{c.outputs}}) {
      narrow.push_back(choices(shape, 2, float16));
      wide.push_back(narrow.back().to(float64));
    }
    const Tensor dy = choices(c(narrow).shape(), 2, float16);
    const Tensors actual = leaves(vjp(c, narrow, dy));
    const Tensors expected = leaves(vjp(c, wide, dy.to(float64)));
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].to_vector<double>(), expected[i].to_vector<double>()) << i;
    }
  }
}

TEST(Conv2d, IsOneKernelWithItsBiasAndActivation) {
  for (const DType dtype : {float32, bfloat16, int8}) {
    const Tensor y = relu(conv2d(choices({2, 3, 8, 8}, 9, dtype), choices({8, 3, 3, 3}, 9, dtype),
                                 {.bias = choices({8}, 9, dtype), .padding = {1}}));
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_EQ(gpu_launches({y}), 1);
    expect_correct({y});
  }
}

TEST(Conv2d, MixedSecondDerivatives) {
  // With a stride of 2 the images' gradient is a fold, and every other pixel is the same function.
  const auto derivatives = [](const Tensors& arguments, int64_t stride) {
    const auto f = [=](const Tensors& a) {
      const Slice kept{.step = 3 - stride};
      const Tensor y =
          conv2d(a[0], a[1], {.stride = {stride}, .padding = {1}})(ellipsis, kept, kept);
      return sum(y * y);
    };
    return grad([&](const Tensors& a) {
      const Tensors first = grad(f)(a);
      return sum(first[0] * a[0]) + 3 * sum(first[1]);
    })(arguments);
  };
  const Tensors arguments{choices({2, 5, 5}, 3, float64), choices({3, 2, 3, 3}, 3, float64)};
  const Tensors actual = derivatives(arguments, 1);
  const Tensors expected = derivatives(arguments, 2);
  for (const int i : {0, 1})
    EXPECT_EQ(actual[i].to_vector<double>(), expected[i].to_vector<double>());
}

TEST(Conv2d, TakesOneImageOrNone) {
  const Tensor weight = ones({2, 3, 2, 2});
  const Tensor one = conv2d(ones({3, 2, 3}), weight);
  EXPECT_EQ(one.shape(), (Shape{2, 1, 2}));
  EXPECT_THAT(one.to_vector<float>(), ElementsAre(12, 12, 12, 12));
  const Tensors none =
      with_vjp([](const Tensors& a) { return conv2d(a[0], a[1]); }, {ones({0, 3, 2, 3}), weight});
  EXPECT_EQ(none[0].shape(), (Shape{0, 2, 1, 2}));
  EXPECT_THAT(none[2].to_vector<float>(), ::testing::Each(0));
}

TEST(Pools, ValuesAndGradients) {
  const Shape images{2, 2, 7, 9};
  for (const Sliding& sliding : {Sliding{{2, 2}, {2, 2}, {0, 0}}, Sliding{{3, 3}, {2, 1}, {1, 1}},
                                 Sliding{{2, 4}, {3, 2}, {1, 2}}, Sliding{{5, 5}, {1, 1}, {2, 1}},
                                 Sliding{{7, 8}, {2, 1}, {3, 4}}}) {
    for (const bool is_max : {true, false}) {
      SCOPED_TRACE(::testing::Message() << sliding.window << (is_max ? " max" : " average"));
      const auto pool = [&](const Tensors& a) {
        return (is_max ? max_pool2d : avg_pool2d)(a[0], sliding.window,
                                                  {sliding.stride, sliding.padding});
      };
      const auto by_loops = [&](const std::vector<Numbers>& a) {
        Numbers y;
        for (auto image = a[0].begin(); image != a[0].end(); image += images[2] * images[3]) {
          for_each_window(images, sliding, [&](const std::vector<int64_t>& positions) {
            Numbers inside;
            for (const int64_t position : positions) {
              if (position >= 0) inside.push_back(image[position]);
            }
            const double mean = std::reduce(inside.begin(), inside.end()) / positions.size();
            y.push_back(is_max ? std::ranges::max(inside) : mean);
          });
        }
        return y;
      };
      expect_matches(pool, by_loops, {normals(images, float64)});
    }
  }
}

TEST(Pools, TheFirstMaximumGetsTheGradientAndPaddingNeverDoes) {
  const auto gradient = [](const Tensor& image, const PoolOptions& options) {
    const auto f = [&](const Tensor& x) { return sum(max_pool2d(x, {2}, options)); };
    return grad(f)(unsqueeze(image, 0)).to_vector<float>();
  };
  EXPECT_THAT(gradient(tensor({{1., 5.}, {5., 5.}}), {}), ElementsAre(0, 1, 0, 0));
  const Tensor lowest = full({2, 2}, -std::numeric_limits<float>::infinity());
  EXPECT_THAT(gradient(lowest, {.stride = {1}, .padding = {1}}), ElementsAre(4, 2, 2, 1));
}

TEST(Pools, AWideWindowTakesAnAxisAtATimeAndStillItsFirstMaximum) {
  Tensor image = zeros({1, 5, 5});
  for (const auto& [row, column] : {std::pair(1, 3), {1, 4}, {2, 0}}) {
    image = slice_assign(image, {0, row, column}, 1);
  }
  const auto f = [](const Tensor& x) { return sum(max_pool2d(x, {5}, {.stride = 1})); };
  EXPECT_TRUE(equal(grad(f)(image), slice_assign(zeros_like(image), {0, 1, 3}, 1)));
  const Tensor inside =
      avg_pool2d(ones({1, 6, 7}), {5}, {.stride = 1, .padding = 2, .count_padding = false});
  EXPECT_TRUE(allclose(inside, ones({1, 6, 7})));
  const Tensor blurred = avg_pool2d(normals({1, 64, 64}), {15}, {.stride = 1});
  EXPECT_THAT(explain({blurred}).text(), ::testing::Not(::testing::HasSubstr("[1, 225, ")));
}

TEST(Pools, NanWinsAndIntegersStayExact) {
  const Tensor x = reshape(tensor({1., std::nan(""), 3., 2.}), {1, 2, 2});
  EXPECT_THAT(max_pool2d(x, {2}).item<float>(), IsNan());
  const int64_t low = std::numeric_limits<int64_t>::min();
  const Tensor integers = reshape(tensor({low, low + 1}), {1, 1, 2});
  EXPECT_EQ(max_pool2d(integers, {3}, {.padding = {1}}).item<int64_t>(), low + 1);
  EXPECT_EQ(avg_pool2d(reshape(tensor({1, 2}), {1, 1, 2}), {1, 2}).item<float>(), 1.5);
}

TEST(Windows, BadArgumentsThrow) {
  const Tensor x = ones({1, 4, 5, 5});
  const Tensor w = ones({6, 4, 3, 3});
  const std::vector<std::pair<std::function<Tensor()>, const char*>> table{
      {[&] { return conv2d(ones({5, 5}), w); }, "conv2d: takes [batch, channels, height, width]"},
      {[&] { return conv2d(x, ones({4, 3, 3})); }, "the weight must have 4 dims"},
      {[&] { return conv2d(x, w, {.groups = 2}); }, "does not fit images of shape [1, 4, 5, 5]"},
      {[&] { return conv2d(x, w, {.groups = 0}); }, "in 0 group(s)"},
      {[&] { return conv2d(x, w, {.bias = ones({4})}); }, "the bias must have shape [6]"},
      {[&] { return conv2d(x, w, {.stride = {0}}); }, "the stride must be from 1"},
      {[&] { return conv2d(x, w, {.padding = {1, 1, 1}}); }, "one number or two"},
      {[&] { return conv2d(x, w, {.padding = {INT32_MAX}}); }, "too large"},
      {[&] { return conv2d(x, w, {.dilation = {1, 3}}); }, "spans 7 does not fit dim -1"},
      {[&] { return max_pool2d(x, {6}); }, "max_pool2d: a window that spans 6"},
      {[&] { return max_pool2d(ones({1, 0, 4}), {2}, {.padding = {1}}); }, "are empty"},
      {[&] { return avg_pool2d(x, {3}, {.padding = {2}}); }, "more than half the window"},
  };
  for (const auto& [call, why] : table)
    EXPECT_THAT(call, ThrowsMessage<ArgumentError>(HasSubstr(why)));
}

}  // namespace
}  // namespace lazyfuse::testing
