// Gradients through many time steps.
#include <cmath>
#include <utility>

#include "bench/workloads.h"

namespace lazyfuse::bench {
namespace {

constexpr int kWaveSteps = 500;

Tensor next_wave(const Tensor& before, const Tensor& now, const Tensor& speed) {
  const Slice low{0, -2};
  const Slice mid{1, -1};
  const Slice high{2};
  const Tensor p = pad(now, {1, 1, 1, 1});
  const Tensor laplacian = p(low, mid) + p(high, mid) + p(mid, low) + p(mid, high) - 4 * now;
  return 2 * now - before + speed * speed * laplacian;
}

Tensor misfit_of_loop(const Tensor& speed, const Tensor& start) {
  Tensor before = start;
  Tensor now = start;
  Tensor misfit = zeros({});
  for (int step = 0; step < kWaveSteps; ++step) {
    before = std::exchange(now, next_wave(before, now, speed));
    misfit += sum(square(now(2)));
  }
  return misfit;
}

Tensor misfit_of_scan(const Tensor& speed, const Tensor& start) {
  const auto step = [&](const std::pair<Tensor, Tensor>& waves, const Tensor& /*time*/) {
    const Tensor next = next_wave(waves.first, waves.second, speed);
    return std::pair(std::pair(waves.second, next), sum(square(next(2))));
  };
  return sum(scan(step, std::pair(start, start), arange(kWaveSteps)).second);
}

Workload wave(const char* name, Tensor (*misfit)(const Tensor&, const Tensor&), int64_t side) {
  const auto make_inputs = [=] {
    return Tensors{0.4 + 0.01 * randn({side, side}), randn({side, side})};
  };
  return {.name = name,
          .fewest_bytes = 0,
          .make_inputs = make_inputs,
          .job = loss_and_gradient(misfit),
          .check = {.tolerance = 2e-5, .on_cpu = false}};
}

// Of a call option under a local volatility. The inputs are the spot, the rate and the volatility.
Tensor price(const Tensors& in) {
  constexpr int kSteps = 250;
  Generator generator(0);
  const auto step = [&](const Tensor& s, const Tensor& /*time*/) {
    const Tensor v = in[2] * sqrt(100 / s);
    const Tensor noise = randn(s.shape(), {.generator = &generator});
    return std::pair(s * exp((in[1] - v * v / 2) / kSteps + v * std::pow(kSteps, -0.5) * noise),
                     std::tuple());
  };
  const Tensor last = scan(step, in[0] * ones({4096}), arange(kSteps)).first;
  return exp(-in[1]) * mean(relu(last - 100));
}

}  // namespace

Workload wave_grad(int64_t side) { return wave("wave_grad", misfit_of_loop, side); }

Workload wave_scan(int64_t side) { return wave("wave_scan", misfit_of_scan, side); }

Workload greeks_scan() {
  return {.name = "greeks_scan",
          .fewest_bytes = 0,
          .make_inputs = [] { return Tensors{tensor(100.0), tensor(0.03), tensor(0.2)}; },
          .job = [](const Tensors& in) { return leaves(value_and_grad(price)(in)); },
          .check = {.tolerance = 2e-5, .on_cpu = false}};
}

}  // namespace lazyfuse::bench
