// Records nodes with the notation of arithmetic, for composite ops and derivative rules. Nothing
// here promotes or broadcasts by itself, and a wrong operand is an internal error: a public op
// checks its arguments first.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/types/span.h>

#include <iosfwd>
#include <source_location>
#include <utility>
#include <vector>

#include "ir/record/node.h"

namespace lazyfuse::ir::expr {

using ir::contains;
using ir::DimMask;
using ir::only;

// A node, or nothing.
struct Expr {
  NodeRef node;

  const Node* operator->() const { return node.get(); }
  bool defined() const { return node != nullptr; }
  int ndim() const { return rank(node->shape); }
};
using Exprs = absl::InlinedVector<Expr, 3>;

std::ostream& operator<<(std::ostream& out, const Expr& x);  // "float32[2, 3]"

// What the nodes that this thread records say of where they come from, while it lives.
class Origin {
 public:
  explicit Origin(std::source_location where, bool backward = false);
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  ~Origin();

 private:
  friend NodeRef make_node(Op op, Device device);

  const Origin* outer_;
  std::source_location where_;
  bool backward_;  // Holds in inner scopes too, so that it reaches a user's own rules.
};

// A node without operands or attributes.
NodeRef make_node(Op op, Device device);
NodeRef make_node(Op op, DType dtype, const Shape& shape, Device device);

// Any primitive that has operands. The traces that follow them follow the result too.
using Operands = absl::Span<const Expr* const>;
Expr record(Op op, Operands operands, Attributes attributes = None{});
// The same for one whose operands and attributes leave its type open.
Expr record(Op op, DType dtype, const Shape& shape, Operands operands,
            Attributes attributes = None{});

// ---- Sources

Expr scalar(Bits value, DType dtype, Device device, const Shape& shape = {});
Expr literal(double value, DType dtype, Device device, const Shape& shape = {});
// 0-d, with the dtype and device of `like`.
Expr scalar(double value, const Expr& like);
Expr literal(double value, const Expr& like);
Expr zeros_like(const Expr& x);

// Each element's row-major position among the given dims of `shape`, as int32 if that leaves room
// for the number of positions too.
Expr positions(const Shape& shape, DimMask dims, Device device);

// ---- Elementwise

// An operand, or a number of our own, which becomes a literal like the other operand.
struct Term {
  Term(const Expr& x) : expr(&x) {}
  Term(double value) : number(value) {}

  const Expr* expr = nullptr;
  double number = 0;
};

Expr apply(Op op, const Expr& x);
Expr apply(Op op, Term a, Term b);
Expr where(const Expr& condition, Term a, Term b);
Expr cast(const Expr& x, DType dtype);  // `x` itself if it has that dtype.
Expr bitcast(const Expr& x, DType dtype);

// The dtype that composites and accumulators compute in.
constexpr DType widened(DType dtype) { return is_half(dtype) ? float32 : dtype; }
inline Expr widen(const Expr& x) { return cast(x, widened(x->dtype)); }

// Drops a factor that is a 0-d literal 1, as seeds of gradients are.
Expr operator*(Term a, Term b);
inline Expr operator+(Term a, Term b) { return apply(Op::add, a, b); }
inline Expr operator-(Term a, Term b) { return apply(Op::sub, a, b); }
inline Expr operator/(Term a, Term b) { return apply(Op::div, a, b); }
inline Expr operator%(Term a, Term b) { return apply(Op::rem, a, b); }
inline Expr operator&(Term a, Term b) { return apply(Op::bit_and, a, b); }
inline Expr operator|(Term a, Term b) { return apply(Op::bit_or, a, b); }
inline Expr operator^(Term a, Term b) { return apply(Op::bit_xor, a, b); }
inline Expr operator<<(Term a, Term b) { return apply(Op::shift_left, a, b); }
inline Expr operator>>(Term a, Term b) { return apply(Op::shift_right, a, b); }
inline Expr operator==(Term a, Term b) { return apply(Op::equal, a, b); }
inline Expr operator!=(Term a, Term b) { return apply(Op::not_equal, a, b); }
inline Expr operator<(Term a, Term b) { return apply(Op::less, a, b); }
inline Expr operator<=(Term a, Term b) { return apply(Op::less_equal, a, b); }
inline Expr operator>(Term a, Term b) { return apply(Op::less, b, a); }
inline Expr operator>=(Term a, Term b) { return apply(Op::less_equal, b, a); }
inline Expr operator-(const Expr& x) { return apply(Op::neg, x); }
inline Expr operator~(const Expr& x) { return apply(Op::bit_not, x); }

inline Expr min(Term a, Term b) { return apply(Op::min, a, b); }
inline Expr max(Term a, Term b) { return apply(Op::max, a, b); }
inline Expr abs(const Expr& x) { return apply(Op::abs, x); }
inline Expr sqrt(const Expr& x) { return apply(Op::sqrt, x); }
inline Expr exp(const Expr& x) { return apply(Op::exp, x); }
inline Expr log(const Expr& x) { return apply(Op::log, x); }
inline Expr isnan(const Expr& x) { return apply(Op::not_equal, x, x); }
Expr isinf(const Expr& x);
Expr sign(const Expr& x);  // 0 for NaN.
// A power of two by which numbers up to this float32 or float64 magnitude can be squared and summed
// without overflow or underflow. It is 1 for all but extreme ones, and has no gradient.
Expr scale_for_squares(const Expr& magnitude);

// ---- Movement and reductions

// These two give `x` itself if it has that shape.
Expr reshape(const Expr& x, const Shape& shape);
Expr broadcast(const Expr& x, const Shape& shape);
// As `broadcast`, but leaves a 0-d `x` as it is, which is enough for an elementwise operand.
Expr spread(const Expr& x, const Shape& shape);
Expr permute(const Expr& x, const Shape& order);

Expr unfold(const Expr& x, int dim, int64_t size, int64_t step);

using ir::Window;

Expr slice(const Expr& x, const Window& window);
// The adjoint of `slice`: `x` at the window's place among zeros.
Expr embed(const Expr& x, const Window& window, const Shape& whole);

Expr pad(const Expr& x, const Padding& padding, Expr fill = {});  // A constant fill defaults to 0.

// Of any number of parts, which have one dtype and each a position along `dim`. It is a tree of the
// primitive. `recorded` is told of each node of that tree, and may evaluate it.
Expr concat(std::vector<Expr> parts, int dim, void (*recorded)(const NodeRef&));

// `x` with a new dim of extent 1 at `dim`. If the rank leaves no room, the dims that are not next
// to the new one are merged. Also returns where the new dim is.
std::pair<Expr, int> insert_dim(const Expr& x, int dim);

// The dims stay, with extent 1. A 16-bit float is widened, and rounded once.
Expr reduce(Op combine, const Expr& x, DimMask dims);
inline Expr sum(const Expr& x, DimMask dims) { return reduce(Op::add, x, dims); }

// ---- Order and products

// The running results of add, mul, min or max. A 16-bit float is widened, and rounded once.
Expr scan(Op combine, const Expr& x, int dim, bool reversed = false);

// The int64 positions of the `k` smallest unsigned keys along a dim, the last unless given, in
// order. Of equal keys, the lower position comes first.
Expr argsort(const Expr& keys, int64_t k, int dim = -1);

Expr matmul(const Expr& a, const Expr& b);  // Of [batch, rows, inner] and [batch, inner, columns].

}  // namespace lazyfuse::ir::expr
