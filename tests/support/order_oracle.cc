#include "tests/support/order_oracle.h"

#include <algorithm>
#include <numeric>

namespace lazyfuse::testing {
namespace {

// Replaces each line along `dim` with the `new_length` elements that `change` makes of it.
std::vector<Range> map_lines(const std::vector<Range>& elements, const Shape& shape, int dim,
                             int64_t new_length, const auto& change) {
  const auto [outer, length, inner] = ir::Lines(shape, dim);
  std::vector<Range> result(outer * new_length * inner);
  std::vector<Range> line(length);
  for (int64_t before = 0; before < outer; ++before) {
    for (int64_t after = 0; after < inner; ++after) {
      for (int64_t i = 0; i < length; ++i)
        line[i] = elements[(before * length + i) * inner + after];
      const std::vector<Range> changed = change(line);
      for (int64_t i = 0; i < new_length; ++i) {
        result[(before * new_length + i) * inner + after] = changed[i];
      }
    }
  }
  return result;
}

}  // namespace

std::vector<Range> expected_scan(const ir::Operation& scan, const std::vector<Range>& terms) {
  const auto& how = scan.as<ir::Scan>();
  return map_lines(terms, scan.shape, how.dim, scan.shape[how.dim], [&](std::vector<Range> line) {
    if (how.reversed) std::ranges::reverse(line);
    line = accumulate_prefixes(how.combine, scan.dtype, line);
    if (how.reversed) std::ranges::reverse(line);
    return line;
  });
}

std::vector<Range> expected_argsort(const ir::Operation& sort, const Shape& keys_shape,
                                    const std::vector<Range>& keys) {
  const auto positions_in_order = [](const std::vector<Range>& line) {
    std::vector<Range> result(line.size(), anything(int64));
    if (!std::ranges::all_of(line, &Range::is_exact)) return result;
    std::vector<Bits> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](Bits position) { return line[position].low; });
    std::ranges::transform(order, result.begin(), Range::exactly);
    return result;
  };
  return map_lines(keys, keys_shape, sort.as<ir::Runs>().dim, sort.shape[sort.as<ir::Runs>().dim],
                   positions_in_order);
}

}  // namespace lazyfuse::testing
