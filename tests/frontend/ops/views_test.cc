// Views, slices, pads and joins.
#include <optional>

#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

TEST(Views, HaveTheRightShapes) {
  const Tensor x = zeros({2, 1, 3, 4});
  const std::vector<std::pair<Tensor, Shape>> cases{
      {reshape(x, {-1, 6}), {4, 6}},
      {reshape(zeros({0, 3}), {-1, 5}), {0, 5}},
      {flatten(x), {24}},
      {flatten(x, 1, -2), {2, 3, 4}},
      {flatten(zeros({})), {1}},
      {squeeze(x), {2, 3, 4}},
      {squeeze(x, {0, 2}), {2, 1, 3, 4}},
      {squeeze(x, std::vector<int>{}), {2, 1, 3, 4}},
      {unsqueeze(x, -1), {2, 1, 3, 4, 1}},
      {permute(x, {-1, 0, 2, 1}), {4, 2, 3, 1}},
      {transpose(x), {2, 1, 4, 3}},
      {expand(x, {5, -1, 0, 3, -1}), {5, 2, 0, 3, 4}},
      {repeat(x, {2, 1, 3, 0, 1}), {2, 2, 3, 0, 4}},
      {unfold(x, 2, 2, 1), {2, 1, 2, 4, 2}},
      {x(1, ellipsis, newaxis, Slice{1}), {1, 3, 1, 3}},
      {x(newaxis, 0, 0, 0, 0, newaxis), {1, 1}},
      {slice(x, {}), {2, 1, 3, 4}},
      {stack({x, x}, -1), {2, 1, 3, 4, 2}},
      {cat({zeros({0, 2}), zeros({0, 3})}, 1), {0, 5}},
      {split(x, 3, -1).back(), {2, 1, 3, 1}},
      {split(zeros({0}), 3).at(0), {0}},
  };
  for (const auto& [view, shape] : cases) EXPECT_EQ(view.shape(), shape);
}

TEST(Views, MoveTheRightElements) {
  const Tensor x = counting({2, 3});
  const Tensor v = counting({5});
  expect_rows({
      {transpose(x), {0, 3, 1, 4, 2, 5}},
      {permute(counting({2, 2, 2}), {2, 0, 1}), {0, 2, 4, 6, 1, 3, 5, 7}},
      {flip(x, 1), {2, 1, 0, 5, 4, 3}},
      {flip(x, {}), {5, 4, 3, 2, 1, 0}},
      {roll(x, 1, -1), {2, 0, 1, 5, 3, 4}},
      {roll(v, -7, 0), {2, 3, 4, 0, 1}},
      {roll(v, INT64_MIN, 0), {3, 4, 0, 1, 2}},
      {repeat(counting({2}), {2, 2}), {0, 1, 0, 1, 0, 1, 0, 1}},
      {repeat(counting({2, 1}), {2, 2}), {0, 0, 1, 1, 0, 0, 1, 1}},
      {unfold(v, 0, 3, 2), {0, 1, 2, 2, 3, 4}},
      {unfold(v, 0, 2, INT64_MAX), {0, 1}},
      {unfold(x, 0, 2, 1), {0, 3, 1, 4, 2, 5}},
      {tril(x + 1), {1, 0, 0, 4, 5, 0}},
      {triu(x + 1, 1), {0, 2, 3, 0, 0, 6}},
      {tril(x + 1, INT64_MIN), {0, 0, 0, 0, 0, 0}},
      {triu(x + 1, INT64_MAX), {0, 0, 0, 0, 0, 0}},
      {x(-1, 1), {4}},
      {x(ellipsis, 2), {2, 5}},
      {cat({x, x(Slice{}, Slice{0, 0}), x(Slice{}, Slice{2})}, 1), {0, 1, 2, 2, 3, 4, 5, 5}},
      {cat({vector_of({200}, uint8), vector_of({-1}, int8)}), {200, -1}},
      {stack({x(0), x(1)}, 1), {0, 3, 1, 4, 2, 5}},
      {split(v, 2)[1], {2, 3}},
  });
}

TEST(Views, WorkInEveryDtype) {
  for (const DType dtype : kAllDtypes) {
    SCOPED_TRACE(dtype);
    const Tensor x = tensor({{1, 0, 0}, {0, 1, 1}}, {.dtype = dtype});
    const Tensor edged = pad(transpose(x), {1, 0}, PadMode::replicate);  // 110 001 001
    const Tensor joined =
        cat({tril(edged), pad(x(Slice{0, 1}, Slice{1}), {0, 1}, PadMode::constant, 1)});
    expect_rows(
        {{slice_assign(joined, {1, Slice{{}, {}, -2}}, 1), {1, 0, 0, 1, 0, 1, 0, 0, 1, 0, 0, 1}}});
  }
}

