// Steps of several ops each, which lead a random program to one kind of kernel or rewrite.
#include <algorithm>

#include "ir/shape.h"
#include "tests/random/families.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

// ---- Short axes

// Each of two to four bands, or of as many elements that take turns, gets another's place.
Tensor shuffled_pieces(const Tensor& x, Draw& d) {
  if (x.ndim() == 0) return x;
  const int dim = d.dim(x);
  const int64_t count = d.between(2, 4);
  const int64_t extent = x.shape()[dim] / count;
  const bool take_turns = d.chance(2);
  std::vector<Tensor> pieces;
  for (int64_t piece = count - 1; piece >= 0; --piece) {
    std::vector<Index> where(x.ndim(), Slice{});
    where[dim] = take_turns ? Slice{piece, extent * count, count}
                            : Slice{piece * extent, (piece + 1) * extent};
    pieces.push_back(pieces.empty() ? slice(x, where) : maximum(slice(x, where), pieces.back()));
  }
  return d.chance(2) ? cat(pieces, dim) : flatten(stack(pieces, dim + 1), dim, dim + 1);
}

Tensor pooled(const Tensor& x, Draw& d) {
  if (x.ndim() == 0) return x;
  const int dim = d.dim(x);
  const int64_t size = d.between(2, 4);
  const Tensor windows = unfold(x, dim, size, d.between(1, 3));
  return d.chance(2) ? amax(windows, -1) : sum(windows, -1);
}

Family pieces() {
  return {{"shuffled pieces", shuffled_pieces},
          {"shuffled pieces", shuffled_pieces},
          {"pooled", pooled},
          OP("stack", stack({x, d.beside(x) * x}, -1)),
          OP("beside the most", maximum(x, amax(x, -1, {.keepdim = true}) * 0)),
          OP("times the sum", x * sum(x, d.dim(x), {.keepdim = true})),
          OP("small product", matmul(x, d.input({x.shape()[-1], d.between(2, 4)}, x.dtype()))),
          OP("unsqueezed product", unsqueeze(x, -1) * unsqueeze(x, -2))};
}

// ---- Stencils

int long_dim(const Tensor& x, Draw& d) {
  const int dim = d.dim(x);
  if (extent_of(x, dim) < 12) throw ArgumentError("the dim is too short for taps");
  return dim;
}

Tensor bordered(const Tensor& x, int dim, Draw& d) {
  if (d.chance(4)) return x;
  Shape widths(std::vector<int64_t>(2 * (x.ndim() - dim)));
  widths[-2] = d.between(0, 3);
  widths[-1] = d.between(0, 3);
  return pad(
      x, widths,
      d.one_of({PadMode::constant, PadMode::replicate, PadMode::reflect, PadMode::circular}));
}

Tensor sum_of_slices(const Tensor& x, Draw& d) {
  const int dim = long_dim(x, d);
  const Tensor padded = bordered(x, dim, d);
  const int64_t taps = d.between(3, 7);
  const int64_t length = padded.shape()[dim] + 1 - taps;
  Tensor total = narrow(padded, dim, 0, length);
  for (int tap = 1; tap < taps; ++tap) total = total + narrow(padded, dim, tap, length) * tap;
  return total;
}

Tensor sum_of_rolls(const Tensor& x, Draw& d) {
  Tensor total = x;
  for (int64_t taps = d.between(3, 6); taps > 0; --taps) {
    const int dim = d.dim(x);
    total = total - roll(x, d.between(-2, 2), dim) * 2;
  }
  return total;
}

Tensor sum_of_windows(const Tensor& x, Draw& d) {
  const int dim = long_dim(x, d);
  const Tensor padded = bordered(x, dim, d);
  return sum(square(unfold(padded, dim, d.between(2, 5), 1)), -1).to(x.dtype());
}

// It leaves the ends of a dim as they are.
Tensor smoothed_inside(const Tensor& x, Draw& d) {
  const int dim = long_dim(x, d);
  std::vector<Index> inside(dim, Slice{});
  inside.emplace_back(Slice{1, -1});
  const int64_t length = x.shape()[dim] - 2;
  return slice_assign(x, inside, maximum(narrow(x, dim, 0, length), narrow(x, dim, 2, length)));
}

// The halves of the last dim, in one of the ways that fast transforms take and join them.
Tensor butterflies(const Tensor& x, Draw& d) {
  const int64_t half = x.shape()[-1] / 2;
  const bool takes_turns = d.chance(2);
  const Tensor a = x(ellipsis, takes_turns ? Slice{0, 2 * half, 2} : Slice{0, half});
  const Tensor b = x(ellipsis, takes_turns ? Slice{1, 2 * half, 2} : Slice{half, 2 * half});
  return d.chance(3) ? flatten(stack({a + b, a - b}, -1), -2) : cat({a + b, a - b}, -1);
}

