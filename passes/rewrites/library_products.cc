#include "passes/rewrites/library_products.h"

#include <algorithm>
#include <optional>

#include "ir/index/product.h"
#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::kNone;
using ir::Op;
using ir::Value;

struct Operand {
  Id source;
  ir::MatrixLayout layout;
};

std::optional<Operand> as_operand(const ir::Graph& graph, Id id) {
  const Shape& shape = graph[id].shape;
  const std::optional<ir::Matrices> matrices = ir::as_matrices(graph, id, [](Id) { return false; });
  if (!matrices) return std::nullopt;
  const auto& [source, offset, row_step, column_step, digits] = *matrices;
  if (!digits.empty() && digits[0].extent != shape[0]) return std::nullopt;
  const int64_t batch_step = digits.empty() ? 0 : digits[0].step;
  if (std::max({batch_step, row_step, column_step}) > INT32_MAX) return std::nullopt;
  const bool by_rows = column_step == 1 && row_step >= shape[2];
  const bool by_columns = row_step == 1 && column_step >= shape[1];
  if (!by_rows && !by_columns) return std::nullopt;
  // With less alignment than 16 bytes, cuBLASLt is no faster than our own tensor-core kernel.
  const int64_t starts =
      offset | batch_step | (by_rows ? row_step : column_step) | shape[by_rows ? 2 : 1];
  if (ir::is_half(graph[id].dtype) && starts % 8 != 0) return std::nullopt;
  return Operand{source, {offset, batch_step, row_step, column_step}};
}

bool fits_library(const Value& matmul, const ir::ProductSizes& sizes) {
  constexpr int64_t kLargestBatch = 65535;  // It becomes the third dim of a grid.
  return ir::is_float(matmul.dtype) && sizes.batch <= kLargestBatch &&
         std::max({sizes.rows, sizes.inner, sizes.columns}) <= INT32_MAX;
}

// What follows a value through views and maps, in its own direction of a gradient's computation.
struct MapsAfter {
  bool do_work = false;
  bool end_in_reduction = false;  // Whose kernel would take them in any case.
};

std::vector<MapsAfter> find_maps_after(const ir::Graph& graph) {
  std::vector<MapsAfter> after(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const Value& value = graph[id];
    const bool is_map = ir::is_elementwise(value.op);
    const bool passes_on = is_map || value.op == Op::reshape;
    for (const Id operand : value.operands) {
      if (graph[operand].backward != value.backward) continue;
      MapsAfter& maps = after[operand];
      maps.do_work |= (is_map && value.op != Op::cast) || (passes_on && after[id].do_work);
      maps.end_in_reduction |= (ir::is_reduction(value.op) && value.numel() > 1) ||
                               (passes_on && after[id].end_in_reduction);
    }
  }
  return after;
}

class Chooser {
 public:
  Chooser(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph),
        target_(target),
        maps_(find_maps_after(graph)),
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
    const bool is_output = is_output_[result] || is_output_[reshaped(result)];
    const bool saves_kernel = maps_[result].do_work && !maps_[result].end_in_reduction;
    int64_t bytes = saves_kernel && !is_output ? graph_[result].bytes() : 0;
    if (target_.has_group_mma(graph_[left].dtype)) return bytes;  // It takes no map before it.
    for (const Id source : {left, right}) {
      if (ir::is_elementwise(graph_[source].op)) bytes += graph_[source].bytes();
    }
    return bytes;
  }

  // If the library takes the product, this names its result ahead of time.
  void offer(GraphBuilder& builder, Id id, Value value) {
    const ir::ProductSizes sizes(graph_, graph_[id]);
    const std::optional<Operand> left = as_operand(graph_, graph_[id].operands[0]);
    const std::optional<Operand> right = as_operand(graph_, graph_[id].operands[1]);
    const Id result = result_of(id);
    if (!left || !right || !fits_library(value, sizes) ||
        !library_pays(sizes, graph_[left->source].dtype,
                      bytes_unfused(left->source, right->source, result), target_)) {
      return;
    }
    value.op = Op::library_call;
    value.dtype = graph_[result].dtype;
    value.operands = {names_[left->source], names_[right->source]};
    value.attributes = ir::LibraryProduct{sizes.inner, left->layout, right->layout};
    if (!target_.library->has_kernel_for(ir::library_call(value, graph_[left->source].dtype)))
      return;
    const Id call = builder.add(value);
    names_[result] = builder.add(Op::reshape, value, graph_[result].shape, {call});
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const std::vector<MapsAfter> maps_;
  std::vector<Id> sole_reader_;
  std::vector<bool> is_output_;
  std::vector<Id> names_;  // In the new graph.
};

}  // namespace

bool has_large_product(const ir::Graph& graph) {
  return std::ranges::any_of(graph.values, [&](const Value& value) {
    if (value.op != Op::matmul) return false;
    const ir::ProductSizes sizes(graph, value);
    return fits_library(value, sizes) && library_pays(sizes, value.dtype);
  });
}

void choose_library_products(ir::Plan& plan, const ir::Target& target) {
  Chooser chooser(plan.graph, target);
  rewrite(plan, [&](GraphBuilder& builder, Id id, const Value& value) {
    return chooser.replace(builder, id, value);
  });
}

}  // namespace lazyfuse::passes
