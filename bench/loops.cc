#include "bench/loops.h"

#include <array>
#include <cmath>
#include <numbers>
#include <random>
#include <utility>
#include <vector>

#include "lazyfuse/lazyfuse.h"

namespace lazyfuse::bench {
namespace {

using Tensors = std::vector<Tensor>;

Tensor data(const Shape& shape, DType dtype = float32) {
  Tensor x = (0.1 * randn(shape)).to(dtype);
  eval(x);
  return x;
}

void deep_model(int layers) {
  const Tensor w = data({64, 64}, bfloat16);
  Tensor x = data({1, 64}, bfloat16);
  for (int layer = 0; layer < layers; ++layer) {
    const Tensor h = rms_norm(x);
    x += matmul(silu(matmul(h, w)) * matmul(h, transpose(w)), w);
  }
  eval(x);
}

void wave_gradient(int steps) {
  const auto misfit = [&](const Tensor& c) {
    Tensor u = zeros({256});
    Tensor before = u;
    Tensors trace;
    for (int t = 0; t < steps; ++t) {
      before = std::exchange(u, 2 * u - before + c * (roll(u, 1, 0) - 2 * u + roll(u, -1, 0)));
      u = slice_assign(u, {3}, u(3) + 1);
      trace.push_back(u(7));
    }
    return sum(square(stack(trace)));
  };
  eval(grad(misfit)(abs(data({256}))));
}

void reads_its_test(int turns) {
  Tensor x = data({1000});
  for (int turn = 0; turn < turns; ++turn) {
    x = x - 0.01 * (x - 1);
    (void)sum(square(x - 1)).item<float>();
  }
}

void conjugate_gradients(int turns) {
  const auto apply = [](const Tensor& v) { return 2.001 * v - roll(v, 1, 0) - roll(v, -1, 0); };
  Tensor r = data({4096});
  Tensor p = r;
  Tensor x = zeros_like(r);
  Tensor squares = sum(r * r);
  for (int turn = 0; turn < turns; ++turn) {
    const Tensor q = apply(p);
    const Tensor step = squares / sum(p * q);
    x += step * p;
    r -= step * q;
    const Tensor before = std::exchange(squares, sum(r * r));
    (void)squares.item<float>();
    p = r + squares / before * p;
  }
  eval(x);
}

void growing_cache(int tokens) {
  Tensor key = data({1, 16});
  Tensor cache = key;
  for (int token = 0; token < tokens; ++token) {
    cache = cat({cache, key});
    key = matmul(softmax(matmul(key, transpose(cache))), cache);
    eval(key);
  }
}

void running_averages(int steps) {
  const auto loss = [](const Tensor& w, const Tensor& batch) {
    return std::pair(mean(square(matmul(batch, w) - 1)), mean(batch, 0));
  };
  Tensor w = data({256, 8});
  Tensor average = w;
  Tensor running = zeros({256});
  Sgd sgd;
  for (int step = 0; step < steps; ++step) {
    const auto [results, gradient] = value_and_grad(loss)(w, data({1024, 256}));
    running = 0.9 * running + 0.1 * results.second;
    sgd.step(w, gradient);
    average = 0.99 * average + 0.01 * w;
  }
  eval(running, average);
}

void collecting_rnn(int steps) {
  const Tensor xs = data({steps, 16, 32});
  const auto loss = [&](const Tensor& w) {
    Tensor h = zeros({16, 32});
    Tensor out = zeros_like(xs);
    for (int t = 0; t < steps; ++t) {
      h = tanh(matmul(h, w) + xs(t));
      out = slice_assign(out, {t}, h);
    }
    return sum(square(out));
  };
  eval(grad(loss)(data({32, 32})));
}

void greeks(int steps) {
  const double dt = 1.0 / steps;
  const auto price = [&](const Tensors& in) {
    const Tensor& rate = in[1];
    Tensor s = in[0] * ones({4096});
    for (int t = 0; t < steps; ++t) {
      const Tensor v = in[2] * sqrt(100 / s);
      s = s * exp((rate - v * v / 2) * dt + v * std::sqrt(dt) * randn({4096}));
    }
    return exp(-rate) * mean(relu(s - 100));
  };
  eval(grad(price)(Tensors{full({}, 100.0), full({}, 0.03), full({}, 0.2)}));
}

void lorenz_gradient(int steps) {
  const auto height = [&](Tensor s) {
    for (int t = 0; t < steps; ++t) {
      s += 0.001 * stack({10 * (s(1) - s(0)), s(0) * (28 - s(2)) - s(1), s(0) * s(1) - 2.7 * s(2)});
    }
    return s(2);
  };
  eval(grad(height)(data({3})));
}

void stack_of_sums(int count) {
  const Tensor x = data({1000});
  Tensors sums;
  for (int i = 0; i < count; ++i) sums.push_back(sum(x * i));
  eval(stack(sums));
}

void padded_requests(int batches) {
  std::mt19937 engine(0);
  for (int batch = 0; batch < batches; ++batch) {
    Tensors rows;
    for (int request = 0; request < 16; ++request) {
      const int64_t length = 1 + static_cast<int64_t>(engine() % 64);
      rows.push_back(pad(from_data(std::vector<float>(length), {length}), {0, 64 - length}));
    }
    eval(stack(rows));
  }
}

void moving_window(int steps) {
  const Tensor observed = data({steps + 25, 8});
  const Tensor w = data({25, 8});
  for (int t = 0; t < steps; ++t) eval(sum(square(observed(Slice{t, t + 25}) - w)));
}

void forward_mode(int steps) {
  const auto f = [&](Tensor u) {
    for (int t = 0; t < steps; ++t) eval(u = sin(u));
    return u;
  };
  const Tensor x = data({4096});
  eval(jvp(f, x, x).second);
}

void micro_batches(int count) {
  const auto loss = [](const Tensors& w, Tensor h) {
    for (const Tensor& layer : w) h = tanh(matmul(h, layer));
    return mean(square(h));
  };
  const Tensor x = data({4096, 32});
  Tensors w{data({32, 32}), data({32, 32}), data({32, 32}), data({32, 32})};
  Tensors total = grad(loss)(w, x);
  for (int i = 1; i < count; ++i) total = tree_map(std::plus(), total, grad(loss)(w, x + i));
  Sgd().step(w, total);
}

void many_blobs(int count) {
  struct alignas(64) Slot {
    std::array<float, 8> values;
  };
  std::vector<Slot> memory(count);
  Tensors blobs;
  Tensors results;
  for (Slot& slot : memory) {
    blobs.push_back(from_blob(slot.values.data(), {8}, Device::cpu()));
    results.push_back(blobs.back() + 1);
  }
  for (int i = 0; i < count; ++i) eval_into(blobs[i], results[i]);
}

// Each takes its input apart, and joins it again, at each of eight levels.
void fourier_transform(int count) {
  constexpr int64_t kSize = 256;
  for (int i = 0; i < count; ++i) {
    Tensor real = data({1, kSize});
    Tensor imaginary = data({1, kSize});
    for (int64_t rows = 1; rows < kSize; rows *= 2) {
      const Tensor angle = unsqueeze(arange(rows), 1) * (-std::numbers::pi / rows);
      const Slice even{0, kSize / rows / 2};
      const Slice odd{kSize / rows / 2};
      const Tensor a = real(Slice{}, odd) * cos(angle) - imaginary(Slice{}, odd) * sin(angle);
      const Tensor b = real(Slice{}, odd) * sin(angle) + imaginary(Slice{}, odd) * cos(angle);
      real = cat({real(Slice{}, even) + a, real(Slice{}, even) - a});
      imaginary = cat({imaginary(Slice{}, even) + b, imaginary(Slice{}, even) - b});
    }
    eval(real, imaginary);
  }
}

constexpr std::array kLoops{
    PlainLoop{"deep_model", deep_model, 100, false},
    PlainLoop{"wave_gradient", wave_gradient, 200, true},
    PlainLoop{"reads_its_test", reads_its_test, 100, false},
    PlainLoop{"conjugate_gradients", conjugate_gradients, 100, false},
    PlainLoop{"growing_cache", growing_cache, 60, true},
    PlainLoop{"running_averages", running_averages, 20, false},
    PlainLoop{"collecting_rnn", collecting_rnn, 200, true},
    PlainLoop{"greeks", greeks, 250, true},
    PlainLoop{"lorenz_gradient", lorenz_gradient, 100, true},
    PlainLoop{"fourier_transform", fourier_transform, 10, false},
    PlainLoop{"stack_of_sums", stack_of_sums, 100, true},
    PlainLoop{"padded_requests", padded_requests, 60, false},
    PlainLoop{"moving_window", moving_window, 100, true},
    PlainLoop{"forward_mode", forward_mode, 100, false},
    PlainLoop{"micro_batches", micro_batches, 2, false},
    PlainLoop{"many_blobs", many_blobs, 3000, true},
};

}  // namespace

std::span<const PlainLoop> plain_loops() { return kLoops; }

}  // namespace lazyfuse::bench
