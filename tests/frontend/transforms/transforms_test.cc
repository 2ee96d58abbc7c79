// Trees, transforms, laziness and optimisers.
#include <cmath>
#include <thread>

#include "frontend/eval/capture.h"
#include "frontend/record.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using X = const Tensor&;
using State = std::map<std::string, Tensor>;

struct Layer {
  Tensor w;
  Tensor b;
  int tag = 0;
  auto tensors() { return std::tie(w, b); }
  static constexpr std::array tensor_names{"w", "b"};
};

struct Model {
  std::vector<Layer> layers;
  std::map<std::string, std::pair<Tensor, Tensor>> extra;
  auto tensors() { return std::tie(layers, extra); }
};

Model small_model() {
  return {{{vector_of({1, 2}), vector_of({3}), 7}, {vector_of({4}), Tensor()}},
          {{"k", {vector_of({5}, int32), vector_of({6}, bfloat16)}}}};
}

std::vector<std::string> keys(const State& state) {
  const auto names = std::views::keys(state);
  return {names.begin(), names.end()};
}

TEST(Trees, HavePathsAndMap) {
  const Model model = small_model();
  EXPECT_EQ(keys(state_dict(model)),
            (std::vector<std::string>{"0.0.b", "0.0.w", "0.1.w", "1.k.0", "1.k.1"}));
  EXPECT_EQ(leaves(model, std::array{ones({1})}, std::map<int, Tensor>{{2, ones({1})}}).size(), 7);

  const Model sums = tree_map([](X a, X b) { return a + b * 10; }, model, model);
  EXPECT_EQ(sums.layers[0].tag, 7);
  EXPECT_FALSE(sums.layers[1].b.defined());
  expect_rows({{sums.layers[0].w, {11, 22}},
               {sums.extra.at("k").first, {55}},
               {model.layers[0].w, {1, 2}}});

  const State a{{"a", ones({1})}};
  const State b{{"b", ones({1})}};
  EXPECT_REFUSED(tree_map([](X x, X) { return x; }, a, b), "the leaf \"a\", the other has \"b\"");
  EXPECT_REFUSED(state_dict(std::map<std::string, State>{{"a.b", {{"c", ones({1})}}},
                                                         {"a", {{"b.c", ones({1})}}}}),
                 "two leaves have the path \"a.b.c\"");
}

TEST(Trees, LoadAllOfAStateOrNone) {
  Layer layer{vector_of({1, 2}, float16), vector_of({3})};
  const Tensor w = vector_of({8, 9});
  EXPECT_REFUSED(load_state_dict(layer, {{"w", w}}), "the state lacks \"b\"");
  EXPECT_REFUSED(load_state_dict(layer, {{"w", w}, {"b", w}}), "\"b\" has shape [2]");
  EXPECT_REFUSED(load_state_dict(layer, {{"w", w}, {"b", w(Slice{1})}, {"c", w}}), "no leaf \"c\"");
  EXPECT_EQ(values_of(layer.w), (Values{1, 2}));
  load_state_dict(layer, {{"w", w}, {"b", w(Slice{1})}});
  EXPECT_EQ(layer.w.dtype(), float16);
  expect_rows({{layer.w, {8, 9}}, {layer.b, {9}}});
}

TEST(Gradients, ComeBackInTheTreesOwnType) {
  const auto f = [](const Model& m, double scale) {
    const auto& [count, half] = m.extra.at("k");
    return std::tuple(sum(m.layers[0].w * m.layers[0].b * scale) + count * half, "more");
  };
  const auto [result, g] = value_and_grad(f)(small_model(), 2.0);
  EXPECT_STREQ(std::get<1>(result), "more");
  EXPECT_EQ(g.layers[0].tag, 7);
  EXPECT_FALSE(g.layers[1].b.defined());
  EXPECT_EQ(g.extra.at("k").first.dtype(), int32);
  EXPECT_EQ(g.extra.at("k").second.dtype(), bfloat16);
  expect_rows({
      {std::get<0>(result), {48}},
      {g.layers[0].w, {6, 6}},
      {g.layers[0].b, {6}},
      {g.layers[1].w, {0}},
      {g.extra.at("k").first, {0}},
      {g.extra.at("k").second, {5}},
  });
}

