// What each elementwise op means for one element, in plain C++ that shares nothing with the
// compiler. The oracle and the simulator both rest on this.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/op.h"

namespace lazyfuse::testing {

using ir::Bits;

// Holds every value of every dtype exactly.
using Real = long double;

Real to_real(Bits value, DType dtype);
// As Op::cast does. Unless `dtype` is float32 or float64, `value` must be one of some dtype.
Bits round_to(Real value, DType dtype);
bool is_nan(Bits value, DType dtype);

Bits element(std::string_view bytes, DType dtype, int64_t index);
void set_element(std::string& bytes, DType dtype, int64_t index, Bits value);

// An elementwise op, with the dtype of its last operand and that of its result.
struct Signature {
  ir::Op op;
  DType from;
  DType to;
};

// Operands past the op's arity are ignored.
Bits apply_op(Signature signature, const std::array<Bits, 3>& operands);

// A library function, with far less error than `dtype` can show.
Real precise_math(ir::Op op, DType dtype, Real x, Real y);

}  // namespace lazyfuse::testing
