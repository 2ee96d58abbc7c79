// A layer's weights, as floats or in fewer bits. Unpacking is plain ops, which fuse into the
// product.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <stdexcept>
#include <string>
#include <tuple>

enum class Storage { float32, bfloat16, int8, int4 };

class Matrix {
  using Tensor = lazyfuse::Tensor;

 public:
  // Of shape [outputs, inputs].
  Matrix(const Tensor& given, Storage storage) {
    using namespace lazyfuse;
    const Tensor weights = given.to(float32);
    if (storage == Storage::int8) {
      scales_ = clamp_min(amax(abs(weights), 1), kTiny) / 127;
      values_ = round(weights / unsqueeze(scales_, 1)).to(int8);
    } else if (storage == Storage::int4) {
      pack_nibbles(weights);
    } else {
      values_ = given.to(storage == Storage::float32 ? float32 : bfloat16);
    }
    eval(values_, scales_);
  }

  auto tensors() { return std::tie(values_, scales_); }

  // Applies it to each row of `x`.
  Tensor operator()(const Tensor& x) const {
    using namespace lazyfuse;
    if (!scales_.defined()) return linear(x, values_);
    if (values_.dtype() == int8) return linear(x, values_) * scales_;
    const std::vector<Tensor> halves = split(x, x.shape()[-1] / 2, -1);
    return linear(halves[0], unpacked(values_ & 15, scales_(0))) +
           linear(halves[1], unpacked(values_ >> 4, scales_(1)));
  }

  // As a table of embeddings. It must not be in four bits.
  Tensor rows(const Tensor& numbers) const {
    return scales_.defined() ? values_(numbers) * unsqueeze(scales_(numbers), 1) : values_(numbers);
  }

 private:
  static constexpr int64_t kGroup = 32;  // So many neighbours share a scale.
  static constexpr double kTiny = 1e-30;

  // A byte holds a weight from each half of a row. A group's largest weight becomes -8.
  void pack_nibbles(const Tensor& weights) {
    using namespace lazyfuse;
    const Shape& shape = weights.shape();
    if (shape[1] % (2 * kGroup) != 0) {
      throw std::runtime_error("int4 needs widths that are multiples of 64, not " +
                               std::to_string(shape[1]));
    }
    const Tensor groups = transpose(reshape(weights, {shape[0], 2, -1, kGroup}), 0, 1);
    const Tensor largest = gather(groups, 3, argmax(abs(groups), 3, {.keepdim = true}));
    scales_ = where(largest == 0, kTiny, largest / -8);
    const Tensor codes = clamp(round(groups / scales_) + 8, 0, 15).to(uint8);
    values_ = codes(0) | (codes(1) << 4);
  }

  static Tensor unpacked(const Tensor& codes, const Tensor& scales) {
    return flatten((codes.to(lazyfuse::float32) - 8) * scales, 1);
  }

  Tensor values_;
  Tensor scales_;
};
