#include "tests/support/inputs.h"

#include <random>

#include "ir/shape.h"

namespace lazyfuse::testing {
namespace {

template <class T, class Distribution>
Tensor drawn(const Shape& shape, DType dtype, Distribution distribution) {
  static thread_local std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<T> values(ir::numel(shape));
  for (T& value : values) value = distribution(engine);
  return stored(from_data(values, shape, {.dtype = dtype}));
}

}  // namespace

Tensor stored(Tensor x) {
  eval(x);
  return x;
}

Tensor normals(const Shape& shape, DType dtype) {
  return drawn<float>(shape, dtype, std::normal_distribution<float>(0, 3));
}

Tensor choices(const Shape& shape, int64_t limit, DType dtype) {
  return drawn<int64_t>(shape, dtype, std::uniform_int_distribution<int64_t>(0, limit - 1));
}

Tensor narrow(const Tensor& x, int dim, int64_t start, int64_t length) {
  std::vector<Index> slices(x.ndim(), Slice{});
  slices[(dim + x.ndim()) % x.ndim()] = Slice{start, start + length};
  return slice(x, slices);
}

Tensors with_vjp(const Expression& f, const Tensors& arguments) {
  const Tensor model = f(arguments);
  auto [result, all] = vjp(f, arguments, normals(model.shape(), model.dtype()));
  all.insert(all.begin(), result);
  return all;
}

Tensors with_grad(const Expression& f, const Tensors& arguments) {
  auto [result, all] = value_and_grad(f)(arguments);
  all.insert(all.begin(), result);
  return all;
}

}  // namespace lazyfuse::testing
