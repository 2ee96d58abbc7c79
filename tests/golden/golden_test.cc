// Each case is an expression whose plan for an H100 is checked in beside this file as NAME.txt.
// scripts/golden runs them, and with --update rewrites the plans.
#include "frontend/inspect/golden.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "frontend/eval/capture.h"
#include "frontend/inspect/explanation.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

struct Case {
  const char* name;
  size_t launches;  // Written here too, so that a rewrite cannot bless a lost fusion.
  std::function<Tensors()> build;
};

Tensors norm_with_all_gradients(Tensor (*norm)(In, NormOptions)) {
  return with_vjp([&](const Tensors& a) { return norm(a[0], {.weight = a[1], .bias = a[2]}); },
                  {normals({300, 64}), normals({64}), normals({64})});
}

Tensors with_dx(const std::function<Tensor(const Tensor&)>& f) {
  return with_vjp([&](const Tensors& a) { return f(a[0]); }, {normals({12, 200})});
}

std::vector<Case> map_cases() {
  return {
      {"act_loss", 1,
       [] {
         const Tensor t = normals({1000});
         return with_grad([&](const Tensors& a) { return huber_loss(hardswish(a[0]), t); },
                          {normals({1000})});
       }},
      {"act_pad_loss", 1,
       [] {
         const Tensor t = normals({2, 20, 44});
         return with_grad(
             [&](const Tensors& a) {
               return smooth_l1_loss(pad(hardswish(a[0]), {2, 2, 2, 2}, PadMode::replicate), t);
             },
             {normals({2, 16, 40})});
       }},
      {"constant_pad_loss", 1,
       [] {
         const Tensor t = normals({9, 43});
         return with_grad(
             [&](const Tensors& a) {
               return mse_loss(pad(relu6(a[0]), {1, 2, 2, -1}, PadMode::constant, 0.5), t);
             },
             {normals({8, 40})});
       }},
      {"pad_vjp", 2,
       [] {
         return with_vjp([](const Tensors& a) { return pad(a[0], {2, 2, 1, 1}, PadMode::reflect); },
                         {normals({8, 40})});
       }},
      {"tile_maps", 1,
       [] {
         const Tensor shifted = normals({16, 64}, bfloat16) - normals({16, 1}, bfloat16);
         return Tensors{exp(shifted / 8) * normals({64}, bfloat16)};
       }},
      {"siblings", 1,
       [] {
         const Tensor x = normals({500});
         return Tensors{x + 1, abs(x), sum(x * x)};
       }},
      {"whole_reduction_first", 2,
       [] {
         const Tensor x = normals({70000});
         return Tensors{x - mean(x)};
       }},
      {"stored_then_shifted", 2,
       [] {
         const Tensor y = exp(normals({100}) / 4);
         return Tensors{y, y(Slice{1, 100}) - y(Slice{0, 99})};
       }},
  };
}

std::vector<Case> reduction_cases() {
  return {
      {"softmax", 1, [] { return Tensors{softmax(normals({12, 200}))}; }},
      {"log_softmax", 1, [] { return Tensors{log_softmax(normals({12, 200}))}; }},
      {"layer_norm", 1, [] { return Tensors{layer_norm(normals({12, 200}))}; }},
      {"rms_norm", 1, [] { return Tensors{rms_norm(normals({12, 200}))}; }},
      {"softmax_dx", 1, [] { return with_dx([](const Tensor& x) { return softmax(x); }); }},
      {"log_softmax_dx", 1, [] { return with_dx([](const Tensor& x) { return log_softmax(x); }); }},
      {"layer_norm_dx", 1, [] { return with_dx([](const Tensor& x) { return layer_norm(x); }); }},
      {"rms_norm_dx", 1, [] { return with_dx([](const Tensor& x) { return rms_norm(x); }); }},
      {"layer_norm_all", 2, [] { return norm_with_all_gradients(layer_norm); }},
      {"rms_norm_all", 2, [] { return norm_with_all_gradients(rms_norm); }},
      {"softmax_middle_dim", 1, [] { return Tensors{softmax(normals({3, 20, 16}), 1)}; }},
      {"affine_act_all", 2,
       [] {
         return with_vjp(
             [](const Tensors& a) { return hardswish(a[0] * a[1] + a[2]); },
             {normals({300, 64}, bfloat16), normals({64}, bfloat16), normals({64}, bfloat16)});
       }},
      {"residual_dropout_norm_all", 2,
       [] {
         return with_vjp(
             [](const Tensors& a) {
               return layer_norm(a[0] + dropout(a[1], 0.1), {.weight = a[2], .bias = a[3]});
             },
             {normals({300, 64}), normals({300, 64}), normals({64}), normals({64})});
       }},
      {"cross_entropy_dx", 2,
       [] {
         const Tensor classes = choices({12}, 201);
         return with_grad([&](const Tensors& a) { return cross_entropy(a[0], classes); },
                          {normals({12, 201})});
       }},
      {"pairwise_distances", 1,
       [] {
         const Tensor x = normals({150});
         return Tensors{sum(abs(x(Slice{}, newaxis) - x), 1)};
       }},
  };
}

