// A ResNet with the names that timm and torchvision give its weights. Those also tell its depth.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <string>
#include <utility>

#include "common/weights.h"

class ResNet {
  using Tensor = lazyfuse::Tensor;

 public:
  explicit ResNet(Weights weights) : weights_(std::move(weights)) {}

  // Of images of shape [batch, 3, height, width].
  Tensor features(const Tensor& images) const {
    Tensor x =
        max_pool2d(relu(filtered(images, "conv1", "bn1", 2)), {3}, {.stride = 2, .padding = 1});
    for (int layer = 1; layer <= 4; ++layer) {
      const auto name = [&](int number) {
        return "layer" + std::to_string(layer) + '.' + std::to_string(number) + '.';
      };
      x = block(x, name(0), layer == 1 ? 1 : 2);
      for (int number = 1; has(name(number) + "conv1"); ++number) x = block(x, name(number), 1);
    }
    return x;
  }

  Tensor logits(const Tensor& features) const {
    return linear(mean(features, {2, 3}), weight("fc.weight"), {.bias = weight("fc.bias")});
  }

 private:
  bool has(const std::string& layer) const { return weights_.contains(layer + ".weight"); }
  const Tensor& weight(const std::string& name) const { return weight_of(weights_, name); }

  // A convolution and its batch norm.
  Tensor filtered(const Tensor& x, const std::string& conv, const std::string& norm,
                  int stride) const {
    const Tensor& filters = weight(conv + ".weight");
    return batch_norm(conv2d(x, filters, {.stride = stride, .padding = filters.shape()[-1] / 2}),
                      weight(norm + ".running_mean"), weight(norm + ".running_var"),
                      {.weight = weight(norm + ".weight"), .bias = weight(norm + ".bias")});
  }

  // A block has two convolutions or three, and the one before the last has the stride.
  Tensor block(const Tensor& x, const std::string& name, int stride) const {
    const int count = has(name + "conv3") ? 3 : 2;
    Tensor y = x;
    for (int number = 1; number <= count; ++number) {
      const auto layer = [&](const char* kind) { return name + kind + std::to_string(number); };
      y = filtered(number == 1 ? y : relu(y), layer("conv"), layer("bn"),
                   number == count - 1 ? stride : 1);
    }
    const std::string around = name + "downsample.";
    return relu(y + (has(around + "0") ? filtered(x, around + "0", around + "1", stride) : x));
  }

  Weights weights_;
};
