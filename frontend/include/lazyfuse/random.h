/// Random numbers. A draw takes its place in the generator's stream when it is recorded, so its
/// bits are the same on every device, whenever and however often it is computed.
#pragma once

#include <cstdint>
#include <optional>

#include "lazyfuse/birth.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// A stream of Philox4x32-10. Threads may draw from one generator at once.
struct Generator {
  explicit Generator(uint64_t seed) : seed_(seed) {}

  /// The seed and the offset, as two uint64 on the CPU.
  Tensor state() const;
  /// Continues from where `state()` was taken.
  void load_state(const Tensor& state);

 private:
  friend detail::Access;

  uint64_t seed_;
  uint64_t offset_ = 0;
  detail::Birth birth_;
};

/// The generator of each draw that names none. Its `state()` belongs in a checkpoint.
Generator& default_generator();
/// Restarts the default generator, whose seed is 0 until then.
void manual_seed(uint64_t seed);

struct RandomOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  Generator* generator = nullptr;  ///< The default generator unless given.
};

/// Uniform in [0, 1); float32 unless told otherwise.
Tensor rand(Shape shape, RandomOptions options = {});
/// Normal with mean 0 and variance 1; float32 unless told otherwise.
Tensor randn(Shape shape, RandomOptions options = {});
/// Uniform integers in [low, high); int64 unless told otherwise. One that a float dtype cannot hold
/// becomes the next one below it that it can, or else the lowest in the range.
Tensor randint(Scalar low, Scalar high, Shape shape, RandomOptions options = {});
/// 0 to n - 1 in a random order; int64 unless told otherwise.
Tensor randperm(int64_t n, RandomOptions options = {});
/// 1 with each element's probability, else 0; of the same dtype and device unless told otherwise.
Tensor bernoulli(In probability, RandomOptions options = {});

struct MultinomialOptions {
  bool replacement = false;
  Generator* generator = nullptr;
};

/// Draws `count` positions along the last dim, as int64, in proportion to the weights. A row with a
/// negative, infinite or NaN weight, or too few above 0, throws IndexError when a result is read.
Tensor multinomial(In weights, int64_t count, MultinomialOptions options = {});

struct DropoutOptions {
  Generator* generator = nullptr;
};

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
Tensor dropout(In x, double p = 0.5, DropoutOptions options = {});

}  // namespace lazyfuse
