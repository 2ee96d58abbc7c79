#include "passes/autodiff/slices.h"

#include <algorithm>
#include <utility>

#include "ir/record/indexing.h"

namespace lazyfuse::passes {
namespace {

using namespace ir::expr;

// Bands along one dim that do not overlap, with zeros between them.
struct Layer {
  int dim;
  int64_t end = 0;
  std::vector<Expr> parts{};

  void fill_to(int64_t position, const Expr& whole) {
    if (position == end) return;
    Shape gap = whole->shape;
    gap[dim] = position - std::exchange(end, position);
    parts.push_back(literal(0, whole->dtype, whole->device, gap));
  }
};

}  // namespace

bool is_band(const Step& step) {
  if (step.rule || step.operands.empty()) return false;
  const Expr& y = step.results.front();
  if (y->op != ir::Op::slice || y->numel() == 0) return false;
  int narrowed = 0;
  for (int dim = 0; dim < y.ndim(); ++dim) {
    if (y->as<ir::Slicing>().steps[dim] != 1) return false;
    if (y->shape[dim] != step.operands.front()->shape[dim]) ++narrowed;
  }
  return narrowed == 1;
}

Band::Band(const Pullback& at) : cotangent(broadcast(at.dy(), at.y()->shape)) {
  while (at.y()->shape[dim] == at.x()->shape[dim]) ++dim;
  start = at.y()->as<ir::Slicing>().starts[dim];
}

Exprs join_bands(std::vector<Band> bands, const Expr& whole) {
  std::ranges::sort(bands, {}, &Band::start);
  std::vector<Layer> layers;
  for (Band& band : bands) {
    auto layer = std::ranges::find_if(layers, [&](const Layer& other) {
      return other.dim == band.dim && other.end <= band.start;
    });
    if (layer == layers.end()) layer = layers.insert(layer, {band.dim});
    layer->fill_to(band.start, whole);
    layer->end += band.cotangent->shape[band.dim];
    layer->parts.push_back(std::move(band.cotangent));
  }

  // The bands share most of their graph, which evaluating them group by group would repeat.
  Exprs joined;
  for (Layer& layer : layers) {
    layer.fill_to(whole->shape[layer.dim], whole);
    joined.push_back(concat(std::move(layer.parts), layer.dim, [](const ir::NodeRef&) {}));
  }
  return joined;
}

Expr Overwritten::undo(const Step& assignment) {
  const Window window(assignment.operands[1]->shape, assignment.results[0]->as<ir::Slicing>());
  ir::Ints low = window.slicing.starts;
  ir::Ints high = low;
  bool is_apart = false;
  for (int dim = 0; dim < ir::rank(window.shape); ++dim) {
    const int64_t reach = (window.shape[dim] - 1) * window.slicing.steps[dim];
    (reach < 0 ? low : high)[dim] += reach;
    is_apart = is_apart || windows_.empty() || high[dim] < lowest_[dim] || highest_[dim] < low[dim];
  }
  if (!is_apart) *this = Overwritten(whole());
  for (int dim = 0; dim < ir::rank(window.shape) && !windows_.empty(); ++dim) {
    low[dim] = std::min(low[dim], lowest_[dim]);
    high[dim] = std::max(high[dim], highest_[dim]);
  }
  lowest_ = low;
  highest_ = high;
  windows_.push_back(window);
  return slice(cotangent_, window);
}

Expr Overwritten::whole() const {
  Expr rest = cotangent_;
  for (const Window& window : windows_) {
    rest = assign_slice(rest, window, literal(0, rest->dtype, rest->device, window.shape));
  }
  return rest;
}

}  // namespace lazyfuse::passes
