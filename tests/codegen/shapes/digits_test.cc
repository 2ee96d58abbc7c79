// Long lines, which a GPU sorts one digit at a time.
#include <gmock/gmock.h>

#include "frontend/eval/capture.h"
#include "frontend/planning.h"
#include "frontend/settings.h"
#include "passes/rewrite.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"

namespace lazyfuse::testing {
namespace {

bool sorts_by_digits(const Tensors& results, const ir::Target& target) {
  const ir::Plan plan = frontend::verified_plan(frontend::capture(results).graph, target, true);
  return passes::contains(plan.graph, ir::Op::distribute);
}

// With one multiprocessor a few tiles repay the launches, and with a T4's shared memory few results
// pass through that.
void expect_right(const Tensors& results) {
  ir::Target small = ir::kNamedGpus[0].target;
  small.multiprocessors = 1;
  EXPECT_TRUE(sorts_by_digits(results, small));
  expect_fused_equals_unfused(results, small);
}

Tensors both(const ValuesIndices& sorted) { return {sorted.values, sorted.indices}; }

TEST(Digits, KeepTiesInTheirOrder) {
  expect_right(both(sort(choices({12289}, 200, uint8))));
  expect_right(both(sort(choices({2, 8192, 1}, 3, int16) - 1, {.dim = 1, .descending = true})));
}

TEST(Digits, CarryEveryFloatAsItIs) {
  const Tensor odd = vector_of({kNan, -0.0, 0.0, kInf, -kInf, -kNan, 1e-45});
  const Tensor x = cat({odd, normals({36000}), odd});
  eval(x);
  expect_right(both(sort(x)));
}

TEST(Digits, GiveManyOfTheLargest) { expect_right(both(topk(choices({12289}, 200, uint8), 5000))); }

TEST(Digits, TakeMapsBeforeAndAfter) {
  const Tensor x = normals({3, 8200}, bfloat16);
  const auto [values, indices] = sort(abs(x));
  expect_right({values * 2 + x, indices, indices.to(float64), indices * 3, sum(indices)});
  expect_right({sort(x).indices});
}

TEST(Digits, SkipThoseThatNoPositionOfAScatterHas) {
  const auto scattered = [](int64_t bins, int64_t rows) {
    return index_add(zeros({bins, 16}, {.dtype = float64}), 0, choices({rows}, bins),
                     expand(choices({rows, 1}, 9, float64), {rows, 16}));
  };
  for (const int64_t bins : {255, 256}) expect_right({scattered(bins, 9000)});
  const frontend::FusionScope fused(true);
  EXPECT_EQ(gpu_launches({scattered(256, 1 << 20)}), gpu_launches({scattered(255, 1 << 20)}) + 3);
}

TEST(Digits, SortMillionsOfKeysOnTheDevice) {
  if (!default_device().is_cuda()) GTEST_SKIP() << "only a GPU sorts by digits";
  for (const DType dtype : {float16, float32, int64}) {
    for (const Shape& shape : {Shape{3000001}, Shape{9, 300000}}) {
      const Tensor x = (normals(shape) * 1000).to(dtype);
      eval(x);
      const auto [values, indices] = sort(x);
      EXPECT_TRUE(dtype == int64 || sorts_by_digits({indices}, kSimulatedGpu));
      eval(values, indices);
      const auto before = [](const Tensor& y) { return y(ellipsis, Slice{0, -1}); };
      const auto after = [](const Tensor& y) { return y(ellipsis, Slice{1}); };
      const Tensor is_tie_kept =
          (before(values) == after(values)) & (before(indices) < after(indices));
      EXPECT_TRUE(all((before(values) < after(values)) | is_tie_kept).item<bool>());
      EXPECT_TRUE(all(gather(x, -1, indices) == values).item<bool>());
    }
  }
}

}  // namespace
}  // namespace lazyfuse::testing
