// Kernels that users write, as they would write them.
#include <cmath>

#include "bench/rows.h"

namespace lazyfuse::bench {
namespace {

Tensors rope_vjp(const Tensors& in) {
  const auto rope = [&cosines = in[2], &sines = in[3]](const Tensor& x) {
    const Tensor a = x(ellipsis, Slice{0, 64});
    const Tensor b = x(ellipsis, Slice{64});
    return cat({a * cosines - b * sines, a * sines + b * cosines}, -1);
  };
  return leaves(vjp(rope, in[1], in[0]));
}

Tensor swiglu(const Tensors& x) {
  return silu(x[0](Slice{}, Slice{0, 5632})) * x[0](Slice{}, Slice{5632});
}

Tensor group_norm_silu(const Tensors& x) {
  const Shape& shape = x[0].shape();
  const Tensor groups = normalised(reshape(x[0].to(float32), {shape[0], 32, -1}), 2);
  return silu(scaled_channels(reshape(groups, shape), x[1], x[2])).to(bfloat16);
}

Tensor distillation(const Tensor& student, const Tensor& teacher) {
  const Tensor a = log_softmax(student.to(float32) / 2);
  const Tensor b = log_softmax(teacher.to(float32) / 2);
  return sum(exp(b) * (b - a));
}

Tensors stencil(const Tensors& in) {
  const Tensor p = pad(in[0], {1, 1, 1, 1, 1, 1});
  const Slice low{0, -2};
  const Slice mid{1, -1};
  const Slice high{2};
  const Tensor neighbours = p(low, mid, mid) + p(high, mid, mid) + p(mid, low, mid) +
                            p(mid, high, mid) + p(mid, mid, low) + p(mid, mid, high);
  return {in[0] + 0.1 * (neighbours - 6 * in[0])};
}

// By 11 taps of a Gaussian, along the rows and then along the columns.
Tensor blur(Tensor x) {
  for (const int dim : {2, 1}) {
    Tensor total;
    for (int tap = 0; tap < 11; ++tap) {
      const Slice shifted{tap, x.shape()[dim] - 10 + tap};
      const double weight = std::exp(-(tap - 5) * (tap - 5) / 4.5) / 3.759;
      const Tensor term = (dim == 2 ? x(ellipsis, shifted) : x(Slice{}, shifted)) * weight;
      total = tap == 0 ? term : total + term;
    }
    x = total;
  }
  return x;
}

Tensor ssim(const Tensor& x, const Tensor& y) {
  const Tensor mx = blur(x);
  const Tensor my = blur(y);
  const Tensor vx = blur(x * x) - mx * mx;
  const Tensor vy = blur(y * y) - my * my;
  const Tensor covariance = blur(x * y) - mx * my;
  return mean((2 * mx * my + 1e-4) * (2 * covariance + 9e-4) /
              ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4)));
}

Tensors nbody(const Tensors& in) {
  const Tensor d = in[1](newaxis) - in[0](Slice{}, newaxis);
  const Tensor r = rsqrt(sum(d * d, 2, {.keepdim = true}) + 0.01);
  return {sum(d * (r * r * r), 1)};
}

Tensor option_prices(const Tensors& x) {
  const auto cdf = [](const Tensor& z) { return 0.5 * (1 + erf(z * 0.70710678)); };
  const Tensor& spot = x[0];
  const Tensor& volatility = x[1];
  const Tensor& time = x[2];
  const Tensor spread = volatility * sqrt(time);
  const Tensor d = (log(spot) + (0.03 + 0.5 * volatility * volatility) * time) / spread;
  return sum(spot * cdf(d) - exp(-0.03 * time) * cdf(d - spread));
}

Tensors embedding_vjp(const Tensors& in) {
  return leaves(vjp([&](const Tensor& table) { return embedding(in[2], table); }, in[1], in[0]));
}

Tensors message_passing(const Tensors& in) {
  return {index_add(zeros_like(in[0]), 0, in[2], index_select(in[0], 0, in[1]) * in[3])};
}

Tensors sorted(const Tensors& in) {
  const auto [values, indices] = sort(in[0]);
  return {values, indices};
}

