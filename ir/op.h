// The primitives. Everything else that a user can call is written in terms of these.
#pragma once

#include <cstdint>

#include "ir/dtype.h"
#include "ir/shape.h"

namespace lazyfuse::ir {

enum class Op : uint8_t {
  // ---- Sources
  input,    // A dense buffer. In a Graph, attributes: {which input}.
  scalar,   // A caller's number, in every element. In a Graph, attributes: {which scalar}.
  literal,  // A number of our own, in every element. Attributes: {its bits}.
  iota,     // Each element's row-major position, as int32 or int64.
  // uint32. Element i is word i % 4 of Philox4x32-10 at the counter offset + i / 4.
  // Operands: key and offset, each a 0-d uint64.
  random_bits,

  // ---- Elementwise. Each operand has the result's shape or is 0-d. Dtypes never mix, and every
  // op rounds or wraps to its own. Arithmetic takes no bool_.
  identity,
  cast,     // Rounds once. Float to integer truncates and saturates, with NaN to 0. Integers wrap.
  bitcast,  // Between dtypes of one size, bool_ aside.
  neg,
  abs,
  bit_not,  // The bit ops take integers and bool_.
  floor,    // From here to `erf`, floats only.
  ceil,
  round,  // Halves go to even.
  trunc,
  sqrt,
  exp,
  exp2,
  expm1,
  log,
  log2,
  log10,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  tanh,
  erf,
  pow,    // Floats only.
  atan2,  // Floats only.
  add,
  sub,
  mul,
  div,       // Integers truncate; x / 0 is 0, and MIN / -1 wraps.
  rem,       // Takes the dividend's sign; integer x % 0 is 0.
  mul_high,  // The upper half of the full product, for uint32 and uint64.
  min,       // Any dtype. NaN wins, and -0 is below +0.
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,   // A count outside [0, width) gives 0,
  shift_right,  // or here the sign.
  equal,        // The comparisons take any dtype and give bool_.
  not_equal,
  less,
  less_equal,
  select,  // Operands: a bool_ condition, the value where it holds, the value elsewhere.
  fma,     // a * b + c with one rounding, in float32 or float64. Only matmul kernels use it.

  // ---- Movement: each element is a copy of one element of an operand.
  reshape,
  permute,  // Attributes: for each dim, the operand's dim that it takes.
  expand,   // Repeats dims of extent 1. The rank stays.
  slice,    // Attributes: {start, step} for each dim. A step may be negative.
  // Attributes: {Border, then before and after for each dim, first dim first}. A negative width
  // crops, but not with Border::circular. Operands: x and, for Border::constant, a 0-d fill.
  pad,
  unfold,  // Sliding windows, in a new last dim. Attributes: {dim, step}.
  // Operands: x, and what takes the place of a slice of it. Attributes: those of that slice.
  assign_slice,
  concat,  // Of 2 to kMaxConcat operands. Attributes: {dim}.

  // ---- Sums and other reductions. None takes a 16-bit float: widen first.
  // The adjoints of pad and unfold, with their attributes: each element is the sum of the
  // operand's elements that copied it.
  fold_pad,
  fold_windows,
  // Attributes: {the Op that combines: add, mul, min or max; a bit mask of the dims}. Those dims
  // stay, with extent 1.
  reduce,
  // The first half of a reduce that the planner has split, with its attributes. The shape is
  // {parts, results}; the kernel chooses which elements go to which part.
  reduce_parts,

  // ---- Indexing by values. A position is an int32 or int64 inside a dim, or -1 for nowhere.
  // An index of any integer dtype as a position; or -1, with a fault reported, if it is out of
  // range. Attributes: {the extent, whether negatives count from the end; in a Graph, which check}.
  check_index,
  // Operands: x and positions of the result's shape, which take the place of its coordinate along
  // one dim. A position of -1 gives 0. Attributes: {dim}.
  gather,
  // Like gather, but combines the elements from one position up to another, in order.
  // Operands: x, starts and ends. Attributes: {the Op that combines}. All are 3-d; the dim is 1.
  reduce_range,

