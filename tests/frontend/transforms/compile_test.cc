// Replays of a recorded function. tests/random/ tries them on every op.
#include <gmock/gmock.h>

#include <thread>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Tensors = std::vector<Tensor>;

Tensor loss_of(const Tensors& w, const Tensor& x) {
  return mean(square(matmul(dropout(tanh(matmul(x, w[0]) + w[1]), 0.3), w[2]) - 1));
}

template <class Optimizer>
void expect_same_training(const Optimizer& first) {
  const auto train = [&](const auto& step) {
    manual_seed(3);
    Tensors model{noise({8, 16}), noise({16}), noise({16, 2})};
    Optimizer optimizer = first;
    Tensors all;
    for (int t = 0; t < 100; ++t) {
      optimizer.options.lr = 0.01 / (1 + t);
      all.push_back(step(model, optimizer, noise({32, 8}, float32, t)));
    }
    return bytes_of(leaves(all, model, optimizer.state(), rand({4})));
  };
  int calls = 0;
  const auto step = [&](Tensors& model, Optimizer& optimizer, const Tensor& x) {
    ++calls;
    const auto [loss, gradients] = value_and_grad(loss_of)(model, x);
    optimizer.step(model, gradients);
    return loss;
  };
  const std::vector<std::string> replayed = train(compile(step));
  // The first step makes the optimiser's state, and the third shows that the rate may change.
  EXPECT_EQ(calls, 3);
  EXPECT_TRUE(replayed == train(step));
}

TEST(Compile, TrainsBitForBitWithAdamW) { expect_same_training(AdamW()); }

TEST(Compile, TrainsBitForBitWithSgd) { expect_same_training(Sgd({.momentum = 0.9})); }

