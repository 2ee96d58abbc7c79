#include "ir/record/expr.h"

#include <cstdlib>
#include <limits>
#include <ostream>
#include <span>

#include "ir/graph/infer_type.h"
#include "ir/record/scope.h"

namespace lazyfuse::ir::expr {
namespace {

thread_local const Origin* current_origin = nullptr;

// Two terms as nodes. At least one of them must be a node already.
class Pair {
 public:
  Pair(Term first, Term second) : a(first.expr), b(second.expr) {
    if (a == nullptr) a = &(literal_ = literal(first.number, *b));
    if (b == nullptr) b = &(literal_ = literal(second.number, *a));
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;

  const Expr* a;
  const Expr* b;

 private:
  Expr literal_;
};

bool is_one(const Expr& x) {
  return x->op == Op::literal && x.ndim() == 0 &&
         x->as<Literal>().bits == from_integer(1, x->dtype);
}

// Gives a new node its attributes, its operands and its type, and puts it on their tapes.
Expr complete(Expr result, Operands operands, Attributes& attributes, Declared declared) {
  Node& node = *result.node;
  if (!std::holds_alternative<None>(attributes)) node.attributes = std::move(attributes);
  std::array<const Operation*, kMaxConcat> types;
  size_t count = 0;
  bool traced = false;
  for (const Expr* operand : operands) {
    node.add_operand(operand->node);
    types.at(count++) = operand->node.get();
    traced = traced || is_traced(*operand);
  }
  infer_type(node, {types.data(), count}, declared);

  if (traced && is_float(node.dtype)) {
    Step step;
    step.results.push_back(result);
    for (const Expr* operand : operands) step.operands.push_back(*operand);
    note(std::move(step));
  }
  return result;
}

// Puts `step - 1` zeros after each element along `dim`.
Expr dilate(const Expr& x, int dim, int64_t step) {
  const auto [column, gap] = insert_dim(x, dim + 1);
  Padding padding = Padding::none(Border::constant, column.ndim());
  padding.set(gap, 0, step - 1);
  Shape shape = x->shape;
  shape[dim] *= step;
  return reshape(pad(column, padding), shape);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Expr& x) { return out << x->dtype << x->shape; }

Origin::Origin(std::source_location where, bool backward)
    : outer_(std::exchange(current_origin, this)),
      where_(where),
      backward_(backward || (outer_ != nullptr && outer_->backward_)) {}

Origin::~Origin() { current_origin = outer_; }

NodeRef make_node(Op op, Device device) {
  NodeRef node = new_node();
  node->op = op;
  node->device = device;
  node->scope = Scope::current_id();
  if (const Origin* origin = current_origin) {
    node->where = origin->where_;
    node->backward = origin->backward_;
  }
  return node;
}

NodeRef make_node(Op op, DType dtype, const Shape& shape, Device device) {
  NodeRef node = make_node(op, device);
  node->dtype = dtype;
  node->shape = shape;
  return node;
}

Expr record(Op op, Operands operands, Attributes attributes) {
  return complete({make_node(op, (*operands.front())->device)}, operands, attributes,
                  Declared::nothing);
}

Expr record(Op op, DType dtype, const Shape& shape, Operands operands, Attributes attributes) {
  return complete({make_node(op, dtype, shape, (*operands.front())->device)}, operands, attributes,
                  Declared::type);
}

Expr scalar(Bits value, DType dtype, Device device, const Shape& shape) {
  NodeRef node = make_node(Op::scalar, dtype, shape, device);
  node->value = value;
  return {std::move(node)};
}

Expr literal(double value, DType dtype, Device device, const Shape& shape) {
  NodeRef node = make_node(Op::literal, dtype, shape, device);
  node->attributes.emplace<Literal>(from_double(value, dtype));
  return {std::move(node)};
}

Expr scalar(double value, const Expr& like) {
  return scalar(from_double(value, like->dtype), like->dtype, like->device);
}

Expr literal(double value, const Expr& like) { return literal(value, like->dtype, like->device); }

Expr zeros_like(const Expr& x) { return literal(0, x->dtype, x->device, x->shape); }

Expr positions(const Shape& shape, DimMask dims, Device device) {
  Shape counted = shape;
  for (int dim = 0; dim < rank(shape); ++dim) {
    if (!contains(dims, dim)) counted[dim] = 1;
  }
  const DType dtype = position_dtype(numel(counted));
  return broadcast({make_node(Op::iota, dtype, counted, device)}, shape);
}

Expr apply(Op op, const Expr& x) { return record(op, {&x}); }

Expr apply(Op op, Term a, Term b) {
  const Pair pair(a, b);
  return record(op, {pair.a, pair.b});
}

Expr where(const Expr& condition, Term a, Term b) {
  const Pair pair(a, b);
  return record(Op::select, {&condition, pair.a, pair.b});
}

Expr cast(const Expr& x, DType dtype) {
  if (x->dtype == dtype) return x;
  if (is_one(x)) return literal(1, dtype, x->device);
  return record(Op::cast, dtype, x->shape, {&x});
}

Expr bitcast(const Expr& x, DType dtype) {
  const Expr source = detach(x);
  return x->dtype == dtype ? source : record(Op::bitcast, dtype, x->shape, {&source});
}

Expr operator*(Term a, Term b) {
  const Pair pair(a, b);
  if (is_one(*pair.a)) return *pair.b;
  if (is_one(*pair.b)) return *pair.a;
  return apply(Op::mul, *pair.a, *pair.b);
}

Expr isinf(const Expr& x) { return abs(x) == std::numeric_limits<double>::infinity(); }

Expr sign(const Expr& x) {
  const Expr zero = literal(0, x);
  if (!is_float(x->dtype) && !is_signed(x->dtype)) return where(x > zero, 1, zero);
  return where(x > zero, 1, where(x < zero, -1, zero));
}

// The three bands of exponents end up in one, whose squares leave room for 2^32 terms.
Expr scale_for_squares(const Expr& magnitude) {
  const bool is_double = magnitude->dtype == float64;
  const double step = is_double ? 0x1p680 : 0x1p80;
  const double top = is_double ? 0x1p344 : 0x1p48;
  const Expr of_small = where(magnitude < top / step, step, literal(1, magnitude));
  return where(magnitude > top, 1 / step, of_small);
}

Expr reshape(const Expr& x, const Shape& shape) {
  return x->shape == shape ? x : record(Op::reshape, x->dtype, shape, {&x});
}

Expr broadcast(const Expr& x, const Shape& shape) {
  if (x->shape == shape) return x;
  Shape aligned;
  for (int dim = x.ndim(); dim < rank(shape); ++dim) aligned.push_back(1);
  for (const int64_t extent : x->shape) aligned.push_back(extent);
  const Expr source = reshape(x, aligned);
  return aligned == shape ? source : record(Op::expand, x->dtype, shape, {&source});
}

Expr spread(const Expr& x, const Shape& shape) { return x.ndim() == 0 ? x : broadcast(x, shape); }

Expr permute(const Expr& x, const Shape& order) {
  return record(Op::permute, {&x}, Permutation{{order.begin(), order.end()}});
}

Expr unfold(const Expr& x, int dim, int64_t size, int64_t step) {
  return record(Op::unfold, {&x}, Windows{dim, size, step});
}

Expr slice(const Expr& x, const Window& window) {
  if (x.ndim() == 0) return x;
  return record(Op::slice, x->dtype, window.shape, {&x}, window.slicing);
}

Expr embed(const Expr& x, const Window& window, const Shape& whole) {
  Expr result = x;
  Padding padding = Padding::none(Border::constant, x.ndim());
  for (int dim = 0; dim < x.ndim(); ++dim) {
    const int64_t count = window.shape[dim];
    const int64_t step = window.slicing.steps[dim];
    int64_t start = window.slicing.starts[dim];
    if (step < 0) {
      Window reversed(result->shape);
      reversed.narrow(dim, count - 1, count, -1);
      result = slice(result, reversed);
      start += (count - 1) * step;
    }
    if (std::abs(step) > 1) result = dilate(result, dim, std::abs(step));
    padding.set(dim, start, whole[dim] - start - result->shape[dim]);
  }
  return pad(result, padding);
}

Expr pad(const Expr& x, const Padding& padding, Expr fill) {
  if (x.ndim() == 0) return x;
  if (padding.border != Border::constant) return record(Op::pad, {&x}, padding);
  if (!fill.defined()) fill = literal(0, x);
  return record(Op::pad, {&x, &fill}, padding);
}

Expr concat(std::vector<Expr> parts, int dim, void (*recorded)(const NodeRef&)) {
  while (parts.size() > 1) {
    std::vector<Expr> joined;
    for (size_t first = 0; first < parts.size(); first += kMaxConcat) {
      absl::InlinedVector<const Expr*, kMaxConcat> group;
      for (const Expr& part : absl::MakeConstSpan(parts).subspan(first, kMaxConcat)) {
        group.push_back(&part);
      }
      joined.push_back(group.size() == 1 ? parts[first] : record(Op::concat, group, Along{dim}));
      recorded(joined.back().node);
    }
    parts = std::move(joined);
  }
  return parts.front();
}

std::pair<Expr, int> insert_dim(const Expr& x, int dim) {
  Shape shape(std::span(x->shape.begin(), dim));
  Shape after(std::span(x->shape.begin() + dim, x->shape.end()));
  if (x.ndim() == kMaxRank) {
    shape = {numel(shape)};
    after = {numel(after)};
  }
  const int position = rank(shape);
  shape.push_back(1);
  for (const int64_t extent : after) shape.push_back(extent);
  return {reshape(x, shape), position};
}

Expr reduce(Op combine, const Expr& x, DimMask dims) {
  if (dims == 0) return x;
  const Expr wide = widen(x);
  return cast(record(Op::reduce, {&wide}, Reduce{combine, dims}), x->dtype);
}

Expr scan(Op combine, const Expr& x, int dim, bool reversed) {
  const Expr wide = widen(x);
  const Scan whole{combine, dim, reversed, std::max<int64_t>(x->shape[dim], 1)};
  return cast(record(Op::scan, {&wide}, whole), x->dtype);
}

Expr argsort(const Expr& keys, int64_t k, int dim) {
  const Runs whole{dim < 0 ? dim + keys.ndim() : dim, std::max<int64_t>(keys->shape[dim], 1), k};
  return record(Op::argsort, {&keys}, whole);
}

Expr matmul(const Expr& a, const Expr& b) {
  return record(Op::matmul, {&a, &b}, Product{a->shape[2], a->dtype});
}

}  // namespace lazyfuse::ir::expr