std::vector<Case> order_cases() {
  return {
      {"cumsum_dx", 2,
       [] { return with_dx([](const Tensor& x) { return relu(cumsum(x * x, 1)); }); }},
      {"cumsum_long", 1,
       [] { return Tensors{cumsum(choices({70000}, 100, int32) & 3, 0, {.dtype = int32})}; }},
      {"topk", 1,
       [] {
         const auto [values, indices] = topk(abs(normals({3, 1024})), 16);
         return Tensors{values * 2, indices};
       }},
      {"sort_long", 3, [] { return Tensors{sort(choices({9000}, 100, uint32)).values}; }},
  };
}

std::vector<Case> product_cases() {
  return {
      {"linear_relu", 1,
       [] {
         return Tensors{
             relu(matmul(normals({20, 24}), transpose(normals({12, 24}))) + normals({12}))};
       }},
      {"matrix_times_vector", 1,
       [] { return Tensors{tanh(matmul(normals({20, 24}), normals({24})))}; }},
      {"long_inner_dim", 2,
       [] { return Tensors{matmul(transpose(normals({600, 8})), normals({600, 8}))}; }},
  };
}

std::vector<Case> indexing_cases() {
  return {
      {"cross_entropy_by_gather_dx", 1,
       [] {
         const Tensor classes = choices({12, 1}, 201);
         return with_grad(
             [&](const Tensors& a) { return -mean(gather(log_softmax(a[0]), -1, classes)); },
             {normals({12, 201})});
       }},
      {"embedding_norm", 1,
       [] { return Tensors{rms_norm(embedding(choices({3, 4}, 50), normals({50, 64})))}; }},
      {"histogram", 2,
       [] {
         const Tensor bins = choices({20000}, 1 << 20, int32) & 63;
         return Tensors{scatter_add(zeros({64}, {.dtype = int32}), 0, bins, 1)};
       }},
  };
}

class Golden : public ::testing::TestWithParam<Case> {};

// A file of the graph must give the same text again, and the same plan.
ir::Plan plan_through_file(const Tensors& tensors) {
  const ir::Listing listing = frontend::capture(tensors, frontend::Purpose::explain);
  const std::string text = ir::to_lf(listing);
  const ir::Listing again = ir::read_lf(text);
  EXPECT_EQ(ir::to_lf(again), text);
  const ir::Target target = inspect::named_target("sm_90");
  const ir::Plan plan = inspect::Explanation(again, target, true).plan;
  EXPECT_EQ(ir::to_string(plan), ir::to_string(inspect::Explanation(listing, target, true).plan));
  return plan;
}

TEST_P(Golden, PlanAndNumbers) {
  const Tensors tensors = GetParam().build();
  const Report report = explain(tensors, {.target = "sm_90"});
  EXPECT_EQ(report.kernels.size(), GetParam().launches) << report;
  const ir::Plan plan = plan_through_file(tensors);
  for (const ir::NamedGpu& gpu : ir::kNamedGpus) {
    expect_compiles(frontend::capture(tensors, frontend::Purpose::explain).graph, gpu.target,
                    gpu.target.sm == ir::kOldestGpu ? Assemble::yes : Assemble::no);
  }
  expect_correct(tensors);
  if (HasFailure()) return;

  const std::filesystem::path folder = LAZYFUSE_GOLDEN_DIR;
  if (!exists(folder))
    GTEST_SKIP() << "The numbers are right, but the plans are in the source tree";
  const std::filesystem::path path = folder / (std::string(GetParam().name) + ".txt");
  if (std::getenv("LAZYFUSE_UPDATE_GOLDEN") != nullptr) inspect::write_golden(path, plan);
  const std::string diff = inspect::diff_from_golden(path, plan);
  EXPECT_TRUE(diff.empty()) << diff << "If the new plan is better: scripts/golden --update";
}

std::string case_name(const ::testing::TestParamInfo<Case>& info) { return info.param.name; }

INSTANTIATE_TEST_SUITE_P(GoldenOrder, Golden, ::testing::ValuesIn(order_cases()), case_name);
INSTANTIATE_TEST_SUITE_P(GoldenMaps, Golden, ::testing::ValuesIn(map_cases()), case_name);
INSTANTIATE_TEST_SUITE_P(GoldenProducts, Golden, ::testing::ValuesIn(product_cases()), case_name);
INSTANTIATE_TEST_SUITE_P(GoldenReductions, Golden, ::testing::ValuesIn(reduction_cases()),
                         case_name);
INSTANTIATE_TEST_SUITE_P(GoldenIndexing, Golden, ::testing::ValuesIn(indexing_cases()), case_name);

}  // namespace
}  // namespace lazyfuse::testing