TEST(Gradients, TreatEachLeafAndEachCapturedTensorApart) {
  const Tensor x = vector_of({3});
  const auto [da, db] = grad([&](const auto& both) {
    return std::get<0>(both) * square(std::get<1>(both)) * x;
  })(std::tie(x, x));
  const auto split_in_two = [](X v) { return std::pair(v * v, v * 5); };
  const auto [y, tangent] = jvp(split_in_two, x, vector_of({2}));
  expect_rows({
      {da, {27}},
      {db, {54}},
      {slope([](X v) { return v * detach(v); }, x), {3}},
      {slope([](X v) { return v * v.to(int32) + bitcast(bitcast(v, int32), float32); }, x), {3}},
      {slope([](X v) { return square(v.to(float16)).to(float64); }, x), {6}},
      {vjp(split_in_two, x, {vector_of({1}), vector_of({10})}).second, {56}},
      {y.first, {9}},
      {tangent.first, {12}},
      {tangent.second, {10}},
  });
}

TEST(Gradients, OfHalvesAreSummedInFloat32) {
  const Tensor x = vector_of({1}, bfloat16);
  expect_rows({
      {slope([](X v) { return v * ones({1024}, {.dtype = bfloat16}); }, x), {1024}},
      {slope([](X v) { return pad(v, {0, 1023}, PadMode::replicate); }, x), {1024}},
  });
}

TEST(Gradients, RefuseBadFunctionsAndCotangents) {
  const Tensor x = zeros({2});
  const auto same = [](X v) { return v; };
  EXPECT_REFUSED(grad(same)(x), "grad: the function must return one float, not float32[2]");
  EXPECT_REFUSED(value_and_grad([](X v) { return argmax(v); })(x), "not int64[]");
  EXPECT_REFUSED(grad([](X) { return Tensor(); })(x), "empty handle");
  EXPECT_REFUSED(vjp(same, x, zeros({3})), "vjp: the cotangent has shape [3], but needs [2]");
  EXPECT_REFUSED(jvp(same, x, zeros({})), "jvp: the tangent has shape [], but needs [2]");
  EXPECT_REFUSED(vjp(same, x, Tensor()), "the trees differ");
  EXPECT_REFUSED(slope(custom_vjp(same, [](X, X, X) { return zeros({3}); }), x),
                 "custom_vjp: the gradient has shape [3], but needs [2]");
  EXPECT_REFUSED(slope(custom_vjp(same, [](X, X, X) { return Tensor(); }), x), "no gradient");
}

TEST(Gradients, Nest) {
  const Tensor x = vector_of({2});
  const auto fourth = [](X v) { return v * v * v * v; };
  // The inner derivative is of `y` alone, though `y` has the value of `v`.
  const auto confusing = [](X v) { return v * grad([&](X y) { return v * y + y; })(v); };
  const auto through_value = [&](X v) { return value_and_grad(fourth)(v).first; };
  expect_rows({
      {grad(grad(grad(fourth)))(x), {48}},
      {grad(confusing)(x), {5}},
      {grad(through_value)(x), {32}},
      {jvp(grad(fourth), x, vector_of({1})).second, {48}},
      {grad([&](X v) { return jvp(fourth, v, v).second; })(x), {128}},
  });
}

TEST(CustomVjp, ReplacesTheDerivativeAndIsDifferentiatedItself) {
  const Tensor x = vector_of({2});
  // It computes x², and claims the derivative k·x·y.
  const auto f = custom_vjp([](X v, double) { return v * v; },
                            [](X v, X y, X dy, double k) { return dy * v * y * k; });
  const auto capturing = [](X v) {
    return custom_vjp([&](X u) { return u * v; }, [](X, X, X dy) { return dy; })(v);
  };
  expect_rows({
      {f(x, 10.0), {4}},
      {grad(f)(x, 10.0), {80}},
      {grad(grad(f))(x, 10.0), {10 * (4 + 2 * 80)}},
      {jvp([&](X v) { return f(v, 10.0); }, x, vector_of({0.5})).second, {40}},
      {grad(capturing)(x), {1}},
  });
}

