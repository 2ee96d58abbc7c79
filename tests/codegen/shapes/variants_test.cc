// Sizes are arguments: a sweep of one of them must meet only a few different kernels.
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <set>

#include "codegen/compile.h"
#include "codegen/lower.h"
#include "frontend/eval/capture.h"
#include "frontend/inspect/explanation.h"
#include "passes/pipeline.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

Tensor stored(const Shape& shape) {
  Tensor x = zeros(shape);
  eval(x);
  return x;
}

// Every size up to 40, and then 60 more up to `largest`, odd and even.
std::vector<int64_t> sizes_up_to(double largest) {
  std::vector<int64_t> sizes;
  for (int size = 1; size <= 40; ++size) sizes.push_back(size);
  for (int step = 1; step <= 60; ++step) {
    sizes.push_back(std::llround(40 * std::pow(largest / 40, step / 60.0)));
  }
  return sizes;
}

// Kernels count as variants of each other if they have one name, and so one shape and the same ops.
void expect_at_most(size_t limit, double largest, const std::function<Tensors(int64_t)>& build) {
  const ir::Target h100 = inspect::named_target("sm_90");
  ir::Target widest = codegen::host_target();
  widest.vector_bytes = 64;
  const std::map<std::string, ir::Target> targets{
      {"GPU ", h100}, {"CPU ", codegen::host_target()}, {"CPU with 512 bits ", widest}};
  std::map<std::string, std::map<std::string, int64_t>> variants;
  for (const int64_t size : sizes_up_to(largest)) {
    const ir::Graph graph = frontend::capture(build(size)).graph;
    for (const auto& [device, target] : targets) {
      const ir::Plan plan = passes::make_plan(graph, target);
      for (const ir::Group& group : plan.groups) {
        const ir::Kernel kernel = codegen::lower(plan, group, target).kernel;
        variants[device + kernel.name].try_emplace(to_string(kernel), size);
      }
    }
  }
  for (const auto& [name, kernels] : variants) {
    std::set<int64_t> first_met;
    for (const auto& [text, size] : kernels) first_met.insert(size);
    EXPECT_LE(kernels.size(), limit)
        << name << ", first met at " << ::testing::PrintToString(first_met);
  }
}

TEST(Variants, OfAMapWithBroadcasts) {
  expect_at_most(8, 4e6,
                 [](int64_t n) { return Tensors{stored({3, n}) * stored({3, 1}) + stored({n})}; });
  expect_at_most(
      8, 1e5, [](int64_t n) { return Tensors{stored({n, 20}) * stored({n, 1}) + stored({20})}; });
}

TEST(Variants, OfATranspose) {
  expect_at_most(8, 1e4, [](int64_t n) { return Tensors{transpose(stored({n, 24}))}; });
  expect_at_most(8, 1e4, [](int64_t n) { return Tensors{transpose(stored({24, n}))}; });
  expect_at_most(8, 2e4, [](int64_t n) { return Tensors{transpose(stored({n, 256}))}; });
  expect_at_most(8, 2e4, [](int64_t n) { return Tensors{transpose(stored({256, n}))}; });
}

TEST(Variants, OfASliceAndAPad) {
  const Tensor x = stored({4, 3000});
  expect_at_most(8, 2000, [&](int64_t n) { return Tensors{x(Slice{}, Slice{n - 1, n + 99}) + 1}; });
  for (const PadMode mode :
       {PadMode::constant, PadMode::replicate, PadMode::reflect, PadMode::circular}) {
    expect_at_most(8, 2000, [&](int64_t n) { return Tensors{pad(x, {n - 5, 2}, mode)}; });
  }
}

TEST(Variants, OfAPaddedLossAndItsGradient) {
  for (const PadMode mode :
       {PadMode::constant, PadMode::replicate, PadMode::reflect, PadMode::circular}) {
    SCOPED_TRACE(static_cast<int>(mode));
    const int64_t least = mode == PadMode::reflect ? 2 : mode == PadMode::circular ? 1 : 0;
    expect_at_most(8, 1e6, [&](int64_t n) {
      const Tensor target = stored({7, n + least + 3});
      return with_grad(
          [&](const Tensors& a) {
            return huber_loss(pad(hardswish(a[0]), {2, 1, 1, 2}, mode), target);
          },
          {stored({4, n + least})});
    });
  }
}

TEST(Variants, OfReductions) {
  expect_at_most(16, 1e6, [](int64_t n) { return Tensors{softmax(stored({3, n}))}; });
  expect_at_most(16, 1e5, [](int64_t n) { return Tensors{softmax(stored({260, n}))}; });
  expect_at_most(16, 1e5, [](int64_t n) { return Tensors{sum(stored({40, n}), 0)}; });
  expect_at_most(16, 2e4, [](int64_t n) {
    return with_vjp([](const Tensors& a) { return layer_norm(a[0], {.weight = a[1]}); },
                    {stored({260, n}), stored({n})});
  });
}

}  // namespace
}  // namespace lazyfuse::testing
