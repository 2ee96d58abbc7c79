// scan, while_loop, checkpoint, vmap and jacobian. tests/random/ tries them on every op.
#include <gmock/gmock.h>

#include <cmath>
#include <set>
#include <utility>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

void expect_near(const Tensor& actual, const Tensor& wanted, double tolerance = 1e-11) {
  ASSERT_EQ(actual.shape(), wanted.shape());
  const Values found = values_of(actual);
  const Values all = values_of(wanted);
  for (size_t i = 0; i < all.size(); ++i) {
    ASSERT_NEAR(found[i], all[i], tolerance * (1 + std::abs(all[i]))) << "at " << i;
  }
}

// A recurrent layer whose weights are `w`, as a scan and written out.
Tensor scanned(const Tensor& w, const Tensor& xs, int64_t checkpoint_every = 1) {
  const auto step = [&](const Tensor& h, const Tensor& x) {
    const Tensor next = tanh(matmul(w, h) + x);
    return std::pair(next, next * x);
  };
  const auto [last, ys] = scan(step, w(0), xs, {.checkpoint_every = checkpoint_every});
  return sum(square(ys)) + sum(last);
}

Tensor written_out(const Tensor& w, const Tensor& xs) {
  Tensor h = w(0);
  Tensor total = zeros({}, {.dtype = w.dtype()});
  for (int64_t t = 0; t < xs.shape()[0]; ++t) {
    h = tanh(matmul(w, h) + xs(t));
    total += sum(square(h * xs(t)));
  }
  return total + sum(h);
}

TEST(Scan, GivesTheLastCarryAndTheStackedResults) {
  const auto step = [](const Tensor& total, const Tensor& x) {
    return std::pair(total + x, total);
  };
  const auto [last, before] = scan(step, zeros({}), vector_of({1, 2, 3, 4}));
  EXPECT_THAT(values_of(before), ElementsAre(0, 1, 3, 6));
  EXPECT_EQ(last.item<float>(), 10);

  const auto [same, none] = scan(step, ones({}), zeros({0}));
  EXPECT_EQ(same.item<float>(), 1);
  EXPECT_EQ(none.shape(), Shape{0});
}

TEST(Scan, StacksResultsOfEveryLengthAndOrigin) {
  for (const int64_t length : {1, 5, 16, 48}) {
    const Tensor xs = noise({7, length});
    const Tensor constant = noise({length}, float32, 1);
    const auto step = [&](const Tensor& total, const Tensor& x) {
      const Tensor next = total + x;
      return std::pair(next, std::vector{next, total, next, x, constant, next * 2, amax(next)});
    };
    Tensor total = constant;
    std::vector<std::vector<Tensor>> wanted(7);
    for (int t = 0; t < 7; ++t) {
      const auto [next, results] = step(total, xs(t));
      for (int i = 0; i < 7; ++i) wanted[i].push_back(results[i]);
      total = next;
    }
    auto [last, stacks] = scan(step, constant, xs);
    eval(last, stacks);
    eval(last += 1);  // It is changed in place, and no stack may see that.
    EXPECT_EQ(values_of(last), values_of(total + 1));
    for (int i = 0; i < 7; ++i) EXPECT_EQ(values_of(stacks[i]), values_of(stack(wanted[i]))) << i;
  }
}

TEST(Scan, WritesAStackWithoutAKernelAndLetsItGo) {
  const Tensor xs = noise({100, 1024});
  const Tensor first = noise({1024});
  const auto step = [](const Tensor& h, const Tensor& x) {
    const Tensor next = tanh(h + x);
    return std::pair(next, std::pair(next, sum(next)));
  };
  eval(xs, first);
  synchronize();
  const int64_t before = stats().bytes_in_use;
  auto result = scan(step, first, xs);
  EXPECT_EQ(Cost([&] { eval(result); }).launches, 100);
  result.second = {};
  synchronize();
  EXPECT_LE(stats().bytes_in_use, before + 4 * 4096);
}

TEST(Scan, TakesTreesAndLeavesItsArgumentsAlone) {
  const std::pair first(vector_of({0, 2}), vector_of({1, 1}));
  const auto fibonacci = [](const auto& pair, const Tensor& /*step*/) {
    return std::pair(std::pair(pair.second, pair.first + pair.second), std::tuple());
  };
  const auto last = scan(fibonacci, first, arange(10)).first;
  EXPECT_THAT(values_of(last.first), ElementsAre(55, 123));
  EXPECT_THAT(values_of(first.first), ElementsAre(0, 2));
  EXPECT_THAT(values_of(first.second), ElementsAre(1, 1));
}

