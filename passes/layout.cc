#include "passes/layout.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "ir/target.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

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

Layout joined(Layout a, Layout b, const Shape& shape) {
  if (a.steps.empty() || b.steps.empty()) return a.steps.empty() ? b : a;
  if (a.transpose < b.transpose) std::swap(a, b);
  const bool differ =
      a.steps != b.steps && a.order(shape).order.back() != b.order(shape).order.back();
  a.elements = std::max(a.elements, b.elements);
  a.is_mixed = a.is_mixed || b.is_mixed || differ;
  a.has_overlaps = a.has_overlaps || b.has_overlaps;
  return a;
}

// A stencil is best stored as it was computed, and then transposed. Its windows are too large.
Id to_store_for(const ir::Graph& graph, Id permute, const Layout& layout) {
  if (graph[permute].numel() > 2 * layout.elements) return ir::kNone;
  if (!layout.has_overlaps) return permute;
  Id source = permute;
  while (ir::is_kind<ir::OpKind::view>(graph[source].op)) source = graph[source].operands[0];
  const bool is_computed = ir::is_elementwise(graph[source].op);
  return is_computed && graph[source].numel() == graph[permute].numel() ? source : ir::kNone;
}

Layout viewed(const ir::Graph& graph, Id id, const Layout& source) {
  const Value& view = graph[id];
  const Shape& from = graph[view.operands[0]].shape;
  Layout layout = source;
  if (view.op == Op::reshape) {
    layout.steps = reshaped(source.steps, from, view.shape);
  } else if (view.op == Op::unfold) {
    const auto [dim, size, step] = view.as<ir::Windows>();
    layout.steps.push_back(source.steps[dim]);
    if (view.shape[dim] > 1) layout.steps[dim] *= step;
    layout.has_overlaps = source.has_overlaps || step < size;
  } else if (view.op == Op::slice) {
    for (int dim = 0; dim < ir::rank(view.shape); ++dim) {
      if (view.shape[dim] > 1) layout.steps[dim] *= std::abs(view.as<ir::Slicing>().steps[dim]);
    }
  } else {
    std::ranges::transform(view.as<ir::Permutation>().order, layout.steps.begin(),
                           [&](int dim) { return source.steps[dim]; });
    if (!source.is_strided(from) && layout.is_strided(view.shape) &&
        layout.is_out_of_order(view.shape)) {
      layout.transpose = to_store_for(graph, id, layout);
    }
  }
  return layout;
}

}  // namespace

ir::Permutation Layout::order(const Shape& shape) const {
  ir::Permutation dims;
  dims.order.resize(shape.size());
  std::iota(dims.order.begin(), dims.order.end(), 0);
  std::ranges::sort(dims.order, {}, [&](int dim) {
    return std::tuple(shape[dim] > 1, -steps[dim], shape[dim], dim);
  });
  return dims;
}

bool Layout::is_strided(const Shape& shape) const {
  return !steps.empty() && steps[ir::last_real_dim(shape)] > ir::kMostInterleaved;
}

bool Layout::is_out_of_order(const Shape& shape) const {
  if (steps.empty() || !(has_overlaps || is_strided(shape))) return false;
  const int fastest = order(shape).order.back();
  return fastest != ir::last_real_dim(shape) && shape[fastest] > ir::kMostInterleaved &&
         steps[fastest] == 1;
}

std::vector<Layout> find_layouts(const ir::Graph& graph, const std::vector<bool>& is_stored) {
  std::vector<Layout> layouts(graph.size());
  const auto as_read = [&](Id id) -> Layout {
    const Value& value = graph[id];
    const bool is_made_up = value.operands.empty() && value.op != Op::input;
    if (value.numel() <= 1) return {};
    const bool is_in_line = is_made_up || ir::is_elementwise(value.op) || ir::is_movement(value.op);
    return is_in_line && !is_stored[id] ? layouts[id]
                                        : Layout{dense_steps(value.shape), value.numel()};
  };
  for (Id id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    Layout& layout = layouts[id];
    if (ir::is_reduction(value.op)) layout = as_read(value.operands[0]);
    if (value.numel() <= 1) continue;
    if (value.op == Op::expand) {
      if (graph[value.operands[0]].numel() == value.numel()) layout = as_read(value.operands[0]);
    } else if (ir::is_kind<ir::OpKind::view>(value.op)) {
      const Layout source = as_read(value.operands[0]);
      if (!source.steps.empty()) layout = viewed(graph, id, source);
    } else if (ir::is_elementwise(value.op) || ir::is_splice(value.op)) {
      for (const Id operand : value.operands)
        layout = joined(layout, as_read(operand), value.shape);
    }
  }
  return layouts;
}

}  // namespace lazyfuse::passes