  // ---- Each of these leads a kernel, which computes its operands and the maps of its result.
  // Running results along one dim, of no 16-bit float. Attributes: see Scan in order.h. Operands: x
  // and, if the planner has cut lines into tiles, the result so far at each seam between two.
  scan,
  // Cuts a dim of unsigned keys into runs, and gives for each the int64 positions along the dim of
  // its smallest keys, in order. Ties go to the lowest position. Attributes: see Runs in order.h.
  argsort,
  merge,  // An argsort whose runs each consist of two sorted halves.
  // Operands: a base, then positions along its dim 1 and values, of one shape. All are 3-d, and
  // agree in the other dims. Attributes: {the Op that combines, on 32 or 64 bits; or identity,
  // which assigns any dtype, and whose positions along the dim must differ unless they are -1}.
  scatter,
  // Shares of an integer scatter's values, each combined into a base of neutral elements: the shape
  // is {parts, the base's elements}. Operands: positions and values. Attributes: the scatter's.
  scatter_parts,
  // Of [batch, rows, inner] and [batch, inner, columns], in no bool_ or 16-bit float. Attributes:
  // {span}. Each span of the inner dim is summed apart, into [spans * batch, rows, columns].
  // A plan has two more forms: see product.h for tensor cores, and library_product.h.
  matmul,
};

enum class Border : uint8_t { constant, replicate, reflect, circular };

inline constexpr int kMaxConcat = 16;

constexpr bool is_elementwise(Op op) { return op >= Op::identity && op <= Op::fma; }
constexpr bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal; }
constexpr bool is_library_math(Op op) { return op >= Op::exp && op <= Op::atan2; }
constexpr bool is_movement(Op op) { return op >= Op::reshape && op <= Op::concat; }
constexpr bool is_fold(Op op) { return op == Op::fold_pad || op == Op::fold_windows; }
constexpr bool is_reduction(Op op) { return op == Op::reduce || op == Op::reduce_parts; }
constexpr bool is_scatter(Op op) { return op == Op::scatter || op == Op::scatter_parts; }
constexpr bool leads_kernel(Op op) { return op >= Op::scan; }

// How many operands an elementwise op takes.
constexpr int arity(Op op) {
  if (op >= Op::select) return 3;
  return op >= Op::pow ? 2 : 1;
}

// Whether an elementwise op is defined on operands of this dtype.
bool accepts(Op op, DType dtype);

// The value that leaves another unchanged under add, mul, min or max.
Bits neutral_element(Op combine, DType dtype);

const char* name(Op op);
const char* name(Border border);

// A primitive and its result's type, without its operands.
struct Operation {
  Op op = Op::input;
  DType dtype = float32;
  Shape shape{};
  Shape attributes{};

  int64_t numel() const { return ir::numel(shape); }
  int64_t bytes() const { return numel() * element_size(dtype); }

  // Named readings of the attributes.
  Bits bits() const { return static_cast<Bits>(attributes[0]); }
  Border border() const { return static_cast<Border>(attributes[0]); }
  int64_t before(int dim) const { return attributes[1 + 2 * dim]; }
  int64_t after(int dim) const { return attributes[2 + 2 * dim]; }
  int64_t start(int dim) const { return attributes[2 * dim]; }
  int64_t step(int dim) const { return attributes[2 * dim + 1]; }
  int dim() const { return static_cast<int>(attributes[0]); }
  int64_t window_step() const { return attributes[1]; }
  Op combine() const { return static_cast<Op>(attributes[0]); }
  bool reduces(int dim) const { return (attributes[1] >> dim & 1) != 0; }

  bool operator==(const Operation&) const = default;
};

}  // namespace lazyfuse::ir