TEST(Scan, NestsWithEveryTransform) {
  const Tensor w = noise({3, 3}, float64, 1, -1, 1);
  const Tensor xs = noise({7, 3}, float64, 2, -1, 1);
  const Tensor direction = noise({3, 3}, float64, 3);
  const Tensor ws = noise({4, 3, 3}, float64, 4, -1, 1);
  const auto slope_along = [&](const Function& f) -> Function {
    return [=](const Tensor& x) { return jvp(f, x, direction).second; };
  };
  const auto summed = [](const Function& f) -> Function {
    return [=](const Tensor& x) { return sum(sin(f(x))); };
  };
  const std::vector<std::function<Tensor(const Function&)>> uses{
      [&](const Function& f) { return f(w); },
      [&](const Function& f) { return grad(f)(w); },
      [&](const Function& f) { return grad(summed(grad(f)))(w); },
      [&](const Function& f) { return slope_along(f)(w); },
      [&](const Function& f) { return slope_along(grad(f))(w); },
      [&](const Function& f) { return grad(slope_along(f))(w); },
      [&](const Function& f) { return slope_along(slope_along(f))(w); },
      [&](const Function& f) { return vmap(f)(ws); },
      [&](const Function& f) { return vmap(grad(f))(ws); },
      [&](const Function& f) { return grad(summed(vmap(f)))(ws); },
      [&](const Function& f) { return jacobian(grad(f))(w); },
      [&](const Function& f) { return grad(checkpoint(f))(w); },
      [&](const Function& f) { return grad(summed(grad(checkpoint(f))))(w); },
      [&](const Function& f) { return compile(f)(w); },
  };
  for (size_t i = 0; i < uses.size(); ++i) {
    SCOPED_TRACE(i);
    // The last of them may use no tensor from outside.
    const auto steps = [&] { return i + 1 < uses.size() ? xs : ones({7, 3}, {.dtype = float64}); };
    const Tensor wanted = uses[i]([&](const Tensor& x) { return written_out(x, steps()); });
    for (const int every : {1, 3}) {
      expect_near(uses[i]([&](const Tensor& x) { return scanned(x, steps(), every); }), wanted);
    }
  }
}

TEST(Scan, PassesGradientsToItsSequence) {
  const Tensor w = noise({3, 3}, float64, 1, -1, 1);
  const Tensor xs = noise({7, 3}, float64, 2, -1, 1);
  expect_near(grad([&](const Tensor& x) { return scanned(w, x, 2); })(xs),
              grad([&](const Tensor& x) { return written_out(w, x); })(xs));
}

TEST(Scan, DrawsWhatTheLoopWrittenOutDraws) {
  Generator one(5);
  Generator other(5);
  const auto step = [&](const Tensor& x, const Tensor& /*step*/) {
    return std::pair(x, rand({5}, {.generator = &one}));
  };
  const Tensor drawn = scan(step, zeros({}), arange(3)).second;
  for (int t = 0; t < 3; ++t) {
    EXPECT_EQ(values_of(drawn(t)), values_of(rand({5}, {.generator = &other})));
  }
  EXPECT_EQ(values_of(one.state()), values_of(other.state()));
}

TEST(Scan, CheckpointsKeepATenthOfTheMemory) {
  const Tensor speed = noise({64, 64}, float32, 0, 0.1, 0.2);
  const auto cost_with = [&](int64_t every) {
    const auto misfit = [&](const Tensor& c) {
      const auto step = [&](const Tensor& u, const Tensor& /*step*/) {
        return std::pair(u + c * (roll(u, 1, 0) - u), std::tuple());
      };
      return sum(square(scan(step, c, arange(2000), {.checkpoint_every = every}).first));
    };
    return Cost([&] { eval(grad(misfit)(speed)); });
  };
  const Cost all = cost_with(1);
  const Cost some = cost_with(45);
  EXPECT_LE(10 * some.bytes, all.bytes);
  EXPECT_LE(some.launches, 1.6 * all.launches);
}

TEST(Scan, JvpKeepsNoSteps) {
  const Tensor x = noise({4096});
  const auto bytes_for = [&](int steps) {
    const auto f = [&](const Tensor& first) {
      const auto step = [](const Tensor& u, const Tensor&) {
        return std::pair(sin(u), std::tuple());
      };
      return scan(step, first, arange(steps)).first;
    };
    return Cost([&] { eval(jvp(f, x, x).second); }).bytes;
  };
  EXPECT_EQ(bytes_for(200), bytes_for(20));
}