TEST(CustomVjp, TakesTreesAndCallsBackwardOnce) {
  int calls = 0;
  using Three = std::array<Tensor, 3>;
  const auto f = custom_vjp([](const Layer& x) { return Three{x.w + x.b, x.w - x.b, x.w}; },
                            [&](const Layer&, const Three&, const Three& dy) {
                              ++calls;
                              return Layer{dy[0] + dy[1] + dy[2], dy[0] - dy[1]};
                            });
  const Layer g = grad([&](const Layer& x) {
    const Three y = f(x);
    return sum(y[0] * 3 + y[1]);
  })(Layer{vector_of({1, 1}), vector_of({2, 2})});
  EXPECT_EQ(calls, 1);
  expect_rows({{g.w, {4, 4}}, {g.b, {2, 2}}});
}

TEST(Gradients, CarryTheLineOfTheirForwardOp) {
  const Tensor dx = grad([](X v) { return exp(v); })(vector_of({1}) * 2);
  const Tensor dy = vjp([](X v) { return sin(v); }, dx, dx).second;
  const int line = __LINE__ - 1;
  EXPECT_TRUE(frontend::node_of(dy)->backward);
  EXPECT_EQ(frontend::node_of(dy)->where.line(), line);
  EXPECT_FALSE(frontend::node_of(dy + 1)->backward);
}

TEST(Gradients, RecordNoNeedlessOps) {
  const Tensor x = counting({4});
  const Tensor w = counting({4});
  EXPECT_EQ(frontend::capture({slope([&](X v) { return (v + w) * w; }, x)}).graph.size(), 1);
}

TEST(Laziness, OpsOnlyRecordAndOnlyWhatWasAskedForIsStored) {
  const Tensor x = counting({8});
  Tensor between;
  Tensor y;
  EXPECT_EQ(launches([&] { y = sum(between = exp(x) + 1); }), 0);
  EXPECT_EQ(launches([&] { eval(y); }), 1);
  EXPECT_TRUE(is_pending(between));
  EXPECT_EQ(launches([&] { eval(y, x); }), 0);
}

TEST(Laziness, AValueAndItsHeldGradientsComeTogether) {
  const auto f = value_and_grad([](const Layer& x) { return mse_loss(x.w * 2, x.b); });
  const Layer x{counting({8}), counting({8})};
  auto read = f(x);
  read.second.b = {};
  EXPECT_EQ(launches([&] { EXPECT_EQ(read.first.item<float>(), 17.5); }), 1);
  EXPECT_FALSE(is_pending(read.second.w));

  const auto other = f(x);
  EXPECT_EQ(launches([&] { eval(other.second); }), 1);
  EXPECT_FALSE(is_pending(other.first));
}

TEST(Laziness, EvaluatingInsideAFunctionOnAnyThreadChangesNoGradient) {
  Tensor escaped;
  const auto f = [&](X v) {
    const Tensor y = v * v;
    EXPECT_EQ(y.item<float>(), 9);
    std::thread([&] { eval(escaped = y * v); }).join();
    eval(v);
    return escaped * v;
  };
  expect_rows({{grad(f)(vector_of({3})), {108}}, {grad(grad(f))(vector_of({3})), {108}}});
  expect_rows({{grad([&](X v) { return v * escaped; })(vector_of({3})), {27}}});
}

TEST(Laziness, ATraceLeavesNothingAliveEvenIfItThrows) {
  const int64_t before = stats().bytes_in_use;
  const auto failing = [](X v) {
    const Tensor y = softmax(v) * v;
    eval(y);
    return y + zeros({3});
  };
  EXPECT_THROW((void)grad(failing)(counting({4096})), ArgumentError);
  eval(value_and_grad([](X v) { return sum(layer_norm(v)); })(counting({4096})));
  EXPECT_EQ(stats().bytes_in_use, before);
}

