#include "codegen/llvm/library_math.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <span>

namespace lazyfuse::codegen {
namespace {

using ir::Op;

bool has_fma(const LlvmBuilder& b) { return b.target.vector_bytes > 16; }  // Of a CPU.

// Calls a pure function on each run of `width` lanes. Fewer lanes are repeated to fill a run.
Value* call_in_runs(LlvmBuilder& b, const std::string& name, int width, const Values& operands) {
  const int lanes = lanes_of(operands[0]);
  llvm::Type* type = vector_of(operands[0]->getType()->getScalarType(), width);
  const llvm::SmallVector<llvm::Type*> parameters(operands.size(), type);
  const llvm::FunctionCallee function =
      b.module.getOrInsertFunction(name, llvm::FunctionType::get(type, parameters, false));

  Values results;
  for (int first = 0; first < lanes; first += width) {
    Values arguments;
    for (Value* operand : operands) {
      arguments.push_back(lanes < width ? b.join(Values(width / lanes, operand))
                                        : b.extract(operand, first, width));
    }
    llvm::CallInst* call = b.CreateCall(function, arguments);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::NoBuiltin);  // Or a constant operand could change the bits.
    results.push_back(call);
  }
  return b.extract(b.join(results), 0, lanes);
}

// SLEEF's `finz` functions agree bit for bit at every width, and so do the `cinz` ones, which
// need no FMA. In its plain functions a lane's result depends on its neighbours.
Value* call_sleef(LlvmBuilder& b, const char* function, DType dtype, const Values& operands) {
  const int size = static_cast<int>(element_size(dtype));
  const int bytes = std::clamp(lanes_of(operands[0]) * size, 16, b.target.vector_bytes);
  const char* narrowest = has_fma(b) ? "avx2128" : "sse2";
  const char* wider = bytes == 32 ? "avx2" : "avx512f";
  const std::string name =
      absl::StrCat("Sleef_", has_fma(b) ? "finz_" : "cinz_", function, dtype == float32 ? "f" : "d",
                   bytes / size, "_u10", bytes == 16 ? narrowest : wider);
  return call_in_runs(b, name, bytes / size, operands);
}

// ---- The commonest float32 functions are in line, since a call spills every vector register.
// Their coefficients are minimax fits, from the highest power down.

Value* polynomial(LlvmBuilder& b, std::span<const double> coefficients, Value* x) {
  Value* sum = real(x, coefficients[0]);
  for (const double next : coefficients.subspan(1)) sum = b.CreateFMA(sum, x, real(x, next));
  return sum;
}

// Adding this rounds to an integer, and leaves that with two exponent biases in the low bits.
constexpr double kRounder = 0x1.8p23 + 2 * 127;
constexpr std::array kLn2Parts{0x1.62e43p-1, -0x1.05c61p-29};

Value* clamped(LlvmBuilder& b, Value* x, double low, double high) {
  x = b.CreateSelect(b.CreateFCmpOLT(x, real(x, low)), real(x, low), x);
  return b.CreateSelect(b.CreateFCmpOGT(x, real(x, high)), real(x, high), x);
}

// 2^n exp(r), for a small r and `rounded` = n + kRounder.
Value* scaled_exp(LlvmBuilder& b, Value* rounded, Value* r) {
  // Of (exp(r) - 1 - r) / r^2.
  constexpr std::array kSeries{0x1.6a23dp-10, 0x1.123a2p-7, 0x1.5558f2p-5, 0x1.555492p-3,
                               0x1.fffffcp-2};
  Value* series = polynomial(b, kSeries, r);
  Value* near_one = b.CreateFAdd(b.CreateFMA(b.CreateFMul(r, r), series, r), real(r, 1));

  // 2^n comes in two factors, which reach both the denormals and infinity.
  Value* exponents = b.to_bits(rounded, float32);
  Value* first = b.CreateShl(b.CreateLShr(exponents, 1), 23);
  Value* second = b.CreateSub(b.CreateShl(exponents, 23), first);
  return b.CreateFMul(b.CreateFMul(near_one, b.from_bits(first, float32)),
                      b.from_bits(second, float32));
}

// With x = n ln 2 + r. Every result is the nearest float, or the next.
Value* cpu_exp_float32(LlvmBuilder& b, Value* x) {
  constexpr double kLog2E = 0x1.715476p0;
  x = clamped(b, x, -104, 89);
  Value* rounded = b.CreateFMA(x, real(x, kLog2E), real(x, kRounder));
  Value* n = b.CreateFSub(rounded, real(x, kRounder));
  Value* r = x;
  for (const double part : kLn2Parts) r = b.CreateFMA(n, real(x, -part), r);
  return scaled_exp(b, rounded, r);
}

Value* cpu_exp2_float32(LlvmBuilder& b, Value* x) {
  x = clamped(b, x, -151, 129);
  Value* rounded = b.CreateFAdd(x, real(x, kRounder));
  Value* rest = b.CreateFSub(x, b.CreateFSub(rounded, real(x, kRounder)));
  Value* low = b.CreateFMul(rest, real(x, kLn2Parts[1]));
  return scaled_exp(b, rounded, b.CreateFMA(rest, real(x, kLn2Parts[0]), low));
}

// With x = 2^n (1 + f) and |f| <= 1/3, a polynomial gives log(1 + f).
Value* cpu_log_float32(LlvmBuilder& b, Value* x) {
  // Of (log(1 + f) - f) / f^2.
  constexpr std::array kSeries{-0x1.07cac8p-3, 0x1.1e7568p-3,  -0x1.f32cp-4,
                               0x1.1ed3e4p-3,  -0x1.559cd4p-3, 0x1.99d06p-3,
                               -0x1.fffef6p-3, 0x1.555506p-2,  -0.5};
  constexpr int kTwoThirds = 0x3f2aaaab;
  Value* is_denormal = b.CreateFCmpOLT(x, real(x, 0x1p-126));
  Value* normal = b.CreateSelect(is_denormal, b.CreateFMul(x, real(x, 0x1p23)), x);
  Value* bits = b.to_bits(normal, float32);
  Value* exponent = b.CreateAShr(b.CreateSub(bits, integer(bits, kTwoThirds)), 23);
  Value* f =
      b.CreateFSub(b.from_bits(b.CreateSub(bits, b.CreateShl(exponent, 23)), float32), real(x, 1));
  Value* n = b.CreateFAdd(b.CreateSIToFP(exponent, x->getType()),
                          b.CreateSelect(is_denormal, real(x, -23), real(x, 0)));
  Value* near_zero = b.CreateFMA(polynomial(b, kSeries, f), b.CreateFMul(f, f), f);
  Value* result = b.CreateFMA(n, real(x, 0x1.62e43p-1), near_zero);

  result = b.CreateSelect(b.CreateFCmpOLT(x, real(x, INFINITY)), result, x);
  result = b.CreateSelect(b.CreateFCmpOEQ(x, real(x, 0)), real(x, -INFINITY), result);
  return b.CreateSelect(b.CreateFCmpOLT(x, real(x, 0)), real(x, NAN), result);
}

// An odd function, from its two forms for the magnitude.
Value* odd_function(LlvmBuilder& b, Value* x, double border, Value* below, Value* above) {
  Value* size = b.CreateSelect(b.CreateFCmpOGT(magnitude(b, x), real(x, border)), above, below);
  return b.CreateCopySign(size, x);
}

Value* cpu_erf_float32(LlvmBuilder& b, Value* x) {
  // Of erf(t) / t - 1 in t^2, and of log(1 - erf(t)) / t + 1 in t, up to 4.
  constexpr std::array kNear{-0x1.36b3a8p-11, 0x1.466d08p-8,  -0x1.b669f2p-6,
                             0x1.ce185ap-4,   -0x1.8126dcp-2, 0x1.06eba6p-3};
  constexpr std::array kFar{-0x1.8ee332p-17, 0x1.59666ap-12, -0x1.e0f41p-9, 0x1.86412ep-6,
                            -0x1.b36b6p-4,   -0x1.452d3ep-1, -0x1.077e1ep-3};
  Value* t = magnitude(b, x);
  t = b.CreateSelect(b.CreateFCmpOGT(t, real(x, 4)), real(x, 4), t);
  Value* near = b.CreateFMA(polynomial(b, kNear, b.CreateFMul(t, t)), t, t);
  Value* rest = cpu_exp_float32(b, b.CreateFMA(polynomial(b, kFar, t), t, b.CreateFNeg(t)));
  return odd_function(b, x, 0.9375, near, b.CreateFSub(real(x, 1), rest));
}

Value* cpu_tanh_float32(LlvmBuilder& b, Value* x) {
  // Of (tanh(t) - t) / t^3 in t^2.
  constexpr std::array kNear{0x1.f59abcp-10, -0x1.031776p-7, 0x1.619bdap-6,
                             -0x1.b9bdc2p-5, 0x1.110f5cp-3,  -0x1.55555p-2};
  Value* t = magnitude(b, x);
  t = b.CreateSelect(b.CreateFCmpOGT(t, real(x, 10)), real(x, 10), t);
  Value* square = b.CreateFMul(t, t);
  Value* near = b.CreateFMA(b.CreateFMul(polynomial(b, kNear, square), square), t, t);
  Value* grown = b.CreateFAdd(cpu_exp_float32(b, b.CreateFAdd(t, t)), real(x, 1));
  return odd_function(b, x, 0.6875, near,
                      b.CreateFSub(real(x, 1), b.CreateFDiv(real(x, 2), grown)));
}

// Of a float32 magnitude that has been widened, to 38 bits. With x = 2^n m and s = (m - 1) / (m +
// 1), log m is 2 atanh s.
Value* wide_log(LlvmBuilder& b, Value* x) {
  constexpr std::array kSeries{2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2.0};
  constexpr auto kOne = std::bit_cast<int64_t>(1.0);
  constexpr auto kHalfRoot = std::bit_cast<int64_t>(std::numbers::sqrt2 / 2);
  Value* bits = b.to_bits(x, float64);
  Value* biased = b.CreateLShr(b.CreateAdd(bits, integer(bits, kOne - kHalfRoot)), 52);
  Value* m = b.from_bits(
      b.CreateSub(b.CreateAdd(bits, integer(bits, kOne)), b.CreateShl(biased, 52)), float64);
  Value* shifted = b.CreateOr(biased, integer(bits, std::bit_cast<int64_t>(0x1p52)));
  Value* n = b.CreateFSub(b.from_bits(shifted, float64), real(x, 0x1p52 + 1023));
  Value* s = b.CreateFDiv(b.CreateFSub(m, real(x, 1)), b.CreateFAdd(m, real(x, 1)));
  Value* of_m = b.CreateFMul(polynomial(b, kSeries, b.CreateFMul(s, s)), s);
  Value* result = b.CreateFMA(n, real(x, std::numbers::ln2), of_m);
  result = b.CreateSelect(b.CreateFCmpOLT(x, real(x, INFINITY)), result, x);
  return b.CreateSelect(b.CreateFCmpOEQ(x, real(x, 0)), real(x, -INFINITY), result);
}

// To 32 bits, as far as a float32 reaches.
Value* wide_exp(LlvmBuilder& b, Value* x) {
  constexpr std::array kSeries{1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24,
                               1.0 / 6,     1.0 / 2,    1.0,       1.0};
  constexpr double kWideRounder = 0x1.8p52 + 1023;
  x = clamped(b, x, -110, 110);
  Value* rounded = b.CreateFMA(x, real(x, std::numbers::log2e), real(x, kWideRounder));
  Value* n = b.CreateFSub(rounded, real(x, kWideRounder));
  Value* r = b.CreateFMA(n, real(x, -std::numbers::ln2), x);
  Value* scale = b.from_bits(b.CreateShl(b.to_bits(rounded, float64), 52), float64);
  return b.CreateFMul(polynomial(b, kSeries, r), scale);
}

// Whatever the other operand is, even a NaN.
Value* is_power_one(LlvmBuilder& b, Value* x, Value* y) {
  return b.CreateOr(b.CreateFCmpOEQ(x, real(x, 1)), b.CreateFCmpOEQ(y, real(y, 0)));
}

// In float64, so that a power that a float32 can hold is exact.
Value* cpu_pow_float32(LlvmBuilder& b, Value* x, Value* y) {
  llvm::Type* wide = vector_of(b.getDoubleTy(), lanes_of(x));
  Value* base = magnitude(b, x);
  Value* exponent = b.CreateFMul(wide_log(b, b.CreateFPExt(base, wide)), b.CreateFPExt(y, wide));
  Value* size = b.CreateFPTrunc(wide_exp(b, exponent), x->getType());
  Value* is_unit = b.CreateAnd(b.CreateFCmpOEQ(base, real(x, 1)), b.CreateFCmpORD(y, y));
  size = b.CreateSelect(is_unit, base, size);

  const auto is_whole = [&](Value* z) {
    return b.CreateFCmpOEQ(b.CreateUnaryIntrinsic(llvm::Intrinsic::floor, z), z);
  };
  Value* is_odd = b.CreateAnd(is_whole(y), b.CreateNot(is_whole(b.CreateFMul(y, real(y, 0.5)))));
  Value* result = b.CreateSelect(is_odd, b.CreateCopySign(size, x), size);
  Value* is_negative =
      b.CreateAnd(b.CreateFCmpOLT(x, real(x, 0)), b.CreateFCmpOGT(x, real(x, -INFINITY)));
  result = b.CreateSelect(b.CreateAnd(is_negative, b.CreateNot(is_whole(y))), real(x, NAN), result);
  return b.CreateSelect(is_power_one(b, x, y), real(x, 1), result);
}

// ---- What SLEEF gets wrong

// SLEEF's float64 exp gives infinity a little too early, so the last stretch starts from below.
Value* cpu_exp_float64(LlvmBuilder& b, Value* x) {
  constexpr double kStep = 0x1p-10;
  constexpr double kGrowth = 0x1.002002aad5577p-10;  // expm1(kStep)
  Value* late = b.CreateFCmpOGT(x, real(x, 709.7827));
  Value* start = b.CreateSelect(late, b.CreateFSub(x, real(x, kStep)), x);
  Value* result = call_sleef(b, "exp", float64, {start});
  return b.CreateSelect(late, b.CreateFAdd(result, b.CreateFMul(result, real(x, kGrowth))), result);
}

// So does its float64 pow, even for the largest number to the power 1. libm's is right, except
// that it minds a signalling NaN where any other operand gives 1.
Value* cpu_pow_float64(LlvmBuilder& b, Value* x, Value* y) {
  return b.CreateSelect(is_power_one(b, x, y), real(x, 1), call_scalar(b, "pow", float64, {x, y}));
}

Value* exp2_flushed(LlvmBuilder& b, Value* x, DType dtype) {
  if (b.target.is_gpu() && dtype == float32) {
    return call_in_runs(b, "llvm.nvvm.ex2.approx.ftz.f32", 1, {x});
  }
  // A CPU is slow to make denormals, even to drop them.
  Value* is_tiny = b.CreateFCmpOLT(x, real(x, -126));
  Value* power = library_math(b, Op::exp2, dtype, {b.CreateSelect(is_tiny, real(x, 0), x)});
  return b.CreateSelect(is_tiny, real(x, 0), power);
}

}  // namespace

