// What an op is told besides its operands. ops.def says which of these each op takes. They are
// plain structs of numbers and lists, so that a new one needs no code to be compared, hashed or
// keyed.
#pragma once

#include <absl/container/inlined_vector.h>

#include <ranges>
#include <variant>

#include "ir/op.h"
#include "ir/shape.h"

namespace lazyfuse::ir {

using Ints = absl::InlinedVector<int64_t, 4>;  // One for each dim.

// Which of an evaluation's inputs or scalars it is, which only a Graph knows; or which result.
struct Numbered {
  int number = 0;
  bool operator==(const Numbered&) const = default;
};

struct Literal {
  Bits bits = 0;
  bool operator==(const Literal&) const = default;
};

struct Permutation {
  absl::InlinedVector<int, 8> order;  // For each dim, the operand's dim that it takes.
  bool operator==(const Permutation&) const = default;
};

struct Slicing {
  Ints starts;
  Ints steps;  // They may be negative.
  bool operator==(const Slicing&) const = default;

  static Slicing whole(int rank) { return {Ints(rank, 0), Ints(rank, 1)}; }
  // For a dim of which `count` elements are taken. A start or step that none of them uses could be
  // anything, and overflow an index, so it gets a plain value.
  void set(int dim, int64_t start, int64_t count, int64_t step = 1) {
    starts[dim] = count > 0 ? start : 0;
    steps[dim] = count > 1 ? step : 1;
  }
};

// Some evenly spaced positions along each dim of a tensor: the result of an Op::slice.
struct Window {
  explicit Window(const Shape& whole) : shape(whole), slicing(Slicing::whole(rank(whole))) {}
  Window(Shape counts, Slicing where) : shape(std::move(counts)), slicing(std::move(where)) {}

  void narrow(int dim, int64_t start, int64_t count, int64_t step = 1) {
    shape[dim] = count;
    slicing.set(dim, start, count, step);
  }

  Shape shape;
  Slicing slicing;
};

// A tensor cut into pieces of one shape, which are numbered in row-major order. Along a dim, each
// piece is a band of neighbours, or else the pieces take turns.
struct Pieces {
  Ints counts;
  DimMask interleaved = 0;
  bool operator==(const Pieces&) const = default;

  static Pieces one(int rank) { return {Ints(rank, 1)}; }
  int count() const;
  Window window(const Shape& whole, int piece) const;
};

enum class Border : uint8_t { constant, replicate, reflect, circular };
const char* name(Border border);

// A negative width crops, but not with Border::circular.
struct Padding {
  Border border = Border::constant;
  Ints before;
  Ints after;
  bool operator==(const Padding&) const = default;

  static Padding none(Border border, int rank) { return {border, Ints(rank, 0), Ints(rank, 0)}; }
  void set(int dim, int64_t width_before, int64_t width_after) {
    before[dim] = width_before;
    after[dim] = width_after;
  }
};

// Windows that slide along a dim.
struct Windows {
  int dim = 0;
  int64_t size = 1;
  int64_t step = 1;
  bool operator==(const Windows&) const = default;
};

// Where elements lie in a flat buffer.
struct Strided {
  int64_t first = 0;
  Ints strides;
  bool operator==(const Strided&) const = default;
};

struct Along {
  int dim = 0;
  bool operator==(const Along&) const = default;
};

// Here and below, `combine` is add, mul, min or max.
struct Combining {
  Op combine = Op::add;
  bool operator==(const Combining&) const = default;
};

struct Reduce {
  Op combine = Op::add;
  DimMask dims = 0;  // They stay, with extent 1.
  bool operator==(const Reduce&) const = default;
};

struct Scan {
  Op combine = Op::add;
  int dim = 0;
  bool reversed = false;  // It starts at the end of each line.
  int64_t tile = 1;       // The elements in a tile: the whole line, unless it was split.
  bool operator==(const Scan&) const = default;
};

struct Runs {
  int dim = 0;
  int64_t length = 1;  // Of each run but a line's last, which may be shorter.
  int64_t kept = 1;    // How many positions a whole run gives.
  bool operator==(const Runs&) const = default;