// The positions that NumPy takes, found by walking them.
Values walk(const Slice& range, int64_t extent) {
  const auto from_start = [&](int64_t i) { return i < 0 ? i + extent : i; };
  const bool up = range.step > 0;
  int64_t i = up ? 0 : extent - 1;
  if (range.start)
    i = up ? std::max(i, from_start(*range.start)) : std::min(i, from_start(*range.start));
  Values taken;
  for (; i >= 0 && i < extent; i += range.step) {
    if (range.stop && (up ? i >= from_start(*range.stop) : i <= from_start(*range.stop))) break;
    taken.push_back(static_cast<double>(i));
  }
  return taken;
}

TEST(Slices, FollowNumPyWhenReadAssignedAndDifferentiated) {
  const Tensor x = counting({7});
  const std::vector<std::optional<int64_t>> bounds{std::nullopt, -9, -2, 1, 9};
  for (const int64_t step : {1, 3, -1, -2}) {
    for (const auto start : bounds) {
      for (const auto stop : bounds) {
        const Slice range{start, stop, step};
        const Values taken = walk(range, 7);
        Values assigned = values_of(x);
        Values gradient(7, 0);
        for (size_t i = 0; i < taken.size(); ++i) {
          const auto position = static_cast<size_t>(taken[i]);
          assigned[position] = gradient[position] = static_cast<double>(i);
        }
        const Tensor given = counting({taken.size()});
        const auto [y, dx] = vjp([&](const Tensor& v) { return v(range); }, x, given);
        expect_rows({{y, taken}});
        expect_rows({{dx, gradient}, {slice_assign(x, {range}, given), assigned}});
      }
    }
  }
  expect_rows({{x(Slice{INT64_MIN, INT64_MAX, INT64_MAX}), {0}},
               {x(Slice{INT64_MAX, INT64_MIN, INT64_MIN}), {6}}});
}

TEST(Slices, AssignmentBroadcastsAndLeavesTheOldValue) {
  const Tensor x = counting({2, 3});
  const Tensor v = vector_of({1, 2, 3, 4});
  expect_rows({
      {slice_assign(x, {Slice{}, Slice{1}}, tensor({{8}, {9}})), {0, 8, 8, 3, 9, 9}},
      {slice_assign(x, {ellipsis, 0}, tensor({{8, 9}})), {8, 1, 2, 9, 4, 5}},
      {slice_assign(x, {1}, -0.0), {0, 1, 2, -0.0, -0.0, -0.0}},
      {slice_assign(tensor(1.0), {}, 2), {2}},
      {slice_assign(v, {Slice{2}}, v(Slice{1, 3})), {1, 2, 2, 3}},
      {x, {0, 1, 2, 3, 4, 5}},
  });
}

TEST(Pads, FillAsTheirModeSays) {
  const Tensor x = vector_of({1, 2, 3});
  expect_rows({
      {pad(x, {2, 1}, PadMode::constant, 9), {9, 9, 1, 2, 3, 9}},
      {pad(x, {2, 2}, PadMode::replicate), {1, 1, 1, 2, 3, 3, 3}},
      {pad(x, {2, 2}, PadMode::reflect), {3, 2, 1, 2, 3, 2, 1}},
      {pad(x, {2, 2}, PadMode::circular), {2, 3, 1, 2, 3, 1, 2}},
      {pad(x, {-1, 2}, PadMode::reflect), {2, 3, 2, 1}},
      {pad(x, {-1, 2}, PadMode::circular), {2, 3, 2, 3}},
      {pad(counting({2, 1, 1}), {0, 0, 0, 0, 1, 0}, PadMode::circular), {1, 0, 1}},
      {pad(x, {}), {1, 2, 3}},
  });
}

TEST(Views, SurviveWhatHasBrokenOtherCompilers) {
  const Tensor x = vector_of({2, 4});
  const Tensor halves = counting({67}, float16);
  const auto window_sum = [&](int k) { return sum((halves(Slice{k, k + 64}) + 1).to(float32)); };
  const Tensor deep = counting(std::vector<int>(12, 2));
  expect_rows({
      {pad(1 / x, {1, 1}), {0, 0.5, 0.25, 0}},
      {pad(exp(x * 0), {1, 0}), {0, 1, 1}},
      {pad(vector_of({4}), {1, 2}), {0, 4, 0, 0}},
      {pad(flatten(counting({2, 2, 2}) * 2 + 1, 1), {0, -3}), {1, 9}},
      {vector_of({1, 4, 9, 16, 25})(Slice{{}, {}, -2}) * 3 + 1, {76, 28, 4}},
      {stack({window_sum(1), window_sum(2), window_sum(3)}), {2144, 2208, 2272}},
      {flatten(deep + permute(deep, {11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}))(Slice{0, 3}),
       {0, 2049, 1026}},
  });
  // The oracle would build all of this one.
  EXPECT_EQ(
      flatten(expand(counting({3, 1}, int8), {3, 1 << 30}))((int64_t{1} << 31) + 5).item<int>(), 2);

  std::vector<Tensor> many;
  many.reserve(8000);
  for (int k = 0; k < 8000; ++k) many.push_back(tensor({k}));
  EXPECT_EQ(sum(stack(many)).item<int64_t>(), 31996000);
}

