// Kernels from eight fields, as their users would write them. held_out.cc has as many others.
#include <numbers>

#include "bench/rows.h"

namespace lazyfuse::bench {
namespace {

// ---- Image pipelines

Tensor harris_corners(const Tensor& images) {
  const Tensor rgb = images.to(float32) / 255;
  const Tensor grey =
      0.299 * rgb(ellipsis, 0) + 0.587 * rgb(ellipsis, 1) + 0.114 * rgb(ellipsis, 2);
  const auto at = [&](int i, int j) { return tap(grey, i, j, 3); };
  const Tensor dx = at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0);
  const Tensor dy = at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2);
  const auto box = [](const Tensor& x) { return avg_pool2d(x, {3}, {.stride = {1}}); };
  const Tensor xx = box(dx * dx);
  const Tensor yy = box(dy * dy);
  const Tensor xy = box(dx * dy);
  return xx * yy - xy * xy - 0.04 * square(xx + yy);
}

Tensor median_filter(const Tensor& images) {
  const Tensor padded = pad(images, {1, 1, 1, 1}, PadMode::replicate);
  const Tensor windows = unfold(unfold(padded, 1, 3, 1), 2, 3, 1);
  return sort(flatten(windows, 3)).values(ellipsis, 4);
}

// How far `source`, sampled bilinearly along an optical flow, is from `target`.
Tensor warp_loss(const Tensor& flow, const Tensor& source, const Tensor& target) {
  const int64_t height = source.shape()[1];
  const int64_t width = source.shape()[2];
  const Tensor x = clamp(arange(width) + flow(ellipsis, 0), 0, width - 1);
  const Tensor y = clamp(arange(height)(Slice{}, newaxis) + flow(ellipsis, 1), 0, height - 1);
  const Tensor left = clamp_max(x.to(int32), width - 2);
  const Tensor top = clamp_max(y.to(int32), height - 2);
  const Tensor frame = reshape(arange(source.shape()[0], {.dtype = int32}), {-1, 1, 1});
  const Tensor corner = (frame * height + top) * width + left;
  const Tensor pixels = reshape(source, {-1, 3});
  const Tensor across = unsqueeze(x - left, -1);
  const Tensor down = unsqueeze(y - top, -1);
  const auto row = [&](const Tensor& at) {
    return pixels(at) * (1 - across) + pixels(at + 1) * across;
  };
  const Tensor warped = row(corner) * (1 - down) + row(corner + width) * down;
  return mean(sqrt(square(warped - target) + 1e-2));
}

// ---- Partial differential equations

// One collision and one streaming on the D2Q9 lattice.
Tensor lattice_boltzmann(const Tensor& f, const Tensor& directions, const Tensor& weights) {
  const Tensor density = sum(f, -1, {.keepdim = true});
  const Tensor velocity = matmul(f, directions) / density;
  const Tensor along = matmul(velocity, transpose(directions));
  const Tensor equilibrium =
      density * weights * (1 + 3 * along + 4.5 * along * along - 1.5 * dot(velocity, velocity));
  const Tensor collided = f + 1.2 * (equilibrium - f);
  Tensors streamed;
  streamed.reserve(9);
  for (int i = 0; i < 9; ++i)
    streamed.push_back(roll(roll(collided(ellipsis, i), i / 3 - 1, 0), i % 3 - 1, 1));
  return stack(streamed, -1);
}

Tensors lattice(int64_t height, int64_t width) {
  const Tensor directions = stack({arange(9) / 3 - 1, arange(9) % 3 - 1}, 1).to(float32);
  const Tensor weights = tensor({1, 4, 1, 4, 16, 4, 1, 4, 1}).to(float32) / 36;
  return {weights * (1 + 0.1 * rand({height, width, 9})), directions, weights};
}

// Two steps of Maxwell's equations on a staggered grid, inside a conducting box.
Tensors maxwell(Tensor ez, Tensor hx, Tensor hy, const Tensor& permittivity) {
  const Slice all{};
  const Slice low{0, -1};
  const Slice high{1};
  const Slice inner{1, -1};
  for (int step = 0; step < 2; ++step) {
    hx -= 0.5 * (ez(all, high) - ez(all, low));
    hy += 0.5 * (ez(high) - ez(low));
    const Tensor curl = hy(high, inner) - hy(low, inner) - hx(inner, high) + hx(inner, low);
    const Tensor updated = ez(inner, inner) + 0.5 * curl / permittivity(inner, inner);
    ez = slice_assign(ez, {inner, inner}, updated);
  }
  return {ez, hx, hy};
}

// ---- Particles

