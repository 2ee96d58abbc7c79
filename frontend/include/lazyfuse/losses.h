/// Losses. Input and target broadcast, and `d` is input - target. Integers are taken as float32;
/// 16-bit floats are computed and summed in float32, and rounded once.
#pragma once

#include <cstdint>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// What a loss does with its elements.
enum class Reduction { none, mean, sum };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// abs(d).
Tensor l1_loss(In input, In target, LossOptions options = {});
/// d².
Tensor mse_loss(In input, In target, LossOptions options = {});
/// The cross-entropy of sigmoid(logits) with a target probability, without overflow.
Tensor binary_cross_entropy_with_logits(In logits, In target, LossOptions options = {});

struct HuberOptions {
  double delta = 1;  ///< Positive.
  Reduction reduction = Reduction::mean;
};

/// d² / 2 where abs(d) <= delta, else delta * (abs(d) - delta / 2).
Tensor huber_loss(In input, In target, HuberOptions options = {});

struct SmoothL1Options {
  double beta = 1;  ///< Not negative; 0 gives `l1_loss`.
  Reduction reduction = Reduction::mean;
};

/// d² / (2 beta) where abs(d) < beta, else abs(d) - beta / 2.
Tensor smooth_l1_loss(In input, In target, SmoothL1Options options = {});

struct CrossEntropyOptions {
  int64_t ignore_index = -100;  ///< A row of this class gives 0, and a mean does not count it.
  double label_smoothing = 0;   ///< The share of the target that is spread over all classes.
  Reduction reduction = Reduction::mean;
};

/// Minus the log_softmax of each row's class. Classes lie along the last dim of `logits`, and
/// `classes` is an integer tensor with its other dims. One outside [0, C) that is not ignored
/// throws IndexError when a result is read.
Tensor cross_entropy(In logits, In classes, CrossEntropyOptions options = {});

}  // namespace lazyfuse
