// The CPU's product, for every kind of processor. The simulator also catches a read past a tensor,
// or of a part of the stack that was never packed.
#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/snapshot.h"

namespace lazyfuse::testing {
namespace {

constexpr std::array kCpus{ir::Target{.vector_bytes = 16}, ir::Target{.vector_bytes = 32},
                           ir::Target{.vector_bytes = 64, .has_dot_products = true}};

void expect_correct_on_every_cpu(const Tensors& results) {
  const auto [graph, feed] = snapshot(results);
  const std::vector<Expected> expected = run_oracle(graph, feed, Math::reference);
  for (const ir::Target& cpu : kCpus) {
    const std::vector<std::string> actual = simulate(graph, feed, true, cpu);
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_EQ(find_mismatch(expected[i], actual[i]), "")
          << cpu.vector_bytes << " bytes, result " << i;
    }
  }
  expect_like(results, results);
}

Tensor whole_numbers(const Shape& shape, DType dtype) {
  const Tensor x = (choices(shape, 256) - 128).to(dtype);
  eval(x);
  return x;
}

TEST(CpuMatmul, EveryOrderAndRaggedSides) {
  for (const auto& [dtype, sums] :
       {std::pair(float32, float32), {bfloat16, float32}, {int8, int32}, {uint8, int32}}) {
    SCOPED_TRACE(dtype);
    const auto matrix = [&](int64_t rows, int64_t columns) {
      return whole_numbers({rows, columns}, dtype).to(sums);
    };
    expect_correct_on_every_cpu({matmul(matrix(7, 263), matrix(263, 37)),
                                 matmul(transpose(matrix(19, 149)), transpose(matrix(5, 19))),
                                 matmul(matrix(3, 45), transpose(matrix(133, 45)))});
  }
}

TEST(CpuMatmul, WindowsGoByTheRowsOfTheirImage) {
  for (const auto& [dtype, side, stride] :
       {std::tuple(float32, 7, 1), {bfloat16, 13, 1}, {float32, 21, 2}}) {
    const auto filter = [&](const Tensors& x) {
      return conv2d(x[0], x[1], {.stride = stride, .padding = 1});
    };
    expect_correct_on_every_cpu(
        with_vjp(filter, {choices({2, 3, 11, side}, 4, dtype), choices({5, 3, 3, 3}, 4, dtype)}));
  }
}

// AVX-512's own product of bfloat16 would give 0 for each of these.
TEST(CpuMatmul, KeepsDenormals) {
  for (const auto& [left, right] : {std::pair(-130, 20), {20, -130}, {-70, -70}}) {
    const auto filled = [](const Shape& shape, int exponent) {
      const Tensor x = full(shape, std::ldexp(1.5, exponent), {.dtype = bfloat16});
      eval(x);
      return x.to(float32);
    };
    const auto product = [&] { return matmul(filled({7, 40}, left), filled({40, 20}, right)); };
    expect_correct_on_every_cpu({product()});
    if (default_device().is_cuda()) continue;
    EXPECT_EQ(amin(product()).item<double>(), std::ldexp(90, left + right));
  }
}

}  // namespace
}  // namespace lazyfuse::testing
