// Random programs over every op, against the oracle. LAZYFUSE_TEST_PROGRAMS says how many, and
// LAZYFUSE_TEST_SEED which is the first.
#include <absl/strings/str_cat.h>
#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include "frontend/capture.h"
#include "ir/lf/lf.h"
#include "tests/random/program.h"
#include "tests/support/check.h"
#include "tests/support/oracle.h"

namespace lazyfuse::testing {
namespace {

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

std::string as_lf(const std::vector<Tensor>& results) {
  const frontend::Capture capture = frontend::capture(results);
  return ir::to_lf({capture.graph, capture.scalars});
}

// What is wrong with the program's results, or kInconclusive, or nothing.
std::string fault_of(const RandomProgram& program) {
  ::testing::TestPartResultArray failures;
  try {
    const ::testing::ScopedFakeTestPartResultReporter catcher(&failures);
    const std::vector<Tensor> results = program.record();
    const std::string text = as_lf(results);
    EXPECT_EQ(ir::to_lf(ir::read_lf(text)), text);
    expect_fused_equals_unfused(results);
    expect_correct(results);
  } catch (const std::exception& error) {
    return error.what();
  }
  for (int i = 0; i < failures.size(); ++i) {
    const std::string message = failures.GetTestPartResult(i).message();
    if (message.find(kInconclusive) == std::string::npos) return message;
  }
  return failures.size() == 0 ? "" : kInconclusive;
}

bool fails(const RandomProgram& program) {
  const std::string fault = fault_of(program);
  return !fault.empty() && fault != kInconclusive;
}

// In parts, which the shards of a run share out.
constexpr int kParts = 16;
class RandomPrograms : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Part, RandomPrograms, ::testing::Range(0, kParts));

TEST_P(RandomPrograms, GiveWhatTheOracleDoes) {
  const uint64_t first = setting("LAZYFUSE_TEST_SEED", 0);
  const uint64_t end = first + setting("LAZYFUSE_TEST_PROGRAMS", 160);
  int proven = 0;
  int inconclusive = 0;
  for (uint64_t seed = first + GetParam(); seed < end; seed += kParts) {
    const std::string fault = fault_of(RandomProgram(seed));
    if (fault.empty() || fault == kInconclusive) {
      ++(fault.empty() ? proven : inconclusive);
      continue;
    }
    const RandomProgram least = shrink(RandomProgram(seed), fails);
    std::string names;
    for (const RandomProgram::Step& step : least.steps) absl::StrAppend(&names, " ", step.op->name);
    ADD_FAILURE() << "Seed " << seed << ", shrunk to" << names << " with " << least.gradients
                  << " gradients: " << fault_of(least) << "\n"
                  << as_lf(least.record());
  }
  RecordProperty("proven", proven);
  RecordProperty("inconclusive", inconclusive);
  EXPECT_GE(proven, inconclusive);
}

TEST(RandomProgramMaker, UsesEveryOp) {
  std::set<std::string> used;
  for (uint64_t seed = 0; seed < 1000; ++seed) RandomProgram(seed).record(&used);
  for (const std::vector<RandomOp>& family : random_ops()) {
    for (const RandomOp& op : family) EXPECT_TRUE(used.contains(op.name)) << op.name;
  }
}

TEST(RandomProgramMaker, ShrinksToWhatIsNeeded) {
  const RandomProgram whole(3);
  ASSERT_GT(whole.steps.size(), 1);
  const uint64_t culprit = whole.steps[1].seed;
  const RandomProgram least = shrink(whole, [&](const RandomProgram& program) {
    return std::ranges::count(program.steps, culprit, &RandomProgram::Step::seed) > 0;
  });
  ASSERT_EQ(least.steps.size(), 1);
  EXPECT_EQ(least.steps[0].seed, culprit);
  EXPECT_EQ(least.gradients, 0);
}

}  // namespace
}  // namespace lazyfuse::testing
