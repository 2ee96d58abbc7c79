// Inputs and expectations for the tests of the public API.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <source_location>
#include <string>
#include <vector>

#include "lazyfuse/lazyfuse.h"
#include "tests/support/check.h"

namespace lazyfuse::testing {

using Values = std::vector<double>;
using Function = std::function<Tensor(const Tensor&)>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr std::array kFloatDtypes{float16, bfloat16, float32, float64};
inline constexpr std::array kAllDtypes{bool_,  int8,   int16,   int32,    int64,   uint8,  uint16,
                                       uint32, uint64, float16, bfloat16, float32, float64};

// These three give tensors that are evaluated already.
Tensor vector_of(const Values& values, DType dtype = float32);
Tensor counting(const Shape& shape, DType dtype = float32);  // 0, 1, 2, ...
Tensor noise(const Shape& shape, DType dtype = float32, int seed = 0, double low = -4,
             double high = 4);

inline Values values_of(const Tensor& x) { return x.to_vector<double>(); }
double rounded(double value, DType dtype);
double epsilon(DType dtype);  // The gap between 1 and the next float.

// The gradient of sum(f(x)).
Tensor slope(const Function& f, const Tensor& x);

// A tensor and the values that it should have. With no tolerance even the sign of a zero must
// match; otherwise the error may be that share of the value, or of `scale` if that is larger.
struct Row {
  Tensor actual;
  Values expected;
  double tolerance = 0;
  std::string label{};
  double scale = 1;
  std::source_location where = std::source_location::current();
};

// Evaluates all the rows together, under `expect_correct`, and compares each.
void expect_rows(const std::vector<Row>& rows);

// The message of the exception, which must be thrown.
template <class Exception = ArgumentError>
std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

// Expects an ArgumentError whose message holds `text`.
#define EXPECT_REFUSED(expression, text)            \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, text, \
                      ::lazyfuse::testing::error_of([&] { (void)(expression); }))

// How many kernels `work` launches.
int64_t launches(const std::function<void()>& work);

// What a call adds to the statistics. It runs fused, whatever the environment says.
struct Cost {
  explicit Cost(const std::function<void()>& call);

  int64_t bytes;
  int64_t launches;
  int64_t compiles;
};

bool is_pending(const Tensor& x);

}  // namespace lazyfuse::testing
