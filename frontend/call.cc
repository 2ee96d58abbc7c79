#include "frontend/call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "frontend/eval/flush.h"
#include "lazyfuse/runtime.h"
#include "runtime/backend.h"

namespace lazyfuse::frontend {
namespace {

enum class Kind : uint8_t { boolean, integer, floating };

Kind kind(DType dtype) {
  if (ir::is_float(dtype)) return Kind::floating;
  return dtype == bool_ ? Kind::boolean : Kind::integer;
}

WideInt integer_value(ir::Bits bits, DType dtype) {
  return ir::is_signed(dtype) ? WideInt{ir::to_integer(bits, dtype)} : WideInt{bits};
}

// The shape that both broadcast to, if there is one.
std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  const Shape& shorter = a_is_longer ? b : a;
  Shape result = a_is_longer ? a : b;
  for (int dim = -ir::rank(shorter); dim < 0; ++dim) {
    if (result[dim] == 1) result[dim] = shorter[dim];
    if (shorter[dim] != 1 && shorter[dim] != result[dim]) return std::nullopt;
  }
  return result;
}

}  // namespace

bool is_float(Scalar number) { return ir::is_float(Access::dtype(number)); }

double to_double(Scalar number) {
  return ir::to_double(Access::bits(number), Access::dtype(number));
}

WideInt to_integer(Scalar number) {
  return integer_value(Access::bits(number), Access::dtype(number));
}

bool fits(WideInt value, DType dtype) {
  return ir::is_float(dtype) || (value >= integer_value(ir::lowest(dtype), dtype) &&
                                 value <= integer_value(ir::highest(dtype), dtype));
}

DType default_dtype(Scalar number) {
  if (is_float(number)) return float32;
  return Access::dtype(number) == bool_ ? bool_ : int64;
}

std::ostream& operator<<(std::ostream& out, Scalar number) {
  return out << ir::to_string(Access::bits(number), Access::dtype(number));
}

Expr value_from_elsewhere(const ir::NodeRef& node) {
  using ir::expr::Scope;
  if (!is_blob(*node)) return bring(Expr{node});
  Expr reading;
  {
    const Scope::Entered outside(nullptr);
    reading = {new_reading(*node)};
  }
  return Scope::current() == nullptr ? reading : Scope::current()->capture(node, reading);
}

std::string Call::message(const std::string& problem) const {
  return absl::StrCat(op_, ": ", problem, ir::expr::at_line(where_));
}

Expr Call::take(const Tensor& tensor) {
  require(tensor.defined(), "a tensor is an empty handle");
  Expr x = value_of(tensor);
  if (!device_) device_ = x->device;
  require(x->device == *device_, "tensors are on both ", *device_, " and ", x->device,
          "; move one with to()");
  return x;
}

Expr Call::take(const Operand& operand, DType dtype) {
  const Tensor* tensor = Access::tensor(operand);
  return tensor != nullptr ? cast(take(*tensor), dtype) : scalar(Access::number(operand), dtype);
}

Device Call::device() {
  if (!device_) device_ = default_device();
  return *device_;
}

void Call::choose_device(std::optional<Device> device) {
  if (!device) return;
  runtime::backend(*device);  // Throws if it is missing.
  device_ = device;
}

DType Call::promote(DType a, DType b) const {
  if (a == b) return a;
  if (kind(a) != kind(b)) return kind(a) > kind(b) ? a : b;
  if (ir::is_half(a) && ir::is_half(b)) return float32;
  if (ir::is_signed(a) == ir::is_signed(b)) return std::max(a, b);
  if (ir::is_signed(b)) std::swap(a, b);
  require(b != uint64, "no dtype holds both ", a, " and ", b, "; convert one with to()");
  return std::max(a, b == uint8 ? int16 : b == uint16 ? int32 : int64);
}

DType Call::common_dtype(std::initializer_list<const Operand*> operands) {
  DType of_tensors = bool_;
  DType of_numbers = bool_;
  for (const Operand* operand : operands) {
    if (const Tensor* tensor = Access::tensor(*operand)) {
      of_tensors = promote(of_tensors, take(*tensor)->dtype);
    } else {
      of_numbers = std::max(of_numbers, default_dtype(Access::number(*operand)));
    }
  }
  return kind(of_numbers) > kind(of_tensors) ? of_numbers : of_tensors;
}

ir::Bits Call::bits(Scalar number, DType dtype) const {
  require(is_float(number) || !ir::is_integer(dtype) || fits(to_integer(number), dtype), number,
          " does not fit ", dtype);
  return ir::convert(Access::bits(number), Access::dtype(number), dtype);
}

Expr Call::scalar(Scalar number, DType dtype, const Shape& shape) {
  return ir::expr::scalar(bits(number, dtype), dtype, device(), shape);
}

void Call::broadcast(std::initializer_list<Expr*> operands) const {
  const Shape* first = nullptr;
  std::optional<Shape> common;  // Only if the shapes differ.
  for (const Expr* x : operands) {
    if (x->ndim() == 0) continue;
    if (first == nullptr) first = &(*x)->shape;
    const Shape& so_far = common ? *common : *first;
    if (so_far == (*x)->shape) continue;
    std::optional<Shape> next = common_shape(so_far, (*x)->shape);
    require(next.has_value(), "shapes ", so_far, " and ", (*x)->shape, " do not broadcast");
    common = std::move(next);
  }
  if (!common) return;
  checked(*common);
  for (Expr* x : operands) *x = spread(*x, *common);
}

void Call::require_broadcasts(const Expr& x, const Shape& shape) const {
  require(common_shape(x->shape, shape) == shape, "shape ", x->shape, " does not broadcast to ",
          shape);
}

Shape Call::checked(const Shape& shape) const {
  require(ir::rank(shape) <= ir::kMaxRank, "shape ", shape, " has more than ", ir::kMaxRank,
          " dims");
  WideInt count = 1;
  for (const int64_t extent : shape) {
    require(extent >= 0, "shape ", shape, " has a negative extent");
    count *= std::max<int64_t>(extent, 1);
    require(count <= kMaxElements, "shape ", shape, " is too large: the limit is 2^48 elements");
  }
  return shape;
}

DType Call::checked(DType dtype) const {
  require(dtype >= bool_ && dtype <= float64, static_cast<int>(dtype), " is not a DType");
  return dtype;
}

int Call::dim(const Expr& x, int64_t dim, int extra) const {
  const int count = x.ndim() + extra;
  require(dim >= -count && dim < count, "dim ", dim, " is out of range for shape ", x->shape);
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

DimMask Call::dims(const Expr& x, const Dims& dims) const {
  const DimMask all = ir::only(x.ndim()) - 1;
  if (Access::all(dims)) return all;
  DimMask chosen = 0;
  for (const int64_t given : Access::dims(dims)) {
    const int next = dim(x, given, x.ndim() == 0 ? 1 : 0);
    require(!ir::contains(chosen, next), "dims ", Access::dims(dims), " name dim ", next,
            " of shape ", x->shape, " twice");
    chosen |= ir::only(next);
  }
  return chosen & all;
}

Tensor Call::finish(Expr result) {
  flush_if_large(result.node);
  return wrap(std::move(result.node));
}

}  // namespace lazyfuse::frontend