TEST(Laziness, AVeryLongChainIsFlushedAndDifferentiated) {
  const auto [value, dx] = value_and_grad([](Tensor v) {
    for (int i = 0; i < 100000; ++i) v += 1;
    return v;
  })(vector_of({1}));
  EXPECT_LT(frontend::capture({value}).graph.size(), 10000);
  EXPECT_EQ(value.item<float>(), 100001);
  EXPECT_EQ(dx.item<float>(), 1);
}

// Takes steps on sum(w³) / 3, whose gradient is w².
template <class Optimizer>
void descend(Optimizer& optimizer, Tensor& w, int steps) {
  for (int i = 0; i < steps; ++i) optimizer.step(w, square(w));
}

TEST(Optimizers, SgdFollowsItsFormula) {
  for (const double momentum : {0.0, 0.8}) {
    Sgd sgd({.lr = 0.1, .momentum = momentum, .weight_decay = 0.05});
    Tensor w = vector_of({1.5}, float64);
    double expected = 1.5;
    double velocity = 0;
    for (int i = 0; i < 4; ++i) {
      descend(sgd, w, 1);
      velocity = momentum * velocity + expected * expected + 0.05 * expected;
      expected -= sgd.options.lr * velocity;
      EXPECT_NEAR(w.item<double>(), expected, 1e-14);
      sgd.options.lr /= 2;
    }
    EXPECT_EQ(sgd.state().size(), momentum == 0 ? 0 : 1);
  }
}

TEST(Optimizers, AdamWFollowsItsFormula) {
  AdamW adam({.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 0.01, .weight_decay = 0.05});
  Tensor w = vector_of({1.5}, float64);
  double expected = 1.5;
  double m = 0;
  double v = 0;
  int64_t compiled = 0;
  for (int t = 1; t <= 5; ++t) {
    descend(adam, w, 1);
    const double g = expected * expected;
    m = 0.8 * m + 0.2 * g;
    v = 0.9 * v + 0.1 * g * g;
    const double step = m / (1 - std::pow(0.8, t)) / (std::sqrt(v / (1 - std::pow(0.9, t))) + 0.01);
    expected -= adam.options.lr * (0.05 * expected + step);
    EXPECT_NEAR(w.item<double>(), expected, 1e-14);
    adam.options.lr /= 2;
    if (t == 2) compiled = stats().kernels_compiled;
  }
  EXPECT_EQ(stats().kernels_compiled, compiled);
}

template <class Optimizer>
void expect_resumes(Optimizer first) {
  Tensor w = vector_of({1.5, -0.5});
  descend(first, w, 2);
  Optimizer second(first.options);
  second.load_state(first.state());
  Tensor resumed = w;
  descend(first, w, 2);
  descend(second, resumed, 2);
  EXPECT_EQ(values_of(resumed), values_of(w));
  State strange = first.state();
  strange["other"] = w;
  EXPECT_REFUSED(second.load_state(strange), "\"other\" is no part");
  w = zeros({3});
  EXPECT_REFUSED(descend(second, w, 1), "has shape [3], but its state has [2]");
}

TEST(Optimizers, ResumeFromTheirState) {
  expect_resumes(Sgd({.lr = 0.1, .momentum = 0.9}));
  expect_resumes(AdamW({.lr = 0.1}));
}

TEST(Optimizers, StepTreesAndKeepStateInFloat32) {
  Model model = small_model();
  AdamW adam({.lr = 1, .weight_decay = 0});
  adam.step(model, tree_map([](X x) { return ones_like(x); }, model));
  EXPECT_EQ(model.extra["k"].second.dtype(), bfloat16);
  EXPECT_EQ(adam.state().at("square.1.k.1").dtype(), float32);
  expect_rows({{model.layers[0].w, {0, 1}, 1e-6},
               {model.extra["k"].first, {5}},
               {model.extra["k"].second, {5}}});
}