TEST(Views, WorkAtTheLargestRank) {
  std::vector<int> shape(32, 1);
  std::vector<int> times = shape;
  shape[30] = 3;
  times[30] = 2;
  const Tensor x = counting(shape);
  const auto stepped = [](const Tensor& v) { return v(ellipsis, Slice{{}, {}, 2}, Slice{}); };
  expect_rows({{repeat(x, times), {0, 1, 2, 0, 1, 2}}, {slope(stepped, x), {1, 0, 1}}});
  EXPECT_REFUSED(unsqueeze(x, 0), "no room");
  EXPECT_REFUSED(x(newaxis), "more than 32 dims");
  EXPECT_REFUSED(unfold(x, 0, 1, 1), "more than 32 dims");
}

TEST(Views, RefuseBadArguments) {
  const Tensor x = zeros({2, 3});
  EXPECT_REFUSED(reshape(x, {4, -1}), "reshape: shape [2, 3] cannot become [4, -1]");
  EXPECT_REFUSED(reshape(x, {-1, -1}), "more than one -1");
  EXPECT_REFUSED(reshape(zeros({0}), {0, -1}), "any extent could replace");
  EXPECT_REFUSED(flatten(x, 1, 0), "comes after");
  EXPECT_REFUSED(unsqueeze(x, 3), "dim 3 is out of range");
  EXPECT_REFUSED(permute(x, {0}), "does not name each dim");
  EXPECT_REFUSED(permute(x, {0, -2}), "twice");
  EXPECT_REFUSED(transpose(zeros({3})), "dim -2 is out of range");
  EXPECT_REFUSED(expand(x, {2, 6}), "shape [2, 3] does not broadcast to [2, 6]");
  EXPECT_REFUSED(expand(x, {3}), "does not broadcast");
  EXPECT_REFUSED(expand(x, {-1, 2, 3}), "negative");
  EXPECT_REFUSED(repeat(x, {2}), "fewer");
  EXPECT_REFUSED(repeat(x, {1, int64_t{1} << 47}), "too large");
  EXPECT_REFUSED(unfold(x, 1, 4, 1), "a window of 4 does not fit");
  EXPECT_REFUSED(unfold(x, 1, 2, 0), "step must be positive");
  EXPECT_REFUSED(tril(zeros({3})), "at least 2 dims");
  EXPECT_REFUSED(x(Slice{.step = 0}), "is 0");
  EXPECT_REFUSED(x(ellipsis, ellipsis), "more than one ellipsis");
  EXPECT_REFUSED(slice_assign(x, {0}, zeros({2})), "shape [2] does not broadcast to [3]");
  EXPECT_REFUSED(cat({}), "at least one");
  EXPECT_REFUSED(cat({x, zeros({2, 2})}), "shapes [2, 3] and [2, 2] differ outside dim 0");
  EXPECT_REFUSED(cat({x, zeros({2})}, 1), "differ");
  EXPECT_REFUSED(stack({x, zeros({3, 3})}), "differ");
  EXPECT_REFUSED(split(x, 0), "positive");
  EXPECT_THROW((void)x(0, 3), IndexError);
  EXPECT_THROW((void)x(-3), IndexError);
  EXPECT_THROW((void)x(UINT64_MAX), IndexError);

  EXPECT_REFUSED(pad(x, {1}), "are not pairs");
  EXPECT_REFUSED(pad(x, {1, 1, 1, 1, 1, 1}), "are not pairs");
  EXPECT_REFUSED(pad(x, {-2, -2}), "pad: widths -2 and -2 for dim 1 of shape [2, 3] crop more");
  EXPECT_REFUSED(pad(x, {INT64_MAX, INT64_MAX}), "too large");
  EXPECT_REFUSED(pad(x, {3, 0}, PadMode::reflect), "below the extent");
  EXPECT_REFUSED(pad(x, {-1, 3}, PadMode::circular), "more than once");
  EXPECT_REFUSED(pad(zeros({0}), {1, 0}, PadMode::replicate), "nothing to replicate");
  EXPECT_REFUSED(pad(x, {1, 1}, PadMode::reflect, 2), "takes no value");
}

}  // namespace
}  // namespace lazyfuse::testing
