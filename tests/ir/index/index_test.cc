#include "ir/index/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace lazyfuse::ir {
namespace {

// The variables are atoms 0, 1, 2, ...
int64_t evaluate(const IndexAlgebra& algebra, const Index& index, const std::vector<int64_t>& at) {
  int64_t sum = index.offset;
  for (const Term& term : index.terms) {
    const Atom& atom = algebra.atom(term.atom);
    const int64_t argument = evaluate(algebra, atom.argument, at);
    switch (atom.kind) {
      case Atom::Kind::variable: sum += term.scale * at[term.atom]; break;
      case Atom::Kind::quotient:
        EXPECT_GE(argument, 0);
        sum += term.scale * (argument / atom.constant);
        break;
      case Atom::Kind::clamp:
        sum += term.scale * std::clamp(argument, atom.range.low, atom.range.high);
        break;
      case Atom::Kind::at_least: sum += argument >= atom.constant ? term.scale : 0; break;
    }
  }
  return sum;
}

TEST(IndexAlgebra, RandomExpressionsMatchEnumeration) {
  struct Expression {
    Index index;
    std::vector<int64_t> values;  // At each point.
  };
  std::vector<std::vector<int64_t>> points(80);
  for (int64_t i = 0; i < 80; ++i) points[i] = {i / 16, i / 4 % 4 * 4 + 4, i % 4};

  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 engine(seed);
    const auto between = [&](int low, int high) {
      return std::uniform_int_distribution<int64_t>(low, high)(engine);
    };
    IndexAlgebra algebra;
    std::vector<Expression> pool{{algebra.variable({0, 4}), {}},
                                 {algebra.variable({4, 16}, 4), {}},
                                 {algebra.variable({0, 3}), {}}};
    for (size_t variable = 0; variable < 3; ++variable) {
      for (const auto& point : points) pool[variable].values.push_back(point[variable]);
    }

    for (int step = 0; step < 14; ++step) {
      const Expression a = pool[between(0, step + 2)];
      const Expression b = pool[between(0, step + 2)];
      const int64_t k = between(-4, 12);
      const int64_t d = between(1, 16);
      const int64_t lift = std::max<int64_t>(0, -std::ranges::min(a.values));
      const int64_t kind = between(0, 5);
      Expression made;
      for (size_t i = 0; i < points.size(); ++i) {
        const int64_t x = a.values[i];
        const std::array results{x * k + b.values[i],     x + k,
                                 (x + lift) / d,          (x + lift) % d,
                                 std::clamp(x, k, k + d), int64_t{x >= k && x <= k + d ? 1 : 0}};
        made.values.push_back(results[kind]);
      }
      made.index = std::array{a.index * k + b.index,
                              a.index + k,
                              algebra.quotient(a.index + lift, d),
                              algebra.remainder(a.index + lift, d),
                              algebra.clamp(a.index, {k, k + d}),
                              algebra.within(a.index, {k, k + d})}[kind];

      const Range range = algebra.range(made.index);
      for (size_t i = 0; i < points.size(); ++i) {
        ASSERT_EQ(evaluate(algebra, made.index, points[i]), made.values[i]) << "seed " << seed;
        ASSERT_TRUE(range.low <= made.values[i] && made.values[i] <= range.high) << "seed " << seed;
        ASSERT_TRUE(!algebra.is_multiple(made.index, d) || made.values[i] % d == 0);
      }
      pool.push_back(made);
    }
  }
}

TEST(IndexAlgebra, CoordinatesFlattenBackToThePosition) {
  IndexAlgebra algebra;
  const Index position = algebra.variable({0, 359});
  const Shape from{3, 1, 8, 15};
  const Place place = algebra.unflatten(position, from);
  EXPECT_EQ(algebra.flatten(place, from), position);
  for (const Shape& to : {Shape{360}, Shape{24, 1, 15}, Shape{5, 9, 8}, Shape{3, 2, 4, 5, 3, 1}}) {
    EXPECT_EQ(algebra.flatten(algebra.reshape(place, from, to), to), position) << to;
  }
}

TEST(IndexAlgebra, AnAlignedVectorStaysInOneRow) {
  IndexAlgebra algebra;
  const Index start = algebra.variable({0, 96}, 4);
  const Index lane = algebra.variable({0, 3}, 1, true);
  EXPECT_FALSE(algebra.is_per_lane(algebra.quotient(start + lane, 20)));
  EXPECT_EQ(algebra.per_lane_part(algebra.remainder(start + lane, 20)), lane);
  EXPECT_TRUE(algebra.is_per_lane(algebra.quotient(start + lane, 10)));
}

}  // namespace
}  // namespace lazyfuse::ir
