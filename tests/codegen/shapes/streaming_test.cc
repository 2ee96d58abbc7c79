// Large jobs have schedules of their own: wide vectors and stores past the caches on a CPU, deep
// columns and tall trees of tiles on a GPU. They are too large for the oracle, so each is held
// against the same job done in small pieces.
#include <gtest/gtest.h>

#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using Job = std::function<Tensor(const Tensor&)>;

// The job must treat the slices of the first dim apart, and be exact.
void expect_as_in_pieces(const Job& job, const Tensor& x) {
  const Tensor whole = job(x);
  eval(whole);
  const int64_t rows = x.shape()[0];
  const int64_t step = std::max<int64_t>(rows * 100000 / x.numel(), 1);
  for (int64_t first = 0; first < rows; first += step) {
    const Slice some{first, std::min(first + step, rows)};
    ASSERT_TRUE(equal(whole(some), job(x(some)))) << "from row " << first;
  }
}

Tensor small_integers(const Shape& shape, DType dtype) {
  Tensor x = randint(0, 9, shape, {.dtype = int32}).to(dtype);
  eval(x);
  return x;
}

TEST(LargeJobs, MapsRowsAndScansGiveWhatSmallOnesDo) {
  for (const Shape& shape : {Shape{3200, 1024}, Shape{400, 8191}}) {
    SCOPED_TRACE(::testing::Message() << shape);
    const Tensor x = small_integers(shape, float32);
    const Tensor bias = small_integers({shape[1]}, float32);
    expect_as_in_pieces([&](const Tensor& a) { return exp(a - bias); }, x);
    expect_as_in_pieces([](const Tensor& a) { return a * sum(a, 1, {.keepdim = true}); }, x);
    expect_as_in_pieces([](const Tensor& a) { return cumsum(a, 1); }, x);
    expect_as_in_pieces([](const Tensor& a) { return (a.to(int32) - 4) * 77777 % 1009; }, x);
  }
}

TEST(LargeJobs, TransposesAndColumnsGiveWhatSmallOnesDo) {
  const Tensor x = small_integers({52, 256, 256}, float32);
  expect_as_in_pieces([](const Tensor& a) { return transpose(a, 1, 2) + 1; }, x);
  expect_as_in_pieces([](const Tensor& a) { return a - sum(a, 1, {.keepdim = true}); }, x);
}

TEST(LargeJobs, ADeepColumnMissesNoRow) {
  constexpr int64_t kRows = 30000001;
  const Tensor ones = full({kRows, 3}, 1, {.dtype = uint8});
  eval(ones);
  EXPECT_EQ(sum(ones, 0).to_vector<uint64_t>(), std::vector<uint64_t>(3, kRows));
}

TEST(LargeJobs, AScanCarriesThroughThreeLevelsOfTiles) {
  constexpr int64_t kLength = 5000001;
  const Tensor each = arange(kLength);
  EXPECT_TRUE(equal(cumsum(each, 0), each * (each + 1) / 2));
}

}  // namespace
}  // namespace lazyfuse::testing
