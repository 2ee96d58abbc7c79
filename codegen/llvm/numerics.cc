// No instruction here has a fast-math flag, so LLVM neither fuses, reorders nor flushes.
#include "codegen/llvm/numerics.h"

#include <absl/strings/str_cat.h>
#include <llvm/IR/InlineAsm.h>

#include <cmath>

#include "codegen/llvm/library_math.h"
#include "ir/check.h"

namespace lazyfuse::codegen {
namespace {

using ir::Op;
namespace intrinsic = llvm::Intrinsic;

// The type of `dtype` with as many lanes as `like`.
llvm::Type* type_like(LlvmBuilder& b, const Value* like, DType dtype) {
  return b.register_type({dtype, lanes_of(like)});
}

// One instruction of PTX, which LLVM may move, share or drop.
Value* pure_asm(LlvmBuilder& b, llvm::Type* result, const std::string& text,
                const char* constraints, Value* operand) {
  auto* signature = llvm::FunctionType::get(result, {operand->getType()}, false);
  llvm::CallInst* call =
      b.CreateCall(llvm::InlineAsm::get(signature, text, constraints, false), {operand});
  call->setDoesNotAccessMemory();
  return call;
}

// ---- 16-bit floats

// Each lane takes one instruction, where LLVM would first pull it out of its word.
Value* widen_bfloat16_on_gpu(LlvmBuilder& b, Value* x) {
  llvm::Type* wide = type_like(b, x, float32);
  const int lanes = lanes_of(x);
  // A float32 that is rounded into the upper half of a word, beside a 0, is wide again already.
  // sm_86 and sm_89 round too slowly to do so for each lane.
  if (Value* exact = b.rounded_from.lookup(x);
      exact != nullptr && (b.target.sm == 80 || b.target.sm >= 90)) {
    Values rounded;
    for (int lane = 0; lane < lanes; ++lane) {
      rounded.push_back(pure_asm(b, b.getFloatTy(), "cvt.rn.bf16x2.f32 $0, $1, 0f00000000;", "=r,f",
                                 b.extract(exact, lane)));
    }
    return b.join(rounded);
  }
  if (lanes == 1 || llvm::isa<llvm::InsertElementInst, llvm::SelectInst>(x))
    return b.CreateFPExt(x, wide);
  Value* words = b.CreateBitCast(x, b.bits_type({uint32, lanes / 2}));
  Values halves;
  for (int word = 0; word < lanes / 2; ++word) {
    halves.push_back(b.CreateShl(b.extract(words, word), 16));
    halves.push_back(b.CreateAnd(b.extract(words, word), 0xffff0000));
  }
  return b.CreateBitCast(b.join(halves), wide);
}

Value* widen(LlvmBuilder& b, Value* x, DType from) {
  llvm::Type* wide = type_like(b, x, float32);
  if (b.target.is_gpu() && from == bfloat16) {
    auto* choice = llvm::dyn_cast<llvm::SelectInst>(x);
    if (choice == nullptr) return widen_bfloat16_on_gpu(b, x);
    // A choice would take the words apart, and they would be put together again.
    Value* first = widen_bfloat16_on_gpu(b, choice->getTrueValue());
    return b.CreateSelect(choice->getCondition(), first,
                          widen_bfloat16_on_gpu(b, choice->getFalseValue()));
  }
  if (b.target.is_gpu()) return b.CreateFPExt(x, wide);
  if (from == float16) {
    return b.CreateFPExt(b.CreateBitCast(x, vector_of(b.getHalfTy(), lanes_of(x))), wide);
  }
  return b.CreateBitCast(b.CreateShl(b.CreateZExt(x, type_like(b, x, uint32)), 16), wide);
}

// Rounding would turn a NaN into a number, unless its low half is 0.
Value* round_to_bfloat16(LlvmBuilder& b, Value* x) {
  Value* bits = b.to_bits(x, float32);
  Value* odd = b.CreateAnd(b.CreateLShr(bits, 16), 1);
  Value* rounded = b.CreateLShr(b.CreateAdd(b.CreateAdd(bits, integer(bits, 0x7fff)), odd), 16);
  return b.CreateTrunc(rounded, type_like(b, x, bfloat16));
}

// A GPU rounds two floats to bfloat16 at once far faster than it rounds one. LLVM takes such a pair
// apart if it sees that the halves are used apart.
Value* kept_in_pairs(LlvmBuilder& b, Value* halves) {
  const int count = lanes_of(halves) / 2;
  Values words;
  for (int word = 0; word < count; ++word) {
    Value* pair = b.CreateBitCast(b.extract(halves, 2 * word, 2), b.getInt32Ty());
    words.push_back(pure_asm(b, b.getInt32Ty(), "mov.b32 $0, $1;", "=r,r", pair));
  }
  return b.CreateBitCast(b.join(words), halves->getType());
}

Value* narrow(LlvmBuilder& b, Value* x, DType to) {
  llvm::Type* result = type_like(b, x, to);
  if (b.target.is_gpu()) {
    Value* rounded = b.CreateFPTrunc(x, result);
    if (to == bfloat16 && b.target.sm >= 80 && lanes_of(x) > 1) rounded = kept_in_pairs(b, rounded);
    b.rounded_from[rounded] = x;
    return rounded;
  }
  if (to == float16) {
    return b.CreateBitCast(b.CreateFPTrunc(x, vector_of(b.getHalfTy(), lanes_of(x))), result);
  }
  Value* nan = llvm::ConstantFP::getNaN(x->getType());
  return round_to_bfloat16(b, b.CreateSelect(b.CreateFCmpUNO(x, x), nan, x));
}

// ---- Casts

// Rounding to odd truncates, and sets the last bit if anything was lost. A later rounding to
// fewer bits then gives what one rounding of the original would.
Value* float64_to_odd_float32(LlvmBuilder& b, Value* x) {
  Value* nearest = b.CreateFPTrunc(x, type_like(b, x, float32));
  Value* back = b.CreateFPExt(nearest, x->getType());
  Value* bits = b.to_bits(nearest, float32);
  Value* grew = b.CreateZExt(b.CreateFCmpOGT(magnitude(b, back), magnitude(b, x)), bits->getType());
  Value* inexact = b.CreateZExt(b.CreateFCmpONE(back, x), bits->getType());
  return b.from_bits(b.CreateOr(b.CreateSub(bits, grew), inexact), float32);
}

Value* integer_to_float(LlvmBuilder& b, Value* x, DType from, DType to) {
  llvm::Type* type = type_like(b, x, to);
  return ir::is_signed(from) ? b.CreateSIToFP(x, type) : b.CreateUIToFP(x, type);
}

// Large values are first rounded to odd as integers, so that a float of their width holds them.
Value* integer_to_odd_float32(LlvmBuilder& b, Value* x, DType from) {
  const int width = ir::bit_width(from);
  if (width < 32) return integer_to_float(b, x, from, float32);
  const DType via = width == 32 ? float32 : float64;
  const int digits = width == 32 ? 24 : 53;
  const int64_t excess = (int64_t{1} << (width - digits)) - 1;
  Value* carry = b.CreateAdd(b.CreateAnd(x, excess), integer(x, excess));
  Value* odd = b.CreateAnd(b.CreateOr(x, carry), integer(x, ~excess));
  Value* nearest = integer_to_float(b, x, from, via);
  Value* exact = b.CreateFCmpOLT(magnitude(b, nearest), real(nearest, std::ldexp(1.0, digits)));
  Value* result = b.CreateSelect(exact, nearest, integer_to_float(b, odd, from, via));
  return via == float32 ? result : float64_to_odd_float32(b, result);
}

// A GPU's own conversion saturates, and gives 0 for a NaN unless either side has 64 bits.
Value* float32_to_integer_on_gpu(LlvmBuilder& b, Value* x, DType to) {
  const std::string text =
      absl::StrCat("cvt.rzi.", ir::is_signed(to) ? "s" : "u", ir::bit_width(to), ".f32 $0, $1;");
  Values lanes;
  for (int lane = 0; lane < lanes_of(x); ++lane) {
    lanes.push_back(pure_asm(b, b.getInt32Ty(), text, "=r,f", b.extract(x, lane)));
  }
  return b.CreateTrunc(b.join(lanes), type_like(b, x, to));
}

// By compare and select, because x86 splits a vector `fptosi.sat` into scalars.
Value* float_to_integer(LlvmBuilder& b, Value* x, DType to) {
  const int width = ir::bit_width(to);
  if (b.target.is_gpu() && width < 64 && x->getType()->getScalarType()->isFloatTy()) {
    return float32_to_integer_on_gpu(b, x, to);
  }
  const DType via = width < 32 ? int32 : to;
  const auto limit = [&](ir::Bits bits) {
    return b.constant(ir::convert(bits, to, via), {via, lanes_of(x)});
  };
  const double past_highest = std::ldexp(1.0, ir::is_signed(to) ? width - 1 : width);
  const double lowest = ir::is_signed(to) ? -past_highest : 0;

  llvm::Type* type = type_like(b, x, via);
  Value* result = ir::is_signed(via) ? b.CreateFPToSI(x, type) : b.CreateFPToUI(x, type);
  result = b.CreateSelect(b.CreateFCmpOGT(x, real(x, lowest)), result, limit(ir::lowest(to)));
  result =
      b.CreateSelect(b.CreateFCmpOGE(x, real(x, past_highest)), limit(ir::highest(to)), result);
  if (ir::is_signed(to)) result = b.CreateSelect(b.CreateFCmpUNO(x, x), limit(0), result);
  return b.CreateTrunc(result, type_like(b, x, to));
}

Value* cast(LlvmBuilder& b, Value* x, DType from, DType to) {
  if (from == to) return x;
  if (ir::is_half(from)) return cast(b, widen(b, x, from), float32, to);
  if (ir::is_half(to)) {
    if (from == float64) return narrow(b, float64_to_odd_float32(b, x), to);
    // An integer that float32 has to round is past the range of float16 anyway.
    if (from == float32 || to == float16) return narrow(b, cast(b, x, from, float32), to);
    return narrow(b, integer_to_odd_float32(b, x, from), to);
  }
  if (ir::is_float(from)) {
    if (to == bool_) return b.CreateFCmpUNE(x, real(x, 0));
    return ir::is_float(to) ? b.CreateFPCast(x, type_like(b, x, to)) : float_to_integer(b, x, to);
  }
  if (to == bool_) return b.CreateIsNotNull(x);
  if (ir::is_float(to)) return integer_to_float(b, x, from, to);
  return b.CreateIntCast(x, type_like(b, x, to), ir::is_signed(from));
}

// ---- Floats

Value* float_op(LlvmBuilder& b, Op op, DType dtype, const Values& operands) {
  Value* x = operands.front();
  Value* y = operands.back();
  switch (op) {
    case Op::neg: return b.CreateFNeg(x);
    case Op::abs: return magnitude(b, x);
    case Op::floor: return b.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Op::ceil: return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Op::round: return b.CreateUnaryIntrinsic(intrinsic::roundeven, x);
    case Op::trunc: return b.CreateUnaryIntrinsic(intrinsic::trunc, x);
    // The square root of libdevice is approximate.
    case Op::sqrt: return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Op::add: return b.CreateFAdd(x, y);
    case Op::sub: return b.CreateFSub(x, y);
    case Op::mul: return b.CreateFMul(x, y);
    case Op::fma: return b.CreateFMA(x, operands[1], y);
    case Op::div: return b.CreateFDiv(x, y);
    // Both `frem` on a GPU and SLEEF's fmod are wrong for large quotients.
    case Op::rem: return call_scalar(b, "fmod", dtype, operands);
    case Op::min: return b.CreateMinimum(x, y);
    case Op::max: return b.CreateMaximum(x, y);
    case Op::equal: return b.CreateFCmpOEQ(x, y);
    case Op::not_equal: return b.CreateFCmpUNE(x, y);
    case Op::less: return b.CreateFCmpOLT(x, y);
    case Op::less_equal: return b.CreateFCmpOLE(x, y);
    default: return library_math(b, op, dtype, operands);
  }
}

Value* half_op(LlvmBuilder& b, Op op, DType dtype, Values operands) {
  if (op == Op::neg || op == Op::abs) {
    Value* bits = b.to_bits(operands[0], dtype);
    return b.from_bits(op == Op::neg ? b.CreateXor(bits, 0x8000) : b.CreateAnd(bits, 0x7fff),
                       dtype);
  }
  // float32 has over twice the digits, so rounding these through it equals rounding them once,
  // as a GPU's own 16-bit instructions do.
  const bool native = op == Op::add || op == Op::sub || op == Op::mul || op == Op::min ||
                      op == Op::max || ir::is_comparison(op);
  if (native && b.target.is_gpu()) return float_op(b, op, dtype, operands);

  for (Value*& operand : operands) operand = widen(b, operand, dtype);
  Value* result = float_op(b, op, float32, operands);
  if (ir::is_comparison(op)) return result;
  // x86 gives an operand's NaN, or one with no payload.
  return native && dtype == bfloat16 ? round_to_bfloat16(b, result) : narrow(b, result, dtype);
}

// ---- Integers and bool_

// For a divisor that cannot trap.
Value* plain_quotient(LlvmBuilder& b, Value* x, Value* y, DType dtype) {
  // x86 divides no integer vectors, but a wide enough float quotient truncates to the same.
  const int width = ir::bit_width(dtype);
  if (!b.target.is_gpu() && lanes_of(x) > 1 && width <= 32 && !llvm::isa<llvm::Constant>(y)) {
    const DType via = width == 32 ? float64 : float32;
    Value* ratio =
        b.CreateFDiv(integer_to_float(b, x, dtype, via), integer_to_float(b, y, dtype, via));
    if (dtype == uint32) return b.CreateFPToUI(ratio, x->getType());
    return b.CreateTrunc(b.CreateFPToSI(ratio, type_like(b, x, int32)), x->getType());
  }
  return ir::is_signed(dtype) ? b.CreateSDiv(x, y) : b.CreateUDiv(x, y);
}

Value* divide(LlvmBuilder& b, Op op, Value* x, Value* y, DType dtype) {
  Value* by_zero = b.CreateIsNull(y);
  Value* negates = ir::is_signed(dtype) ? b.CreateICmpEQ(y, integer(y, -1))
                                        : llvm::ConstantInt::getFalse(by_zero->getType());
  Value* divisor = b.CreateSelect(b.CreateOr(by_zero, negates), integer(y, 1), y);
  Value* quotient = plain_quotient(b, x, divisor, dtype);
  if (op == Op::rem) return b.CreateSub(x, b.CreateMul(quotient, divisor));
  return b.CreateSelect(by_zero, integer(x, 0), b.CreateSelect(negates, b.CreateNeg(x), quotient));
}

Value* multiply_high(LlvmBuilder& b, Value* x, Value* y, DType dtype) {
  const int width = ir::bit_width(dtype);
  if (!b.target.is_gpu() && width == 32 && lanes_of(x) > 1) {
    // x86 multiplies every other lane into 64 bits, and LLVM would shuffle the lanes to get there.
    llvm::Type* pairs = b.bits_type({uint64, lanes_of(x) / 2});
    Value* xs = b.CreateBitCast(x, pairs);
    Value* ys = b.CreateBitCast(y, pairs);
    constexpr uint64_t kLow = 0xffffffff;
    Value* even = b.CreateMul(b.CreateAnd(xs, kLow), b.CreateAnd(ys, kLow));
    Value* odd = b.CreateMul(b.CreateLShr(xs, 32), b.CreateLShr(ys, 32));
    return b.CreateBitCast(b.CreateOr(b.CreateLShr(even, 32), b.CreateAnd(odd, ~kLow)),
                           x->getType());
  }
  llvm::Type* wide = x->getType()->getWithNewBitWidth(2 * width);
  Value* product = b.CreateMul(b.CreateZExt(x, wide), b.CreateZExt(y, wide));
  return b.CreateTrunc(b.CreateLShr(product, width), x->getType());
}

Value* shift(LlvmBuilder& b, Op op, Value* x, Value* count, DType dtype) {
  Value* last = integer(count, ir::bit_width(dtype) - 1);
  if (op == Op::shift_right && ir::is_signed(dtype)) {
    return b.CreateAShr(x, b.CreateBinaryIntrinsic(intrinsic::umin, count, last));
  }
  if (!b.target.is_gpu()) {  // This is one instruction of AVX2.
    Value* shifted = op == Op::shift_left ? b.CreateShl(x, count) : b.CreateLShr(x, count);
    return b.CreateSelect(b.CreateICmpULT(count, integer(count, ir::bit_width(dtype))), shifted,
                          integer(x, 0));
  }
  // NVPTX turns a select after the shift into one instruction, which sees 32 bits of the count.
  Value* kept = b.CreateSelect(b.CreateICmpULE(count, last), x, integer(x, 0));
  Value* bounded = b.CreateAnd(count, last);
  return op == Op::shift_left ? b.CreateShl(kept, bounded) : b.CreateLShr(kept, bounded);
}

Value* integer_op(LlvmBuilder& b, Op op, DType dtype, const Values& operands) {
  Value* x = operands.front();
  Value* y = operands.back();
  const bool sign = ir::is_signed(dtype);
  switch (op) {
    case Op::neg: return b.CreateNeg(x);
    case Op::abs: return sign ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
    case Op::bit_not: return b.CreateNot(x);
    case Op::add: return b.CreateAdd(x, y);
    case Op::sub: return b.CreateSub(x, y);
    case Op::mul: return b.CreateMul(x, y);
    case Op::div:
    case Op::rem: return divide(b, op, x, y, dtype);
    case Op::mul_high: return multiply_high(b, x, y, dtype);
    case Op::min: return b.CreateBinaryIntrinsic(sign ? intrinsic::smin : intrinsic::umin, x, y);
    case Op::max: return b.CreateBinaryIntrinsic(sign ? intrinsic::smax : intrinsic::umax, x, y);
    case Op::bit_and: return b.CreateAnd(x, y);
    case Op::bit_or: return b.CreateOr(x, y);
    case Op::bit_xor: return b.CreateXor(x, y);
    case Op::shift_left:
    case Op::shift_right: return shift(b, op, x, y, dtype);
    case Op::equal: return b.CreateICmpEQ(x, y);
    case Op::not_equal: return b.CreateICmpNE(x, y);
    case Op::less: return sign ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case Op::less_equal: return sign ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    default: ir::fail("this op takes no integers");
  }
}

// ---- Choices

// Where narrow lanes share a condition, as under a pad, a GPU chooses whole words of them.
Value* choose(LlvmBuilder& b, Value* condition, Value* x, Value* y, DType dtype) {
  const int bits = lanes_of(x) * ir::bit_width(dtype);
  Value* shared = lanes_of(x) > 1 ? llvm::getSplatValue(condition) : nullptr;
  if (!b.target.is_gpu() || shared == nullptr || dtype == bool_ || element_size(dtype) >= 4 ||
      bits % 32 != 0) {
    return b.CreateSelect(condition, x, y);
  }
  llvm::Type* words = b.bits_type({uint32, bits / 32});
  Value* chosen = b.CreateSelect(shared, b.CreateBitCast(x, words), b.CreateBitCast(y, words));
  return b.CreateBitCast(chosen, x->getType());
}

}  // namespace

Value* emit_elementwise(LlvmBuilder& builder, Op op, DType from, DType to, const Values& operands) {
  switch (op) {
    case Op::identity: return operands[0];
    case Op::cast: return cast(builder, operands[0], from, to);
    case Op::bitcast: return builder.from_bits(builder.to_bits(operands[0], from), to);
    case Op::select: return choose(builder, operands[0], operands[1], operands[2], to);
    default: break;
  }
  if (ir::is_half(from)) return half_op(builder, op, from, operands);
  if (ir::is_float(from)) return float_op(builder, op, from, operands);
  return integer_op(builder, op, from, operands);
}

}  // namespace lazyfuse::codegen
