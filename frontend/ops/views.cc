#include "lazyfuse/views.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/flush.h"
#include "frontend/ops/formulas.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;
using ir::Border;

namespace {

// As in PyTorch, some ops take a 0-d tensor for one with a single dim.
int dim_or_zero(const Call& call, const Expr& x, int dim) {
  return call.dim(x, dim, x.ndim() == 0 ? 1 : 0);
}

Border border_of(const Call& call, PadMode mode) {
  switch (mode) {
    case PadMode::constant: return Border::constant;
    case PadMode::replicate: return Border::replicate;
    case PadMode::reflect: return Border::reflect;
    case PadMode::circular: return Border::circular;
  }
  call.fail(static_cast<int>(mode), " is not a PadMode");
}

// What is wrong with these widths for a dim, or null.
const char* padding_problem(Border border, int64_t extent, int64_t before, int64_t after) {
  const int64_t widest = std::max(before, after);
  if (std::min(before, after) < -kMaxElements || widest > kMaxElements) return "are too large";
  const int64_t kept = extent + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
  if (kept < 0) return "crop more than there is";
  if (widest <= 0) return nullptr;
  if (border == Border::replicate && extent == 0) return "have nothing to replicate";
  if (border == Border::reflect && widest >= extent) return "must be below the extent to reflect";
  if (border == Border::circular && widest > kept) return "wrap around more than once";
  return nullptr;
}

Tensor triangle(const char* name, const In& matrices, int64_t diagonal, bool lower) {
  Call call(name, matrices);
  const Expr x = call.take(matrices);
  call.require(x.ndim() >= 2, "needs at least 2 dims, but the shape is ", x->shape);
  const Expr row = positions(x->shape, only(x.ndim() - 2), x->device);
  const Expr column = positions(x->shape, only(x.ndim() - 1), x->device);
  const DType dtype = call.promote(row->dtype, column->dtype);
  const Expr offset = cast(column, dtype) - cast(row, dtype);
  const Expr edge = call.scalar(std::clamp(diagonal, -x->shape[-2], x->shape[-1]), dtype);
  return Call::finish(where(lower ? offset <= edge : offset >= edge, x, 0));
}

Expr unsqueezed(const Call& call, const Expr& x, int dim) {
  const int position = call.dim(x, dim, 1);
  call.require(x.ndim() < ir::kMaxRank, "shape ", x->shape, " has no room for another dim");
  return insert_dim(x, position).first;
}

// Joins parts that agree in all but `dim`, as a tree of Op::concat.
Expr concatenate(const Call& call, std::vector<Expr> parts, int dim) {
  Shape shape = parts.front()->shape;
  DType dtype = bool_;
  int64_t extent = 0;
  for (const Expr& part : parts) {
    if (part.ndim() == ir::rank(shape)) shape[dim] = part->shape[dim];
    call.require(part->shape == shape, "shapes ", parts.front()->shape, " and ", part->shape,
                 " differ outside dim ", dim);
    dtype = call.promote(dtype, part->dtype);
    shape[dim] = extent += part->shape[dim];
    call.checked(shape);
  }
  if (extent == 0) return literal(0, dtype, parts.front()->device, shape);
  std::erase_if(parts, [dim](const Expr& part) { return part->shape[dim] == 0; });
  for (Expr& part : parts) part = cast(part, dtype);
  return concat(std::move(parts), dim, flush_if_large);
}

std::vector<Expr> take_all(Call& call, const std::vector<Tensor>& tensors) {
  call.require(!tensors.empty(), "needs at least one tensor");
  std::vector<Expr> parts;
  parts.reserve(tensors.size());
  for (const Tensor& tensor : tensors) parts.push_back(call.take(tensor));
  return parts;
}

}  // namespace