Tensors nucleus(const Tensors& in) {
  const auto [values, indices] = sort(-softmax(in[0]));
  return {where(cumsum(-values, 1) < 0.9, -values, 0), indices};
}

}  // namespace

std::vector<Workload> everyday(int64_t shrink) {
  std::vector<Workload> rows;
  const auto with_channel_parameters = [](const Shape& shape) {
    return
        [=] { return Tensors{halves(shape), halves(shape), randn({shape[1]}), randn({shape[1]})}; };
  };
  const int64_t s = shrink;

  add(rows, "rope_vjp", rope_vjp, kOfHalves, [=] {
    const Shape shape{16 / s, 2048, 16, 128};
    return Tensors{halves(shape), halves(shape), halves({2048, 1, 64}), halves({2048, 1, 64})};
  });
  add(rows, "swiglu_vjp", value_and_vjp(swiglu), kOfHalves,
      [=] { return Tensors{halves({8192 / s, 5632}), halves({8192 / s, 11264})}; });
  add(rows, "bias_gelu_vjp", value_and_vjp([](const Tensors& x) { return gelu(x[0] + x[1]); }),
      kOfHalves, [=] {
        return Tensors{halves({16384 / s, 3072}), halves({16384 / s, 3072}), halves({3072})};
      });
  add(rows, "batch_norm_vjp",
      value_and_vjp([](const Tensors& x) { return relu(batch_normalised(x[0], x[1], x[2])); }),
      kOfHalves, with_channel_parameters({128 / s, 128, 56, 56}));
  add(rows, "group_norm_vjp", value_and_vjp(group_norm_silu), kOfHalves,
      with_channel_parameters({32 / s, 320, 64, 64}));
  add(rows, "max_pool_vjp", value_and_vjp([](const Tensors& x) {
        return max_pool2d(x[0], {3}, {.stride = {2}, .padding = {1}});
      }),
      kOfHalves,
      [=] { return Tensors{halves({64 / s, 64, 56, 56}), halves({64 / s, 64, 112, 112})}; });
  add(rows, "distil_loss", loss_and_gradient(distillation), kOfHalves,
      [=] { return Tensors{halves({4096 / s, 32000}), halves({4096 / s, 32000})}; });
  add(rows, "stencil3d", stencil, kOfFloats, [=] { return Tensors{randn({256 / s, 512, 512})}; });
  add(rows, "ssim_grad", loss_and_gradient(ssim), kOfFloats,
      [=] { return Tensors{randn({16 / s, 1080, 1920}), randn({16 / s, 1080, 1920})}; });
  add(rows, "nbody", nbody, kOfFloats,
      [=] { return Tensors{randn({16384 / s, 3}), randn({16384, 3})}; });
  add(
      rows, "black_scholes",
      [](const Tensors& in) { return leaves(value_and_grad(option_prices)(in)); }, kOfFloats,
      [=] {
        const Shape shape{(1 << 25) / s};
        return Tensors{rand(shape) + 0.5, rand(shape) + 0.5, rand(shape) + 0.5};
      });
  add(rows, "embedding_vjp", embedding_vjp, kOfFloats, [=] {
    return Tensors{randn({65536 / s, 768}), randn({50257, 768}), indices(50257, {65536 / s})};
  });
  add(rows, "message_passing", message_passing, kOfFloats, [nodes = 131072 / s] {
    const int64_t edges = 16 * nodes;
    return Tensors{randn({nodes, 64}), indices(nodes, {edges}), indices(nodes, {edges}),
                   randn({edges, 1})};
  });
  add(
      rows, "deposit", [](const Tensors& in) { return Tensors{index_add(in[0], 0, in[1], in[2])}; },
      kOfFloats,
      [bins = (1 << 20) / s] {
        return Tensors{randn({bins}), indices(bins, {16 * bins}), randn({16 * bins})};
      });
  add(rows, "sort_long", sorted, {}, [=] { return Tensors{randn({(1 << 24) / s})}; });
  // Neighbouring shares may swap, and the last of the nucleus may fall on either side of 0.9.
  add(rows, "nucleus", nucleus, {.tolerance = 2e-3, .ties = 0.01},
      [=] { return Tensors{randn({64 / s, 128256})}; });
  return rows;
}

}  // namespace lazyfuse::bench
