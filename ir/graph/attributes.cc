#include "ir/graph/attributes.h"

#include <algorithm>

#include "ir/check.h"

namespace lazyfuse::ir {

const char* name(Border border) {
  switch (border) {
    case Border::constant: return "constant";
    case Border::replicate: return "replicate";
    case Border::reflect: return "reflect";
    case Border::circular: return "circular";
  }
  fail("unknown border");
}

Shape Runs::result_shape(Shape keys) const {
  keys[dim] = keys[dim] / length * kept + std::min(keys[dim] % length, kept);
  return keys;
}

bool is_tensor_core_product(DType factors, DType sums) {
  if (is_half(factors)) return sums == float32;
  return (factors == int8 || factors == uint8) && is_integer(sums) && element_size(sums) <= 4;
}

}  // namespace lazyfuse::ir
