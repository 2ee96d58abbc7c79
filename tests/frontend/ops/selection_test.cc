// Searching, drawing, the ops whose size depends on the data, and several index tensors.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/support/expect.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;

TEST(Searchsorted, AgreesWithTheStandardLibraryAtEveryLength) {
  const Tensor wanted = counting({12}) - 1;
  for (const int64_t length : {0, 1, 2, 7, 8, 9, 33}) {
    const Tensor sorted = sort(choices({length}, 10, int16)).values;
    const Values table = values_of(sorted);
    Values lower;
    Values upper;
    for (const double value : values_of(wanted)) {
      lower.push_back(static_cast<double>(std::ranges::lower_bound(table, value) - table.begin()));
      upper.push_back(static_cast<double>(std::ranges::upper_bound(table, value) - table.begin()));
    }
    expect_rows({{searchsorted(sorted, wanted), lower},
                 {searchsorted(sorted, wanted, {.right = true}), upper}});
  }
}

TEST(Searchsorted, TakesRowsAndPutsNanLast) {
  const Tensor rows = reshape(vector_of({1, 2, kNan, 5, 6, kInf}), {2, 3});
  expect_rows(
      {{searchsorted(rows, reshape(vector_of({kInf, kNan, 5.5, kNan}), {2, 2})), {2, 2, 1, 3}}});
  EXPECT_REFUSED(searchsorted(rows, counting({3, 2})), "differ before their last dim");
}

TEST(SizeByData, NonzeroAndMaskedSelectKeepRowMajorOrder) {
  const Tensor x = reshape(vector_of({0, 3, -0.0, kNan, 0, -1}), {2, 3});
  EXPECT_EQ(nonzero(x).shape(), (Shape{3, 2}));
  expect_rows({{nonzero(x), {0, 1, 1, 0, 1, 2}},
               {masked_select(x, tensor({false, true, true})), {3, -0.0, 0, -1}}});
  EXPECT_EQ(nonzero(zeros({4, 2})).shape(), (Shape{0, 2}));
  EXPECT_EQ(nonzero(zeros({0, 2})).shape(), (Shape{0, 2}));
  EXPECT_EQ(nonzero(tensor(5)).shape(), (Shape{1, 0}));
  EXPECT_EQ(masked_select(x, tensor(false)).shape(), Shape{0});
  const Function squares = [](const Tensor& v) { return square(masked_select(v, v > 1)); };
  expect_rows({{slope(squares, counting({4})), {0, 0, 4, 6}}});
  EXPECT_REFUSED(masked_select(x, x), "the mask must be bool");
  EXPECT_THROW(compile([](const Tensor& v) { return nonzero(v); })(x), ArgumentError);
}

TEST(SizeByData, UniqueGivesValuesPlacesAndCounts) {
  const auto [values, inverse, counts] = unique(reshape(vector_of({3, 1, 3, kNan, 1, 3}), {2, 3}));
  EXPECT_EQ(inverse.shape(), (Shape{2, 3}));
  expect_rows({{values, {1, 3, kNan}}, {inverse, {1, 0, 1, 2, 0, 1}}, {counts, {2, 3, 1}}});
  for (const int64_t count : {0, 1}) {
    const UniqueResult few = unique(ones({count}, {.dtype = uint8}));
    eval(few);
    EXPECT_EQ(values_of(few.counts), Values(count, 1));
  }
}

TEST(Multinomial, DrawsInProportionAndNeverAZero) {
  constexpr int64_t kDraws = 20000;
  const Tensor weights = vector_of({0, 1e30, 0, 3e30, 4e30, 0});
  Generator generator(1);
  const Tensor repeated =
      multinomial(weights, kDraws, {.replacement = true, .generator = &generator});
  const Tensor distinct = multinomial(expand(weights, {kDraws, 6}), 3, {.generator = &generator});
  for (const Tensor& drawn : {repeated, distinct(Slice{}, 0)}) {
    const Values shares = values_of(mean(one_hot(drawn, 6), 0));
    EXPECT_THAT(shares, ::testing::Pointwise(::testing::DoubleNear(0.012),
                                             Values{0, 0.125, 0, 0.375, 0.5, 0}));
    EXPECT_EQ(shares[0] + shares[2] + shares[5], 0);
  }
  EXPECT_TRUE(all(sort(distinct).values == tensor({1, 3, 4})).item<bool>());
}

TEST(Multinomial, NamesWeightsThatAllowNoDraw) {
  for (const bool replacement : {false, true}) {
    for (const Values& weights : {Values{0, 0}, {1, -1}, {1, kNan}, {1, kInf}}) {
      EXPECT_THAT(error_of<IndexError>(
                      [&] { values_of(multinomial(vector_of(weights), 1, {replacement})); }),
                  HasSubstr("negative, infinite or NaN weight"));
    }
  }
  EXPECT_THROW(values_of(multinomial(vector_of({1, 0}), 2)), IndexError);
  EXPECT_REFUSED(multinomial(ones({2}), 3), "cannot draw 3 of 2 without replacement");
}

TEST(Multinomial, ResumesFromTheDefaultGeneratorsState) {
  const Tensor state = default_generator().state();
  const Values first = values_of(multinomial(ones({100}), 10));
  default_generator().load_state(state);
  EXPECT_EQ(values_of(multinomial(ones({100}), 10)), first);
  EXPECT_NE(values_of(multinomial(ones({100}), 10)), first);
}

TEST(IndexTensors, BroadcastAndLieWhereNumPyPutsThem) {
  const Tensor x = counting({2, 3, 4});
  const Tensor rows = tensor({{0}, {-1}});
  const Tensor columns = tensor({3, 0, 1});
  EXPECT_EQ(x(Slice{}, rows, columns).shape(), (Shape{2, 2, 3}));
  EXPECT_EQ(x(rows, Slice{1}, columns).shape(), (Shape{2, 3, 2}));
  EXPECT_EQ(x(newaxis)(0, Slice{0, 1}, rows, columns).shape(), (Shape{2, 3, 1}));
  expect_rows({{x(Slice{1}, rows, columns), {15, 12, 13, 23, 20, 21}},
               {x(rows, Slice{1}, columns), {7, 11, 4, 8, 5, 9, 19, 23, 16, 20, 17, 21}},
               {x(rows, 1, columns), {7, 4, 5, 19, 16, 17}},
               {x(tensor(1), tensor(2), columns), {23, 20, 21}}});
  EXPECT_REFUSED(x(columns, tensor({0, 1})), "do not broadcast");
  // Past its own dim, though not past the tensor.
  EXPECT_THROW(values_of(x(tensor({0}), tensor({3}))), IndexError);
}

TEST(IndexTensors, AssignTheLastOfEqualPlaces) {
  const Tensor x = zeros({2, 2, 3});
  const Tensor first = tensor({1, 0, 1});
  const Tensor last = tensor({2, 0, 2});
  const Function put = [&](const Tensor& values) {
    return slice_assign(x, {first, Slice{}, last}, values);
  };
  const Tensor values = counting({3, 2}) + 1;
  expect_rows({{put(values), {3, 0, 0, 4, 0, 0, 0, 0, 5, 0, 0, 6}},
               {slope(put, values), {0, 0, 1, 1, 1, 1}}});
}

}  // namespace
}  // namespace lazyfuse::testing
