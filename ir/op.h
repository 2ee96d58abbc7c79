// What is known of each primitive. ops.def lists them.
#pragma once

#include <array>
#include <cstdint>

#include "ir/dtype.h"

namespace lazyfuse::ir {

enum class Op : uint8_t {
#define OP(name, ...) name,
#include "ir/ops.def"
#undef OP
};

// The passes treat all ops of one kind alike.
enum class OpKind : uint8_t {
  source,
  conversion,  // This and the next four are elementwise.
  arithmetic,
  comparison,
  vector_math,  // A call of the function of its name in libdevice, or on the CPU in SLEEF.
  scalar_math,  // The same, but on the CPU in libm, lane by lane. SLEEF's is missing or wrong.
  view,         // Copies elements of one operand.
  splice,       // Copies each element from whichever operand covers its place.
  assembly,     // Like a reduction, it walks the elements of its operands.
  fold,
  reduction,
  lookup,
  tile,  // Only a nest can compute it.
  scan,  // This and the next four lead a kernel.
  sort,
  scatter,
  product,
  nest,
  control,
};

struct DTypeSet {
  constexpr DTypeSet(bool (*is_member)(DType), const char* description) : name(description) {
    for (int bit = 0; bit <= static_cast<int>(float64); ++bit) {
      if (is_member(static_cast<DType>(bit))) bits |= 1U << bit;
    }
  }
  constexpr bool contains(DType dtype) const { return (bits >> static_cast<int>(dtype) & 1) != 0; }

  unsigned bits = 0;
  const char* name;
};

struct OpInfo {
  static constexpr int kVaries = -1;
  enum class Use : uint8_t {
    open,      // An .lf file may hold it, so its meaning can never change.
    internal,  // It may change in any release.
  };

  Op op;
  const char* name;
  OpKind kind;
  int operands;
  DTypeSet dtypes;  // Of the first operand.
  int work;         // About how many instructions one element takes.
  Use use;
};

inline constexpr std::array kOps = [] {
  constexpr int kVaries = OpInfo::kVaries;
  constexpr DTypeSet kAny{[](DType) { return true; }, "any dtype"};
  constexpr DTypeSet kNumbers{[](DType d) { return d != bool_; }, "any dtype but bool"};
  constexpr DTypeSet kNoHalves{[](DType d) { return !is_half(d); }, "no 16-bit float"};
  constexpr DTypeSet kFloats{is_float, "floats"};
  constexpr DTypeSet kWideFloats{[](DType d) { return is_float(d) && !is_half(d); },
                                 "float32 and float64"};
  constexpr DTypeSet kBits{[](DType d) { return !is_float(d); }, "integers and bool"};
  constexpr DTypeSet kIntegers{is_integer, "integers"};
  constexpr DTypeSet kUnsigned{is_unsigned, "unsigned integers"};
  constexpr DTypeSet kWideUnsigned{[](DType d) { return d == uint32 || d == uint64; },
                                   "uint32 and uint64"};
  return std::array{
#define OP(name, kind, operands, dtypes, work, use) \
  OpInfo{Op::name, #name, OpKind::kind, operands, dtypes, work, OpInfo::Use::use},
#include "ir/ops.def"  // NOLINT(readability-duplicate-include)
#undef OP
  };
}();

constexpr const OpInfo& info(Op op) { return kOps[static_cast<size_t>(op)]; }
constexpr const char* name(Op op) { return info(op).name; }
constexpr int arity(Op op) { return info(op).operands; }
constexpr bool accepts(Op op, DType dtype) { return info(op).dtypes.contains(dtype); }

template <OpKind... kinds>
constexpr bool is_kind(Op op) {
  return ((info(op).kind == kinds) || ...);
}
constexpr bool is_comparison(Op op) { return is_kind<OpKind::comparison>(op); }
constexpr bool is_library_math(Op op) {
  return is_kind<OpKind::vector_math, OpKind::scalar_math>(op);
}
constexpr bool is_elementwise(Op op) {
  return is_kind<OpKind::conversion, OpKind::arithmetic, OpKind::comparison>(op) ||
         is_library_math(op);
}
constexpr bool is_splice(Op op) { return is_kind<OpKind::splice>(op); }
constexpr bool is_movement(Op op) { return is_kind<OpKind::view, OpKind::splice>(op); }
// Whether it does more than name a number or move an index.
constexpr bool does_work(Op op) {
  return !is_kind<OpKind::source, OpKind::view>(op) || op == Op::random_bits;
}
constexpr bool is_fold(Op op) { return is_kind<OpKind::fold>(op); }
constexpr bool is_reduction(Op op) { return is_kind<OpKind::reduction>(op); }
constexpr bool walks_operands(Op op) { return is_kind<OpKind::reduction, OpKind::assembly>(op); }
constexpr bool is_scatter(Op op) { return is_kind<OpKind::scatter>(op); }
constexpr bool leads_kernel(Op op) {
  return is_kind<OpKind::scan, OpKind::sort, OpKind::scatter, OpKind::product, OpKind::nest>(op);
}

inline constexpr int kMaxConcat = 16;   // No op that is recorded has more operands.
inline constexpr int kMostPieces = 32;  // Of one value, and of an assemble. 5 by 5 taps fit.

// The value that leaves another unchanged under add, mul, min or max.
Bits neutral_element(Op combine, DType dtype);

}  // namespace lazyfuse::ir
