#include "passes/rewrites/products.h"

#include <algorithm>
#include <ranges>

#include "ir/index/product.h"
#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::ceil_div;
using ir::Id;
using ir::Op;
using ir::ProductSizes;
using ir::Value;

// Such a product uses each element of its larger operand too seldom to repay a tile.
bool is_thin(const ProductSizes& sizes) {
  const int64_t shorter = std::min(sizes.rows, sizes.columns);
  const bool are_many_and_tiny =
      sizes.batch >= 256 && sizes.rows * sizes.columns <= 128 && sizes.inner <= kMostPieces;
  return are_many_and_tiny || shorter <= 2 || sizes.rows * sizes.columns <= 32 ||
         sizes.inner == 1 || shorter * sizes.inner <= kMostPieces;
}

// The least tile for tensor cores is 64 by 64. A large batch of smaller matrices does better
// without.
bool fills_tiles(const ProductSizes& sizes, const ir::Target& target) {
  const bool is_small = std::max({sizes.rows, sizes.inner, sizes.columns}) <= 32;
  return !is_thin(sizes) &&
         !(is_small && target.is_gpu() && sizes.batch > 8 * target.multiprocessors);
}

// An order of {batch, rows, inner, columns} that ends with the dim along which the larger operand
// lies in memory. Windows lie along both, and then it is the longer. Each is its own inverse.
Shape walking_order(const ir::Graph& graph, const Value& matmul) {
  const bool left_is_larger = matmul.shape[1] > matmul.shape[2];
  const Id larger = matmul.operands[left_is_larger ? 0 : 1];
  const auto cost_along = [&](int dim) {
    return std::pair(ir::distance_along(graph, larger, dim, [](Id) { return false; }),
                     -graph[larger].shape[dim]);
  };
  const bool is_row_major = cost_along(2) <= cost_along(1);
  if (left_is_larger == is_row_major) return {0, 1, 3, 2};
  return left_is_larger ? Shape{0, 3, 2, 1} : Shape{0, 1, 2, 3};
}

Shape permuted(const Shape& shape, const Shape& order) {
  Shape result;
  for (const int64_t dim : order) result.push_back(shape[static_cast<int>(dim)]);
  return result;
}

Id permute(GraphBuilder& graph, Id id, const Shape& order) {
  return graph.infer(Op::permute, graph[id], {id}, ir::Permutation{{order.begin(), order.end()}});
}

Id multiply_and_reduce(GraphBuilder& graph, const Value& matmul, const ProductSizes& sizes,
                       const Shape& order) {
  const auto [batch, rows, inner, columns, span] = sizes;
  const Shape shape = permuted({batch, rows, inner, columns}, order);
  const auto spread = [&](int operand, const Shape& own) {
    const Id reshaped = graph.add(Op::reshape, matmul, own, {matmul.operands[operand]});
    return graph.add(Op::expand, matmul, shape, {permute(graph, reshaped, order)});
  };
  const Id a = spread(0, {batch, rows, inner, 1});
  const Id b = spread(1, {batch, 1, inner, columns});
  const Id terms = graph.infer(Op::mul, matmul, {a, b});

  const auto summed = static_cast<int>(order[2]);
  const Id sums = graph.infer(Op::reduce, matmul, {terms}, ir::Reduce{Op::add, ir::only(summed)});
  return graph.add(Op::reshape, matmul, matmul.shape, {permute(graph, sums, order)});
}

// Thread counts play no part, since the answer decides the order of accumulation.
int64_t span_for(const ProductSizes& sizes, const ir::Target& target) {
  const auto parts_for = [&](int64_t side, int64_t enough_tiles, int64_t shortest_span) {
    const int64_t tiles = sizes.batch * ceil_div(sizes.rows, side) * ceil_div(sizes.columns, side);
    return std::min(enough_tiles / tiles, sizes.inner / shortest_span);
  };
  int64_t parts =
      target.is_gpu() ? parts_for(64, 3 * target.multiprocessors, 256) : parts_for(128, 32, 1024);
  // Larger tiles load half as much, so a very long product is cut until they too fill the GPU.
  // Thin ones mostly wait for their loads, and many of them fit on a multiprocessor.
  if (target.is_gpu()) {
    const bool is_thick = std::min(sizes.rows, sizes.columns) > 64;
    parts = std::max(parts, is_thick ? parts_for(128, 2 * target.multiprocessors, 2048)
                                     : parts_for(64, 16 * target.multiprocessors, 2048));
  }
  // A GPU's copy engine brings only whole slabs.
  const int64_t unit = target.is_gpu() ? 4 * ir::Product::kSpanUnit : ir::Product::kSpanUnit;
  return parts < 2 ? sizes.inner : ir::round_up(ceil_div(sizes.inner, parts), unit);
}