TEST(Compile, RecordsAgainOnlyForOtherTypesOrPlainValues) {
  int calls = 0;
  const auto scaled = compile([&](const Tensor& x, int factor) {
    ++calls;
    return x * factor;
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(values_of(scaled(vector_of({1, 2}), 2)), ElementsAre(2, 4));
    EXPECT_THAT(values_of(scaled(vector_of({3, 4}) + 1, 2)), ElementsAre(8, 10));
    EXPECT_THAT(values_of(scaled(vector_of({1, 2}), 3)), ElementsAre(3, 6));
    EXPECT_THAT(values_of(scaled(vector_of({1}), 3)), ElementsAre(3));
    EXPECT_EQ(scaled(vector_of({1}, int8), 3).dtype(), int8);
  }
  EXPECT_EQ(calls, 4);
}

TEST(Compile, FollowsThePlainMembersOfAStruct) {
  struct Layer {
    auto tensors() { return std::tie(w); }
    Tensor w;
    int64_t power;
  };
  const auto f = compile([](const Layer& layer) { return pow(layer.w, layer.power); });
  EXPECT_EQ(f(Layer{vector_of({3}), 2}).item<float>(), 9);
  EXPECT_EQ(f(Layer{vector_of({3}), 3}).item<float>(), 27);
}

TEST(Compile, FollowsMemoryThatAStructOwns) {
  struct Layer {
    auto tensors() { return std::tie(w); }
    Tensor w;
    std::vector<double> scales;
  };
  const auto f = compile([](Layer& layer) { return layer.w * layer.scales[0]++; });
  Layer layer{vector_of({2}), {3}};
  EXPECT_EQ(f(layer).item<float>(), 6);
  EXPECT_EQ(f(layer).item<float>(), 8);
  layer.scales[0] = 10;
  EXPECT_EQ(f(layer).item<float>(), 20);
}

TEST(Compile, FollowsOptionsThatItsFunctionSetsOrReads) {
  const auto expect_same = [](const auto& f) {
    const auto run = [](const auto& step) {
      Sgd optimizer({.lr = 1});
      Tensor w = zeros({});
      for (const double rate : {1, 1, 100, 1, 3, 3, 7}) {
        step(w, optimizer, rate);
        if (rate != 100) optimizer.options.lr = rate;
      }
      return w.item<float>();
    };
    EXPECT_EQ(run(compile(f)), run(f));
  };
  expect_same([](Tensor& w, Sgd& sgd, double rate) {
    sgd.options.lr = rate;
    sgd.step(w, ones({}));
  });
  expect_same([](Tensor& w, Sgd& sgd, double /*rate*/) {
    sgd.options.lr *= 8;
    sgd.step(w, ones({}));
    sgd.options.lr /= 8;
  });
  expect_same([](Tensor& w, Sgd& sgd, double /*rate*/) { w -= sgd.options.lr; });
}

TEST(Compile, UpdatesStateInPlaceUnlessItIsShared) {
  const auto advance = compile([](Tensor& state) { state = state * 2; });
  Tensor state = ones({1 << 16});
  advance(state);
  EXPECT_EQ(Cost([&] { advance(state); }).bytes, 0);
  const Tensor kept = state;
  advance(state);
  EXPECT_EQ(kept(0).item<float>(), 4);
  EXPECT_EQ(state(0).item<float>(), 8);
}

TEST(Compile, NeverOverwritesAResult) {
  const auto f = compile([](Tensor& count, const Tensor& x) {
    count += 1;
    return Tensors{count, x, x + count};
  });
  Tensor count = zeros({1});
  const Tensor x = vector_of({10});
  const Tensors first = f(count, x);
  f(count, x);
  EXPECT_THAT(values_of(cat(f(count, Tensor(count)))), ElementsAre(3, 2, 5));
  EXPECT_THAT(values_of(cat(first)), ElementsAre(1, 10, 11));
}

TEST(Compile, AdvancesAGeneratorThatItIsGiven) {
  const auto draw = [](Generator& generator) { return rand({3}, {.generator = &generator}); };
  const auto compiled = compile(draw);
  Generator one(7);
  Generator other(7);
  for (int call = 0; call < 3; ++call) EXPECT_EQ(values_of(compiled(one)), values_of(draw(other)));
}

TEST(Compile, ReadsABlobAnew) {
  std::vector<float> memory{1, 2, 3, 4};
  const Tensor blob = from_blob(memory.data(), {2, 2}, Device::cpu());
  const auto f = compile([](const Tensor& x) { return std::pair(x, x + 1); });
  const auto [same, more] = f(blob);
  memory[1] = 7;
  EXPECT_THAT(values_of(more), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(values_of(f(blob).second), ElementsAre(2, 8, 4, 5));
  EXPECT_THAT(values_of(f(transpose(blob)).second), ElementsAre(2, 4, 8, 5));
}

TEST(Compile, IsItsFunctionUnderAnotherTransform) {
  const auto cube = compile([](const Tensor& x) { return sum(x * x * x); });
  const Tensor x = vector_of({1, 2});
  EXPECT_EQ(cube(x).item<float>(), 9);
  EXPECT_THAT(values_of(grad(cube)(x)), ElementsAre(3, 12));
  EXPECT_THAT(values_of(vmap(cube)(x)), ElementsAre(1, 8));
  EXPECT_THAT(values_of(compile(grad(cube))(x)), ElementsAre(3, 12));
}

TEST(Compile, ReportsABadIndexOfAReplay) {
  const auto pick =
      compile([](const Tensor& x, const Tensor& at) { return index_select(x, 0, at); });
  const Tensor x = vector_of({5, 6});
  EXPECT_THAT(values_of(pick(x, vector_of({1}, int64))), ElementsAre(6));
  EXPECT_THAT(error_of<IndexError>([&] { values_of(pick(x, vector_of({9}, int64))); }),
              HasSubstr("compile_test.cc"));
  EXPECT_THAT(values_of(pick(x, vector_of({0}, int64))), ElementsAre(5));
}

TEST(Compile, ServesSeveralThreads) {
  const auto add = compile([](Tensor& total, const Tensor& x) { total += x; });
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      Tensor total = zeros({8 + i % 2});
      for (int call = 0; call < 200; ++call) add(total, full({}, i));
      EXPECT_EQ(total(0).item<float>(), 200 * i);
    });
  }
}

TEST(Compile, RefusesWhatAReplayWouldNotFollow) {
  const Tensor x = noise({3});
  const auto captures = [&](const Tensor& y) { return y + x; };
  const std::string line = "compile_test.cc:" + std::to_string(__LINE__ - 1);
  EXPECT_REFUSED(compile(captures)(x), "uses a tensor from outside");
  EXPECT_REFUSED(compile(captures)(x), line);
  EXPECT_REFUSED(compile([](const Tensor& y) { return y * y(0).item<float>(); })(x),
                 "cannot read the value of a tensor");

  Generator generator(1);
  EXPECT_REFUSED(compile([&] { return rand({2}, {.generator = &generator}); })(),
                 "draws from a Generator from outside");
  Sgd optimizer;
  Tensor w = x;
  EXPECT_REFUSED(compile([&](Tensor& v) { optimizer.step(v, v); })(w), "step an optimiser");
  EXPECT_REFUSED(compile([](Tensor& a, Tensor& b) { a = b + 1; })(w, w), "passed twice");
  EXPECT_REFUSED(compile([](Generator& given) { return given; })(generator),
                 "returns an optimiser");
  EXPECT_EQ(values_of(compile(std::minus())(w, w)), Values(3, 0));
  EXPECT_EQ(values_of(w), values_of(x));
}

}  // namespace
}  // namespace lazyfuse::testing
