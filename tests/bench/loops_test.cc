// Plain programs cost what their work costs, however long they run.
#include "bench/loops.h"

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

class PlainLoops : public ::testing::TestWithParam<bench::PlainLoop> {};

INSTANTIATE_TEST_SUITE_P(Each, PlainLoops, ::testing::ValuesIn(bench::plain_loops()),
                         [](const auto& each) { return each.param.name; });

TEST_P(PlainLoops, GrowWithTheirLength) {
  const bench::PlainLoop& loop = GetParam();
  const Cost few([&] { loop.run(loop.steps); });
  const Cost many([&] { loop.run(4 * loop.steps); });
  EXPECT_LE(many.launches, 5 * few.launches);
  EXPECT_LE(many.bytes, (loop.keeps_steps ? 5 : 1.5) * few.bytes);
  // These are cut at other places in a step each time, and each place needs kernels of its own.
  const std::set<std::string> cut{"deep_model", "wave_gradient", "collecting_rnn", "greeks",
                                  "lorenz_gradient"};
  EXPECT_LE(many.compiles, cut.contains(loop.name) ? many.launches / 10 : 8);
  const Cost again([&] { loop.run(4 * loop.steps); });
  EXPECT_EQ(again.compiles, 0);
}

}  // namespace
}  // namespace lazyfuse::testing
