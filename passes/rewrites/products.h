// Fits matrix products to the kernels that will compute them.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Gives a product its factors as they were before they were widened, where that is faster.
void narrow_factors(ir::Plan& plan, const ir::Target& target);

// Whether a value is a view that transposes matrices of these sides.
bool transposes(const ir::Value& value, int64_t rows, int64_t columns);

// A product that is only needed transposed, as a linear layer's gradient is, is computed that way.
void transpose_products(ir::Plan& plan);

// A thin product becomes a multiplication and a reduction. One with few tiles and a long inner dim
// becomes a batch of shorter products, and their sum.
void reshape_products(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
