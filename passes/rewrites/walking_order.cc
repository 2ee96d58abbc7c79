#include "passes/rewrites/walking_order.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

#include "passes/cost_model.h"
#include "passes/rewrite.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

// How the tensors that a value is computed from lie in memory.
struct Layout {
  ir::Ints steps{};           // Along each dim. A broadcast has none, since the caches hold it.
  Id transpose = ir::kNone;   // The permute that has moved the fastest dim.
  bool is_mixed = false;      // The tensors lie in different orders.
  bool has_overlaps = false;  // Their elements lie in several windows.
};

ir::Ints dense_steps(const Shape& shape) {
  ir::Ints steps(shape.size(), 1);
  for (int dim = ir::rank(shape) - 1; dim > 0; --dim) steps[dim - 1] = steps[dim] * shape[dim];
  return steps;
}

// The first step along each new dim is a step along one of the old ones.
ir::Ints reshaped(const ir::Ints& steps, const Shape& from, const Shape& to) {
  const ir::Ints units = dense_steps(from);
  ir::Ints result = dense_steps(to);
  for (int64_t& step : result) {
    const auto unit = std::ranges::find_if(units, [&](int64_t each) { return each <= step; });
    step = step / *unit * steps[unit - units.begin()];
  }
  return result;
}

// From the slowest dim to the fastest. Among windows that is the longest with a short step.
ir::Permutation order_of(const Layout& layout, const Shape& shape) {
  const int64_t least = layout.has_overlaps ? ir::kMostInterleaved : 0;
  ir::Permutation dims;
  dims.order.resize(shape.size());
  std::iota(dims.order.begin(), dims.order.end(), 0);
  std::ranges::sort(dims.order, {}, [&](int dim) {
    return std::tuple(shape[dim] > 1, -std::max(layout.steps[dim], least), shape[dim], dim);
  });
  return dims;
}

int fastest_dim(const Layout& layout, const Shape& shape) {
  return order_of(layout, shape).order.back();
}

bool is_out_of_order(const Layout& layout, const Shape& shape) {
  const int last = ir::last_real_dim(shape);
  const int fastest = fastest_dim(layout, shape);
  return fastest != last && shape[fastest] > ir::kMostInterleaved &&
         (layout.has_overlaps || layout.steps[last] > ir::kMostInterleaved);
}

Layout joined(Layout a, const Layout& b, const Shape& shape) {
  if (a.steps.empty() || b.steps.empty()) return a.steps.empty() ? b : a;
  a.is_mixed = a.is_mixed || b.is_mixed ||
               (a.steps != b.steps && fastest_dim(a, shape) != fastest_dim(b, shape));
  a.has_overlaps = a.has_overlaps || b.has_overlaps;
  a.transpose = std::max(a.transpose, b.transpose);
  return a;
}

Layout viewed(const ir::Graph& graph, Id id, Layout layout) {
  const Value& view = graph[id];
  const ir::Ints steps = layout.steps;
  if (view.op == Op::reshape) {
    layout.steps = reshaped(steps, graph[view.operands[0]].shape, view.shape);
  } else if (view.op == Op::unfold) {
    const auto [dim, size, step] = view.as<ir::Windows>();
    layout.steps.push_back(steps[dim]);
    if (view.shape[dim] > 1) layout.steps[dim] *= step;
    layout.has_overlaps = layout.has_overlaps || step < size;
  } else if (view.op == Op::slice) {
    for (int dim = 0; dim < ir::rank(view.shape); ++dim) {
      if (view.shape[dim] > 1) layout.steps[dim] *= std::abs(view.as<ir::Slicing>().steps[dim]);
    }
  } else {
    const auto& order = view.as<ir::Permutation>().order;
    std::ranges::transform(order, layout.steps.begin(), [&](int dim) { return steps[dim]; });
    const bool can_copy = !layout.has_overlaps && is_out_of_order(layout, view.shape);
    layout.transpose = can_copy ? id : ir::kNone;
  }
  return layout;
}

// Maps and views are taken to be computed in line, unless they are outputs.
std::vector<Layout> find_layouts(const ir::Graph& graph) {
  std::vector<bool> is_output(graph.size());
  for (const Id output : graph.outputs) is_output[output] = true;
  std::vector<Layout> layouts(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    Layout& layout = layouts[id];
    const bool is_made_up = value.operands.empty() && value.op != Op::input;
    if (value.numel() <= 1 || value.op == Op::expand || is_made_up) continue;
    const bool is_in_line = ir::is_elementwise(value.op) || ir::is_movement(value.op);
    if (is_output[id] || value.op == Op::identity || !is_in_line) {
      layout.steps = dense_steps(value.shape);
    } else if (!ir::is_kind<ir::OpKind::view>(value.op)) {
      for (const Id operand : value.operands)
        layout = joined(layout, layouts[operand], value.shape);
    } else if (const Layout& source = layouts[value.operands[0]]; !source.steps.empty()) {
      layout = viewed(graph, id, source);
    }
  }
  return layouts;
}

class Terms {
 public:
  Terms(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph), target_(target), layouts_(find_layouts(graph)), is_copied_(graph.size()) {
    for (Id id = 0; id < graph.size(); ++id) {
      const Layout* layout = of(id);
      if (layout != nullptr && layout->is_mixed && layout->transpose != ir::kNone)
        is_copied_[layout->transpose] = true;
    }
  }

  bool is_copied(Id id) const { return id != ir::kNone && is_copied_[id]; }

  // Null unless it is a large reduction to many results, and too long to be unrolled.
  const Layout* of(Id id) const {
    const Value& value = graph_[id];
    if (!ir::is_reduction(value.op) || value.numel() == 1) return nullptr;
    const int64_t count = graph_[value.operands[0]].numel();
    const Layout& layout = layouts_[value.operands[0]];
    const int64_t unrolled = layout.has_overlaps ? kMostPieces : ir::kMostInterleaved;
    const bool is_large = outgrows_chip(count, target_) && count > unrolled * value.numel();
    return is_large && !layout.steps.empty() ? &layout : nullptr;
  }

 private:
  const ir::Graph& graph_;
  const ir::Target& target_;
  std::vector<Layout> layouts_;
  std::vector<bool> is_copied_;
};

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

}  // namespace

void reduce_in_order(ir::Plan& plan, const ir::Target& target) {
  const ir::Graph& old = plan.graph;
  if (!contains(old, Op::permute) && !contains(old, Op::unfold)) return;
  const Terms terms(old, target);
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    const Layout* layout = terms.of(id);
    if (layout == nullptr || layout->is_mixed || terms.is_copied(layout->transpose))
      return graph.add(value);
    const Shape& shape = old[old[id].operands[0]].shape;
    return is_out_of_order(*layout, shape) ? reduced_in(graph, value, order_of(*layout, shape))
                                           : graph.add(value);
  });
}

void copy_transposed_terms(ir::Plan& plan, const ir::Target& target) {
  if (!contains(plan.graph, Op::permute)) return;
  const Terms terms(plan.graph, target);
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    const Id added = graph.add(value);
    return terms.is_copied(id) ? graph.infer(Op::identity, value, {added}) : added;
  });
}

}  // namespace lazyfuse::passes
