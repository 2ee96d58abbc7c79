// How a tensor's cuts into pieces combine, and how they pass through views.
#pragma once

#include <absl/functional/function_ref.h>

#include "ir/graph/graph.h"

namespace lazyfuse::passes {

// An earlier cut of the dim stays, unless this one takes it apart altogether.
void cut(ir::Pieces& pieces, const Shape& shape, int dim, int64_t count,
         bool is_interleaved = false);
void merge(ir::Pieces& pieces, const Shape& shape, const ir::Pieces& more);

// The cuts that `keeps` wants, and that divide their dims.
ir::Pieces only_where(const ir::Pieces& pieces, const Shape& shape,
                      absl::FunctionRef<bool(int dim)> keeps);
ir::Pieces even(const ir::Pieces& pieces, const Shape& shape);  // All that divide their dims.

// The same pieces in another shape of as many elements, for the dims that they fit.
ir::Pieces reshaped(const ir::Pieces& pieces, const Shape& from, const Shape& to);

enum class Toward : bool { operand, result };

// The pieces on one side of an op, given those on the other.
ir::Pieces across(const ir::Value& value, const ir::Pieces& pieces, const Shape& from,
                  const Shape& to, Toward side);

// Whether a slice takes parts of several bands along some dim, and not just whole ones.
bool cuts_across(const ir::Value& slice, const ir::Pieces& pieces, const Shape& from);

// How many elements lie side by side in memory that belong to different pieces.
int64_t interleaving(const ir::Pieces& pieces, const Shape& shape);

}  // namespace lazyfuse::passes