TEST(Scan, ReportsABadIndexOfAnyStep) {
  const Tensor table = vector_of({1, 2, 3});
  const auto step = [&](const Tensor& total, const Tensor& at) {
    return std::pair(total + index_select(table, 0, unsqueeze(at, 0)), std::tuple());
  };
  const Tensor total = scan(step, zeros({1}), vector_of({0, 7, 1}, int64)).first;
  for (int read = 0; read < 2; ++read) {
    EXPECT_THAT(error_of<IndexError>([&] { values_of(total); }), HasSubstr("index 7"));
  }
  EXPECT_EQ(scan(step, zeros({1}), vector_of({0, 2, 1}, int64)).first.item<float>(), 6);
}

TEST(Scan, InAChainKeepsFewOfItsSequences) {
  const auto bytes_for = [](int chunks) {
    const auto step = [](const Tensor& h, const Tensor& x) {
      return std::pair(h + x, std::tuple());
    };
    const std::vector<float> chunk(1024);
    const auto run = [&] {
      Tensor h = zeros({64});
      for (int i = 0; i < chunks; ++i) h = scan(step, h, from_data(chunk, {16, 64})).first;
      eval(h);
    };
    return Cost(run).bytes;
  };
  EXPECT_LE(bytes_for(200), 1.5 * bytes_for(50));
}

TEST(Scan, AppearsInReports) {
  const Tensor loss = scanned(noise({3, 3}), noise({7, 3}));
  const Report report = explain({loss}, {.target = "sm_90"});
  EXPECT_THAT(report.text(), HasSubstr("7 steps"));
  EXPECT_THAT(report.html(), HasSubstr("7 steps"));
  EXPECT_THAT(report.dot(), HasSubstr("tanh"));
  EXPECT_THAT(report.ptx(), HasSubstr(".entry"));
  EXPECT_TRUE(is_pending(loss));
}

Tensor square_root(const Tensor& a) {
  return while_loop([&](const Tensor& x) { return abs(x * x - a) > 1e-13 * a; },
                    [&](const Tensor& x) { return (x + a / x) / 2; }, a);
}

TEST(WhileLoop, RunsUntilItsTestFails) {
  const Tensor a = vector_of({1, 4, 1e6}, float64);
  expect_near(square_root(a(1)), sqrt(a(1)));
  EXPECT_EQ(square_root(a(0)).item<double>(), 1);  // It takes no step.
  expect_near(vmap(square_root)(a), sqrt(a));
  expect_near(jvp(square_root, a(1), a(0)).second, 0.5 / sqrt(a(1)));
  expect_near(jacobian(square_root)(a(1)), 0.5 / sqrt(a(1)));
  expect_near(compile(square_root)(a(2)), sqrt(a(2)));
  EXPECT_REFUSED(grad(square_root)(a(1)), "use scan");
}

TEST(WhileLoop, NeverRepeatsADraw) {
  const auto rare = [](const Tensor& /*item*/) {
    return while_loop([](const Tensor& u) { return u < 0.9; },
                      [](const Tensor&) { return rand({}, {.dtype = float64}); },
                      zeros({}, {.dtype = float64}));
  };
  const auto three = [&] {
    const auto add = [&](const Tensor& all) {
      return cat({all(Slice{1}), unsqueeze(rare(all), 0)});
    };
    return while_loop([](const Tensor& all) { return all(0) == 0; }, add,
                      zeros({3}, {.dtype = float64}));
  };
  const Values drawn = values_of(cat({three(), three(), vmap(rare)(zeros({20})), three()}));
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), drawn.size());
}

TEST(WhileLoop, TakesNoStepBeyondAnItemsEnd) {
  const Tensor table = vector_of({1, 2, 4, 8});
  const auto rest_from = [&](const Tensor& start) {
    const auto add = [&](const std::pair<Tensor, Tensor>& state) {
      const Tensor term = index_select(table, 0, unsqueeze(state.first, 0));
      return std::pair(state.first + 1, state.second + sum(term));
    };
    const auto goes_on = [](const auto& state) { return state.first < 4; };
    return while_loop(goes_on, add, std::pair(start, zeros({}))).second;
  };
  EXPECT_THAT(values_of(vmap(rest_from)(vector_of({0, 9, 2}, int64))), ElementsAre(15, 0, 12));
}

TEST(WhileLoop, TakesACustomDerivative) {
  const auto root = custom_vjp(
      square_root, [](const Tensor&, const Tensor& y, const Tensor& dy) { return dy / (2 * y); });
  const Tensor a = vector_of({4, 9}, float64);
  expect_near(vmap(grad(root))(a), 0.5 / sqrt(a));
}

