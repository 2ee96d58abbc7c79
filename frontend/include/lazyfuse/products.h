/// Matrix products, convolution and pooling.
#pragma once

#include <cstdint>
#include <optional>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// The product of the matrices in the last two dims; the dims before them broadcast. A 1-d operand
/// is a row on the left or a column on the right, and that dim is dropped from the result.
/// The dtypes promote. Integers wrap, and 16-bit floats are summed in float32 and rounded once.
Tensor matmul(In a, In b);

/// `stride`, `padding` and `dilation` each hold one number, or {height, width}.
struct ConvOptions {
  std::optional<Tensor> bias{};  ///< One number for each output channel.
  Shape stride{1};
  Shape padding{0};  ///< Zeros on both sides.
  Shape dilation{1};
  int64_t groups = 1;
};

/// Cross-correlates `x`, of shape [batch, channels, height, width] or the same without the batch,
/// with `weight`, of shape [output channels, channels / groups, height, width]. Its dtypes behave
/// as those of `matmul`.
Tensor conv2d(In x, In weight, ConvOptions options = {});

/// The window and both of these hold one number, or {height, width}.
struct PoolOptions {
  Shape stride{};    ///< The window unless given.
  Shape padding{0};  ///< On both sides, and at most half the window.
};

/// The pools slide a window over the last two of the 3 or 4 dims of `x`. Here padding never wins,
/// NaN does, and the gradient goes to the window's first maximum.
Tensor max_pool2d(In x, Shape window, PoolOptions options = {});
/// Padding counts as zeros. Integers and bools give float32, as in `mean`.
Tensor avg_pool2d(In x, Shape window, PoolOptions options = {});

}  // namespace lazyfuse
