// Checks of tensors that have not been evaluated yet. They report through GoogleTest.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/target.h"

namespace lazyfuse {
class Tensor;
}

namespace lazyfuse::testing {

// Evaluates the tensors together on their device and, unless that is a GPU, also simulates their
// plan for one. Both must match the oracle bit for bit, except for the payload of a NaN and for
// the error that library math and the order of a float sum are allowed.
void expect_correct(const std::vector<Tensor>& tensors);

// The same, but the oracle runs `model`, which stays pending, and nothing is simulated.
void expect_like(const std::vector<Tensor>& tensors, const std::vector<Tensor>& model);

// The bytes of each tensor, after they have been evaluated together.
std::vector<std::string> bytes_of(const std::vector<Tensor>& tensors);

// Simulates the tensors' plan for a GPU with fusion and without. Both must match the oracle, and
// each other bit for bit wherever no float sum is involved. The tensors stay pending.
void expect_fused_equals_unfused(const std::vector<Tensor>& tensors);
void expect_fused_equals_unfused(const std::vector<Tensor>& tensors, const ir::Target& gpu);

// How many kernels an H100 would launch for these tensors.
int64_t gpu_launches(const std::vector<Tensor>& tensors);

}  // namespace lazyfuse::testing
