// Indexing with integers, slices, ellipsis and newaxis.
#include <absl/types/span.h>

#include <algorithm>
#include <variant>
#include <vector>

#include "frontend/call.h"
#include "lazyfuse/views.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

using Indices = absl::Span<const Index>;

// What some indices take of a tensor.
struct Selection {
  Window window;
  Shape shape{};  // Without the dims that integers drop, and with the new ones.
};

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

Selection select(const Call& call, const Expr& x, Indices indices) {
  const int named = count<int64_t>(indices) + count<Slice>(indices);
  call.require(named <= x.ndim(), named, " indices are too many for shape ", x->shape);
  call.require(count<Ellipsis>(indices) <= 1, "there is more than one ellipsis");

  Selection result{Window(x->shape)};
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
    } else if (std::holds_alternative<Ellipsis>(what)) {
      for (int skipped = named; skipped < x.ndim(); ++skipped) keep();
    } else {
      result.shape.push_back(1);
    }
  }
  while (dim < x.ndim()) keep();
  call.checked(result.shape);
  return result;
}

Tensor take_slice(const Tensor& tensor, Indices indices, Here where) {
  Call call("slice", where);
  const Expr x = call.take(tensor);
  const Selection selection = select(call, x, indices);
  const bool whole = std::ranges::all_of(indices, [](const Index& index) {
    const auto* range = std::get_if<Slice>(&Access::what(index));
    return range != nullptr ? !range->start && !range->stop && range->step == 1
                            : !std::holds_alternative<int64_t>(Access::what(index));
  });
  return Call::finish(reshape(whole ? x : slice(x, selection.window), selection.shape));
}

Tensor index_with(const Tensor& tensor, Indices indices) {
  return take_slice(tensor, indices, Access::where(indices.front()));
}

}  // namespace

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
  const auto [window, shape] = select(call, old, indices);
  Expr fresh = call.take(value, old->dtype);
  // As in NumPy, leading dims of extent 1 do not count against the value.
  while (fresh.ndim() > ir::rank(shape) && fresh->shape[0] == 1) {
    fresh = reshape(fresh, Shape(fresh->shape | std::views::drop(1)));
  }
  call.require_broadcasts(fresh, shape);
  if (fresh.ndim() > 0) {
    fresh = embed(reshape(broadcast(fresh, shape), window.shape), window, old->shape);
  }
  const Expr inside = embed(literal(1, bool_, old->device, window.shape), window, old->shape);
  return Call::finish(where(inside, fresh, old));
}

}  // namespace lazyfuse
