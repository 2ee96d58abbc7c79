#include "ir/graph/attributes.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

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

int Pieces::count() const {
  return static_cast<int>(std::accumulate(counts.begin(), counts.end(), 1L, std::multiplies{}));
}

Window Pieces::window(const Shape& whole, int piece) const {
  Window window(whole);
  int64_t rest = piece;
  for (int dim = rank(whole) - 1; dim >= 0; --dim) {
    const int64_t extent = whole[dim] / counts[dim];
    const int64_t number = std::exchange(rest, rest / counts[dim]) % counts[dim];
    if (contains(interleaved, dim)) {
      window.narrow(dim, number, extent, counts[dim]);
    } else {
      window.narrow(dim, number * extent, extent);
    }
  }
  return window;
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
