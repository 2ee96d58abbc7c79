/// Activations. They compute 16-bit floats in float32 and round once. NaN gives NaN.
#pragma once

#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// These three keep an integer dtype. Their gradient is 0 at a bound.
Tensor relu(In x);
Tensor relu6(In x);
Tensor hardtanh(In x, double min = -1, double max = 1);

// The others take integers and bools as float32.

/// relu6(x + 3) / 6.
Tensor hardsigmoid(In x);
/// x * hardsigmoid(x).
Tensor hardswish(In x);
/// 0 where abs(x) <= lambda, else x.
Tensor hardshrink(In x, double lambda = 0.5);
/// x moved towards 0 by lambda, but not past it.
Tensor softshrink(In x, double lambda = 0.5);
/// x where it is positive, else slope * x.
Tensor leaky_relu(In x, double slope = 0.01);
/// x where it is positive, else alpha * (exp(x) - 1).
Tensor elu(In x, double alpha = 1);
/// log(1 + exp(beta * x)) / beta, without overflow.
Tensor softplus(In x, double beta = 1);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(In x);
/// x * sigmoid(x).
Tensor silu(In x);
/// log(sigmoid(x)), without overflow.
Tensor log_sigmoid(In x);
/// x * tanh(softplus(x)).
Tensor mish(In x);

struct GeluOptions {
  bool approximate = false;  ///< Use the form with tanh.
};

/// x times the chance that a standard normal number is below x.
Tensor gelu(In x, GeluOptions options = {});

}  // namespace lazyfuse