Tensor pad(In x, Shape widths, PadMode mode, Scalar value) {
  Call call("pad", x);
  Expr source = call.take(x);
  const Border border = border_of(call, mode);
  call.require(widths.size() % 2 == 0 && ir::rank(widths) <= 2 * source.ndim(), "widths ", widths,
               " are not pairs for the last dims of shape ", source->shape);
  call.require(border == Border::constant || to_double(value) == 0, "a ", ir::name(border),
               " pad takes no value");

  ir::Padding padding = ir::Padding::none(border, source.ndim());
  Shape shape = source->shape;
  Window kept(source->shape);
  for (int pair = 0; pair < ir::rank(widths) / 2; ++pair) {
    const int dim = source.ndim() - 1 - pair;
    const int64_t before = widths[2 * pair];
    const int64_t after = widths[2 * pair + 1];
    if (const char* problem = padding_problem(border, shape[dim], before, after)) {
      call.fail("widths ", before, " and ", after, " for dim ", dim, " of shape ", source->shape,
                " ", problem);
    }
    shape[dim] += before + after;
    if (border == Border::circular) {  // What wraps around is what the crop leaves.
      const int64_t left = std::max<int64_t>(before, 0);
      const int64_t right = std::max<int64_t>(after, 0);
      kept.narrow(dim, left - before, shape[dim] - left - right);
      padding.set(dim, left, right);
    } else {
      padding.set(dim, before, after);
    }
  }
  call.checked(shape);
  if (kept.shape != source->shape) source = slice(source, kept);
  const Expr fill = border == Border::constant ? call.scalar(value, source->dtype) : Expr{};
  return Call::finish(pad(source, padding, fill));
}

Tensor reshape(In x, Shape shape) {
  Call call("reshape", x);
  const Expr source = call.take(x);
  Shape result = shape;
  const auto unknown = static_cast<int>(std::ranges::find(shape, -1) - shape.begin());
  if (unknown < ir::rank(shape)) {
    call.require(std::ranges::count(shape, -1) == 1, "shape ", shape, " has more than one -1");
    result[unknown] = 1;
    const int64_t others = ir::numel(call.checked(result));
    call.require(others != 0, "any extent could replace the -1 in shape ", shape);
    result[unknown] = source->numel() / others;
  }
  call.require(ir::numel(call.checked(result)) == source->numel(), "shape ", source->shape,
               " cannot become ", shape);
  return Call::finish(reshape(source, result));
}

Tensor flatten(In x, int start, int end) {
  Call call("flatten", x);
  const Expr source = call.take(x);
  const int first = dim_or_zero(call, source, start);
  const int last = dim_or_zero(call, source, end);
  call.require(first <= last, "dim ", start, " comes after dim ", end, " in shape ", source->shape);
  Shape shape = source.ndim() == 0 ? Shape{1} : Shape{};
  for (int dim = 0; dim < source.ndim(); ++dim) {
    if (dim <= first || dim > last) shape.push_back(1);
    shape[-1] *= source->shape[dim];
  }
  return Call::finish(reshape(source, shape));
}

Tensor squeeze(In x, Dims dims) {
  Call call("squeeze", x);
  const Expr source = call.take(x);
  DimMask dropped = call.dims(source, dims);
  for (int dim = 0; dim < source.ndim(); ++dim) {
    if (source->shape[dim] != 1) dropped &= ~only(dim);
  }
  return Call::finish(drop_dims(source, dropped));
}

Tensor unsqueeze(In x, int dim) {
  Call call("unsqueeze", x);
  return Call::finish(unsqueezed(call, call.take(x), dim));
}

Tensor permute(In x, Shape order) {
  Call call("permute", x);
  const Expr source = call.take(x);
  call.require(ir::rank(order) == source.ndim(), "order ", order,
               " does not name each dim of shape ", source->shape);
  call.dims(source, order);  // Throws for one that is repeated.
  for (int i = 0; i < source.ndim(); ++i) order[i] = call.dim(source, order[i]);
  return Call::finish(source.ndim() == 0 ? source : permute(source, order));
}

Tensor transpose(In x, int a, int b) {
  Call call("transpose", x);
  const Expr source = call.take(x);
  const int first = dim_or_zero(call, source, a);
  const int second = dim_or_zero(call, source, b);
  if (first == second) return Call::finish(source);
  Shape order(std::views::iota(0, source.ndim()));
  std::swap(order[first], order[second]);
  return Call::finish(permute(source, order));
}

Tensor expand(In x, Shape shape) {
  Call call("expand", x);
  const Expr source = call.take(x);
  for (int dim = -std::min(source.ndim(), ir::rank(shape)); dim < 0; ++dim) {
    if (shape[dim] == -1) shape[dim] = source->shape[dim];
  }
  call.require_broadcasts(source, call.checked(shape));
  return Call::finish(broadcast(source, shape));
}

