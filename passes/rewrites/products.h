// Rewrites the matrix products that would leave the tiled kernel mostly idle.
#pragma once

#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// A thin product becomes a multiplication and a reduction. One with few tiles and a long inner dim
// becomes a batch of shorter products, and their sum.
void reshape_products(ir::Plan& plan, const ir::Target& target);

}  // namespace lazyfuse::passes
