// Hands the products that repay it to cuBLASLt, if it has a kernel for them.
#pragma once

#include "ir/plan/library_product.h"
#include "ir/plan/plan.h"

namespace lazyfuse::passes {

// Whether cuBLASLt might get any product of the graph, and so is worth loading.
bool has_large_product(const ir::Graph& graph);

void choose_library_products(ir::Plan& plan, const ir::Target& target);  // It has the library.

}  // namespace lazyfuse::passes