// With a soft core and a cutoff, in a periodic box whose side is 6.
Tensor lennard_jones(const Tensor& positions, const Tensor& neighbours) {
  const Tensor apart = positions(neighbours) - positions(Slice{}, newaxis);
  const Tensor nearest = apart - 6 * round(apart / 6);
  const Tensor r2 = sum(square(nearest), -1) + 0.5;
  const Tensor attraction = 1 / (r2 * r2 * r2);
  return sum(where(r2 < 6.25, 4 * attraction * (attraction - 1), 0));
}

// Moves relativistic charges through electric and magnetic fields.
Tensors boris_push(const Tensor& position, const Tensor& momentum, const Tensor& electric,
                   const Tensor& magnetic) {
  const Tensor before = momentum + 0.05 * electric;
  const Tensor t = 0.05 * magnetic * rsqrt(1 + dot(before, before));
  const Tensor turned = before + cross(before + cross(before, t), 2 * t / (1 + dot(t, t)));
  const Tensor after = turned + 0.05 * electric;
  return {position + 0.1 * after * rsqrt(1 + dot(after, after)), after};
}

ValuesIndices nearest_points(const Tensor& clouds) {
  const Tensor apart = unsqueeze(clouds, 2) - unsqueeze(clouds, 1);
  return topk(sum(square(apart), -1), 16, {.largest = false});
}

// ---- Graphics

// The colour of each ray through a radiance field, against white.
Tensor volume_render(const Tensor& density, const Tensor& colours, const Tensor& depths) {
  const Tensor steps = depths(Slice{}, Slice{1}) - depths(Slice{}, Slice{0, -1});
  const Tensor opacity = 1 - exp(-relu(density) * steps);
  const Tensor through = cumprod(1 - opacity(Slice{}, Slice{0, -1}), 1);
  const Tensor weights = opacity * cat({ones({density.shape()[0], 1}), through}, 1);
  return sum(unsqueeze(weights, -1) * sigmoid(colours), 1) + 1 - sum(weights, 1, {.keepdim = true});
}

Tensor rotation_matrices(const Tensor& quaternions) {
  const Tensors parts = split(unit(quaternions), 1, 1);
  const Tensor& w = parts[0];
  const Tensor& x = parts[1];
  const Tensor& y = parts[2];
  const Tensor& z = parts[3];
  return stack({cat({1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)}, 1),
                cat({2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)}, 1),
                cat({2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)}, 1)},
               1);
}

// The centre and the inverse covariance of each 3-d Gaussian on the screen.
Tensors project_splats(const Tensor& centres, const Tensor& quaternions, const Tensor& log_scales,
                       const Tensor& camera) {
  const Tensor seen = matmul(centres, transpose(camera));
  const Tensor zoom = 1 / (seen(Slice{}, 2) + 2);
  const Tensor u = seen(Slice{}, 0) * zoom;
  const Tensor v = seen(Slice{}, 1) * zoom;
  const Tensor zero = zeros_like(zoom);
  const Tensor jacobians =
      reshape(stack({zoom, zero, -u * zoom, zero, zoom, -v * zoom}, 1), {-1, 2, 3});
  const Tensor axes = rotation_matrices(quaternions) * unsqueeze(exp(log_scales), 1);
  const Tensor projected = matmul(matmul(jacobians, camera), axes);
  const Tensor covariance = matmul(projected, transpose(projected));
  const Tensor a = covariance(Slice{}, 0, 0) + 0.3;
  const Tensor b = covariance(Slice{}, 0, 1);
  const Tensor c = covariance(Slice{}, 1, 1) + 0.3;
  return {stack({u, v}, 1), stack({c, -b, a}, 1) / unsqueeze(a * c - b * b, 1)};
}

// ---- Graph networks

// Each head takes a softmax over the edges that enter a node.
Tensor graph_attention(const Tensor& x, const Tensor& of_source, const Tensor& of_target,
                       const Tensor& sources, const Tensor& targets) {
  const Tensor sent = sum(x * of_source, -1);
  const Tensor received = sum(x * of_target, -1);
  const Tensor scores = leaky_relu(sent(sources) + received(targets), 0.2);
  const Tensor rows = expand(unsqueeze(targets, 1), scores.shape());
  const Tensor largest = scatter(full_like(sent, -1e30), 0, rows, scores, Combine::max);
  const Tensor weights = exp(scores - largest(targets));
  const Tensor shares = weights / index_add(zeros_like(sent), 0, targets, weights)(targets);
  return elu(index_add(zeros_like(x), 0, targets, x(sources) * unsqueeze(shares, -1)));
}

// Each node's features beside the mean and the maximum of those of its sampled neighbours.
Tensor sage_aggregate(const Tensor& features, const Tensor& nodes, const Tensor& neighbours) {
  const Tensor around = features(neighbours).to(float32);
  return unit(cat({features(nodes).to(float32), mean(around, 1), amax(around, 1)}, 1)).to(bfloat16);
}

