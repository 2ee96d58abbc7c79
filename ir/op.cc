#include "ir/op.h"

#include "ir/check.h"

namespace lazyfuse::ir {

bool accepts(Op op, DType dtype) {
  if (op >= Op::floor && op <= Op::atan2) return is_float(dtype);
  switch (op) {
    case Op::bitcast:
    case Op::neg:
    case Op::abs:
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
    case Op::rem: return dtype != bool_;
    case Op::fma: return dtype == float32 || dtype == float64;
    case Op::mul_high: return dtype == uint32 || dtype == uint64;
    case Op::bit_not:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor: return !is_float(dtype);
    case Op::shift_left:
    case Op::shift_right: return is_integer(dtype);
    default: return true;
  }
}

Bits neutral_element(Op combine, DType dtype) {
  switch (combine) {
    case Op::add: return 0;
    case Op::mul: return from_integer(1, dtype);
    case Op::min: return highest(dtype);
    case Op::max: return lowest(dtype);
    default: fail("this op cannot reduce");
  }
}

const char* name(Op op) {
  switch (op) {
    case Op::input: return "input";
    case Op::scalar: return "scalar";
    case Op::literal: return "literal";
    case Op::iota: return "iota";
    case Op::random_bits: return "random_bits";
    case Op::identity: return "identity";
    case Op::cast: return "cast";
    case Op::bitcast: return "bitcast";
    case Op::neg: return "neg";
    case Op::abs: return "abs";
    case Op::bit_not: return "bit_not";
    case Op::floor: return "floor";
    case Op::ceil: return "ceil";
    case Op::round: return "round";
    case Op::trunc: return "trunc";
    case Op::sqrt: return "sqrt";
    case Op::exp: return "exp";
    case Op::exp2: return "exp2";
    case Op::expm1: return "expm1";
    case Op::log: return "log";
    case Op::log2: return "log2";
    case Op::log10: return "log10";
    case Op::log1p: return "log1p";
    case Op::sin: return "sin";
    case Op::cos: return "cos";
    case Op::tan: return "tan";
    case Op::asin: return "asin";
    case Op::acos: return "acos";
    case Op::atan: return "atan";
    case Op::tanh: return "tanh";
    case Op::erf: return "erf";
    case Op::pow: return "pow";
    case Op::atan2: return "atan2";
    case Op::add: return "add";
    case Op::sub: return "sub";
    case Op::mul: return "mul";
    case Op::div: return "div";
    case Op::rem: return "rem";
    case Op::mul_high: return "mul_high";
    case Op::min: return "min";
    case Op::max: return "max";
    case Op::bit_and: return "bit_and";
    case Op::bit_or: return "bit_or";
    case Op::bit_xor: return "bit_xor";
    case Op::shift_left: return "shift_left";
    case Op::shift_right: return "shift_right";
    case Op::equal: return "equal";
    case Op::not_equal: return "not_equal";
    case Op::less: return "less";
    case Op::less_equal: return "less_equal";
    case Op::fma: return "fma";
    case Op::select: return "select";
    case Op::reshape: return "reshape";
    case Op::permute: return "permute";
    case Op::expand: return "expand";
    case Op::slice: return "slice";
    case Op::pad: return "pad";
    case Op::unfold: return "unfold";
    case Op::assign_slice: return "assign_slice";
    case Op::concat: return "concat";
    case Op::fold_pad: return "fold_pad";
    case Op::fold_windows: return "fold_windows";
    case Op::reduce: return "reduce";
    case Op::reduce_parts: return "reduce_parts";
    case Op::check_index: return "check_index";
    case Op::gather: return "gather";
    case Op::reduce_range: return "reduce_range";
    case Op::scan: return "scan";
    case Op::argsort: return "argsort";
    case Op::merge: return "merge";
    case Op::scatter: return "scatter";
    case Op::scatter_parts: return "scatter_parts";
    case Op::matmul: return "matmul";
  }
  fail("unknown op");
}

const char* name(Border border) {
  switch (border) {
    case Border::constant: return "constant";
    case Border::replicate: return "replicate";
    case Border::reflect: return "reflect";
    case Border::circular: return "circular";
  }
  fail("unknown border");
}

}  // namespace lazyfuse::ir
