// What every public op does around its formula: check arguments, promote and broadcast them, and
// name the op and the caller's line in errors and in the nodes that it records.
#pragma once

#include <initializer_list>
#include <optional>
#include <sstream>
#include <string>

#include "frontend/eval/readings.h"
#include "frontend/record.h"
#include "ir/record/expr.h"
#include "ir/record/scope.h"
#include "ir/record/tape.h"
#include "lazyfuse/tensor.h"
#include "runtime/float_mode.h"

namespace lazyfuse::frontend {

using ir::DimMask;
using ir::kMaxElements;
using ir::Op;
using ir::expr::Expr;

// Holds the value of any integer Scalar, and the difference of two.
__extension__ using WideInt = __int128;

bool is_float(Scalar number);
double to_double(Scalar number);
WideInt to_integer(Scalar number);  // Of a bool or an integer.
bool fits(WideInt value, DType dtype);
DType default_dtype(Scalar number);  // bool_, int64 or float32.
std::ostream& operator<<(std::ostream& out, Scalar number);

// The dtype of a result that cannot be an integer.
constexpr DType floating(DType dtype) { return ir::is_float(dtype) ? dtype : float32; }

// The dtype of a sum or product.
constexpr DType total_dtype(DType dtype) {
  if (ir::is_float(dtype)) return dtype;
  return ir::is_unsigned(dtype) ? uint64 : int64;
}

// `x` as composites compute with it: float32, or float64 if it is that.
inline Expr to_compute(const Expr& x) { return cast(x, ir::expr::widened(floating(x->dtype))); }

Expr value_from_elsewhere(const ir::NodeRef& node);

// What an op records on: the tensor's node, unless that is a blob or is outside the function that
// is being recorded.
inline Expr value_of(const Tensor& tensor) {
  const ir::NodeRef& node = node_of(tensor);
  if (is_blob(*node) || node->scope != ir::expr::Scope::current_id()) [[unlikely]] {
    return value_from_elsewhere(node);
  }
  return {node};
}

// One call of a public op. What it computes on the host does not depend on the host's float mode.
class Call {
 public:
  explicit Call(const char* op, Here where = {}) : op_(op), where_(where), origin_(where) {}
  Call(const char* op, const In& first) : Call(op, Access::where(first)) {}
  Call(const char* op, const Operand& first) : Call(op, Access::where(first)) {}

  // Throws, with the parts printed one after the other.
  template <class Exception = ArgumentError>
  [[noreturn]] void fail(const auto&... parts) const {
    std::ostringstream text;
    (text << ... << parts);
    throw Exception(message(text.str()));
  }
  void require(bool holds, const auto&... parts) const {
    if (!holds) [[unlikely]]
      fail(parts...);
  }

  // An argument's node. All that one call takes must be on one device.
  Expr take(const Tensor& tensor);
  Expr take(const In& tensor) { return take(*Access::tensor(tensor)); }
  // Converted to `dtype`. A number goes to the call's device, so take the tensors first, or have
  // `common_dtype` see them.
  Expr take(const Operand& operand, DType dtype);

  // The device of the tensors taken so far; else the one chosen; else the default.
  Device device();
  void choose_device(std::optional<Device> device);

  DType promote(DType a, DType b) const;
  // What the operands promote to. A number counts only if it is of a higher kind than the tensors.
  DType common_dtype(std::initializer_list<const Operand*> operands);

  // Throws for an integer that does not fit.
  ir::Bits bits(Scalar number, DType dtype) const;
  Expr scalar(Scalar number, DType dtype, const Shape& shape = {});

  // Gives the operands one shape, but leaves the 0-d ones as they are.
  void broadcast(std::initializer_list<Expr*> operands) const;
  // Throws unless `x` broadcasts to exactly `shape`.
  void require_broadcasts(const Expr& x, const Shape& shape) const;

  // These throw for what no tensor can have.
  Shape checked(const Shape& shape) const;
  DType checked(DType dtype) const;

  // A dim of `x`, counted from the start. `extra` dims past the last are allowed too.
  int dim(const Expr& x, int64_t dim, int extra = 0) const;
  // As in PyTorch, a 0-d tensor answers to the dims 0 and -1 here. They select nothing.
  DimMask dims(const Expr& x, const Dims& dims) const;

  static Tensor finish(Expr result);

 private:
  std::string message(const std::string& problem) const;

  runtime::StandardFloatMode float_mode_;
  const char* op_;
  Here where_;
  ir::expr::Origin origin_;
  std::optional<Device> device_;
};

}  // namespace lazyfuse::frontend