  Shape result_shape(Shape keys) const;
};

// Of keys whose lines are the last dim but for dims of extent 1.
struct Digits {
  static constexpr int kBits = 8;
  static constexpr int kRadix = 1 << kBits;
  static constexpr int kTile = 4096;

  int dim = 0;
  int shift = 0;  // The lowest bit of the digit.
  bool operator==(const Digits&) const = default;
};

struct Bounds {
  int64_t extent = 1;
  bool negatives_wrap = false;  // They count from the end.
  int number = 0;               // In a Graph, which of the evaluation's checks it is.
  bool of_draws = false;        // A bad index stands for weights that allow no draw.
  bool operator==(const Bounds&) const = default;
};

struct Product {
  // Every span but the whole inner dim is a multiple of this, so that vectors stay aligned.
  static constexpr int64_t kSpanUnit = 16;

  // Each span of the inner dim is summed apart, into [spans * batch, rows, columns].
  int64_t span = 0;
  // The result's dtype. It is the factors' too, unless the planner has left those narrow.
  DType sums = float32;
  bool operator==(const Product&) const = default;
};

inline constexpr int kNestTile = 64;  // The side of a tile of an Op::nest's terms.

// Tensor cores take 16-bit floats for float32 sums, and 8-bit integers for sums of up to 32 bits.
bool is_tensor_core_product(DType factors, DType sums);

// Where matrices lie in a buffer, counted in elements. Along the rows or the columns the step is 1,
// and along the other it is large enough that no two elements of a matrix coincide.
struct MatrixLayout {
  int64_t offset;
  int64_t batch_step;
  int64_t row_step;
  int64_t column_step;
  bool operator==(const MatrixLayout&) const = default;
};

struct LibraryProduct {
  int64_t inner;
  MatrixLayout left;
  MatrixLayout right;
  bool operator==(const LibraryProduct&) const = default;
};

// Most ops have none. Writing None{} is quicker than {}, which zeroes the whole variant.
using None = std::monostate;

using Attributes =
    std::variant<None, Numbered, Literal, Permutation, Slicing, Padding, Windows, Strided, Along,
                 Combining, Reduce, Scan, Runs, Digits, Bounds, Product, LibraryProduct, Pieces>;

// Calls `visit` with each field of such a struct. One with more than four does not compile.
template <class T>
void for_each_field(T& fields, auto visit) {
  const auto visit_all = [&](auto&... each) { (visit(each), ...); };
  if constexpr (requires { T{{}, {}, {}, {}}; }) {
    auto& [a, b, c, d] = fields;
    visit_all(a, b, c, d);
  } else if constexpr (requires { T{{}, {}, {}}; }) {
    auto& [a, b, c] = fields;
    visit_all(a, b, c);
  } else if constexpr (requires { T{{}, {}}; }) {
    auto& [a, b] = fields;
    visit_all(a, b);
  } else if constexpr (!std::is_empty_v<T>) {
    auto& [a] = fields;
    visit_all(a);
  }
}

// Calls `put` with each number in some attributes. A list gives its length first.
template <class T>
void for_each_word(const T& x, auto put) {
  if constexpr (std::is_scalar_v<T>) {
    put(static_cast<int64_t>(x));
  } else if constexpr (std::ranges::range<T>) {
    put(std::ssize(x));
    for (const int64_t item : x) put(item);
  } else if constexpr (std::is_same_v<T, Attributes>) {
    std::visit([&](const auto& fields) { for_each_word(fields, put); }, x);
  } else {
    for_each_field(x, [&](const auto& field) { for_each_word(field, put); });
  }
}

}  // namespace lazyfuse::ir
