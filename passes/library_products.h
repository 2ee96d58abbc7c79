// Hands the products that repay it to cuBLASLt.
#pragma once

#include "ir/plan.h"

namespace lazyfuse::passes {

// Whether cuBLASLt might get any product of the graph, and so is worth loading.
bool has_large_product(const ir::Graph& graph);

void choose_library_products(ir::Plan& plan);

}  // namespace lazyfuse::passes
