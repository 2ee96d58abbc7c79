#include "ir/graph/infer_type.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <ranges>
#include <sstream>

namespace lazyfuse::ir {
namespace {

struct TensorType {
  DType dtype;
  Shape shape;
};

// One use of an op. The parts of a cause are only put together if a check fails.
struct Use {
  const Operation& value;
  absl::Span<const Operation* const> operands;
  Declared declaration;

  int count() const { return static_cast<int>(operands.size()); }
  const Operation& operator[](int operand) const { return *operands[operand]; }

  const Operation& declared() const {
    require(declaration == Declared::type, "its type must be written, as in \": float32[2, 3]\"");
    return value;
  }

  [[noreturn, gnu::cold]] void refuse(int operand, const char* attribute,
                                      const auto&... cause) const {
    std::ostringstream text;
    (text << ... << cause);
    throw IllTyped(value.op, operand, attribute, text.str());
  }
  void require(bool holds, const auto&... cause) const {
    if (!holds) refuse(kNone, nullptr, cause...);
  }
  void require_of(int operand, bool holds, const auto&... cause) const {
    if (!holds) refuse(operand, nullptr, cause...);
  }
  void require_of(const char* attribute, bool holds, const auto&... cause) const {
    if (!holds) refuse(kNone, attribute, cause...);
  }
};

// ---- What several rules ask

inline void require_count(const Use& in, int count) {
  in.require(in.count() == count, "it takes ", count, count == 1 ? " operand" : " operands",
             ", not ", in.count());
}

inline void require_accepted(const Use& in, Op op) {
  if (accepts(op, in[0].dtype)) return;
  in.require_of(0, !is_half(in[0].dtype) || !accepts(op, float32),
                "a 16-bit float must first be cast to float32");
  in.refuse(0, nullptr, name(op), " does not take that dtype; it takes ", info(op).dtypes.name);
}

inline void require_dtype(const Use& in, int operand, DType dtype) {
  in.require_of(operand, in[operand].dtype == dtype, "its dtype must be ", dtype);
}

void require_rank(const Use& in, int operand, int dims) {
  in.require_of(operand, rank(in[operand].shape) == dims, "it must be ", dims, "-d");
}

void require_number(const Use& in, int operand, DType dtype) {
  in.require_of(operand, in[operand].dtype == dtype && rank(in[operand].shape) == 0, "it must be ",
                dtype, "[]");
}

void require_positions(const Use& in, int operand) {
  const DType dtype = in[operand].dtype;
  in.require_of(operand, dtype == int32 || dtype == int64, "positions are int32 or int64");
}

void require_between(const Use& in, const char* name, int64_t number, int64_t least,
                     int64_t most = kMaxElements) {
  in.require_of(name, number >= least && number <= most, "must be from ", least, " to ", most,
                ", not ", number);
}

void require_dim(const Use& in, int dim, const Shape& shape) {
  in.require_of("dim", rank(shape) > 0, "names nothing in a 0-d value");
  require_between(in, "dim", dim, 0, rank(shape) - 1);
}

void require_each_dim(const Use& in, const char* name, const auto& list) {
  in.require_of(name, list.size() == in[0].shape.size(), "must have a number for each dim of ",
                in[0].shape);
}

// ---- Sources and elementwise ops

TensorType source(const Use& in) {
  const Operation& result = in.declared();
  if (result.op == Op::iota) {
    in.require(result.dtype == int32 || result.dtype == int64, "it gives int32 or int64");
    in.require(result.dtype == int64 || result.numel() <= INT32_MAX, "so many need int64");
  }
  if (result.op == Op::random_bits) {
    require_number(in, 0, uint64);
    require_dtype(in, 1, uint64);
    const Shape& first = in[1].shape;
    in.require_of(1, std::ranges::mismatch(first, result.shape).in1 == first.end(),
                  "its shape must be a start of ", result.shape);
  }
  return {result.op == Op::random_bits ? uint32 : result.dtype, result.shape};
}

// Most nodes come through here, so it spares them a copy of the shape.
void elementwise(const Use& in, Operation& result) {
  const Op op = in.value.op;
  const int first = op == Op::select ? 1 : 0;
  if (op == Op::select) require_dtype(in, 0, bool_);
  const DType dtype = in[first].dtype;

  // It stays 0-d, or as declared, if every operand is 0-d.
  const Shape* shape = nullptr;
  for (int operand = 0; operand < in.count(); ++operand) {
    if (operand > first) require_dtype(in, operand, dtype);
    const Shape& own = in[operand].shape;
    if (rank(own) == 0) continue;
    if (shape == nullptr) {
      shape = &own;
      result.shape = own;
    } else {
      in.require_of(operand, own == *shape, "its shape must be ", *shape,
                    " or []; broadcast it with reshape and expand");
    }
  }

  if (op == Op::store_into) require_each_dim(in, "strides", in.value.as<Strided>().strides);
  if (op == Op::cast || op == Op::bitcast) {
    const DType to = in.declared().dtype;
    in.require(op == Op::cast || (to != bool_ && element_size(to) == element_size(dtype)),
               "it cannot make ", to, " of ", dtype);
  } else {
    result.dtype = is_comparison(op) ? bool_ : dtype;
  }
}

// ---- Movement

TensorType reshape(const Use& in) {
  const Shape& shape = in.declared().shape;
  const int64_t elements = numel(shape);
  in.require_of(0, in[0].numel() == elements, shape, " has ", elements, " elements");
  return {in[0].dtype, shape};
}

TensorType permute(const Use& in) {
  const auto& order = in.value.as<Permutation>().order;
  require_each_dim(in, "order", order);
  const auto dims = std::views::iota(0, rank(in[0].shape));
  in.require_of("order", std::ranges::is_permutation(order, dims), "must name each dim once");
  Shape shape;
  for (const int dim : order) shape.push_back(in[0].shape[dim]);
  return {in[0].dtype, shape};
}

TensorType expand(const Use& in) {
  const Shape& shape = in.declared().shape;
  require_rank(in, 0, rank(shape));
  for (int dim = 0; dim < rank(shape); ++dim) {
    in.require_of(0, in[0].shape[dim] == shape[dim] || in[0].shape[dim] == 1, "its dim ", dim,
                  " must have extent 1 or ", shape[dim]);
  }
  return {in[0].dtype, shape};
}

TensorType slice(const Use& in) {
  const bool assigns = in.value.op == Op::assign_slice;
  const Shape& whole = in[0].shape;
  const Shape& part = assigns ? in[1].shape : in.declared().shape;
  require_rank(in, 0, rank(part));
  if (assigns) require_dtype(in, 1, in[0].dtype);

  const auto& [starts, steps] = in.value.as<Slicing>();
  require_each_dim(in, "start", starts);
  require_each_dim(in, "step", steps);
  for (int dim = 0; dim < rank(whole); ++dim) {
    in.require_of("step", steps[dim] != 0, "cannot be 0");
    const int64_t start = starts[dim];
    int64_t room = steps[dim] > 0 ? whole[dim] - 1 - start : -start;
    if (steps[dim] != 1) room /= steps[dim];
    in.require(part[dim] == 0 || (start >= 0 && start < whole[dim] && part[dim] - 1 <= room),
               part[dim], " elements from ", start, " in steps of ", steps[dim], " leave dim ", dim,
               " of ", whole);
  }
  return {in[0].dtype, assigns ? whole : part};
}

void require_border(const Use& in, Border border, int64_t extent, int64_t width) {
  const bool is_circular = border == Border::circular;
  in.require(!is_circular || width >= 0, "a circular border cannot crop");
  const bool fits =
      width <= 0 || border == Border::constant ||
      (border == Border::replicate ? extent > 0 : width < extent + (is_circular ? 1 : 0));
  in.require(fits, "a ", name(border), " border of ", width, " is too wide for extent ", extent);
}

TensorType pad(const Use& in) {
  const auto& [border, before, after] = in.value.as<Padding>();
  const bool folds = in.value.op == Op::fold_pad;
  if (folds) require_accepted(in, Op::add);
  const bool has_fill = !folds && border == Border::constant;
  require_count(in, has_fill ? 2 : 1);
  if (has_fill) require_number(in, 1, in[0].dtype);
  require_each_dim(in, "before", before);
  require_each_dim(in, "after", after);

  Shape shape = in[0].shape;
  for (int dim = 0; dim < rank(shape); ++dim) {
    shape[dim] += (folds ? -1 : 1) * (before[dim] + after[dim]);
    in.require(shape[dim] >= 0, "the widths leave dim ", dim, " with extent ", shape[dim]);
    const int64_t plain = folds ? shape[dim] : in[0].shape[dim];
    for (const int64_t width : {before[dim], after[dim]}) require_border(in, border, plain, width);
  }
  return {in[0].dtype, shape};
}

TensorType unfold(const Use& in) {
  const auto [dim, size, step] = in.value.as<Windows>();
  const bool folds = in.value.op == Op::fold_windows;
  if (folds) require_accepted(in, Op::add);
  const Shape& plain = folds ? in.declared().shape : in[0].shape;
  require_dim(in, dim, plain);
  require_between(in, "step", step, 1, kMaxElements + 1);
  if (!folds) require_between(in, "size", size, 0, plain[dim]);

  Shape windows = plain;
  windows[dim] = (plain[dim] - size) / step + 1;
  windows.push_back(size);
  if (!folds) return {in[0].dtype, windows};
  in.require_of(0, size <= plain[dim] && in[0].shape == windows,
                "it must have the shape of the windows of ", plain);
  return {in[0].dtype, plain};
}

TensorType concat(const Use& in) {
  in.require(in.count() >= 2 && in.count() <= kMaxConcat, "it takes 2 to ", kMaxConcat,
             " operands, not ", in.count());
  const int dim = in.value.as<Along>().dim;
  Shape shape = in[0].shape;
  require_dim(in, dim, shape);
  for (int operand = 1; operand < in.count(); ++operand) {
    require_dtype(in, operand, in[0].dtype);
    require_rank(in, operand, rank(shape));
    Shape other = in[operand].shape;
    shape[dim] += other[dim];
    other[dim] = shape[dim];
    in.require_of(operand, other == shape, "it may differ from ", in[0].shape, " only in dim ",
                  dim);
  }
  return {in[0].dtype, shape};
}

TensorType assemble(const Use& in) {
  const auto& pieces = in.value.as<Pieces>();
  in.require(in.count() >= 2 && in.count() <= kMostPieces, "it takes 2 to ", kMostPieces,
             " pieces");
  require_each_dim(in, "counts", pieces.counts);
  require_count(in, pieces.count());
  Shape shape = in[0].shape;
  for (int operand = 1; operand < in.count(); ++operand) {
    require_dtype(in, operand, in[0].dtype);
    in.require_of(operand, in[operand].shape == shape, "its shape must be ", shape);
  }
  for (int dim = 0; dim < rank(shape); ++dim) shape[dim] *= pieces.counts[dim];
  return {in[0].dtype, shape};
}

// ---- Reductions, order and products

TensorType reduce(const Use& in) {
  const auto [combine, dims] = in.value.as<Reduce>();
  require_accepted(in, combine);
  in.require_of("dims", dims != 0, "is empty");
  Shape shape = in[0].shape;
  const int last = static_cast<int>(std::bit_width(dims)) - 1;
  in.require_of("dims", last < rank(shape), "holds ", last, ", which is no dim of ", shape);
  for (int dim = 0; dim <= last; ++dim) {
    if (contains(dims, dim)) shape[dim] = 1;
  }
  if (in.value.op == Op::reduce_parts) shape = {in.declared().shape[0], numel(shape)};
  return {in[0].dtype, shape};
}

TensorType scan(const Use& in) {
  if (in.count() != 2) require_count(in, 1);
  const auto [combine, dim, reversed, tile] = in.value.as<Scan>();
  require_accepted(in, combine);
  require_dim(in, dim, in[0].shape);
  require_between(in, "tile", tile, 1);

  const auto [outer, length, inner] = Lines(in[0].shape, dim);
  require_count(in, tile >= length ? 1 : 2);
  if (tile < length) {
    require_dtype(in, 1, in[0].dtype);
    in.require_of(1, in[1].numel() == outer * (ceil_div(length, tile) - 1) * inner,
                  "it must have an element for each seam");
  }
  return {in[0].dtype, in[0].shape};
}

TensorType sort(const Use& in) {
  const auto& runs = in.value.as<Runs>();
  require_dim(in, runs.dim, in[0].shape);
  require_between(in, "run", runs.length, 1, 2 * kMaxElements);
  require_between(in, "count", runs.kept, 0, runs.length);
  return {int64, runs.result_shape(in[0].shape)};
}

TensorType count_digits(const Use& in) {
  const auto [dim, shift] = in.value.as<Digits>();
  require_dim(in, dim, in[0].shape);
  require_between(in, "shift", shift, 0, bit_width(in[0].dtype) - Digits::kBits);
  const Lines lines(in[0].shape, dim);
  in.require_of(0, is_unsigned(in[0].dtype) && lines.inner == 1 && lines.length <= INT32_MAX,
                "it must be lines of unsigned keys that int32 can count");
  return {int32, {lines.outer, Digits::kRadix * ceil_div(lines.length, Digits::kTile)}};
}

TensorType distribute(const Use& in) {
  const auto [dtype, shape] = count_digits(in);
  in.require_of(1, in[1].dtype == dtype && in[1].shape == shape, "it must be int32 of shape ",
                shape);
  return {int64, in[0].shape};
}

void require_factors(const Use& in) {
  require_rank(in, 0, 3);
  require_rank(in, 1, 3);
  require_dtype(in, 1, in[0].dtype);
  const Shape& a = in[0].shape;
  const Shape& b = in[1].shape;
  in.require_of(1, a[0] == b[0] && a[2] == b[1], "its shape must start with ", a[0], ", ", a[2]);
}

TensorType matmul(const Use& in) {
  const auto [span, sums] = in.value.as<Product>();
  in.require_of(0, !is_half(sums), "a 16-bit float must first be cast to float32");
  if (!is_tensor_core_product(in[0].dtype, sums)) require_dtype(in, 0, sums);
  require_factors(in);

  const Shape& a = in[0].shape;
  const Shape& b = in[1].shape;
  if (span == a[2]) return {sums, {a[0], a[1], b[2]}};
  in.require(span > 0 && span % Product::kSpanUnit == 0, "its span is not aligned");
  return {sums, {ceil_div(a[2], span) * a[0], a[1], b[2]}};
}

TensorType nest(const Use& in) {
  in.require(in.count() == 2 || in.count() == 3, "it takes 2 or 3 operands");
  require_rank(in, 0, 3);
  const Shape& terms = in[0].shape;
  const int last = in.count() - 1;
  const Shape tiles{terms[0], ceil_div(terms[1], kNestTile), ceil_div(terms[2], kNestTile)};
  in.require_of(last, in[last].dtype == bool_ && in[last].shape == tiles,
                "it must be bools of shape ", tiles);
  if (last == 1) return {in[0].dtype, {terms[0], terms[1], 1}};

  in.require(in.value.as<Combining>().combine == Op::add, "a product adds");
  require_factors(in);
  return {is_half(in[0].dtype) ? float32 : in[0].dtype, {terms[0], terms[1], in[1].shape[2]}};
}

TensorType library_call(const Use& in) {
  const auto& [inner, left, right] = in.value.as<LibraryProduct>();
  const Operation& result = in.declared();
  in.require(rank(result.shape) == 3, "it gives 3 dims");
  if (!is_tensor_core_product(in[0].dtype, result.dtype)) require_dtype(in, 0, result.dtype);
  require_dtype(in, 1, in[0].dtype);

  const auto require_inside = [&](int operand, MatrixLayout layout, int64_t rows, int64_t columns) {
    const int64_t last = layout.offset + (result.shape[0] - 1) * layout.batch_step +
                         (rows - 1) * layout.row_step + (columns - 1) * layout.column_step;
    in.require_of(operand, layout.offset >= 0 && last < in[operand].numel(),
                  "its matrices must lie inside it");
  };
  require_inside(0, left, result.shape[1], inner);
  require_inside(1, right, inner, result.shape[2]);
  return {result.dtype, result.shape};
}

// ---- Indexing by values

TensorType check_index(const Use& in) {
  const int64_t extent = in.value.as<Bounds>().extent;
  require_between(in, "extent", extent, 1);
  return {position_dtype(extent), in[0].shape};
}

TensorType gather(const Use& in) {
  const int dim = in.value.as<Along>().dim;
  const Shape& shape = in[0].shape;
  require_dim(in, dim, shape);
  require_positions(in, 1);
  require_rank(in, 1, rank(shape));
  for (int other = 0; other < rank(shape); ++other) {
    in.require_of(1, other == dim || in[1].shape[other] <= shape[other], "its dim ", other,
                  " cannot be longer than ", shape[other]);
  }
  return {in[0].dtype, in[1].shape};
}

// A tensor, positions along its dim 1, and a third operand with the shape of those.
void require_lines(const Use& in) {
  require_rank(in, 0, 3);
  require_rank(in, 1, 3);
  require_positions(in, 1);
  const Shape& shape = in[1].shape;
  in.require_of(1, shape[0] == in[0].shape[0] && shape[2] == in[0].shape[2], "it may differ from ",
                in[0].shape, " only in dim 1");
  in.require_of(2, in[2].shape == shape, "its shape must be ", shape);
}

TensorType reduce_range(const Use& in) {
  require_lines(in);
  require_positions(in, 2);
  return {in[0].dtype, in[1].shape};
}

TensorType scatter(const Use& in) {
  const Op combine = in.value.as<Combining>().combine;
  in.require_of(0, combine == Op::identity || element_size(in[0].dtype) >= 4, name(combine),
                " needs a dtype of 32 or 64 bits");
  require_lines(in);
  require_dtype(in, 2, in[0].dtype);
  return {in[0].dtype, in[0].shape};
}

TensorType scatter_parts(const Use& in) {
  require_positions(in, 0);
  in.require_of(1, is_integer(in[1].dtype) && in[1].shape == in[0].shape,
                "it must be integers of shape ", in[0].shape);
  in.require(rank(in.declared().shape) == 3, "it gives groups, their parts, and bins");
  return {in[1].dtype, in.value.shape};
}

[[gnu::noinline]] TensorType type_of_other(const Use& in) {
  if (is_kind<OpKind::source>(in.value.op)) return source(in);
  switch (in.value.op) {
    case Op::reshape: return reshape(in);
    case Op::permute: return permute(in);
    case Op::expand: return expand(in);
    case Op::slice:
    case Op::assign_slice: return slice(in);
    case Op::pad:
    case Op::fold_pad: return pad(in);
    case Op::unfold:
    case Op::fold_windows: return unfold(in);
    case Op::concat: return concat(in);
    case Op::assemble: return assemble(in);
    case Op::reduce:
    case Op::reduce_parts: return reduce(in);
    case Op::scan: return scan(in);
    case Op::argsort:
    case Op::merge: return sort(in);
    case Op::count_digits: return count_digits(in);
    case Op::distribute: return distribute(in);
    case Op::matmul:
    case Op::tile_product: return matmul(in);
    case Op::nest: return nest(in);
    case Op::library_call: return library_call(in);
    case Op::check_index: return check_index(in);
    case Op::gather: return gather(in);
    case Op::reduce_range: return reduce_range(in);
    case Op::scatter: return scatter(in);
    case Op::scatter_parts: return scatter_parts(in);
    default: in.refuse(kNone, nullptr, "no graph may hold it");
  }
}

}  // namespace

IllTyped::IllTyped(Op op, int operand, const char* attribute, const std::string& cause)
    : Error(absl::StrCat("internal error in lazyfuse: invalid ", name(op), ": ", cause)),
      operand(operand),
      attribute(attribute),
      cause(cause) {}

void infer_type(Operation& value, absl::Span<const Operation* const> operands, Declared declared) {
  const Use in{value, operands, declared};
  if (arity(value.op) != OpInfo::kVaries) require_count(in, arity(value.op));
  if (!operands.empty()) require_accepted(in, value.op);
  if (is_elementwise(value.op)) return elementwise(in, value);
  auto [dtype, shape] = type_of_other(in);
  value.dtype = dtype;
  value.shape = std::move(shape);
}

}  // namespace lazyfuse::ir
