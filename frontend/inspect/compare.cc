#include "frontend/inspect/compare.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace lazyfuse::inspect {
namespace {

using ir::Op;

bool accumulates(const ir::Value& value) {
  if (!ir::is_float(value.dtype)) return false;
  if (ir::is_fold(value.op) || value.op == Op::matmul) return true;
  const bool combines = value.op == Op::reduce || value.op == Op::scan || value.op == Op::scatter;
  return combines && (value.combine() == Op::add || value.combine() == Op::mul);
}

double tolerance_of(DType dtype) {
  if (ir::is_half(dtype)) return 1e-2;
  return dtype == float64 ? 1e-9 : 1e-4;
}

ir::Bits element(std::string_view bytes, size_t offset, size_t size) {
  ir::Bits bits = 0;
  std::memcpy(&bits, &bytes[offset], size);
  return bits;
}

}  // namespace

std::vector<double> tolerances(const ir::Listing& listing, double of_inputs) {
  const ir::Graph& graph = listing.graph;
  std::vector<double> result(graph.size());
  for (ir::Id id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    double own = value.op == Op::input ? of_inputs : 0;
    for (const ir::Id operand : value.operands) own = std::max(own, result[operand]);
    if (value.op == Op::loop) {
      own = std::max(own, std::ranges::max(tolerances(listing.body_of(value), own)));
    } else if (own > 0 || accumulates(value)) {
      own = std::max(own, tolerance_of(value.dtype));
    }
    result[id] = own;
  }
  return result;
}

Verdict compare(std::string_view actual, std::string_view expected, DType dtype, double tolerance) {
  const auto size = static_cast<size_t>(element_size(dtype));
  int64_t differing = 0;
  int64_t not_finite = 0;
  long double error_squares = 0;
  long double squares = 0;
  for (size_t offset = 0; offset < expected.size(); offset += size) {
    const ir::Bits got = element(actual, offset, size);
    const ir::Bits wanted = element(expected, offset, size);
    const long double number = ir::to_double(wanted, dtype);
    if (std::isfinite(number)) {
      squares += number * number;
    } else {
      ++not_finite;
    }
    if (got == wanted) continue;
    const long double other = ir::to_double(got, dtype);
    if (std::isnan(number) && std::isnan(other)) continue;
    ++differing;
    const long double error = other - number;
    error_squares +=
        std::isnan(error) ? std::numeric_limits<long double>::infinity() : error * error;
  }

  const size_t count = expected.size() / size;
  const std::string doubt =
      not_finite == 0 ? "" : absl::StrFormat(" (%d of %d are NaN or infinite)", not_finite, count);
  if (differing == 0) return {true, "identical" + doubt};
  if (tolerance == 0) {
    return {false, absl::StrFormat("DIFFERENT in %d of %d elements%s", differing, count, doubt)};
  }
  const double error =
      error_squares == 0 ? 0 : static_cast<double>(std::sqrt(error_squares / squares));
  const bool agrees = error <= tolerance;
  return {agrees, absl::StrFormat("%s, with a relative error of %.2g where %g is allowed%s",
                                  agrees ? "close" : "DIFFERENT", error, tolerance, doubt)};
}

}  // namespace lazyfuse::inspect
