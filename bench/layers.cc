// The library's own layers of vision models, each with its gradients.
#include "bench/rows.h"

namespace lazyfuse::bench {
namespace {

Tensor doubled(const Tensor& x) { return interpolate(x, {2 * x.shape()[2]}); }

Tensor upsampled(const Tensor& x) {
  return interpolate(x, {2 * x.shape()[2]}, {.mode = Interpolation::linear});
}

Tensor shrunk(const Tensor& x) {
  return interpolate(x, {224, 398}, {.mode = Interpolation::cubic, .antialias = true});
}

Tensor sampled(const Tensor& grid, const Tensor& x) { return grid_sample(x, grid); }

// Each point lies a few pixels from its own, as in a registration or an optical flow.
Tensor near_grid(int64_t batch, int64_t side) {
  const Tensor across = expand(linspace(-1, 1, side), {side, side});
  return stack({across, transpose(across)}, -1) + randn({batch, side, side, 2}) * 4 / side;
}

Tensor deconvolved(const Tensor& x, const Tensor& weight) {
  return conv_transpose2d(x, weight, {.stride = 2, .padding = weight.shape()[2] / 2 - 1});
}

Tensor depthwise(const Tensor& x, const Tensor& weight) {
  return conv2d(x, weight, {.padding = weight.shape()[2] / 2, .groups = x.shape()[1]});
}

Tensor grouped(const Tensor& x, const Tensor& weight) {
  return conv2d(x, weight, {.padding = 1, .groups = 32});
}

Tensor by_groups(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return group_norm(x, 32, {.weight = weight, .bias = bias});
}

Tensor by_batch(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return batch_norm_training(x, {.weight = weight, .bias = bias}).values;
}

Tensors with_channel_parameters(const Shape& shape) {
  return {randn(shape), randn(shape), randn({shape[1]}), randn({shape[1]})};
}

}  // namespace

std::vector<Workload> layers(int64_t shrink) {
  const int64_t n = 16 / shrink;
  std::vector<Workload> rows;
  add(rows, "nearest_vjp", with_vjp(doubled, 1), kOfHalves,
      [=] { return Tensors{halves({2 * n, 256, 128, 128}), halves({2 * n, 256, 64, 64})}; });
  add(rows, "bilinear_vjp", with_vjp(upsampled, 1), kOfFloats,
      [=] { return Tensors{randn({n, 64, 256, 256}), randn({n, 64, 128, 128})}; });
  add(rows, "antialias_vjp", with_vjp(shrunk, 1), kOfFloats,
      [=] { return Tensors{randn({n, 3, 224, 398}), randn({n, 3, 720, 1280})}; });
  add(rows, "warp_vjp", with_vjp(sampled, 1), kOfFloats, [=] {
    return Tensors{randn({2 * n, 3, 512, 512}), near_grid(2 * n, 512), randn({2 * n, 3, 512, 512})};
  });
  add(rows, "grid_sample_vjp", with_vjp(sampled, 2), kOfFloats, [=] {
    return Tensors{randn({n, 32, 128, 128}), near_grid(n, 128), randn({n, 32, 128, 128})};
  });
  add(rows, "upconv2x2_vjp", with_vjp(deconvolved, 2), kOfHalves, [=] {
    return Tensors{halves({n, 128, 128, 128}), halves({n, 256, 64, 64}), halves({256, 128, 2, 2})};
  });
  add(rows, "deconv4x4_vjp", with_vjp(deconvolved, 2), kOfHalves, [=] {
    return Tensors{halves({8 * n, 128, 32, 32}), halves({8 * n, 256, 16, 16}),
                   halves({256, 128, 4, 4})};
  });
  add(rows, "depthwise3x3_vjp", with_vjp(depthwise, 2), kOfHalves, [=] {
    return Tensors{halves({4 * n, 144, 56, 56}), halves({4 * n, 144, 56, 56}),
                   halves({144, 1, 3, 3})};
  });
  add(rows, "depthwise7x7_vjp", with_vjp(depthwise, 2), kOfHalves, [=] {
    return Tensors{halves({4 * n, 192, 28, 28}), halves({4 * n, 192, 28, 28}),
                   halves({192, 1, 7, 7})};
  });
  add(rows, "grouped3x3_vjp", with_vjp(grouped, 2), kOfHalves, [=] {
    return Tensors{halves({4 * n, 256, 28, 28}), halves({4 * n, 256, 28, 28}),
                   halves({256, 8, 3, 3})};
  });
  add(rows, "group_norm_op_vjp", with_vjp(by_groups, 3), kOfFloats,
      [=] { return with_channel_parameters({n, 128, 128, 128}); });
  add(rows, "batch_norm_op_vjp", with_vjp(by_batch, 3), kOfFloats,
      [=] { return with_channel_parameters({4 * n, 512, 28, 28}); });
  return rows;
}

}  // namespace lazyfuse::bench
