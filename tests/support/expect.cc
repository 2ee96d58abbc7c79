#include "tests/support/expect.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>
#include <random>

#include "frontend/record.h"
#include "frontend/settings.h"
#include "ir/dtype.h"
#include "ir/shape.h"

namespace lazyfuse::testing {
namespace {

bool matches(double actual, double expected, const Row& row) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (row.tolerance == 0 || std::isinf(expected)) {
    return actual == expected && std::signbit(actual) == std::signbit(expected);
  }
  return std::abs(actual - expected) <= row.tolerance * std::max(std::abs(expected), row.scale);
}

void compare(const Row& row) {
  const ::testing::ScopedTrace trace(row.where.file_name(), static_cast<int>(row.where.line()),
                                     row.label);
  const Values actual = values_of(row.actual);
  ASSERT_EQ(actual.size(), row.expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_TRUE(matches(actual[i], row.expected[i], row))
        << "Element " << i << " is " << actual[i] << ", not " << row.expected[i];
  }
}

}  // namespace

Tensor vector_of(const Values& values, DType dtype) {
  return from_data(values, {values.size()}, {.dtype = dtype});
}

Tensor counting(const Shape& shape, DType dtype) {
  Values values(ir::numel(shape));
  std::iota(values.begin(), values.end(), 0);
  return from_data(values, shape, {.dtype = dtype});
}

Tensor noise(const Shape& shape, DType dtype, int seed, double low, double high) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  Values values(ir::numel(shape));
  for (double& value : values) value = uniform(engine);
  return from_data(values, shape, {.dtype = dtype});
}

double rounded(double value, DType dtype) {
  return ir::to_double(ir::from_double(value, dtype), dtype);
}

double epsilon(DType dtype) { return ir::to_double(ir::from_double(1, dtype) + 1, dtype) - 1; }

Tensor slope(const Function& f, const Tensor& x) {
  return grad([&](const Tensor& v) { return sum(f(v)); })(x);
}

void expect_rows(const std::vector<Row>& rows) {
  std::vector<Tensor> tensors;
  tensors.reserve(rows.size());
  for (const Row& row : rows) tensors.push_back(row.actual);
  expect_correct(tensors);
  for (const Row& row : rows) compare(row);
}

int64_t launches(const std::function<void()>& work) {
  const int64_t before = stats().kernels_launched;
  work();
  return stats().kernels_launched - before;
}

Cost::Cost(const std::function<void()>& call) {
  const frontend::FusionScope fused(true);
  synchronize();  // A stream may still keep buffers of earlier work.
  reset_peak_bytes();
  const Stats before = stats();
  call();
  bytes = stats().peak_bytes - before.bytes_in_use;
  launches = stats().kernels_launched - before.kernels_launched;
  compiles = stats().kernels_compiled - before.kernels_compiled;
}

bool is_pending(const Tensor& x) {
  const std::scoped_lock lock(ir::graph_mutex());
  return frontend::node_of(x)->storage == nullptr;
}

}  // namespace lazyfuse::testing
