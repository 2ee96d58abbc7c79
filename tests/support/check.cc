#include "tests/support/check.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "lazyfuse/explain.h"
#include "lazyfuse/trees.h"
#include "tests/support/oracle.h"
#include "tests/support/simulator.h"
#include "tests/support/snapshot.h"

namespace lazyfuse::testing {
namespace {

void compare(const std::vector<Expected>& expected, const std::vector<std::string>& actual,
             const char* where) {
  ASSERT_EQ(actual.size(), expected.size()) << where;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string mismatch = find_mismatch(expected[i], actual[i]);
    if (!mismatch.empty()) ADD_FAILURE() << "Tensor " << i << " " << where << ": " << mismatch;
  }
}

void compare_simulation(const std::vector<Expected>& expected, const Problem& problem, bool fuse,
                        ir::Target gpu = kSimulatedGpu) {
  const char* where = fuse ? "on the simulated GPU" : "on the simulated GPU, unfused";
  try {
    compare(expected, simulate(problem.graph, problem.feed, fuse, gpu), where);
    // A test is too small to fill a real GPU, and larger products and reductions get other kernels.
    const auto sums = [](ir::Op op) { return op == ir::Op::matmul || op == ir::Op::reduce; };
    if (!fuse || std::ranges::none_of(problem.graph.values, sums, &ir::Value::op)) return;
    where = "on a simulated GPU with one multiprocessor";
    gpu.multiprocessors = 1;
    compare(expected, simulate(problem.graph, problem.feed, fuse, gpu), where);
  } catch (const KernelFault& fault) {
    ADD_FAILURE() << "A fault " << where << ": " << fault.what();
  }
}

}  // namespace

std::vector<std::string> bytes_of(const std::vector<Tensor>& tensors) {
  eval(tensors);
  const auto [graph, feed] = snapshot(tensors);
  std::vector<std::string> outputs;
  for (const ir::Id id : graph.outputs) {
    const ir::Value& value = graph[id];
    const bool stored = value.op == ir::Op::input;
    outputs.push_back(stored ? feed.inputs[value.as<ir::Numbered>().number].substr(0, value.bytes())
                             : "");
  }
  return outputs;
}

void expect_like(const std::vector<Tensor>& tensors, const std::vector<Tensor>& model) {
  const auto [graph, feed] = snapshot(model);
  compare(run_oracle(graph, feed, Math::library), bytes_of(tensors), "against its model");
}

void expect_correct(const std::vector<Tensor>& tensors) {
  ASSERT_FALSE(tensors.empty());
  const Problem problem = snapshot(tensors);
  const auto& [graph, feed] = problem;
  const std::vector<Expected> expected = run_oracle(graph, feed, Math::library);
  if (!tensors[0].device().is_cuda()) {
    const bool has_math = std::ranges::any_of(graph.values, ir::is_library_math, &ir::Value::op);
    compare_simulation(has_math ? run_oracle(graph, feed, Math::reference) : expected, problem,
                       true);
  }
  compare(expected, bytes_of(tensors), "on its device");
}

void expect_fused_equals_unfused(const std::vector<Tensor>& tensors) {
  expect_fused_equals_unfused(tensors, kSimulatedGpu);
}

// Without error in library math, the oracle allows one value wherever no float sum is involved.
void expect_fused_equals_unfused(const std::vector<Tensor>& tensors, const ir::Target& gpu) {
  ASSERT_FALSE(tensors.empty());
  const Problem problem = snapshot(tensors);
  const std::vector<Expected> expected = run_oracle(problem.graph, problem.feed, Math::reference);
  for (const bool fuse : {true, false}) compare_simulation(expected, problem, fuse, gpu);
}

int64_t gpu_launches(const std::vector<Tensor>& tensors) {
  return std::ssize(explain(tensors, {.target = "sm_90"}).kernels);
}

}  // namespace lazyfuse::testing
