// The GPUs that tests plan for. LAZYFUSE_TEST_TARGET names one, such as sm_75, whose plans and PTX
// the real GPU then runs in place of its own.
#pragma once

#include <string>

#include "ir/graph/graph.h"
#include "ir/plan/library_product.h"
#include "ir/target.h"

namespace lazyfuse::testing {

// A cuBLASLt that has a kernel for everything, and can run nothing.
ir::Library& willing_library();

// Whether ptxas is installed, and whether it takes this code for that GPU. It prints its own
// complaints.
bool has_assembler();
bool assembles(const std::string& ptx, int sm);

// Plans the graph for the target, and compiles each different kernel.
enum class Assemble : bool { no, yes };  // If ptxas is installed.
void expect_compiles(const ir::Graph& graph, const ir::Target& target,
                     Assemble assemble = Assemble::no);

}  // namespace lazyfuse::testing
