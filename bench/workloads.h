// The jobs that are timed. peer_rows/ has the same ones for PyTorch and JAX.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lazyfuse/lazyfuse.h"

namespace lazyfuse::bench {

using Tensors = std::vector<Tensor>;

// Records one call on the inputs and returns its results. It may carry state to its next call.
using Job = std::function<Tensors(const Tensors& inputs)>;

// How a job's results are compared with those of the same job without fusion.
struct Check {
  // Unless it is 0, the norm of the errors may be this share of the results' norm. It is for chains
  // in which one rounding that falls the other way changes an element by much.
  double tolerance = 0;
  double ties = 0;     // The share of the integers that may differ, since they hang on a rounding.
  bool on_cpu = true;  // Or else on the same device, for a job that would take the CPU too long.
  Job job{};           // If given, the same work with more of it among the results.
};

struct Workload {
  std::string name;
  int64_t fewest_bytes;  // That any implementation must move. 0 for its inputs and results.
  std::function<Tensors()> make_inputs;
  Job job;
  int64_t flops = 0;           // Given where arithmetic bounds the job, and not memory.
  bool returns_state = false;  // Its results must be let go, or its next call copies them.
  Check check{};
  bool is_read_back = false;  // Each call ends by reading its one result.
};

// The sets. `shrink` divides each leading dim, and makes the models smaller.
std::vector<Workload> tuned(int64_t shrink);     // The kernels that lazyfuse was tuned on.
std::vector<Workload> everyday(int64_t shrink);  // Other kernels that users write.
std::vector<Workload> layers(int64_t shrink);    // Resampling, transposed convolution and norms.
std::vector<Workload> models(int64_t shrink);    // Layers, training steps and loops.

// Kernels from eight fields, in two like halves. Nothing is tuned on the second.
std::vector<Workload> fields(int64_t shrink);
std::vector<Workload> held_out(int64_t shrink);

// Some rows of `tuned` and `models`, with `compile` or `scan`.
std::vector<Workload> replays(int64_t shrink);

// Rows of `models` and `replays`.
Workload wave_grad(int64_t side);
Workload wave_scan(int64_t side);
Workload greeks_scan();

// A large matrix product in each dtype.
std::vector<Workload> products(int64_t shrink);

// Awkward sizes, offsets and dtypes, none of which should fall far below the speed of a copy.
std::vector<Workload> sweep(int64_t shrink);

// Throws if the results are wrong. Gives the largest error of a check that has a tolerance.
double check(const Workload& workload, const Tensors& inputs);

// f(x, other) and its gradient for x.
template <class F>
Job loss_and_gradient(F f) {
  return [f](const Tensors& in) {
    auto [loss, dx] = value_and_grad(f)(in[0], in[1]);
    return Tensors{std::move(loss), std::move(dx)};
  };
}

// The first input is the cotangent; f takes the others, and each gets its gradient.
template <class F>
Job value_and_vjp(F f) {
  return
      [f](const Tensors& in) { return leaves(vjp(f, Tensors(in.begin() + 1, in.end()), in[0])); };
}

inline Tensor halves(const Shape& shape) { return randn(shape, {.dtype = bfloat16}); }

inline Tensor indices(int64_t high, const Shape& shape) {
  return randint(0, high, shape, {.dtype = int32});
}

// Of each slice along `dims`, with its own mean and variance.
inline Tensor normalised(const Tensor& x, const Dims& dims) {
  const Tensor variance = var(x, dims, {.correction = 0, .keepdim = true});
  return (x - mean(x, dims, {.keepdim = true})) * rsqrt(variance + 1e-5);
}

// Of images, by a weight and a bias for each channel.
inline Tensor scaled_channels(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return x * reshape(weight, {-1, 1, 1}) + reshape(bias, {-1, 1, 1});
}

inline Tensor batch_normalised(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return scaled_channels(normalised(x.to(float32), {0, 2, 3}), weight, bias).to(x.dtype());
}

}  // namespace lazyfuse::bench