// As in Stockham's transform, the halves of short runs become the halves of a row.
Tensor passes_across_runs(const Tensor& x, Draw& d) {
  Tensor runs = reshape(x, {-1, d.one_of({1, 2, 4}), x.shape()[-1]});
  for (int64_t passes = d.between(2, 5); passes > 0 && runs.shape()[2] % 2 == 0; --passes) {
    const std::vector<Tensor> halves = split(runs, runs.shape()[2] / 2, 2);
    runs = cat({halves[0] + halves[1], halves[0] - halves[1]}, 1);
  }
  return reshape(runs, x.shape());
}

Tensor shuffled(const Tensor& x, Draw& d) {
  const int64_t length = x.shape()[-1];
  if (d.chance(2)) return gather(x, -1, d.positions(x.shape(), length));
  return index_select(x, -1, d.positions({length}, length));
}

Family shuffles() {
  return {{"butterflies", butterflies},
          {"butterflies", butterflies},
          {"butterflies", butterflies},
          OP("three butterflies", butterflies(butterflies(butterflies(x, d), d), d)),
          {"passes across runs", passes_across_runs},
          {"shuffled", shuffled},
          {"sum of rolls", sum_of_rolls},
          OP("plus a flip", x + flip(x, d.dim(x)))};
}

// The last two read what no tile holds.
Family taps() {
  return {{"sum of slices", sum_of_slices},
          {"sum of slices", sum_of_slices},
          {"sum of slices", sum_of_slices},
          {"sum of rolls", sum_of_rolls},
          {"sum of rolls", sum_of_rolls},
          {"sum of windows", sum_of_windows},
          {"smoothed inside", smoothed_inside},
          OP("less the most", x - amax(x)),
          OP("plus the flip", x + flip(x, {d.dim(x)}))};
}

// ---- Reductions of views

Tensor any_total(const Tensor& x, const std::vector<int>& dims, bool keepdim, Draw& d) {
  if (d.chance(2)) return amax(x, dims, {.keepdim = keepdim});
  return sum(x, dims, {.keepdim = keepdim}).to(x.dtype());
}

Tensor centred(const Tensor& x, Draw& d) { return x - any_total(x, d.dims(x), true, d); }

Tensor reduced_transpose(const Tensor& x, Draw& d) {
  const Tensor turned = permuted(x, d);
  const Tensor terms = d.chance(3) ? turned * d.beside(turned) : turned;
  return turned + any_total(terms, {d.dim(x)}, true, d);
}

Tensor rolling(const Tensor& x, Draw& d) {
  const int dim = d.dim(x);
  return any_total(unfold(x, dim, d.between(33, 40), d.one_of({1, 1, 2})), {-1}, false, d);
}

Tensor scanned_between_flips(const Tensor& x, Draw& d) {
  const int dim = d.dim(x);
  return flip(cumsum(flip(x, dim), dim), d.chance(4) ? d.dims(x) : std::vector{dim}).to(x.dtype());
}

// Many narrow maps of a few columns, side by side.
Tensor features(const Tensor& x, Draw& d) {
  const int64_t width = d.one_of({1, 2, 3, 5});
  const int64_t count = d.between(9, 34);
  const Tensor few = reshape(flatten(x)(Slice{0, x.numel() / count / width * width}), {-1, width});
  std::vector<Tensor> all{few};
  while (std::ssize(all) < count) all.push_back(maximum(all.back(), few + std::ssize(all)) - few);
  return cat(all, 1);
}

}  // namespace

const std::vector<std::vector<RandomOp>>& short_axis_ops() {
  static const std::vector<Family> all{pieces(), pieces(),     arithmetic(),
                                       views(),  reductions(), orders()};
  return all;
}

const std::vector<std::vector<RandomOp>>& stencil_ops() {
  static const std::vector<Family> all{taps(), taps(), taps(), taps(), arithmetic()};
  return all;
}

const std::vector<std::vector<RandomOp>>& batch_ops() {
  static const std::vector<Family> all{shuffles(), shuffles(), shuffles(), taps(), arithmetic()};
  return all;
}

const std::vector<std::vector<RandomOp>>& reduction_ops() {
  static const std::vector<Family> all{
      {{"permute", permuted}, UNARY(transpose), {"reshape", reshaped}},
      {{"centred", centred}, {"reduced", reduced_transpose}, {"rolling", rolling}},
      {{"centred", centred}, {"to go", scanned_between_flips}, {"features", features}},
      arithmetic()};
  return all;
}

}  // namespace lazyfuse::testing
