// `jvp` of plain loops, which evaluate as they go.
#include <gtest/gtest.h>

#include <cmath>
#include <thread>
#include <utility>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using X = const Tensor&;

Function repeated(Function step, int turns, bool evaluates = true) {
  return [=](Tensor u) {
    for (int turn = 0; turn < turns; ++turn) {
      u = step(u);
      if (evaluates) eval(u);
    }
    return u;
  };
}

Function along(const Function& f, X direction) {
  return [=](X x) { return jvp(f, x, direction).second; };
}

Function summed(const Function& f) {
  return [=](X x) { return sum(sin(f(x))); };
}

struct Turn {
  const char* name;
  Function step;
};

// Each takes and gives a matrix. Their values stay near 1.
std::vector<Turn> turns() {
  const Function gate = [](X u) { return sigmoid(u) * softmax(u) + sigmoid(-u); };
  const auto two = custom_vjp(
      [](X u) { return std::pair(sin(u), exp(u)); },
      [](X u, const auto& y, const auto& dy) { return dy.first * cos(u) + dy.second * y.second; });
  const auto scanned = [](X u) {
    const auto step = [](X h, X row) { return std::pair(sigmoid(h + row), h); };
    return scan(step, u(0), u).second;
  };
  return {
      {"plain", [](X u) { return sin(u); }},
      {"rules_that_read_their_results", [](X u) { return tanh(exp(-u)); }},
      {"composites", gate},
      {"dead_ends", [](X u) { return (void)exp(sigmoid(u)), cos(u); }},
      {"reads_a_test", [](X u) { return (void)sum(u * u).item<double>(), cos(u); }},
      {"assignments", [](X u) { return slice_assign(slice_assign(u, {0}, sin(u(1))), {1}, u(0)); }},
      {"one_of_two_results", [=](X u) { return two(u).first; }},
      {"vmap", vmap(gate)},
      {"compile", compile(gate)},
      {"checkpoint", checkpoint(gate)},
      {"scan", scanned},
      {"descent", [=](X u) { return u - 0.1 * grad(summed(gate))(u); }},
  };
}

TEST(Jvp, KeepsNoHistoryOfAPlainLoop) {
  const Tensor x = noise({4, 1024}, float32, 0, -1, 1);
  for (const auto& [name, step] : turns()) {
    const auto once = [&](int count) {
      return Cost([&] { eval(along(repeated(step, count), x)(x)); });
    };
    const auto twice = [&](int count) {
      return Cost([&] { eval(along(along(repeated(step, count), x), x)(x)); });
    };
    const Cost few = once(10);
    const Cost many = once(40);
    EXPECT_EQ(many.bytes, few.bytes) << name;
    EXPECT_LE(many.launches, 5 * few.launches) << name;
    EXPECT_EQ(twice(40).bytes, twice(10).bytes) << name;
  }
}

TEST(Jvp, KeepsNoHistoryOfALoopThatIsEvaluatedUnasked) {
  const Tensor x = noise({4096});
  const auto bytes_for = [&](int count) {
    const Function f = repeated([](X u) { return u * 0.999; }, count, /*evaluates=*/false);
    return Cost([&] { eval(along(f, x)(x)); }).bytes;
  };
  EXPECT_LE(bytes_for(30'000), 1.5 * bytes_for(7'500));
}

TEST(Jvp, UpdatesAValueAndItsTangentInPlace) {
  const Tensor x = noise({1024});
  const auto fill = [](X row) {
    Tensor rows = zeros({64, 1024}) + row;
    for (int t = 0; t < 64; ++t) eval(rows = slice_assign(rows, {t}, row * t));
    return rows;
  };
  Tensor tangent;
  const Cost cost([&] { eval(tangent = along(fill, x)(x)); });
  EXPECT_LT(cost.bytes, 3 * tangent.numel() * 4);
  EXPECT_TRUE(equal(tangent, unsqueeze(arange(64), 1) * x));
}

TEST(Jvp, GivesTheSameWhetherItsLoopEvaluatesOrNot) {
  const Tensor x = noise({2, 3}, float64, 1, -1, 1);
  const Tensor v = noise({2, 3}, float64, 2, -1, 1);
  const std::vector<std::function<Tensor(const Function&)>> uses{
      [&](const Function& f) { return along(f, v)(x); },
      [&](const Function& f) { return along(along(f, v), x)(x); },
      [&](const Function& f) { return along(grad(summed(f)), v)(x); },
      [&](const Function& f) { return grad(summed(along(f, v)))(x); },
      [&](const Function& f) { return along([&](X u) { return along(f, u)(u); }, v)(x); },
  };
  for (const auto& [name, step] : turns()) {
    const Function f = repeated(step, 3);
    const Tensor backward = sum(grad(summed(f))(x) * v);
    EXPECT_TRUE(allclose(along(summed(f), v)(x), backward, 1e-12, 1e-12)) << name;
    for (size_t i = 0; i < uses.size(); ++i) {
      const Tensor lazy = uses[i](repeated(step, 3, /*evaluates=*/false));
      EXPECT_TRUE(allclose(uses[i](f), lazy, 1e-12, 1e-12)) << name << " " << i;
    }
  }
}

TEST(Jvp, KeepsTheTangentsOfWhatItsLoopCollects) {
  constexpr int kTurns = 300;
  const auto powers = [](X x) {
    std::vector<Tensor> all{x};
    for (int turn = 1; turn < kTurns; ++turn) eval(all.emplace_back(all.back() * x));
    return cat(all);
  };
  const Tensor one = vector_of({1});
  EXPECT_TRUE(equal(along(powers, one)(one), counting({kTurns}) + 1));
}

TEST(Jvp, FollowsOtherThreads) {
  const auto f = [](X x) {
    Tensor u = x;
    std::jthread([&] { eval(u = u * x); }).join();
    eval(u = u * x);
    return u;
  };
  EXPECT_EQ(along(f, vector_of({1}))(vector_of({2})).item<float>(), 12);
}

TEST(Jvp, SendsNothingThroughAStep) {
  const auto f = [](X x) { return sqrt(floor(x)) + x; };
  EXPECT_EQ(along(f, vector_of({3}))(vector_of({0.5})).item<float>(), 3);
}

TEST(Jvp, LeavesNothingBehindWhenItsFunctionThrows) {
  const Tensor x = vector_of({1, 2});
  const auto f = [](X u) { return repeated([](X v) { return v * v; }, 2)(u) + zeros({3}); };
  EXPECT_REFUSED(along(f, x)(x), "do not broadcast");
  EXPECT_TRUE(equal(along(repeated([](X v) { return v * v; }, 2), x)(x), vector_of({4, 64})));
}

}  // namespace
}  // namespace lazyfuse::testing
