// Clipping gradients, options for single parameters, and optional leaves.
#include <gmock/gmock.h>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using State = std::map<std::string, Tensor>;

struct Layer {
  static constexpr std::array tensor_names{"weight", "bias"};
  auto tensors() { return std::tie(weight, bias); }

  Tensor weight;
  std::optional<Tensor> bias;
};

TEST(Trees, TakeAnOptionalAsItsValueOrAsNothing) {
  const auto loss = [](const Layer& layer) {
    return sum(linear(ones({2}), layer.weight, {layer.bias}));
  };
  Layer layer{ones({1, 2}), std::nullopt};
  EXPECT_EQ(leaves(grad(loss)(layer)).size(), 1);
  layer.bias = zeros({1});
  EXPECT_EQ(values_of(state_dict(grad(loss)(layer)).at("bias")), Values{1});
  const auto doubled = compile([](const std::optional<Tensor>& x) {
    return tree_map([](const Tensor& leaf) { return leaf * 2; }, x);
  });
  EXPECT_EQ(values_of(*doubled(std::optional(ones({1})))), Values{2});
  EXPECT_FALSE(doubled(std::optional<Tensor>()).has_value());
}

TEST(ClipGradNorm, ScalesAllFloatsByOneFactor) {
  const State gradients{
      {"a", vector_of({300}, float16)}, {"b", vector_of({400, 0})}, {"steps", tensor(7)}};
  const auto [clipped, norm] = clip_grad_norm(gradients, 5);
  EXPECT_EQ(clipped.at("a").dtype(), float16);
  expect_rows({{norm, {500}},
               {clipped.at("a"), {3}},
               {clipped.at("b"), {4, 0}, 1e-6},
               {clipped.at("steps"), {7}},
               {clip_grad_norm(gradients, 501).first.at("b"), {400, 0}},
               {clip_grad_norm(State{}, 1).second, {0}}});
  EXPECT_REFUSED(clip_grad_norm(gradients, -1), "the limit must not be negative");
}

// Two steps must do what an optimiser for each parameter does, compiled or not, while the
// adjustment changes in between.
template <class Optimizer, class Options>
void expect_adjusts(Options options) {
  const auto step = [](State& parameters, Optimizer& optimizer) {
    optimizer.step(parameters, tree_map([](const Tensor& x) { return x * x; }, parameters));
  };
  const auto compiled = compile(step);
  State plain{{"weight", vector_of({1, 2})}, {"bias", vector_of({3, 4})}};
  State replayed = plain;
  std::array<State, 2> apart{State{{"weight", plain["weight"]}}, State{{"bias", plain["bias"]}}};
  double rate = 0;
  Optimizer optimizer(options);
  optimizer.adjust = [&](std::string_view path, Options& own) {
    if (path == "bias") own = {.lr = rate, .weight_decay = 0};
  };
  Optimizer replaying = optimizer;
  std::array each{Optimizer(options), Optimizer(options)};
  for (const double next : {0.01, 0.02, 0.03, 0.04}) {
    rate = next;
    each[1].options = {.lr = rate, .weight_decay = 0};
    step(plain, optimizer);
    compiled(replayed, replaying);
    for (const int i : {0, 1}) step(apart[i], each[i]);
  }
  for (const State& parameters : {plain, replayed}) {
    EXPECT_EQ(values_of(parameters.at("weight")), values_of(apart[0].at("weight")));
    EXPECT_EQ(values_of(parameters.at("bias")), values_of(apart[1].at("bias")));
  }
  rate = -1;
  EXPECT_REFUSED(step(plain, optimizer), "lr must be finite and not negative");
  EXPECT_REFUSED(compiled(replayed, replaying), "lr must be finite and not negative");
}

TEST(Optimizers, AdjustTheOptionsOfOneParameter) {
  expect_adjusts<Sgd>(SgdOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.5});
  expect_adjusts<AdamW>(AdamWOptions{.lr = 0.1, .weight_decay = 0.5});
}

}  // namespace
}  // namespace lazyfuse::testing
