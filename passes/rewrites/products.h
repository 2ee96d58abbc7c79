// Fits matrix products to the kernels that will compute them.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Gives tensor cores the factors as they were before they were widened.
void narrow_factors(ir::Plan& plan, const ir::Target& target);

// A thin product becomes a multiplication and a reduction. One with few tiles and a long inner dim
// becomes a batch of shorter products, and their sum.
void reshape_products(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