TEST(Optimizers, AStepIsOnePlanWithTheHeldValue) {
  Tensor w = counting({64});
  AdamW adam;
  const auto result = value_and_grad([](X v) { return mean(square(v)); })(w);
  EXPECT_EQ(launches([&] { adam.step(w, result.second); }), 1);
  EXPECT_FALSE(is_pending(w));
  EXPECT_FALSE(is_pending(result.first));
  EXPECT_TRUE(is_pending(result.second));
}

TEST(Optimizers, ABadStepChangesNothing) {
  EXPECT_REFUSED(Sgd({.lr = -1}), "Sgd: lr must be finite and not negative");
  EXPECT_REFUSED(AdamW({.beta2 = 1}), "must be in [0, 1)");
  Layer layer{vector_of({1}), vector_of({2})};
  AdamW adam;
  EXPECT_REFUSED(adam.step(layer, {ones({1}), ones({2})}), "the parameter \"b\" is float32[1]");
  EXPECT_REFUSED(adam.step(layer, {ones({1}), Tensor()}), "the trees differ");
  adam.options.eps = kNan;
  EXPECT_REFUSED(adam.step(layer, layer), "AdamW::step: eps");
  EXPECT_REFUSED(adam.load_state({}), "\"steps\" must be one integer");
  EXPECT_EQ(values_of(layer.w), Values{1});
  EXPECT_EQ(keys(adam.state()), std::vector<std::string>{"steps"});
  EXPECT_EQ(adam.state().at("steps").item<int>(), 0);
}

TEST(Optimizers, AdamWCountsTheStepsOfEachLeaf) {
  const auto take_steps = [](AdamW& optimizer, State& leaves, int count) {
    for (int i = 0; i < count; ++i)
      optimizer.step(leaves, tree_map([](X x) { return ones_like(x); }, leaves));
  };
  AdamW adam({.lr = 0.1, .weight_decay = 0});
  State leaves{{"early", zeros({1})}};
  take_steps(adam, leaves, 5000);
  leaves["late"] = zeros({1});
  take_steps(adam, leaves, 5);

  State saved = adam.state();
  EXPECT_FALSE(saved.contains("steps.early"));
  AdamW resumed(adam.options);
  resumed.load_state(saved);
  take_steps(resumed, leaves, 5);
  EXPECT_NEAR(leaves["late"].item<double>(), -1, 1e-5);
  saved["steps.other"] = tensor(1);
  EXPECT_REFUSED(resumed.load_state(saved), "\"steps.other\" has no \"mean.other\"");
}

template <class Optimizer>
void expect_a_failed_step_to_change_nothing(Optimizer optimizer) {
  Optimizer spared = optimizer;
  State leaves{{"large", noise({1 << 16})}, {"one", ones({})}};
  State expected = tree_map([](X x) { return x + 0; }, leaves);
  const State gradients = tree_map([](X x) { return ones_like(x); }, leaves);
  for (int step = 0; step < 3; ++step) {
    eval(expected);
    const State held = step == 1 ? leaves : State{};  // Then the update is not in place.
    set_memory_limit(default_device(), 0);
    EXPECT_THROW(optimizer.step(leaves, gradients), OutOfMemory);
    set_memory_limit(default_device(), INT64_MAX);
    EXPECT_EQ(keys(optimizer.state()), keys(spared.state()));

    optimizer.step(leaves, gradients);
    spared.step(expected, gradients);
    for (const auto& [path, leaf] : leaves) EXPECT_TRUE(equal(leaf, expected[path])) << path;
  }
}

TEST(Optimizers, AStepThatRunsOutOfMemoryCanBeRepeated) {
  expect_a_failed_step_to_change_nothing(Sgd({.lr = 0.1, .momentum = 0.9}));
  expect_a_failed_step_to_change_nothing(AdamW({.lr = 0.1}));
}

}  // namespace
}  // namespace lazyfuse::testing
