// Inputs and shorthands for the tests of the planner and the kernel shapes.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <functional>
#include <vector>

namespace lazyfuse::testing {

Tensor stored(Tensor x);  // Evaluates it.

// Seeded normal values of deviation 3, already in memory.
Tensor normals(const Shape& shape, DType dtype = float32);

// Seeded integers in [0, limit), already in memory.
Tensor choices(const Shape& shape, int64_t limit, DType dtype = int64);

// So many elements along a dim, from `start` on.
Tensor narrow(const Tensor& x, int dim, int64_t start, int64_t length);

using Tensors = std::vector<Tensor>;
using Expression = std::function<Tensor(const Tensors&)>;

// The result of `f`, then its gradient for each argument under a random cotangent.
Tensors with_vjp(const Expression& f, const Tensors& arguments);

// The scalar result of `f`, then its gradient for each argument.
Tensors with_grad(const Expression& f, const Tensors& arguments);

}  // namespace lazyfuse::testing
