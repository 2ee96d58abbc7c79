#include "ir/record/expr.h"

#include <cstdlib>
#include <limits>
#include <ostream>
#include <span>

#include "ir/record/tape.h"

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

  const Shape& shape() const { return a->ndim() != 0 ? (*a)->shape : (*b)->shape; }

  const Expr* a;
  const Expr* b;

 private:
  Expr literal_;
};

bool is_one(const Expr& x) {
  return x->op == Op::literal && x.ndim() == 0 && x->bits() == from_integer(1, x->dtype);
}

// Puts `step - 1` zeros after each element along `dim`.
Expr dilate(const Expr& x, int dim, int64_t step) {
  const auto [column, gap] = insert_dim(x, dim + 1);
  Shape padding = no_padding(Border::constant, column.ndim());
  set_padding(padding, gap, 0, step - 1);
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

NodeRef make_node(Op op, DType dtype, const Shape& shape, Device device) {
  NodeRef node = new_node();
  node->op = op;
  node->dtype = dtype;
  node->shape = shape;
  node->device = device;
  if (const Origin* origin = current_origin) {
    node->where = origin->where_;
    node->backward = origin->backward_;
  }
  return node;
}

Expr record(Op op, DType dtype, const Shape& shape, absl::Span<const Expr* const> operands,
            Shape attributes) {
  Expr result{make_node(op, dtype, shape, (*operands.front())->device)};
  result.node->attributes = std::move(attributes);
  bool traced = false;
  for (const Expr* operand : operands) {
    result.node->add_operand(operand->node);
    traced = traced || is_traced(*operand);
  }
  if (traced && is_float(dtype)) {
    Step step;
    step.results.push_back(result);
    for (const Expr* operand : operands) step.operands.push_back(*operand);
    note(std::move(step));
  }
  return result;
}

Expr scalar(Bits value, DType dtype, Device device, const Shape& shape) {
  NodeRef node = make_node(Op::scalar, dtype, shape, device);
  node->value = value;
  return {std::move(node)};
}

Expr literal(double value, DType dtype, Device device, const Shape& shape) {
  NodeRef node = make_node(Op::literal, dtype, shape, device);
  node->attributes.push_back(static_cast<int64_t>(from_double(value, dtype)));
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
  const DType dtype = numel(counted) <= std::numeric_limits<int32_t>::max() ? int32 : int64;
  return broadcast({make_node(Op::iota, dtype, counted, device)}, shape);
}

Expr apply(Op op, const Expr& x) { return record(op, x->dtype, x->shape, {&x}); }

Expr apply(Op op, Term a, Term b) {
  const Pair pair(a, b);
  return record(op, is_comparison(op) ? bool_ : (*pair.a)->dtype, pair.shape(), {pair.a, pair.b});
}

Expr where(const Expr& condition, Term a, Term b) {
  const Pair pair(a, b);
  return record(Op::select, (*pair.a)->dtype,
                condition.ndim() != 0 ? condition->shape : pair.shape(),
                {&condition, pair.a, pair.b});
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
  Shape shape;
  for (const int64_t dim : order) shape.push_back(x->shape[static_cast<int>(dim)]);
  return record(Op::permute, x->dtype, shape, {&x}, order);
}

Window::Window(const Shape& whole) : shape(whole) {
  for (int dim = 0; dim < rank(whole); ++dim) {
    attributes.push_back(0);
    attributes.push_back(1);
  }
}

void Window::narrow(int dim, int64_t start, int64_t count, int64_t step) {
  // A start or step that no element uses could be anything, and overflow an index.
  shape[dim] = count;
  attributes[2 * dim] = count > 0 ? start : 0;
  attributes[2 * dim + 1] = count > 1 ? step : 1;
}

Expr slice(const Expr& x, const Window& window) {
  if (x.ndim() == 0) return x;
  return record(Op::slice, x->dtype, window.shape, {&x}, window.attributes);
}

Expr embed(const Expr& x, const Window& window, const Shape& whole) {
  Expr result = x;
  Shape padding = no_padding(Border::constant, x.ndim());
  for (int dim = 0; dim < x.ndim(); ++dim) {
    const int64_t count = window.shape[dim];
    const int64_t step = window.attributes[2 * dim + 1];
    int64_t start = window.attributes[2 * dim];
    if (step < 0) {
      Window reversed(result->shape);
      reversed.narrow(dim, count - 1, count, -1);
      result = slice(result, reversed);
      start += (count - 1) * step;
    }
    if (std::abs(step) > 1) result = dilate(result, dim, std::abs(step));
    set_padding(padding, dim, start, whole[dim] - start - result->shape[dim]);
  }
  return pad(result, padding);
}

Shape no_padding(Border border, int ndim) {
  Shape attributes{static_cast<int>(border)};
  for (int width = 0; width < 2 * ndim; ++width) attributes.push_back(0);
  return attributes;
}

void set_padding(Shape& attributes, int dim, int64_t before, int64_t after) {
  attributes[1 + 2 * dim] = before;
  attributes[2 + 2 * dim] = after;
}

Expr pad(const Expr& x, const Shape& attributes, Expr fill) {
  if (x.ndim() == 0) return x;
  const Operation widths{.attributes = attributes};
  Shape shape = x->shape;
  for (int dim = 0; dim < x.ndim(); ++dim) shape[dim] += widths.before(dim) + widths.after(dim);
  if (widths.border() != Border::constant)
    return record(Op::pad, x->dtype, shape, {&x}, attributes);
  if (!fill.defined()) fill = literal(0, x);
  return record(Op::pad, x->dtype, shape, {&x, &fill}, attributes);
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
  Shape shape = x->shape;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (contains(dims, dim)) shape[dim] = 1;
  }
  const Expr wide = widen(x);
  return cast(record(Op::reduce, wide->dtype, shape, {&wide}, {static_cast<int>(combine), dims}),
              x->dtype);
}

}  // namespace lazyfuse::ir::expr
