#include "ir/plan/nest.h"

#include <absl/container/btree_set.h>

#include <algorithm>
#include <bit>

#include "ir/index/product.h"

namespace lazyfuse::ir {
namespace {

constexpr int kShortestSide = 16;
constexpr int64_t kMostNests = 4;  // In one kernel.

// Its lines may run along either side, and each has 16 bytes to spare.
int64_t slab_bytes(DType dtype, int64_t height, int64_t width) {
  return height * width * element_size(dtype) + 16 * std::max(height, width);
}

}  // namespace

std::vector<bool> find_nested(const Graph& graph) {
  std::vector<bool> is_nested(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    is_nested[id] = value.op == Op::tile_product ||
                    (is_elementwise(value.op) && std::ranges::any_of(value.operands, [&](Id other) {
                       return is_nested[other];
                     }));
  }
  return is_nested;
}

int NestFactor::slab_width() const {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::max<int64_t>(width, kShortestSide)));
}

std::vector<Id> squares_of(const Graph& graph, std::span<const Id> nests) {
  absl::btree_set<Id> seen;
  std::vector<Id> work;
  for (const Id nest : nests) work.push_back(graph[nest].operands[0]);
  while (!work.empty()) {
    const Value& value = graph[work.back()];
    const bool is_new = seen.insert(work.back()).second;
    work.pop_back();
    if (is_new && is_elementwise(value.op)) {
      work.insert(work.end(), value.operands.begin(), value.operands.end());
    }
  }
  std::vector<Id> squares(seen.begin(), seen.end());
  std::erase_if(squares, [&](Id id) { return graph[id].op != Op::tile_product; });
  return squares;
}

NestFactors factors_of(const Graph& graph, std::span<const Id> nests) {
  const auto factor = [&](Id product, int operand) {
    const Value& value = graph[graph[product].operands[operand]];
    return NestFactor{value.dtype, value.shape[2]};
  };
  NestFactors factors;
  for (const Id square : squares_of(graph, nests)) factors.of_squares.push_back(factor(square, 0));
  for (const Id nest : nests) {
    if (!only_reduces(graph[nest])) factors.of_terms.push_back(factor(nest, 1));
  }
  return factors;
}

// The longest step that leaves room for two blocks, so that one computes while the other loads.
int nest_step(const NestFactors& factors, const Target& target) {
  constexpr int64_t kForTotals = 1024;
  // The sums of the last products leave through the memory of the slabs.
  int64_t leaving = kForTotals + kMostNests * kNestTile * 2 * element_size(float64);
  for (const NestFactor& last : factors.of_terms) {
    leaving += kNestTile * (last.slab_width() + 8) * element_size(sums_of(last.dtype));
  }
  if (leaving > target.shared_bytes) return 0;
  for (int step = kNestTile;; step /= 2) {
    int64_t bytes = kForTotals + int64_t{kMostNestColumns} * step * element_size(float64);
    for (const NestFactor& factor : factors.of_squares) {
      bytes += slab_bytes(factor.dtype, kNestTile, factor.slab_width()) +
               slab_bytes(factor.dtype, step, factor.slab_width());
    }
    for (const NestFactor& last : factors.of_terms) {
      const DType dtype = multiplied_in(last.dtype, target);
      bytes += slab_bytes(dtype, step, last.slab_width());
      // Without tensor cores, the terms pass through shared memory too.
      if (!target.keeps_narrow(dtype)) bytes += slab_bytes(dtype, kNestTile, step);
    }
    if (2 * bytes <= target.shared_bytes) return step;
    if (step == kShortestSide) return bytes <= target.shared_bytes ? step : 0;
  }
}

bool can_share_kernel(const Graph& graph, std::span<const Id> nests, const Target& target) {
  constexpr int64_t kMostBytesOfRow = 1536;  // Of sums. A thread has a quarter of two rows.
  if (!target.is_gpu() || std::ssize(nests) > kMostNests) return false;
  const Value* product = nullptr;
  int64_t bytes = 0;
  for (const Id id : nests) {
    const Value& nest = graph[id];
    if (!is_float(nest.dtype)) return false;
    if (only_reduces(nest)) continue;
    if (product != nullptr && (product->shape != nest.shape || product->dtype != nest.dtype)) {
      return false;
    }
    product = &nest;
    bytes += NestFactor{nest.dtype, nest.shape[2]}.slab_width() * element_size(nest.dtype);
  }
  const std::vector<Id> squares = squares_of(graph, nests);
  for (const Id square : squares) bytes += kNestTile * element_size(graph[square].dtype);
  return squares.size() <= kMostSquares && bytes <= kMostBytesOfRow &&
         nest_step(factors_of(graph, nests), target) > 0;
}

}  // namespace lazyfuse::ir
