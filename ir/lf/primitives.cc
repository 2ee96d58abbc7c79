// Each rule checks a primitive's arguments, and works out its result and its attributes as op.h
// encodes them. Where the arguments leave the result open, the written type decides.
#include "ir/lf/primitives.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "ir/lf/arguments.h"
#include "ir/record/indexing.h"
#include "ir/record/order.h"

namespace lazyfuse::ir::lf {
namespace {

// ---- What several rules ask

void require_dtype(const Arguments& in, int operand, DType dtype) {
  in.require_of(operand, in[operand].dtype == dtype, "its dtype must be ", name(dtype));
}

void require_number(const Arguments& in, int operand, DType dtype) {
  in.require_of(operand, in[operand].dtype == dtype && rank(in[operand].shape) == 0, "it must be ",
                name(dtype), "[]");
}

void require_positions(const Arguments& in, int operand) {
  const DType dtype = in[operand].dtype;
  in.require_of(operand, dtype == int32 || dtype == int64, "positions are int32 or int64");
}

void require_rank(const Arguments& in, int operand, int dims) {
  in.require_of(operand, rank(in[operand].shape) == dims, "it must be ", dims, "-d");
}

void require_combines(const Arguments& in, Op combine) {
  in.require_of(0, !is_half(in[0].dtype), "a 16-bit float must first be cast to float32");
  in.require_of(0, accepts(combine, in[0].dtype), name(combine), " does not take that dtype");
}

Op combining_op(Arguments& in) {
  constexpr std::array kOps{Op::add, Op::mul, Op::min, Op::max};
  const Op combine = kOps[in.choice("op", {"add", "mul", "min", "max"})];
  require_combines(in, combine);
  return combine;
}

// ---- Sources

Operation source(Op op, Arguments& in) {
  in.take_operands(op == Op::random_bits ? 2 : 0);
  Operation result = in.type();
  if (op == Op::scalar || op == Op::literal) {
    result.attributes = {static_cast<int64_t>(in.constant(result.dtype))};
  } else if (op == Op::iota) {
    in.require(result.dtype == int32 || result.dtype == int64, "it gives int32 or int64");
    in.require(result.dtype == int64 || result.numel() <= INT32_MAX, "so many need int64");
  } else if (op == Op::random_bits) {
    require_number(in, 0, uint64);
    require_number(in, 1, uint64);
    result.dtype = uint32;
  }
  result.op = op;
  return result;
}

// ---- Elementwise

Operation elementwise(Op op, Arguments& in) {
  in.take_operands(arity(op));
  const int first = op == Op::select ? 1 : 0;
  if (op == Op::select) require_dtype(in, 0, bool_);
  const DType dtype = in[first].dtype;
  in.require_of(first, accepts(op, dtype), name(op), " does not take that dtype");

  Operation result{op, is_comparison(op) ? bool_ : dtype};
  for (int operand = 0; operand < in.count(); ++operand) {
    if (operand > first) require_dtype(in, operand, dtype);
    const Shape& shape = in[operand].shape;
    if (rank(result.shape) == 0) result.shape = shape;
    in.require_of(operand, rank(shape) == 0 || shape == result.shape, "its shape must be ",
                  to_string(result.shape), " or []; broadcast it with reshape and expand");
  }
  if (rank(result.shape) == 0 && in.has_type()) result.shape = in.type().shape;
  if (op == Op::cast || op == Op::bitcast) result.dtype = in.type().dtype;
  if (op == Op::bitcast) {
    in.require(result.dtype != bool_ && element_size(result.dtype) == element_size(dtype),
               "it cannot make ", name(result.dtype), " of ", name(dtype));
  }
  return result;
}

// ---- Movement

Operation reshape(Op op, Arguments& in) {
  in.take_operands(1);
  const Shape shape = in.type().shape;
  in.require_of(0, in[0].numel() == numel(shape), to_string(shape), " has ", numel(shape),
                " elements");
  return {op, in[0].dtype, shape};
}

Operation permute(Op op, Arguments& in) {
  in.take_operands(1);
  const Shape order = in.for_each_dim("order", in[0].shape);
  const auto dims = std::views::iota(int64_t{0}, int64_t{rank(order)});
  in.require_of("order", std::ranges::is_permutation(order, dims), "must name each dim once");
  Shape shape;
  for (const int64_t dim : order) shape.push_back(in[0].shape[static_cast<int>(dim)]);
  return {op, in[0].dtype, shape, order};
}

Operation expand(Op op, Arguments& in) {
  in.take_operands(1);
  const Shape shape = in.type().shape;
  require_rank(in, 0, rank(shape));
  for (int dim = 0; dim < rank(shape); ++dim) {
    in.require_of(0, in[0].shape[dim] == shape[dim] || in[0].shape[dim] == 1, "its dim ", dim,
                  " must have extent 1 or ", shape[dim]);
  }
  return {op, in[0].dtype, shape};
}

Operation slice(Op op, Arguments& in) {
  in.take_operands(op == Op::slice ? 1 : 2);
  const Shape& whole = in[0].shape;
  const Shape part = op == Op::slice ? in.type().shape : in[1].shape;
  require_rank(in, 0, rank(part));
  if (op == Op::assign_slice) require_dtype(in, 1, in[0].dtype);
  const Shape starts = in.for_each_dim("start", whole);
  const Shape steps = in.for_each_dim("step", whole);
  expr::Window window(whole);
  for (int dim = 0; dim < rank(whole); ++dim) {
    in.require_of("step", steps[dim] != 0, "cannot be 0");
    const int64_t start = starts[dim];
    const int64_t room = (steps[dim] > 0 ? whole[dim] - 1 - start : -start) / steps[dim];
    in.require(part[dim] == 0 || (start >= 0 && start < whole[dim] && part[dim] - 1 <= room),
               part[dim], " elements from ", start, " in steps of ", steps[dim], " leave dim ", dim,
               " of ", to_string(whole));
    window.narrow(dim, start, part[dim], steps[dim]);
  }
  return {op, in[0].dtype, op == Op::slice ? part : whole, window.attributes};
}

void require_border(const Arguments& in, Border border, int64_t extent, int64_t width) {
  const bool is_circular = border == Border::circular;
  in.require(!is_circular || width >= 0, "a circular border cannot crop");
  const bool fits =
      width <= 0 || border == Border::constant ||
      (border == Border::replicate ? extent > 0 : width < extent + (is_circular ? 1 : 0));
  in.require(fits, "a ", name(border), " border of ", width, " is too wide for extent ", extent);
}

Operation pad(Op op, Arguments& in) {
  constexpr std::array kBorders{Border::constant, Border::replicate, Border::reflect,
                                Border::circular};
  const Border border =
      kBorders[in.choice("border", {"constant", "replicate", "reflect", "circular"})];
  const bool has_fill = op == Op::pad && border == Border::constant;
  in.take_operands(has_fill ? 2 : 1);
  if (has_fill) require_number(in, 1, in[0].dtype);
  if (op == Op::fold_pad) require_combines(in, Op::add);

  Shape shape = in[0].shape;
  const Shape before = in.for_each_dim("before", shape);
  const Shape after = in.for_each_dim("after", shape);
  Shape attributes = expr::no_padding(border, rank(shape));
  for (int dim = 0; dim < rank(shape); ++dim) {
    shape[dim] += (op == Op::pad ? 1 : -1) * (before[dim] + after[dim]);
    in.require(shape[dim] >= 0, "the widths leave dim ", dim, " with extent ", shape[dim]);
    const int64_t plain = op == Op::pad ? in[0].shape[dim] : shape[dim];
    for (const int64_t width : {before[dim], after[dim]}) require_border(in, border, plain, width);
    expr::set_padding(attributes, dim, before[dim], after[dim]);
  }
  return {op, in[0].dtype, shape, attributes};
}

Shape windows_of(Shape shape, int dim, int64_t size, int64_t step) {
  shape[dim] = (shape[dim] - size) / step + 1;
  shape.push_back(size);
  return shape;
}

Operation unfold(Op op, Arguments& in) {
  in.take_operands(1);
  const int dim = in.dim(in[0].shape);
  const int64_t size = in.integer("size", 0, in[0].shape[dim]);
  const int64_t step = in.integer("step", 1);
  return {op, in[0].dtype, windows_of(in[0].shape, dim, size, step), {dim, step}};
}

Operation fold_windows(Op op, Arguments& in) {
  in.take_operands(1);
  require_combines(in, Op::add);
  const Shape shape = in.type().shape;
  require_rank(in, 0, rank(shape) + 1);
  const int dim = in.dim(shape);
  const int64_t size = in[0].shape[-1];
  const int64_t step = in.integer("step", 1);
  in.require_of(0, size <= shape[dim] && in[0].shape == windows_of(shape, dim, size, step),
                "it must have the shape of the windows of ", to_string(shape));
  return {op, in[0].dtype, shape, {dim, step}};
}

Operation concat(Op op, Arguments& in) {
  in.require(in.count() >= 2 && in.count() <= kMaxConcat, "it takes 2 to ", kMaxConcat,
             " operands, not ", in.count());
  Shape shape = in[0].shape;
  const int dim = in.dim(shape);
  for (int operand = 1; operand < in.count(); ++operand) {
    require_dtype(in, operand, in[0].dtype);
    require_rank(in, operand, rank(shape));
    Shape other = in[operand].shape;
    shape[dim] += other[dim];
    other[dim] = shape[dim];
    in.require_of(operand, other == shape, "it may differ from ", to_string(in[0].shape),
                  " only in dim ", dim);
  }
  return {op, in[0].dtype, shape, {dim}};
}

// ---- Reductions, order and products

Operation reduce(Op op, Arguments& in) {
  in.take_operands(1);
  const Op combine = combining_op(in);
  Shape shape = in[0].shape;
  expr::DimMask mask = 0;
  for (const int64_t dim : in.integers("dims")) {
    in.require_of("dims", dim >= 0 && dim < rank(shape), "holds ", dim, ", which is no dim of ",
                  to_string(in[0].shape));
    in.require_of("dims", !expr::contains(mask, static_cast<int>(dim)), "holds ", dim, " twice");
    mask |= expr::only(static_cast<int>(dim));
    shape[static_cast<int>(dim)] = 1;
  }
  in.require_of("dims", mask != 0, "is empty");
  return {op, in[0].dtype, shape, {static_cast<int>(combine), mask}};
}

Operation scan(Op op, Arguments& in) {
  in.take_operands(1);
  const Shape& shape = in[0].shape;
  const int dim = in.dim(shape);
  const Scan whole{combining_op(in), dim, in.flag("reverse"), std::max<int64_t>(shape[dim], 1)};
  return {op, in[0].dtype, shape, whole.attributes()};
}

Operation argsort(Op op, Arguments& in) {
  in.take_operands(1);
  in.require_of(0, is_unsigned(in[0].dtype), "keys are unsigned integers");
  const Shape& shape = in[0].shape;
  const int dim = in.dim(shape);
  const int64_t length = std::max<int64_t>(shape[dim], 1);
  const Runs whole{dim, length, in.integer("count", 0, length)};
  return {op, int64, whole.result_shape(shape), whole.attributes()};
}

Operation matmul(Op op, Arguments& in) {
  in.take_operands(2);
  require_rank(in, 0, 3);
  require_rank(in, 1, 3);
  require_combines(in, Op::add);
  require_dtype(in, 1, in[0].dtype);
  const Shape& a = in[0].shape;
  const Shape& b = in[1].shape;
  in.require_of(1, a[0] == b[0] && a[2] == b[1], "its shape must start with ", a[0], ", ", a[2]);
  return {op, in[0].dtype, {a[0], a[1], b[2]}, {a[2]}};
}

// ---- Indexing by values

Operation check_index(Op op, Arguments& in) {
  in.take_operands(1);
  in.require_of(0, is_integer(in[0].dtype), "an index is an integer");
  const int64_t extent = in.integer("extent", 1);
  return {op, expr::position_dtype(extent), in[0].shape, {extent, in.flag("wrap") ? 1 : 0}};
}

Operation gather(Op op, Arguments& in) {
  in.take_operands(2);
  const Shape& shape = in[0].shape;
  const int dim = in.dim(shape);
  require_positions(in, 1);
  require_rank(in, 1, rank(shape));
  for (int other = 0; other < rank(shape); ++other) {
    in.require_of(1, other == dim || in[1].shape[other] <= shape[other], "its dim ", other,
                  " cannot be longer than ", shape[other]);
  }
  return {op, in[0].dtype, in[1].shape, {dim}};
}

Operation scatter(Op op, Arguments& in) {
  constexpr std::array kOps{Op::identity, Op::add, Op::mul, Op::min, Op::max};
  in.take_operands(3);
  const Op combine = kOps[in.choice("op", {"assign", "add", "mul", "min", "max"})];
  const Value& base = in[0];
  in.require_of(0, combine == Op::identity || element_size(base.dtype) >= 4, name(combine),
                " needs a dtype of 32 or 64 bits");
  require_rank(in, 0, 3);
  require_rank(in, 1, 3);
  require_positions(in, 1);
  require_dtype(in, 2, base.dtype);
  const Shape& shape = in[1].shape;
  in.require_of(1, shape[0] == base.shape[0] && shape[2] == base.shape[2], "it may differ from ",
                to_string(base.shape), " only in dim 1");
  in.require_of(2, in[2].shape == shape, "its shape must be ", to_string(shape));
  return {op, base.dtype, base.shape, {static_cast<int>(combine)}};
}

using Rule = Operation (*)(Op, Arguments&);

// Null for the primitives that only the compiler makes. They may change, so no file holds them.
Rule rule_of(Op op) {
  if (is_elementwise(op) && op != Op::fma) return elementwise;
  switch (op) {
    case Op::input:
    case Op::scalar:
    case Op::literal:
    case Op::iota:
    case Op::random_bits: return source;
    case Op::reshape: return reshape;
    case Op::permute: return permute;
    case Op::expand: return expand;
    case Op::slice:
    case Op::assign_slice: return slice;
    case Op::pad:
    case Op::fold_pad: return pad;
    case Op::unfold: return unfold;
    case Op::fold_windows: return fold_windows;
    case Op::concat: return concat;
    case Op::reduce: return reduce;
    case Op::scan: return scan;
    case Op::argsort: return argsort;
    case Op::matmul: return matmul;
    case Op::check_index: return check_index;
    case Op::gather: return gather;
    case Op::scatter: return scatter;
    default: return nullptr;
  }
}

Op op_named(Word word) {
  for (int number = 0; number <= static_cast<int>(Op::matmul); ++number) {
    const auto op = static_cast<Op>(number);
    if (word.text != name(op)) continue;
    word.require(rule_of(op) != nullptr, word.quoted(),
                 " is made by the compiler's passes, and a file cannot hold it");
    return op;
  }
  word.fail(word.quoted(), " is no primitive");
}

}  // namespace

Value make_value(const Definition& definition, Ids operands, const Graph& graph) {
  const Op op = op_named(definition.op);
  Arguments in(definition, operands, graph);
  const Operation result = rule_of(op)(op, in);
  const bool is_dead = op == Op::input && in.flag("reusable");
  in.finish(result);
  return {result, std::move(operands), definition.backward, is_dead, definition.held};
}

}  // namespace lazyfuse::ir::lf
