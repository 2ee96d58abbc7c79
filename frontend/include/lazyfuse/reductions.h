/// Reductions, and the normalisations made of them. They accumulate 16-bit floats in float32.
#pragma once

#include <optional>
#include <tuple>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

struct ReduceOptions {
  bool keepdim = false;  ///< Keep the reduced dims, with extent 1.
  /// The result's dtype. Where the result is a value, the input is converted to it first.
  std::optional<DType> dtype{};
};

/// Integers and bools give int64, or uint64 if they are unsigned.
Tensor sum(In x, Dims dims = {}, ReduceOptions options = {});
Tensor prod(In x, Dims dims = {}, ReduceOptions options = {});
/// Integers and bools give float32. With an integer dtype, it is the 64-bit sum divided with
/// truncation.
Tensor mean(In x, Dims dims = {}, ReduceOptions options = {});
/// log(sum(exp(x))), without overflow.
Tensor logsumexp(In x, Dims dims = {}, ReduceOptions options = {});

/// Whether any or all elements differ from 0.
Tensor any(In x, Dims dims = {}, ReduceOptions options = {});
Tensor all(In x, Dims dims = {}, ReduceOptions options = {});

/// NaN wins, ties share the gradient, and a reduced dim may not be empty.
Tensor amax(In x, Dims dims = {}, ReduceOptions options = {});
Tensor amin(In x, Dims dims = {}, ReduceOptions options = {});

/// The first position of the extreme, or of a NaN, counted row-major over the reduced dims; int64
/// unless told otherwise.
Tensor argmax(In x, Dims dims = {}, ReduceOptions options = {});
Tensor argmin(In x, Dims dims = {}, ReduceOptions options = {});

struct ValuesIndices {
  Tensor values;
  Tensor indices;

  auto tensors() { return std::tie(values, indices); }
};

/// The extreme and its position. The gradient goes to that position alone.
ValuesIndices max_with_indices(In x, int dim, ReduceOptions options = {});
ValuesIndices min_with_indices(In x, int dim, ReduceOptions options = {});

struct VarOptions {
  int correction = 1;  ///< The divisor is the number of elements minus this.
  bool keepdim = false;
};

Tensor var(In x, Dims dims = {}, VarOptions options = {});
Tensor stddev(In x, Dims dims = {}, VarOptions options = {});

Tensor softmax(In x, int dim = -1);
Tensor log_softmax(In x, int dim = -1);

struct NormOptions {
  std::optional<Tensor> weight{};  ///< Both have the shape of the normalised dims.
  std::optional<Tensor> bias{};
  double eps = 1e-5;
  int dims = 1;  ///< How many of the last dims are normalised together.
};

/// (x - mean) / sqrt(variance + eps) * weight + bias, in the dtype of `x`.
Tensor layer_norm(In x, NormOptions options = {});
/// x / sqrt(mean(x²) + eps) * weight + bias, in the dtype of `x`.
Tensor rms_norm(In x, NormOptions options = {});

/// Channels are dim 1, and the weight and the bias have a number for each.
struct ChannelNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  double eps = 1e-5;
};

/// As `layer_norm`, over each group of an item's channels and all the dims after them.
Tensor group_norm(In x, int64_t groups, ChannelNormOptions options = {});
/// With given statistics for each channel, as in inference.
Tensor batch_norm(In x, In mean, In variance, ChannelNormOptions options = {});

struct BatchNormResult {
  Tensor values;
  /// For the running averages: detached, and in float32 or float64. The variance is unbiased.
  Tensor mean;
  Tensor variance;

  auto tensors() { return std::tie(values, mean, variance); }
};

/// With the batch's own statistics.
BatchNormResult batch_norm_training(In x, ChannelNormOptions options = {});

struct VectorNormOptions {
  double order = 2;  ///< 0 counts what is not 0, and an infinity takes the largest or least size.
  bool keepdim = false;
};

/// Without overflow, and with a gradient of 0 at 0.
Tensor vector_norm(In x, Dims dims = {}, VectorNormOptions options = {});

/// Whether abs(a - b) <= atol + rtol * abs(b) everywhere, after broadcasting. An infinity is close
/// only to itself, and NaN to nothing. Evaluates and waits.
bool allclose(In a, In b, double rtol = 1e-5, double atol = 1e-8);
/// Whether the shapes and all elements are equal. Evaluates and waits.
bool equal(In a, In b);

}  // namespace lazyfuse
