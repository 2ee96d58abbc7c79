#include "frontend/eval/windows.h"

#include <algorithm>
#include <utility>

#include "ir/index/access.h"
#include "ir/kernel/kernel.h"

namespace lazyfuse::frontend {
namespace {

using ir::Id;
using ir::Op;

// Where the elements of a view lie in an input.
struct View {
  int input = 0;
  ir::Strided layout;
};
using Views = std::vector<std::optional<View>>;  // By value.

View whole_input(const ir::Value& input) {
  ir::Ints strides(input.shape.size(), 1);
  for (int dim = ir::rank(input.shape) - 1; dim > 0; --dim) {
    strides[dim - 1] = strides[dim] * input.shape[dim];
  }
  return {input.as<ir::Numbered>().number, {0, std::move(strides)}};
}

// Nothing if no strides describe it.
std::optional<View> view_of_view(const ir::Graph& graph, Id id, const View& operand) {
  const Shape& shape = graph[id].shape;
  ir::IndexAlgebra algebra;
  ir::Place place;
  std::vector<int> dim_of_atom;
  for (int dim = 0; dim < ir::rank(shape); ++dim) {
    place.push_back(shape[dim] == 1 ? 0 : algebra.variable({0, shape[dim] - 1}));
    dim_of_atom.resize(algebra.atom_count(), dim);
  }
  const ir::Place source = source_of(algebra, graph, id, 0, place).place;
  ir::Index position = operand.layout.first;
  for (size_t dim = 0; dim < source.size(); ++dim) {
    position = position + source[dim] * operand.layout.strides[dim];
  }

  View view{operand.input, {position.offset, ir::Ints(shape.size(), 0)}};
  for (const auto [atom, stride] : position.terms) {
    if (atom >= std::ssize(dim_of_atom)) return std::nullopt;
    view.layout.strides[dim_of_atom[atom]] = stride;
  }
  return view;
}

Views find_views(const ir::Graph& graph) {
  Views views(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    if (value.op == Op::input) views[id] = whole_input(value);
    if (!ir::is_kind<ir::OpKind::view>(value.op) || value.numel() == 0) continue;
    if (const auto& operand = views[value.operands[0]])
      views[id] = view_of_view(graph, id, *operand);
  }
  return views;
}

// The views that are more than a step toward other views: all that a kernel reads of the inputs.
std::vector<View> find_windows(const ir::Graph& graph, const Views& views) {
  std::vector<View> windows;
  const auto add = [&](Id id) {
    if (const auto& view = views[id]) windows.push_back(*view);
  };
  for (Id id = 0; id < graph.size(); ++id) {
    if (!views[id]) std::ranges::for_each(graph[id].operands, add);
  }
  std::ranges::for_each(graph.outputs, add);
  return windows;
}

// False if there is no such slice.
bool forget_starts(ir::Graph& graph, const Views& views) {
  bool has_any = false;
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::slice || !views[id]) continue;
    std::ranges::fill(std::get<ir::Slicing>(graph.values[id].attributes).starts, 0);
    has_any = true;
  }
  return has_any;
}

ir::GraphKey encode(const ir::Graph& graph) {
  ir::KeyWriter key;
  for (const ir::Value& value : graph.values) {
    const Id id = key.add(value.op, value, value.attributes, value.operands, value.backward);
    if (value.dead) key.mark_dead(id);
    if (value.held) key.mark_held(id);
  }
  return std::move(key).finish(graph.outputs);
}

}  // namespace

bool reads_only_windows(const ir::Plan& plan) {
  const ir::Graph& graph = plan.graph;
  std::vector<bool> is_stored(graph.size());
  for (const ir::Group& group : plan.groups) {
    for (const ir::Root& root : group.roots) is_stored[root.id] = true;
  }
  for (const Id output : graph.outputs) is_stored[output] = false;  // It is a window itself.

  std::vector<bool> views_input(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const ir::Value& value = graph[id];
    views_input[id] = value.op == Op::input;
    if (!ir::is_kind<ir::OpKind::view>(value.op) || !views_input[value.operands[0]]) continue;
    views_input[id] = true;
    if (is_stored[value.operands[0]] && value.op == Op::slice) return false;
    is_stored[id] = is_stored[id] || is_stored[value.operands[0]];
  }
  return true;
}

std::optional<Anchored> anchor_windows(ir::Graph graph) {
  const Views views = find_views(graph);
  if (!forget_starts(graph, views)) return std::nullopt;
  std::vector<int64_t> element_bytes;
  for (const ir::Value& value : graph.values) {
    if (value.op == Op::input) element_bytes.push_back(element_size(value.dtype));
  }

  // The first window of an input decides. Kernels count on its alignment, which stays in the key.
  Anchored anchored{encode(graph), std::vector<int64_t>(element_bytes.size())};
  const int64_t graph_words = std::ssize(anchored.key);
  std::vector<bool> is_anchored(element_bytes.size());
  for (const auto& [input, layout] : find_windows(graph, views)) {
    const int64_t first = layout.first * element_bytes[input];
    if (!is_anchored[input]) anchored.anchors[input] = first - first % ir::kArrayAlignment;
    is_anchored[input] = true;
    anchored.key.push_back(first - anchored.anchors[input]);
    anchored.key.insert(anchored.key.end(), layout.strides.begin(), layout.strides.end());
  }
  anchored.key.push_back(-graph_words);  // A graph's own key never ends in a negative word.
  return anchored;
}

}  // namespace lazyfuse::frontend
