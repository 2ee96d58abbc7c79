// Resampling along one dim is a product with a banded matrix. Its transpose is banded too, so the
// gradient gathers as the result does, and needs no scatter.
#pragma once

#include "frontend/call.h"
#include "ir/index/index.h"
#include "lazyfuse/resampling.h"

namespace lazyfuse::frontend {

// The weight of an element, by its distance from a point.
enum class Filter : uint8_t {
  box,
  triangle,
  cubic,       // Keys's, with a slope of -0.75 at a distance of 1.
  soft_cubic,  // With -0.5.
};
Expr weight_at(Filter filter, const Expr& distance);

// How many elements count on each side of a point.
int radius_of(const Call& call, Interpolation mode);

// Source i counts for result o if `i * source_step - o * result_step - shift` lies in `support`.
// Their distance is the size of that number, in units. All are integers, so no rounding moves an
// element into a window or out of it.
struct Band {
  int64_t sources;
  int64_t results;
  int64_t source_step;
  int64_t result_step;
  int64_t shift = 0;
  ir::Range support;
  Filter filter = Filter::box;
  int64_t unit = 1;
};

// A box with one source for each result takes any dtype.
Expr weighted_sums(const Call& call, const Expr& x, int dim, const Band& band);
Expr weighted_means(const Call& call, const Expr& x, int dim, const Band& band);

}  // namespace lazyfuse::frontend
