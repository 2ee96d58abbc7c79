// How far fused and unfused results may differ, and how far they do.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/lf/lf.h"

namespace lazyfuse::inspect {

// For each value, the relative error to allow. It is 0 unless the value depends on a float sum or
// product, whose order fusion may change, and grows with the coarsest dtype after that.
std::vector<double> tolerances(const ir::Listing& listing, double of_inputs = 0);

struct Verdict {
  bool agrees = false;
  std::string text;
};

// Of the bytes of two tensors. The error is the norm of the difference over that of `expected`.
// With no tolerance the bits must be equal, but for those of a NaN.
Verdict compare(std::string_view actual, std::string_view expected, DType dtype, double tolerance);

}  // namespace lazyfuse::inspect
