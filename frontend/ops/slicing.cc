// Indexing with integers, slices, ellipsis, newaxis and tensors.
#include <absl/types/span.h>

#include <algorithm>
#include <memory>
#include <variant>
#include <vector>

#include "frontend/call.h"
#include "frontend/ops/positions.h"
#include "ir/record/indexing.h"
#include "lazyfuse/views.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

using Indices = absl::Span<const Index>;
using TensorIndex = std::shared_ptr<const Tensor>;

// What some indices take of a tensor.
struct Selection {
  Window window;
  Shape shape{};  // Without the dims that integers drop, and with the new ones.
  // Index tensors pick along some dims of that shape. This order puts those side by side, and they
  // are then merged into `dim` of `merged`.
  Shape order{};
  Shape merged{};
  int dim = 0;
  Expr positions{};

  Expr view(const Expr& x) const {
    const bool is_whole =
        window.shape == x->shape && window.slicing == ir::Slicing::whole(x.ndim());
    Expr sliced = reshape(is_whole ? x : slice(x, window), shape);
    if (!positions.defined()) return sliced;
    return reshape(std::ranges::is_sorted(order) ? sliced : permute(sliced, order), merged);
  }
};

struct Picked {
  int dim;
  Expr positions;
};

// As in NumPy, the picks of several tensors come first if a slice, an ellipsis or a new axis lies
// between any two of them and the integers.
bool lie_apart(Indices indices) {
  const auto picks = [](const Index& index) {
    const auto& what = Access::what(index);
    return std::holds_alternative<TensorIndex>(what) || std::holds_alternative<int64_t>(what);
  };
  const auto* first = std::ranges::find_if(indices, picks);
  const auto* gap = std::find_if_not(first, indices.end(), picks);
  return std::any_of(gap, indices.end(), picks);
}

void merge_picks(const Call& call, Selection& selection, const std::vector<Picked>& picks,
                 bool come_first) {
  int64_t extent = 1;
  for (const Picked& pick : picks) extent *= selection.shape[pick.dim];
  selection.positions = picks[0].positions;
  for (const Picked& pick : picks | std::views::drop(1)) {
    Expr outer = cast(selection.positions, ir::position_dtype(extent));
    Expr inner = cast(pick.positions, outer->dtype);
    call.broadcast({&outer, &inner});
    selection.positions = nested_position(outer, inner, selection.shape[pick.dim]);
  }

  selection.dim = come_first ? 0 : picks[0].dim;
  for (int dim = 0; dim < ir::rank(selection.shape); ++dim) {
    if (dim == selection.dim) {
      for (const Picked& pick : picks) selection.order.push_back(pick.dim);
      selection.merged.push_back(extent);
    }
    if (std::ranges::count(picks, dim, &Picked::dim) > 0) continue;
    selection.order.push_back(dim);
    selection.merged.push_back(selection.shape[dim]);
  }
}

template <class Kind>
int count(Indices indices) {
  return static_cast<int>(std::ranges::count_if(indices, [](const Index& index) {
    return std::holds_alternative<Kind>(Access::what(index));
  }));
}

void narrow(Window& window, int dim, const Slice& range) {
  const int64_t extent = window.shape[dim];
  const bool forwards = range.step > 0;
  const int64_t first = forwards ? 0 : -1;  // The bounds lie in [first, first + extent].
  const auto bound = [&](std::optional<int64_t> given, bool low) {
    if (!given) return low ? first : first + extent;
    return std::clamp(*given < 0 ? *given + extent : *given, first, first + extent);
  };
  const int64_t start = bound(range.start, forwards);
  const int64_t distance = bound(range.stop, !forwards) - start;
  const int64_t direction = forwards ? 1 : -1;
  const int64_t taken = distance * direction > 0 ? (distance - direction) / range.step + 1 : 0;
  window.narrow(dim, start, taken, range.step);
}