Value* call_scalar(LlvmBuilder& b, const char* function, DType dtype, const Values& operands) {
  const char* prefix = b.target.is_gpu() ? "__nv_" : "";
  return call_in_runs(b, absl::StrCat(prefix, function, dtype == float32 ? "f" : ""), 1, operands);
}

Value* library_math(LlvmBuilder& b, Op op, DType dtype, const Values& operands) {
  if (op == Op::exp2_flushed) return exp2_flushed(b, operands[0], dtype);
  if (b.target.is_gpu() || ir::is_kind<ir::OpKind::scalar_math>(op)) {
    return call_scalar(b, ir::name(op), dtype, operands);
  }
  Value* x = operands[0];
  if (op == Op::exp && dtype == float64) return cpu_exp_float64(b, x);
  if (dtype == float32 && has_fma(b)) {
    switch (op) {
      case Op::exp: return cpu_exp_float32(b, x);
      case Op::exp2: return cpu_exp2_float32(b, x);
      case Op::log: return cpu_log_float32(b, x);
      case Op::pow: return cpu_pow_float32(b, x, operands[1]);
      case Op::erf: return cpu_erf_float32(b, x);
      case Op::tanh: return cpu_tanh_float32(b, x);
      default: break;
    }
  }
  if (op == Op::pow && dtype == float64) return cpu_pow_float64(b, x, operands[1]);

  Value* result = call_sleef(b, ir::name(op), dtype, operands);
  if (op == Op::log1p) {  // SLEEF's overflows near the top, where adding 1 changes nothing.
    result = b.CreateSelect(b.CreateFCmpOGT(x, real(x, 1e30)),
                            call_sleef(b, "log", dtype, operands), result);
  }
  if (op == Op::log1p || op == Op::tan) {  // These lose the smallest denormal, and its sign.
    result = b.CreateSelect(b.CreateFCmpOLT(magnitude(b, x), real(x, 1e-30)), x, result);
  }
  return result;
}

}  // namespace lazyfuse::codegen