Tensor flip(In x, Dims dims) {
  Call call("flip", x);
  const Expr source = call.take(x);
  const DimMask flipped = call.dims(source, dims);
  Window window(source->shape);
  for (int dim = 0; dim < source.ndim(); ++dim) {
    const int64_t extent = source->shape[dim];
    if (contains(flipped, dim)) window.narrow(dim, extent - 1, extent, -1);
  }
  return Call::finish(slice(source, window));
}

Tensor roll(In x, int64_t shift, int dim) {
  Call call("roll", x);
  const Expr source = call.take(x);
  const int along = dim_or_zero(call, source, dim);
  if (source->numel() <= 1) return Call::finish(source);
  const int64_t extent = source->shape[along];
  ir::Padding padding = ir::Padding::none(Border::circular, source.ndim());
  padding.set(along, (shift % extent + extent) % extent, 0);
  return Call::finish(slice(pad(source, padding), Window(source->shape)));
}

Tensor repeat(In x, Shape times) {
  Call call("repeat", x);
  Expr result = call.take(x);
  call.require(ir::rank(times) >= result.ndim(), "counts ", times,
               " are fewer than the dims of shape ", result->shape);
  call.checked(times);
  while (result.ndim() < ir::rank(times)) result = insert_dim(result, 0).first;
  for (int dim = 0; dim < result.ndim(); ++dim) {
    if (times[dim] == 1) continue;
    Shape shape = result->shape;
    call.require(times[dim] <= kMaxElements / std::max<int64_t>(shape[dim], 1), "counts ", times,
                 " make shape ", call.take(x)->shape, " too large");
    shape[dim] *= times[dim];
    call.checked(shape);
    const auto [once, copy] = insert_dim(result, dim);
    Shape copies = once->shape;
    copies[copy] = times[dim];
    result = reshape(broadcast(once, copies), shape);
  }
  return Call::finish(result);
}

Tensor unfold(In x, int dim, int64_t size, int64_t step) {
  Call call("unfold", x);
  const Expr source = call.take(x);
  const int along = call.dim(source, dim);
  const int64_t extent = source->shape[along];
  call.require(size >= 0 && size <= extent, "a window of ", size, " does not fit dim ", dim,
               " of shape ", source->shape);
  call.require(step > 0, "the step must be positive, not ", step);
  // Any step past the extent gives the same single window.
  const Expr windows = unfold(source, along, size, std::min(step, extent + 1));
  call.checked(windows->shape);
  return Call::finish(windows);
}

Tensor tril(In x, int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(In x, int64_t diagonal) { return triangle("triu", x, diagonal, false); }

Tensor cat(const std::vector<Tensor>& tensors, int dim, Here where) {
  Call call("cat", where);
  std::vector<Expr> parts = take_all(call, tensors);
  const int along = call.dim(parts.front(), dim);
  return Call::finish(concatenate(call, std::move(parts), along));
}

Tensor stack(const std::vector<Tensor>& tensors, int dim, Here where) {
  Call call("stack", where);
  std::vector<Expr> parts = take_all(call, tensors);
  const Expr first = parts.front();
  for (Expr& part : parts) {
    call.require(part->shape == first->shape, "shapes ", first->shape, " and ", part->shape,
                 " differ");
    part = unsqueezed(call, part, dim);
  }
  return Call::finish(concatenate(call, std::move(parts), call.dim(first, dim, 1)));
}

std::vector<Tensor> split(In x, int64_t size, int dim) {
  Call call("split", x);
  const Expr source = call.take(x);
  const int along = call.dim(source, dim);
  call.require(size > 0, "the size must be positive, not ", size);
  const int64_t extent = source->shape[along];
  std::vector<Tensor> pieces;
  Window window(source->shape);
  for (int64_t start = 0; start < extent || pieces.empty(); start += window.shape[along]) {
    window.narrow(along, start, std::min(size, extent - start));
    pieces.push_back(Call::finish(slice(source, window)));
  }
  return pieces;
}

}  // namespace lazyfuse
