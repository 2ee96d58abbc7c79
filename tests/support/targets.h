// The GPUs that tests plan for. LAZYFUSE_TEST_TARGET names one, such as sm_75, whose plans and PTX
// the real GPU then runs in place of its own. With "tiny" it runs those of kTinyGpu, and with
// "eager" those of an eager H100.
#pragma once

#include <string>

#include "ir/graph/graph.h"
#include "ir/plan/library_product.h"
#include "ir/target.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse::testing {

// On this GPU a few thousand elements are worth a stencil, and make many tiles. Its memory is slow,
// and it has too little shared memory for a sort, a product or a transposition.
inline constexpr ir::Target kTinyGpu{.sm = 89, .shared_bytes = 48 << 10, .multiprocessors = 1};

// It forms nests however small the square is.
constexpr ir::Target eager(ir::Target target) {
  target.multiprocessors = 1;
  target.burdensome_bytes = 0;
  return target;
}

// A cuBLASLt that has a kernel for everything, and can run nothing.
ir::Library& willing_library();

// In the plan of some pending tensors.
int64_t count_kernels(ir::KernelShape shape, const std::vector<Tensor>& tensors,
                      const ir::Target& target);

// Whether ptxas is installed, and whether it takes this code for that GPU. It prints its own
// complaints.
bool has_assembler();
bool assembles(const std::string& ptx, int sm);

// Plans the graph for the target, and compiles each different kernel.
enum class Assemble : bool { no, yes };  // If ptxas is installed.
void expect_compiles(const ir::Graph& graph, const ir::Target& target,
                     Assemble assemble = Assemble::no);

}  // namespace lazyfuse::testing