// TransE: a relation should carry a head nearer to its tail than to another entity.
Tensor link_loss(const Tensor& entities, const Tensor& relations, const Tensor& heads,
                 const Tensor& kinds, const Tensor& tails, const Tensor& others) {
  const Tensor moved = entities(heads) + relations(kinds);
  return mean(softplus(1 + length(moved - entities(tails)) - length(moved - entities(others))));
}

// ---- Finance

// Calls on a year's average price, by Monte Carlo. The noise is [options, paths, days].
Tensor asian_options(const Tensor& spot, const Tensor& volatility, const Tensor& noise) {
  const Tensor daily = reshape(volatility, {-1, 1, 1}) / 15.875;
  const Tensor log_returns = 0.03 / 252 - 0.5 * daily * daily + daily * noise;
  const Tensor prices = reshape(spot, {-1, 1, 1}) * exp(cumsum(log_returns, 2));
  return 0.97 * sum(mean(relu(mean(prices, 2) - 1), 1));
}

// The bands, and where each price lies between them.
Tensors bollinger_bands(const Tensor& prices) {
  const Tensor windows = unfold(prices, 1, 20, 1);
  const Tensor middle = mean(windows, -1);
  const Tensor spread = 2 * stddev(windows, -1);
  const Tensor lower = middle - spread;
  return {lower, middle + spread, (prices(Slice{}, Slice{19}) - lower) / (2 * spread)};
}

// ---- Signal processing

// Mixes a carrier down, filters it, keeps every fourth sample, and gives the magnitude.
Tensor downconvert(const Tensor& signals, const Tensor& phase, const Tensor& taps) {
  const auto decimated = [&](const Tensor& x) {
    const Tensor rows = x(Slice{}, newaxis, newaxis);
    return flatten(conv2d(rows, reshape(taps, {1, 1, 1, -1}), {.stride = {1, 4}}), 1);
  };
  return sqrt(square(decimated(signals * cos(phase))) + square(decimated(signals * sin(phase))));
}

// The squared magnitudes of a real FFT along the last of three dims. Each pass joins pairs of
// transforms, which run along dim 2, into ones of twice the length.
Tensor power_spectrum(const Tensor& frames) {
  const int64_t size = frames.shape()[2];
  Tensor real = unsqueeze(frames, 2);
  Tensor imaginary = zeros_like(real);
  for (int64_t done = 1; done < size; done *= 2) {
    const Tensor angle = unsqueeze(arange(done), 1) * (-std::numbers::pi / done);
    const Tensors re = split(real, size / done / 2, 3);
    const Tensors im = split(imaginary, size / done / 2, 3);
    const Tensor turned_re = re[1] * cos(angle) - im[1] * sin(angle);
    const Tensor turned_im = re[1] * sin(angle) + im[1] * cos(angle);
    real = cat({re[0] + turned_re, re[0] - turned_re}, 2);
    imaginary = cat({im[0] + turned_im, im[0] - turned_im}, 2);
  }
  return (square(real) + square(imaginary))(ellipsis, Slice{0, size / 2 + 1}, 0);
}

Tensor spectrogram(const Tensor& signals, const Tensor& window) {
  return log1p(power_spectrum(unfold(signals, 1, 256, 128) * window));
}

// ---- Quantised inference

// A byte holds two weights, and each 128 weights have a scale and a zero point.
Tensor int4_unpack(const Tensor& packed, const Tensor& scales, const Tensor& zero_points) {
  const Tensor codes = reshape(stack({packed & 15, packed >> 4}, -1), {packed.shape()[0], -1, 128});
  const Tensor centred = codes.to(bfloat16) - unsqueeze(zero_points, -1).to(bfloat16);
  return flatten(centred * unsqueeze(scales, -1), 1);
}

// The residual stream, and its norm as int8 with a scale for each token.
Tensors norm_quantise(const Tensor& x, const Tensor& residual, const Tensor& weight) {
  const Tensor stream = x + residual;
  const Tensor normed = rms_norm(stream.to(float32), {.weight = weight});
  const Tensor scales = amax(abs(normed), -1, {.keepdim = true}) / 127;
  return {stream, round(normed / scales).to(int8), scales};
}

// A 3x3 filter for each channel, with the channels last, and then a new scale and a ReLU.
Tensor int8_depthwise(const Tensor& x, const Tensor& weights, const Tensor& bias,
                      const Tensor& scales) {
  const Tensor padded = pad(x, {0, 0, 1, 1, 1, 1}).to(int32);
  Tensor total = bias;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) total += tap(padded, i, j, 3) * weights(i, j).to(int32);
  }
  return clamp(round(total * scales), 0, 127).to(int8);
}

}  // namespace