Selection select(Call& call, const Expr& x, Indices indices) {
  const int named = count<int64_t>(indices) + count<Slice>(indices) + count<TensorIndex>(indices);
  call.require(named <= x.ndim(), named, " indices are too many for shape ", x->shape);
  call.require(count<Ellipsis>(indices) <= 1, "there is more than one ellipsis");

  Selection result{Window(x->shape)};
  std::vector<Picked> picks;
  int dim = 0;
  const auto keep = [&] { result.shape.push_back(result.window.shape[dim++]); };
  for (const Index& index : indices) {
    const auto& what = Access::what(index);
    if (const auto* position = std::get_if<int64_t>(&what)) {
      const int64_t extent = x->shape[dim];
      if (*position < -extent || *position >= extent) {
        call.fail<IndexError>("index ", *position, " is out of range for dim ", dim, " of shape ",
                              x->shape);
      }
      result.window.narrow(dim++, *position < 0 ? *position + extent : *position, 1);
    } else if (const auto* range = std::get_if<Slice>(&what)) {
      call.require(range->step != 0, "the step for dim ", dim, " of shape ", x->shape, " is 0");
      narrow(result.window, dim, *range);
      keep();
    } else if (const auto* tensor = std::get_if<TensorIndex>(&what)) {
      picks.push_back(
          {ir::rank(result.shape), checked_positions(call, call.take(**tensor), x->shape[dim])});
      keep();
    } else if (std::holds_alternative<Ellipsis>(what)) {
      for (int skipped = named; skipped < x.ndim(); ++skipped) keep();
    } else {
      result.shape.push_back(1);
    }
  }
  while (dim < x.ndim()) keep();
  call.checked(result.shape);
  if (!picks.empty()) merge_picks(call, result, picks, picks.size() > 1 && lie_apart(indices));
  return result;
}

Tensor take_slice(const Tensor& tensor, Indices indices, Here where) {
  Call call("slice", where);
  const Expr x = call.take(tensor);
  const Selection selection = select(call, x, indices);
  const Expr view = selection.view(x);
  if (!selection.positions.defined()) return Call::finish(view);
  return Call::finish(pick(call, view, selection.dim, selection.positions));
}

// As in NumPy, leading dims of extent 1 do not count against the value.
Expr fit(const Call& call, Expr value, const Shape& shape) {
  while (value.ndim() > ir::rank(shape) && value->shape[0] == 1) {
    value = reshape(value, Shape(value->shape | std::views::drop(1)));
  }
  call.require_broadcasts(value, shape);
  return broadcast(value, shape);
}

// Scatters into the flat tensor, at the flat positions that the same indices would read.
Expr assign_picked(const Call& call, const Expr& old, const Selection& selection,
                   const Expr& value) {
  const auto picked = [&](const Expr& each) {
    const Expr last = keep_last(flat(selection.positions), 0, selection.merged[selection.dim]);
    return pick(call, selection.view(each), selection.dim,
                reshape(last, selection.positions->shape));
  };
  // Counting from 1 turns the 0 that a gather reads from nowhere into -1.
  const Expr targets = picked(positions(old->shape, only(old.ndim()) - 1, old->device) + 1) - 1;
  const Expr values = fit(call, value, targets->shape);
  return reshape(scatter(Op::identity, flat(old), 0, flat(targets), flat(values)), old->shape);
}

Tensor index_with(const Tensor& tensor, Indices indices) {
  return take_slice(tensor, indices, Access::where(indices.front()));
}

}  // namespace

Index::Index(const Tensor& positions, Here where)
    : what_(std::make_shared<const Tensor>(positions)), where_(where) {}

Tensor Tensor::operator()(Index a) const { return index_with(*this, {a}); }
Tensor Tensor::operator()(Index a, Index b) const { return index_with(*this, {a, b}); }
Tensor Tensor::operator()(Index a, Index b, Index c) const { return index_with(*this, {a, b, c}); }

Tensor Tensor::operator()(Index a, Index b, Index c, Index d) const {
  return index_with(*this, {a, b, c, d});
}

Tensor Tensor::operator()(Index a, Index b, Index c, Index d, Index e) const {
  return index_with(*this, {a, b, c, d, e});
}

Tensor Tensor::operator()(Index a, Index b, Index c, Index d, Index e, Index f) const {
  return index_with(*this, {a, b, c, d, e, f});
}

Tensor slice(In x, const std::vector<Index>& indices) {
  return take_slice(*Access::tensor(x), indices, Access::where(x));
}

Tensor slice_assign(In x, const std::vector<Index>& indices, Operand value) {
  Call call("slice_assign", x);
  const Expr old = call.take(x);
  const Selection selection = select(call, old, indices);
  const Expr fresh = call.take(value, old->dtype);
  if (selection.positions.defined()) {
    return finish_update(assign_picked(call, old, selection, fresh));
  }
  const Expr values = reshape(fit(call, fresh, selection.shape), selection.window.shape);
  return finish_update(assign_slice(old, selection.window, values));
}

}  // namespace lazyfuse
