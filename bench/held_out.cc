// Kernels from the same fields as those of fields.cc. They were first timed once the tuning on
// those had ended, and docs/performance.md keeps that figure.
#include <numbers>

#include "bench/rows.h"

namespace lazyfuse::bench {
namespace {

// Alternates the elements of two tensors along a dim, which may not be negative.
Tensor interleave(const Tensor& even, const Tensor& odd, int dim) {
  return flatten(stack({even, odd}, dim + 1), dim, dim + 1);
}

// ---- Image pipelines

// From a sensor's 12-bit RGGB mosaic to 8-bit colour.
Tensor demosaic(const Tensor& raw, const Tensor& colour_matrix) {
  const Tensor padded = pad(raw.to(float32) / 4095, {1, 1, 1, 1}, PadMode::reflect);
  const auto at = [&](int i, int j) { return tap(padded, i, j, 3); };
  const Tensor own = at(1, 1);
  const Tensor across = (at(1, 0) + at(1, 2)) / 2;
  const Tensor down = (at(0, 1) + at(2, 1)) / 2;
  const Tensor sides = (across + down) / 2;
  const Tensor corners = (at(0, 0) + at(0, 2) + at(2, 0) + at(2, 2)) / 4;
  const auto site = [](int i, int j, const Tensors& channels) {
    return stack(channels, -1)(Slice{}, Slice{i, {}, 2}, Slice{j, {}, 2});
  };
  const Tensor even =
      interleave(site(0, 0, {own, sides, corners}), site(0, 1, {across, own, down}), 2);
  const Tensor odd =
      interleave(site(1, 0, {down, own, across}), site(1, 1, {corners, sides, own}), 2);
  const Tensor linear = clamp(matmul(interleave(even, odd, 1), colour_matrix), 0, 1);
  return round(255 * pow(linear, 1 / 2.2)).to(uint8);
}

Tensor bilateral_filter(const Tensor& images) {
  const Tensor padded = pad(images, {0, 0, 2, 2, 2, 2}, PadMode::replicate);
  Tensor total = tensor(0.0);
  Tensor weights = tensor(0.0);
  for (int i = 0; i < 5; ++i) {
    for (int j = 0; j < 5; ++j) {
      const Tensor other = tap(padded, i, j, 5);
      const Tensor difference = other - images;
      const double distance = ((i - 2) * (i - 2) + (j - 2) * (j - 2)) / 4.5;
      const Tensor weight = exp(-8 * dot(difference, difference) - distance);
      total += weight * other;
      weights += weight;
    }
  }
  return total / weights;
}

// ---- Partial differential equations

// What is left of Poisson's equation, with zeros around the grid.
Tensor residual(const Tensor& u, const Tensor& source) {
  const Tensor p = pad(u, {1, 1, 1, 1});
  const Slice low{0, -2};
  const Slice mid{1, -1};
  const Slice high{2};
  return source + p(low, mid) + p(high, mid) + p(mid, low) + p(mid, high) - 4 * u;
}

Tensor v_cycle(Tensor u, const Tensor& source, int levels) {
  u += 0.2 * residual(u, source);
  if (levels > 1) {
    const Shape blocks{u.shape()[0] / 2, 2, u.shape()[1] / 2, 2};
    const Tensor coarse = sum(reshape(residual(u, source), blocks), {1, 3});
    const Tensor error = v_cycle(zeros_like(coarse), coarse, levels - 1);
    u += reshape(expand(error(Slice{}, newaxis, Slice{}, newaxis), blocks), u.shape());
  }
  return u + 0.2 * residual(u, source);
}

Tensor multigrid(const Tensor& u, const Tensor& source) { return v_cycle(u, source, 3); }

// Rusanov's flux between two states, each a depth and two momenta. `normal` names a momentum.
Tensor face_flux(const Tensor& left, const Tensor& right, int normal) {
  const auto speed = [&](const Tensor& q) {
    return abs(q(ellipsis, normal) / q(ellipsis, 0)) + sqrt(9.81 * q(ellipsis, 0));
  };
  const auto flux = [&](const Tensor& q) {
    const Tensor velocity = q(ellipsis, normal) / q(ellipsis, 0);
    Tensors parts{q(ellipsis, normal), q(ellipsis, 1) * velocity, q(ellipsis, 2) * velocity};
    parts[normal] += 4.905 * square(q(ellipsis, 0));
    return stack(parts, -1);
  };
  const Tensor fastest = unsqueeze(maximum(speed(left), speed(right)), -1);
  return 0.5 * (flux(left) + flux(right) - fastest * (right - left));
}

Tensor shallow_water(const Tensor& q) {
  const Tensor p = pad(q, {0, 0, 1, 1, 1, 1}, PadMode::replicate);
  const Slice low{0, -1};
  const Slice high{1};
  const Slice inner{1, -1};
  const Tensor down = face_flux(p(low, inner), p(high, inner), 1);
  const Tensor across = face_flux(p(inner, low), p(inner, high), 2);
  return q - 0.05 * (down(high) - down(low) + across(Slice{}, high) - across(Slice{}, low));
}

// How far four steps of the Gray-Scott reaction end from a pattern.
Tensor pattern_loss(Tensor u, Tensor v, const Tensor& pattern) {
  const auto laplacian = [](const Tensor& x) {
    return roll(x, 1, 1) + roll(x, -1, 1) + roll(x, 1, 2) + roll(x, -1, 2) - 4 * x;
  };
  for (int step = 0; step < 4; ++step) {
    const Tensor reaction = u * v * v;
    u += 0.16 * laplacian(u) - reaction + 0.035 * (1 - u);
    v += 0.08 * laplacian(v) + reaction - 0.1 * v;
  }
  return mean(square(v - pattern));
}

// ---- Particles

// The energy of the angle at the middle atom of each three.
Tensor bond_angles(const Tensor& positions, const Tensor& triples, const Tensor& rest_angles) {
  const Tensors atoms = split(positions(triples), 1, 1);
  const Tensor a = atoms[0] - atoms[1];
  const Tensor b = atoms[2] - atoms[1];
  const Tensor angles = flatten(atan2(length(cross(a, b)), dot(a, b)));
  return 0.5 * sum(square(angles - rest_angles));
}

// Shares each mass among the eight nearest points of a periodic grid.
Tensor cloud_in_cell(const Tensor& grid, const Tensor& positions, const Tensor& masses,
                     const Tensor& corners) {
  const Tensor scaled = unsqueeze(positions, 1) * 128;
  const Tensor past = scaled - floor(scaled);
  const Tensor shares = prod(where(corners == 1, past, 1 - past), -1) * unsqueeze(masses, 1);
  const Tensor points = (floor(scaled).to(int32) + corners) % 128;
  return scatter_nd(grid, points, shares, Combine::add);
}

// ---- Graphics

// Each vertex follows a blend of four bones, which are 3x4 matrices.
Tensors skinning(const Tensor& vertices, const Tensor& normals, const Tensor& joints,
                 const Tensor& weights, const Tensor& bones) {
  const Tensor blended = sum(bones(joints) * weights(ellipsis, newaxis, newaxis), 1);
  const auto turned = [&](const Tensor& x) {
    return matmul(blended(ellipsis, Slice{0, 3}), unsqueeze(x, -1))(ellipsis, 0);
  };
  return {turned(vertices) + blended(ellipsis, 3), unit(turned(normals))};
}

// The nearest sphere that each ray from the origin meets, lit from there.
Tensor ray_spheres(const Tensor& rays, const Tensor& centres, const Tensor& radii,
                   const Tensor& colours) {
  const Tensor directions = unit(rays);
  const Tensor along = sum(unsqueeze(directions, 1) * centres, -1);
  const Tensor inside = square(along) - sum(square(centres), -1) + square(radii);
  const Tensor depths = where((inside > 0) & (along > 0), along - sqrt(relu(inside)), 1e9);
  const auto [nearest, sphere] = min_with_indices(depths, 1);
  const Tensor depth = unsqueeze(nearest, 1);
  const Tensor normals = unit(directions * depth - centres(sphere));
  const Tensor lit = colours(sphere) * (0.1 + 0.9 * relu(-dot(normals, directions)));
  return (255 * where(depth < 1e9, lit, 0.5)).to(uint8);
}

// A diffuse term and GGX microfacets, under a few distant lights.
Tensor shade(const Tensor& normals, const Tensor& albedo, const Tensor& roughness,
             const Tensor& views, const Tensor& lights) {
  const Tensor n = unsqueeze(unit(normals), 1);
  const Tensor v = unsqueeze(unit(views), 1);
  const Tensor l = unit(lights);
  const Tensor halfway = unit(v + l);
  const Tensor alpha = unsqueeze(square(roughness), 1);
  const Tensor alpha2 = square(alpha);
  const Tensor to_light = dot(n, l);
  const Tensor facets = alpha2 / square(square(dot(n, halfway)) * (alpha2 - 1) + 1);
  const auto masking = [&](const Tensor& cosine) { return cosine * (2 - alpha) + alpha; };
  const Tensor fresnel = 0.04 + 0.96 * pow(1 - dot(v, halfway), 5);
  const Tensor specular = facets * fresnel / (masking(to_light) * masking(dot(n, v)));
  const Tensor diffuse = (1 - fresnel) * unsqueeze(albedo, 1);
  return sum((diffuse + specular) * to_light, 1) / std::numbers::pi;
}

// ---- Graph networks

// Two rounds of personalised PageRank over class scores, with edges weighted by their degrees.
Tensor propagate_labels(const Tensor& logits, const Tensor& sources, const Tensor& targets) {
  const Tensor degrees = index_add(ones({logits.shape()[0]}), 0, targets, ones(targets.shape()));
  const Tensor scale = unsqueeze(rsqrt(degrees), 1);
  const Tensor weights = scale(sources) * scale(targets);
  Tensor x = logits;
  for (int step = 0; step < 2; ++step)
    x = 0.9 * index_add(x * scale * scale, 0, targets, x(sources) * weights) + 0.1 * logits;
  return log_softmax(x);
}

// Sums the features of an atom's neighbours, each weighted by a Gaussian of their distance.
Tensor radial_filter(const Tensor& features, const Tensor& positions, const Tensor& neighbours,
                     const Tensor& centres) {
  const Tensor distances = length(positions(neighbours) - unsqueeze(positions, 1));
  const Tensor fade = where(distances < 5, 0.5 + 0.5 * cos(distances * (std::numbers::pi / 5)), 0);
  const Tensor filters = exp(-2 * square(distances - centres)) * fade;
  return silu(sum(features(neighbours).to(float32) * filters, 1)).to(bfloat16);
}

// ---- Finance

// On a binomial tree of 32 steps. Each argument is a column.
Tensor american_puts(const Tensor& spot, const Tensor& strike, const Tensor& volatility) {
  const Tensor move = volatility * 0.177;
  const Tensor up = exp(move);
  const Tensor chance = (1.001 - 1 / up) / (up - 1 / up);
  Tensor prices = spot * exp(move * (2 * arange(33) - 32));
  Tensor values = relu(strike - prices);
  for (int step = 0; step < 32; ++step) {
    const Tensor held =
        chance * values(Slice{}, Slice{1}) + (1 - chance) * values(Slice{}, Slice{0, -1});
    prices = prices(Slice{}, Slice{0, -1}) * up;
    values = maximum(held / 1.001, strike - prices);
  }
  return values(Slice{}, 0);
}

// Each portfolio's value at risk, expected shortfall and largest drawdown.
Tensors tail_risk(const Tensor& log_returns) {
  const Tensor worst = topk(-log_returns, 25).values;
  const Tensor wealth = exp(cumsum(log_returns, 1));
  const Tensor drawdown = 1 - wealth / cummax(wealth, 1).values;
  return {worst(Slice{}, -1), mean(worst, 1), amax(drawdown, 1)};
}

// Bonds with two coupons a year, discounted by a curve that is linear between whole years.
Tensor bond_book(const Tensor& curve, const Tensor& spreads, const Tensor& maturities,
                 const Tensor& coupons) {
  const Tensor payments = arange(60);
  const Tensor times = relu(maturities - 0.5 * payments);
  const Tensor year = times.to(int32);
  const Tensor past = times - year;
  const Tensor rates = curve(year) * (1 - past) + curve(year + 1) * past + spreads;
  const Tensor cash = where(times > 0, coupons / 2 + (payments == 0), 0);
  return sum(cash * exp(-rates * times));
}

// ---- Signal processing

// Splits by the 5/3 wavelet's lifting steps, shrinks the details, and joins again.
Tensor shrink_details(const Tensor& x, int levels) {
  if (levels == 0) return x;
  const auto predicted = [](const Tensor& even) { return (even + roll(even, -1, 1)) / 2; };
  const auto update = [](const Tensor& detail) { return (detail + roll(detail, 1, 1)) / 4; };
  const Tensor even = x(Slice{}, Slice{0, {}, 2});
  const Tensor detail = x(Slice{}, Slice{1, {}, 2}) - predicted(even);
  const Tensor kept = softshrink(detail, 0.5);
  const Tensor smooth = shrink_details(even + update(detail), levels - 1) - update(kept);
  return interleave(smooth, kept + predicted(smooth), 1);
}

Tensor wavelet_denoise(const Tensor& signals) { return shrink_details(signals, 3); }

// Compares the power of each radar cell with the mean of 16 on each side, past 2 guard cells.
Tensors radar_detect(const Tensor& echoes) {
  const Tensor power = sum(square(echoes), -1);
  const Tensor running = cumsum(pad(power, {19, 18}, PadMode::reflect), -1);
  const Tensor sums = running(ellipsis, Slice{16}) - running(ellipsis, Slice{0, -16});
  const Tensor ratio = 32 * power / (sums(ellipsis, Slice{0, -21}) + sums(ellipsis, Slice{21}));
  return {ratio, ratio > 4};
}

// Replaces each sample that is far from the median of the seven around it.
Tensor hampel_filter(const Tensor& signals) {
  const auto median = [](const Tensor& x) { return sort(x).values(ellipsis, 3); };
  const Tensor windows = unfold(pad(signals, {3, 3}, PadMode::reflect), 1, 7, 1);
  const Tensor middle = median(windows);
  const Tensor deviation = median(abs(windows - unsqueeze(middle, -1)));
  return where(abs(signals - middle) > 4.45 * deviation, middle, signals);
}

// ---- Quantised inference

// Rounds to 4 bits with a learned step for each channel. The gradient passes the rounding.
Tensor fake_quantise(const Tensor& x, const Tensor& steps) {
  const Tensor levels = clamp(x.to(float32) / steps, -8, 7);
  return ((levels + detach(round(levels) - levels)) * steps).to(bfloat16);
}

// One query for each head, on an int8 cache with a scale for each token.
Tensor int8_attention(const Tensor& queries, const Tensor& keys, const Tensor& key_scales,
                      const Tensor& values, const Tensor& value_scales) {
  const Tensor products = sum(keys.to(float32) * unsqueeze(queries.to(float32), 2), -1);
  const Tensor weights = softmax(products * key_scales * 0.0884) * value_scales;
  return sum(values.to(float32) * unsqueeze(weights, -1), 2).to(bfloat16);
}

}  // namespace

std::vector<Workload> held_out(int64_t shrink) {
  std::vector<Workload> rows;
  const int64_t s = shrink;

  // A level that is nearly halfway between two integers may go to either.
  add(rows, "demosaic", plain(demosaic), {.ties = 1e-4},
      [=] { return Tensors{indices(4096, {32 / s, 1080, 1920}).to(int16), 0.6 * rand({3, 3})}; });
  add(rows, "bilateral_filter", plain(bilateral_filter), kOfFloats,
      [=] { return Tensors{rand({16 / s, 720, 1280, 3})}; });

  add(rows, "multigrid", plain(multigrid), kOfDoubles,
      [n = 4096 / s] { return Tensors{doubles({n, 4096}), doubles({n, 4096})}; });
  add(rows, "shallow_water", plain(shallow_water), kOfFloats,
      [=] { return Tensors{1 + rand({4000 / s, 3000, 3})}; });
  add(rows, "gray_scott_grad", with_gradients(pattern_loss, 2), kOfFloats, [=] {
    const Shape shape{32 / s, 600, 600};
    return Tensors{rand(shape), 0.5 * rand(shape), rand(shape)};
  });

  add(rows, "bond_angles", with_gradients(bond_angles, 1), kOfFloats, [n = 4000000 / s] {
    const Tensor triples = indices(n - 2, {n, 1}) + arange(3, {.dtype = int32});
    return Tensors{randn({n, 3}), triples, 1 + rand({n})};
  });
  add(rows, "cloud_in_cell", plain(cloud_in_cell), kOfFloats, [n = 4000000 / s] {
    const Tensor corners = (unsqueeze(arange(8), 1) >> arange(3)) & 1;
    return Tensors{rand({128, 128, 128}), rand({n, 3}), rand({n}), corners.to(int32)};
  });

  add(rows, "skinning", plain(skinning), kOfFloats, [n = 4000000 / s] {
    return Tensors{randn({n, 3}), randn({n, 3}), indices(120, {n, 4}), softmax(randn({n, 4})),
                   randn({120, 3, 4})};
  });
  // A ray that grazes a sphere may miss it, and a level may fall on either side of an integer.
  add(rows, "ray_spheres", plain(ray_spheres), {.ties = 2e-3}, [=] {
    return Tensors{randn({1920 * 1080 / s, 3}), 5 * unit(randn({48, 3})), 0.5 + rand({48}),
                   rand({48, 3})};
  });
  add(rows, "shade_vjp", with_vjp(shade, 3), kOfFloats, [n = 2560 * 1440 / s] {
    return Tensors{randn({n, 3}),      0.1 + rand({n, 3}), rand({n, 3}), 0.5 + 0.5 * rand({n, 1}),
                   0.1 + rand({n, 3}), 0.1 + rand({4, 3})};
  });

  add(rows, "propagate_labels", plain(propagate_labels), kOfFloats, [n = 160000 / s] {
    return Tensors{randn({n, 47}), indices(n, {10 * n}), indices(n, {10 * n})};
  });
  add(rows, "radial_filter", plain(radial_filter), kOfHalves, [n = 100000 / s] {
    return Tensors{halves({n, 64}), 5 * rand({n, 3}), nearby(n, 32), 5 * rand({64})};
  });

  add(rows, "american_puts", plain(american_puts), kOfFloats, [n = 1000000 / s] {
    return Tensors{0.5 + rand({n, 1}), 0.5 + rand({n, 1}), 0.1 + 0.3 * rand({n, 1})};
  });
  add(rows, "tail_risk", plain(tail_risk), kOfFloats,
      [=] { return Tensors{0.01 * randn({48000 / s, 1000})}; });
  add(rows, "bond_risk", with_gradients(bond_book, 2), kOfDoubles, [n = 100000 / s] {
    const auto below = [](double high, const Shape& shape) {
      return high * rand(shape).to(float64);
    };
    return Tensors{below(0.05, {31}), below(0.02, {n, 1}), below(30, {n, 1}), below(0.08, {n, 1})};
  });

  add(rows, "wavelet_denoise", plain(wavelet_denoise), kOfFloats,
      [=] { return Tensors{randn({96 / s, 480000})}; });
  // A ratio within a rounding of the threshold may fall on either side.
  add(rows, "radar_detect", plain(radar_detect), {.tolerance = 2e-5, .ties = 1e-5},
      [=] { return Tensors{randn({128 / s, 256, 1000, 2})}; });
  add(rows, "hampel_filter", plain(hampel_filter), {},
      [=] { return Tensors{randn({64 / s, 250000})}; });

  add(rows, "fake_quantise_vjp", with_vjp(fake_quantise, 2), kOfHalves, [n = 25216 / s] {
    return Tensors{halves({n, 3072}), halves({n, 3072}), 0.2 + 0.2 * rand({3072})};
  });
  add(rows, "int8_attention", plain(int8_attention), kOfHalves, [n = 48 / s] {
    const Shape cache{n, 8, 3000, 128};
    const Shape tokens{n, 8, 3000};
    return Tensors{halves({n, 8, 128}), signed_bytes(cache), 0.02 * rand(tokens),
                   signed_bytes(cache), 0.02 * rand(tokens)};
  });
  return rows;
}

}  // namespace lazyfuse::bench
