/// Matrix products, attention, convolution and pooling.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lazyfuse/random.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// The product of the matrices in the last two dims; the dims before them broadcast. A 1-d operand
/// is a row on the left or a column on the right, and that dim is dropped from the result.
/// The dtypes promote. Integers wrap, and 16-bit floats are summed in float32 and rounded once.
Tensor matmul(In a, In b);

struct LinearOptions {
  std::optional<Tensor> bias{};  ///< One number for each output.
};

/// `x` times the transpose of `weight`, of shape [outputs, inputs], plus the bias; rounded once.
Tensor linear(In x, In weight, LinearOptions options = {});

/// Einstein's notation as in NumPy, such as "bij,bjk->bik", "ii" or "...i,...i". Operands are
/// multiplied two at a time, first those that shrink the data most. Dtypes are as in `matmul`.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
              Here where = Here::current());

struct AttentionOptions {
  /// The last query sees all keys, so it also serves a cache of earlier keys.
  bool causal = false;
  /// Bools (true may attend), or floats to add. Broadcast to the scores.
  std::optional<Tensor> mask{};
  std::optional<double> scale{};  ///< Of the scores; 1 / sqrt(width) unless given.
  double dropout = 0;
  Generator* generator = nullptr;
};

/// Of [..., heads, positions, width]. Keys and values may have fewer heads, each shared by a group.
/// A query that may see no key gives zeros, and zero gradients.
Tensor attention(In queries, In keys, In values, AttentionOptions options = {});

namespace detail {
/// An option with one number for all axes, or one for each. It is a Shape that also takes `2`.
struct PerAxis : Shape {
  using Shape::Shape;
  PerAxis() = default;
  PerAxis(Integer auto number) : Shape{number} {}
  PerAxis(const Shape& numbers) : Shape(numbers) {}
};
}  // namespace detail

/// `stride`, `padding` and `dilation` each hold one number, or one for each axis.
struct ConvOptions {
  std::optional<Tensor> bias{};  ///< One number for each output channel.
  detail::PerAxis stride{1};
  detail::PerAxis padding{0};  ///< Zeros on both sides.
  detail::PerAxis dilation{1};
  int64_t groups = 1;
};

/// Cross-correlates `x`, of shape [batch, channels, height, width] or the same without the batch,
/// with `weight`, of shape [output channels, channels / groups, height, width]. Its dtypes behave
/// as those of `matmul`.
Tensor conv2d(In x, In weight, ConvOptions options = {});
/// The same along one axis, and along three.
Tensor conv1d(In x, In weight, ConvOptions options = {});
Tensor conv3d(In x, In weight, ConvOptions options = {});

struct ConvTransposeOptions {
  std::optional<Tensor> bias{};
  detail::PerAxis stride{1};
  detail::PerAxis padding{0};         ///< Taken off both sides of the result.
  detail::PerAxis output_padding{0};  ///< Added to its end; less than the stride or the dilation.
  detail::PerAxis dilation{1};
  int64_t groups = 1;
};

/// The adjoints of the convolutions. `weight` is [channels, output channels / groups, axes...].
Tensor conv_transpose1d(In x, In weight, ConvTransposeOptions options = {});
Tensor conv_transpose2d(In x, In weight, ConvTransposeOptions options = {});
Tensor conv_transpose3d(In x, In weight, ConvTransposeOptions options = {});

/// The window and the first three of these hold one number, or one for each axis.
struct PoolOptions {
  detail::PerAxis stride{};    ///< The window unless given.
  detail::PerAxis padding{0};  ///< On both sides, and at most half the window.
  detail::PerAxis dilation{1};
  bool ceil_mode = false;     ///< A last window may pass the end, if it starts before the padding.
  bool count_padding = true;  ///< In an average, padding counts as zeros.
};

/// The pools slide a window over the last axes of `x`, which has the shape that a convolution
/// takes. Here padding never wins, NaN does, and the gradient goes to the window's first maximum.
Tensor max_pool1d(In x, Shape window, PoolOptions options = {});
Tensor max_pool2d(In x, Shape window, PoolOptions options = {});
Tensor max_pool3d(In x, Shape window, PoolOptions options = {});
/// Integers and bools give float32, as in `mean`.
Tensor avg_pool1d(In x, Shape window, PoolOptions options = {});
Tensor avg_pool2d(In x, Shape window, PoolOptions options = {});
Tensor avg_pool3d(In x, Shape window, PoolOptions options = {});
/// Averages over windows that cover the image and give it `size`, of one number or two.
Tensor adaptive_avg_pool2d(In x, Shape size);

}  // namespace lazyfuse
