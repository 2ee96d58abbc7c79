#include "passes/rewrites/walking_order.h"

#include "passes/cost_model.h"
#include "passes/layout.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// Whether it is a large reduction to many results, and too long to be unrolled.
bool order_matters(const ir::Graph& graph, Id id, const Layout& terms, const ir::Target& target) {
  const Value& value = graph[id];
  if (value.op != Op::reduce || value.numel() == 1) return false;
  const int64_t count = graph[value.operands[0]].numel();
  const int64_t unrolled = terms.has_overlaps ? kMostPieces : ir::kMostInterleaved;
  return outgrows_chip(count, target) && count > unrolled * value.numel();
}

Id reduced_in(GraphBuilder& graph, const Value& value, const ir::Permutation& dims) {
  ir::Reduce moved{value.combine(), 0};
  ir::Permutation back = dims;
  for (int dim = 0; dim < std::ssize(dims.order); ++dim) {
    back.order[dims.order[dim]] = dim;
    if (ir::contains(value.as<ir::Reduce>().dims, dims.order[dim])) moved.dims |= ir::only(dim);
  }
  const Id terms = graph.infer(Op::permute, value, value.operands, dims);
  return graph.infer(Op::permute, value, {graph.infer(Op::reduce, value, {terms}, moved)}, back);
}

// choose_roots() will store a transposed view that a stencil reads, or that is reduced along with a
// plain tensor. That puts it in order for all its readers.
std::vector<Layout> expected_layouts(const ir::Graph& graph, const ir::Target& target) {
  std::vector<bool> is_stored(graph.size());
  for (const Id output : graph.outputs) is_stored[output] = true;
  std::vector<Layout> layouts = find_layouts(graph, is_stored);
  bool has_copies = false;
  for (Id id = 0; id < graph.size(); ++id) {
    const Layout& layout = layouts[id];
    if (layout.transpose == ir::kNone || ir::is_movement(graph[id].op)) continue;
    if (layout.has_overlaps || (layout.is_mixed && order_matters(graph, id, layout, target)))
      is_stored[layout.transpose] = has_copies = true;
  }
  if (has_copies) layouts = find_layouts(graph, is_stored);
  return layouts;
}

}  // namespace

void reduce_in_order(ir::Plan& plan, const ir::Target& target) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::reduce) || !(contains(old, Op::permute) || contains(old, Op::unfold)))
    return;
  const std::vector<Layout> layouts = expected_layouts(old, target);
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    const Layout& terms = layouts[id];
    if (terms.is_mixed || !order_matters(old, id, terms, target)) return graph.add(value);
    const Shape& shape = ir::domain_of(old, id);
    if (!terms.is_out_of_order(shape)) return graph.add(value);
    // Windows that lie side by side stay so, since the rows of one are short.
    const ir::Permutation dims = terms.order(shape);
    const bool walks_window =
        terms.has_overlaps && ir::contains(value.as<ir::Reduce>().dims, dims.order.back());
    return walks_window ? graph.add(value) : reduced_in(graph, value, dims);
  });
}

}  // namespace lazyfuse::passes