std::vector<Workload> fields(int64_t shrink) {
  std::vector<Workload> rows;
  const int64_t s = shrink;

  add(rows, "harris_corners", plain(harris_corners), kOfFloats,
      [=] { return Tensors{bytes({16 / s, 1080, 1920, 3})}; });
  add(rows, "median_filter", plain(median_filter), {},
      [=] { return Tensors{bytes({16 / s, 720, 1280})}; });
  add(rows, "flow_warp_grad", with_gradients(warp_loss, 1), kOfFloats, [n = 32 / s] {
    return Tensors{3 * randn({n, 436, 1024, 2}), rand({n, 436, 1024, 3}), rand({n, 436, 1024, 3})};
  });

  add(rows, "lattice_boltzmann", plain(lattice_boltzmann), kOfFloats,
      [=] { return lattice(3200 / s, 2000); });
  add(rows, "maxwell", plain(maxwell), kOfDoubles, [n = 4000 / s] {
    return Tensors{doubles({n, 3000}), doubles({n, 2999}), doubles({n - 1, 3000}),
                   1 + abs(doubles({n, 3000}))};
  });

  add(rows, "lennard_jones", with_gradients(lennard_jones, 1), kOfFloats,
      [n = 320000 / s] { return Tensors{6 * rand({n, 3}), nearby(n, 48)}; });
  add(rows, "boris_push", plain(boris_push), kOfFloats, [n = 8000000 / s] {
    return Tensors{rand({n, 3}), randn({n, 3}), randn({n, 3}), randn({n, 3})};
  });
  // Two points at nearly the same distance may swap.
  add(rows, "nearest_points", plain(nearest_points), {.tolerance = 2e-5, .ties = 1e-4},
      [=] { return Tensors{randn({64 / s, 1024, 3})}; });

  add(rows, "volume_render_vjp", with_vjp(volume_render, 2), kOfFloats, [n = 131072 / s] {
    return Tensors{randn({n, 3}), randn({n, 192}), randn({n, 192, 3}),
                   cumsum(0.1 * rand({n, 193}), 1)};
  });
  add(rows, "project_splats", plain(project_splats), kOfFloats, [n = 5000000 / s] {
    return Tensors{rand({n, 3}), randn({n, 4}), rand({n, 3}), rand({3, 3})};
  });

  add(rows, "graph_attention", plain(graph_attention), kOfFloats, [n = 160000 / s] {
    return Tensors{randn({n, 8, 8}), randn({8, 8}), randn({8, 8}), indices(n, {10 * n}),
                   indices(n, {10 * n})};
  });
  add(rows, "sage_aggregate", plain(sage_aggregate), kOfHalves,
      [n = 2400000 / s, batch = 131072 / s] {
        return Tensors{halves({n, 100}), indices(n, {batch}), indices(n, {batch, 15})};
      });
  add(rows, "link_loss_grad", with_gradients(link_loss, 2), kOfFloats,
      [n = 120000 / s, links = 65536 / s] {
        return Tensors{randn({n, 200}),       randn({237, 200}),   indices(n, {links}),
                       indices(237, {links}), indices(n, {links}), indices(n, {links})};
      });

  // A path that ends within a rounding of the strike may count in the gradient or not.
  add(rows, "asian_greeks", with_gradients(asian_options, 2), {.tolerance = 5e-4}, [n = 64 / s] {
    return Tensors{0.9 + 0.2 * rand({n}), 0.1 + 0.3 * rand({n}), randn({n, 4096, 252})};
  });
  add(rows, "bollinger_bands", plain(bollinger_bands), kOfDoubles,
      [=] { return Tensors{exp(cumsum(0.02 * doubles({3200 / s, 2520}), 1))}; });

  add(rows, "downconvert", plain(downconvert), kOfFloats,
      [=] { return Tensors{randn({32 / s, 1000000}), 6.28 * rand({1000000}), randn({63})}; });
  add(rows, "spectrogram", plain(spectrogram), kOfFloats,
      [=] { return Tensors{randn({128 / s, 160000}), rand({256})}; });

  add(rows, "int4_unpack", plain(int4_unpack), {},
      [n = 28672 / s] { return Tensors{bytes({n, 2048}), halves({n, 32}), bytes({n, 32}) >> 4}; });
  // A value that is nearly halfway between two integers may go to either.
  add(rows, "norm_quantise", plain(norm_quantise), {.tolerance = 2e-5, .ties = 1e-4},
      [n = 16384 / s] { return Tensors{halves({n, 5120}), halves({n, 5120}), randn({5120})}; });
  add(rows, "int8_depthwise", plain(int8_depthwise), {}, [=] {
    return Tensors{signed_bytes({256 / s, 56, 56, 144}), signed_bytes({3, 3, 144}),
                   indices(4096, {144}), 0.005 * rand({144})};
  });
  return rows;
}

}  // namespace lazyfuse::bench
