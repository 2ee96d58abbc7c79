#include "ir/kernel/pressure.h"

#include <gtest/gtest.h>

#include "codegen/parts/builder.h"

namespace lazyfuse::testing {
namespace {

using codegen::Builder;
using codegen::Val;

constexpr int kVectors = 5;

// Adds up some vectors, which it loads either first or as it needs them.
int pressure_of_sum(DType dtype, bool loads_first) {
  Builder b(32, int32);
  const int input = b.global_array(ir::Space::input, dtype, {});
  const int output = b.global_array(ir::Space::output, dtype, {});
  const auto load = [&](int number) { return b.load(input, b.thread() + 4 * number, 4); };
  std::vector<Val> loaded;
  for (int number = 0; loads_first && number < kVectors; ++number) loaded.push_back(load(number));
  Val total = loads_first ? loaded[0] : load(0);
  for (int number = 1; number < kVectors; ++number) {
    total = total + (loads_first ? loaded[number] : load(number));
  }
  b.store(output, b.thread(), total);
  return ir::register_pressure(std::move(b).finish("sum", 1).kernel);
}

// One more word holds the thread's number.
TEST(RegisterPressure, CountsTheWordsThatAreNeededAtOnce) {
  EXPECT_EQ(pressure_of_sum(float32, true), 4 * kVectors + 1);
  EXPECT_EQ(pressure_of_sum(float64, true), 8 * kVectors + 1);
  EXPECT_EQ(pressure_of_sum(float32, false), 4 * 2 + 1);
}

TEST(RegisterPressure, KeepsWhatALoopNeedsUntilItsEnd) {
  Builder b(32, int32);
  const int input = b.global_array(ir::Space::input, float32, {});
  const int output = b.global_array(ir::Space::output, float32, {});
  const Val early = b.load(input, b.thread(), 4);
  b.loop(b.number(0), b.size(9), 1, [&](Val step) {
    b.store(output, step, early);
    b.store(output, step, b.load(input, step, 8));
  });
  EXPECT_EQ(ir::register_pressure(std::move(b).finish("loop", 1).kernel), 4 + 8 + 1);
}

}  // namespace
}  // namespace lazyfuse::testing
