#include "passes/rewrites/library_products.h"

#include <algorithm>
#include <array>
#include <optional>

#include "ir/index/access.h"
#include "ir/index/product.h"
#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::kNone;
using ir::Op;
using ir::Value;

// An operand as matrices with regular steps in the value that it is a view of.
struct Matrices {
  Id source;
  ir::MatrixLayout layout;
};

std::optional<Matrices> as_matrices(const ir::Graph& graph, Id id) {
  const Shape& shape = graph[id].shape;
  ir::IndexAlgebra algebra;
  ir::Place place = algebra.any_place(shape);
  if (shape[0] == 1) place[0] = 0;
  for (; ir::is_movement(graph[id].op); id = graph[id].operands[0]) {
    if (graph[id].operands.size() > 1) return std::nullopt;
    place = source_of(algebra, graph, id, 0, place).place;
  }

  const ir::Index position = algebra.flatten(place, graph[id].shape);
  std::array<int64_t, 3> steps{};
  for (const auto [atom, step] : position.terms) {
    if (atom >= std::ssize(steps) || step < 0 || step > INT32_MAX) return std::nullopt;
    steps[atom] = step;
  }
  const bool by_rows = steps[2] == 1 && steps[1] >= shape[2];
  const bool by_columns = steps[1] == 1 && steps[2] >= shape[1];
  if (!by_rows && !by_columns) return std::nullopt;
  // With less alignment than 16 bytes, cuBLASLt is no faster than our own tensor-core kernel.
  const int64_t starts =
      position.offset | steps[0] | steps[by_rows ? 1 : 2] | shape[by_rows ? 2 : 1];
  if (ir::is_half(graph[id].dtype) && starts % 8 != 0) return std::nullopt;
  return Matrices{id, {position.offset, steps[0], steps[1], steps[2]}};
}

bool fits_library(const Value& matmul, const ir::ProductSizes& sizes) {
  constexpr int64_t kLargestBatch = 65535;  // It becomes the third dim of a grid.
  return ir::is_float(matmul.dtype) && sizes.batch <= kLargestBatch &&
         std::max({sizes.rows, sizes.inner, sizes.columns}) <= INT32_MAX;
}

class Chooser {
 public:
  Chooser(const ir::Graph& graph, ir::Library& library)
      : graph_(graph),
        library_(library),
        sole_reader_(graph.size(), kNone),
        is_output_(graph.size()),
        names_(graph.size(), kNone) {
    std::vector<int> reads(graph.size());
    for (const Id id : graph.outputs) is_output_[id] = true;
    for (Id id = 0; id < graph.size(); ++id) {
      for (const Id operand : graph[id].operands) {
        sole_reader_[operand] = ++reads[operand] == 1 && !is_output_[operand] ? id : kNone;
      }
    }
  }

  Id replace(GraphBuilder& builder, Id id, const Value& value) {
    if (value.op == Op::matmul) offer(builder, id, value);
    if (names_[id] == kNone) names_[id] = builder.add(value);
    return names_[id];
  }

 private:
  // The value itself, or the reshape that is all that reads it.
  Id reshaped(Id id) const {
    const Id reader = sole_reader_[id];
    return reader != kNone && graph_[reader].op == Op::reshape ? reader : id;
  }

  // The product, or its rounding to the factors' dtype if nothing else reads it.
  Id result_of(Id matmul) const {
    const Id reader = sole_reader_[reshaped(matmul)];
    const bool rounds = reader != kNone && graph_[reader].op == Op::cast &&
                        graph_[reader].dtype == graph_[graph_[matmul].operands[0]].dtype;
    return rounds ? reader : matmul;
  }

  // What the generated kernel might keep out of memory: a map before it, or its result.
  int64_t bytes_unfused(Id left, Id right, Id result) const {
    int64_t bytes = is_output_[result] || is_output_[reshaped(result)] ? 0 : graph_[result].bytes();
    for (const Id source : {left, right}) {
      if (ir::is_elementwise(graph_[source].op)) bytes += graph_[source].bytes();
    }
    return bytes;
  }

  // If the library takes the product, this names its result ahead of time.
  void offer(GraphBuilder& builder, Id id, Value value) {
    const ir::ProductSizes sizes(graph_, graph_[id]);
    const std::optional<Matrices> left = as_matrices(graph_, graph_[id].operands[0]);
    const std::optional<Matrices> right = as_matrices(graph_, graph_[id].operands[1]);
    const Id result = result_of(id);
    if (!left || !right || !fits_library(value, sizes) ||
        !library_pays(sizes, value.dtype, bytes_unfused(left->source, right->source, result))) {
      return;
    }
    value.op = Op::library_call;
    value.dtype = graph_[result].dtype;
    value.operands = {names_[left->source], names_[right->source]};
    value.attributes = ir::LibraryProduct{sizes.inner, left->layout, right->layout};
    if (!library_.has_kernel_for(ir::library_call(value, graph_[left->source].dtype))) return;
    const Id call = builder.add(value);
    names_[result] = builder.add(Op::reshape, value, graph_[result].shape, {call});
  }

  const ir::Graph& graph_;
  ir::Library& library_;
  std::vector<Id> sole_reader_;
  std::vector<bool> is_output_;
  std::vector<Id> names_;  // In the new graph.
};

}  // namespace

bool has_large_product(const ir::Graph& graph) {
  return std::ranges::any_of(graph.values, [&](const Value& value) {
    if (value.op != Op::matmul) return false;
    const ir::ProductSizes sizes(graph, value);
    return fits_library(value, sizes) && library_pays(sizes, value.dtype, 0);
  });
}

void choose_library_products(ir::Plan& plan, const ir::Target& target) {
  Chooser chooser(plan.graph, *target.library);
  rewrite(plan, [&](GraphBuilder& builder, Id id, const Value& value) {
    return chooser.replace(builder, id, value);
  });
}

}  // namespace lazyfuse::passes