TEST(Checkpoint, KeepsOnlyWhatLiesBetweenItsCalls) {
  const Tensor w = noise({64, 64}, float32, 0, -0.2, 0.2);
  const Tensor x = noise({512, 64});
  const auto block = [](Tensor h, const Tensor& weight) {
    for (int i = 0; i < 8; ++i) h = tanh(matmul(h, weight));
    return h;
  };
  const auto bytes_with = [&](const auto& layer) {
    const auto loss = [&](const Tensor& weight) {
      Tensor h = x;
      for (int i = 0; i < 12; ++i) h = layer(h, weight);
      return sum(h);
    };
    return Cost([&] { eval(grad(loss)(w)); }).bytes;
  };
  EXPECT_LT(2 * bytes_with(checkpoint(block)), bytes_with(block));
}

TEST(Vmap, PerSampleGradientsTakeFewLaunches) {
  const std::vector<Tensor> weights{noise({16, 32}), noise({32}), noise({32, 4})};
  const std::pair batch(noise({64, 16}), noise({64, 4}, float32, 1));
  const auto loss = [](const std::vector<Tensor>& w, const std::pair<Tensor, Tensor>& data) {
    return mean(square(matmul(tanh(matmul(data.first, w[0]) + w[1]), w[2]) - data.second));
  };
  const auto whole = grad(loss)(weights, batch);
  const auto each = vmap([&](const auto& sample) { return grad(loss)(weights, sample); })(batch);
  EXPECT_LE(Cost([&] { eval(each); }).launches, 2 * Cost([&] { eval(whole); }).launches);
  for (size_t i = 0; i < weights.size(); ++i) expect_near(mean(each[i], 0), whole[i], 1e-3);
}

TEST(Vmap, NestsAndTakesNoItems) {
  const Tensor a = noise({3, 2}, float64);
  const auto distances = [&](const Tensor& p) {
    return vmap([&](const Tensor& q) { return sum(square(p - q)); })(a);
  };
  expect_near(vmap(distances)(a), sum(square(unsqueeze(a, 1) - a), 2));
  EXPECT_EQ(values_of(vmap(distances)(a(Slice{0, 0}))).size(), 0);
}

TEST(Jacobian, HasTheDimsOfTheResultFirst) {
  for (const Shape& shape : {Shape{2, 5}, Shape{5, 2}}) {
    const Tensor a = noise(shape, float64);
    const Tensor x = noise({shape[1]}, float64, 1);
    expect_near(jacobian([&](const Tensor& v) { return matmul(a, sin(v)); })(x), a * cos(x));
  }
}

TEST(RecordedFunctions, NameAMisuseAndItsLine) {
  const Tensor x = noise({3});
  const auto run = [&](const Function& f) {
    return scan([&](const Tensor& c, const Tensor&) { return std::pair(f(c), c); }, x, x).first;
  };
  const auto reads = [](const Tensor& c) { return c * sum(c * c).item<float>(); };
  const std::string line = "loops_test.cc:" + std::to_string(__LINE__ - 1);
  EXPECT_REFUSED(run(reads), "scan: its function is only recorded, so it cannot read");
  EXPECT_REFUSED(vmap(reads)(x), line);
  EXPECT_REFUSED(run([](const Tensor& c) { return cat({c, c}); }),
                 "starts as float32[3], but a step makes it float32[6]");
  EXPECT_REFUSED(run([](const Tensor& c) { return c.to(float64); }), "loops_test.cc:");
  EXPECT_REFUSED(vmap([](const auto& pair) { return pair.first; })(std::pair(x, noise({4}))),
                 "the leaves differ in length");
  EXPECT_REFUSED(vmap([](const Tensor& v) { return v; })(sum(x)), "has no dim to walk along");
  EXPECT_REFUSED(while_loop([](const Tensor& v) { return v > 0; }, std::negate(), x),
                 "the test must give one bool");
  EXPECT_REFUSED(jacobian([](const Tensor& v) { return v > 0; })(x), "from floats to floats");
  EXPECT_REFUSED(scanned(noise({3, 3}), noise({2, 3}), 0), "checkpoint_every must be at least 1");

  Tensor escaped;
  (void)run([&](const Tensor& c) { return escaped = c + 1; });
  EXPECT_REFUSED(escaped + 1, "return it instead");
  EXPECT_REFUSED(values_of(escaped), "return it instead");
  EXPECT_EQ(values_of(run(std::negate())), values_of(-x));
}

}  // namespace
}  // namespace lazyfuse::testing