Id sum_of_parts(GraphBuilder& graph, const Value& matmul, const ProductSizes& sizes, int64_t span) {
  const int64_t parts = ceil_div(sizes.inner, span);
  const Id products =
      graph.infer(Op::matmul, matmul, matmul.operands, ir::Product{span, matmul.dtype});
  const Id stacked = graph.add(Op::reshape, matmul, {parts, matmul.numel()}, {products});
  const Id sums = graph.infer(Op::reduce, matmul, {stacked}, ir::Reduce{Op::add, ir::only(0)});
  return graph.add(Op::reshape, matmul, matmul.shape, {sums});
}

// The same view of the narrow values that `value` widens, or kNone. `twins` has those of the values
// before it.
Id narrow_twin(GraphBuilder& graph, Value value, const std::vector<Id>& twins) {
  if (value.op == Op::cast) {
    const Value narrow = graph[value.operands[0]];
    const bool widens = ir::is_tensor_core_product(narrow.dtype, value.dtype);
    return widens && narrow.shape == value.shape ? value.operands[0] : ir::kNone;
  }
  if (!ir::is_movement(value.op) || twins[value.operands[0]] == ir::kNone) return ir::kNone;
  value.dtype = graph[twins[value.operands[0]]].dtype;
  for (Id& operand : value.operands) {
    const Value wide = graph[operand];
    const bool is_zero = wide.op == Op::literal && wide.as<ir::Literal>().bits == 0;
    operand = is_zero ? graph.literal(value, wide.shape, 0) : twins[operand];
    if (operand == ir::kNone || graph[operand].dtype != value.dtype) return ir::kNone;
  }
  return graph.add(value);
}

}  // namespace

void narrow_factors(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::matmul)) return;
  std::vector<Id> twins;
  rewrite(plan, [&](GraphBuilder& graph, Id id, Value value) {
    if (value.op == Op::matmul && fills_tiles(ProductSizes(plan.graph, plan.graph[id]), target)) {
      const Id a = twins[value.operands[0]];
      const Id b = twins[value.operands[1]];
      if (a != ir::kNone && b != ir::kNone && graph[a].dtype == graph[b].dtype &&
          target.keeps_narrow(graph[a].dtype)) {
        value.operands = {a, b};
      }
    }
    const Id twin = narrow_twin(graph, value, twins);
    const Id added = graph.add(value);
    twins.resize(std::max<size_t>(twins.size(), added + 1), ir::kNone);
    twins[added] = twin;
    return added;
  });
}

bool transposes(const Value& value, int64_t rows, int64_t columns) {
  const int rank = ir::rank(value.shape);
  if (value.op != Op::permute || rank < 2) return false;
  auto order = value.as<ir::Permutation>().order;
  std::swap(order[rank - 2], order[rank - 1]);
  return std::ranges::is_sorted(order) && value.shape[-2] == columns && value.shape[-1] == rows;
}

void transpose_products(ir::Plan& plan) {
  if (!contains(plan.graph, Op::matmul)) return;
  const ir::Graph& old = plan.graph;
  const std::vector<int> readers = count_readers(old);
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (value.op != Op::permute) return graph.add(value);
    std::vector<Value> casts;
    Value product = value;
    do {
      if (product.op == Op::cast) casts.push_back(product);
      id = old[id].operands[0];
      product = graph[product.operands[0]];
    } while (readers[id] == 1 && product.op == old[id].op &&
             (product.op == Op::cast || product.op == Op::reshape));
    if (readers[id] > 1 || product.op != Op::matmul ||
        !transposes(value, product.shape[1], product.shape[2])) {
      return graph.add(value);
    }
    const ir::Ids factors{transposed(graph, product.operands[1]),
                          transposed(graph, product.operands[0])};
    Id result = graph.infer(Op::matmul, product, factors, product.attributes);
    result = graph.add(Op::reshape, product, value.shape, {result});
    for (const Value& cast : casts | std::views::reverse) {
      result = graph.add(Op::cast, cast, value.shape, {result});
    }
    return result;
  });
}

void reshape_products(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::matmul)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (value.op != Op::matmul) return graph.add(value);
    const Value& old = plan.graph[id];
    const ProductSizes sizes(plan.graph, old);
    if (is_thin(sizes)) {
      return multiply_and_reduce(graph, value, sizes, walking_order(plan.graph, old));
    }
    const int64_t span = span_for(sizes, target);
    return span == sizes.inner ? graph.add(value) : sum_of_parts(graph, value, sizes, span);
  });
}

}  // namespace lazyfuse::passes
