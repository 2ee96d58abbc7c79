#include "lazyfuse/reductions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "frontend/call.h"
#include "frontend/ops/division.h"
#include "frontend/ops/formulas.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// A call that reduces `x` over `dims`.
class Reducing : public Call {
 public:
  Reducing(const char* op, const In& input, const Dims& given, const ReduceOptions& options)
      : Call(op, input), x(take(input)), dims(Call::dims(x, given)), options_(options) {}

  int64_t count() const { return count_along(x, dims); }
  DType dtype_or(DType otherwise) const { return checked(options_.dtype.value_or(otherwise)); }

  // The dtype of a result that cannot be an integer.
  DType float_dtype() const {
    const DType dtype = dtype_or(floating(x->dtype));
    require(ir::is_float(dtype), "cannot give ", dtype);
    return dtype;
  }

  void require_elements() const {
    require(count() > 0, "a reduced dim of shape ", x->shape, " is empty");
  }

  Tensor finish(const Expr& reduced, DType dtype) const {
    return Call::finish(cast(options_.keepdim ? reduced : drop_dims(reduced, dims), dtype));
  }

  Expr x;
  DimMask dims;

 private:
  ReduceOptions options_;
};

Tensor accumulate(const Reducing& call, Op combine) {
  const DType dtype = call.dtype_or(total_dtype(call.x->dtype));
  if (dtype == bool_) combine = combine == Op::add ? Op::max : Op::min;
  return call.finish(reduce(combine, cast(call.x, dtype), call.dims), dtype);
}

Tensor truth(const Reducing& call, Op combine) {
  return call.finish(reduce(combine, cast(call.x, bool_), call.dims), call.dtype_or(bool_));
}

Tensor extreme(const Reducing& call, Op combine) {
  call.require_elements();
  const DType dtype = call.dtype_or(call.x->dtype);
  return call.finish(reduce(combine, cast(call.x, dtype), call.dims), dtype);
}

struct Extreme {
  Expr value;
  Expr position;
};

// Two reductions: the extreme, and then the least position that holds it.
Extreme locate(Op combine, const Expr& x, DimMask dims) {
  const Expr v = detach(x);
  const Expr best = reduce(combine, v, dims);
  Expr holds = v == broadcast(best, v->shape);
  if (ir::is_float(v->dtype)) holds = holds | isnan(v);
  const Expr each = positions(v->shape, dims, v->device);
  const Expr none = literal(INFINITY, each);  // Saturates.
  const Expr first = reduce(Op::min, where(holds, each, none), dims);
  const auto gradient = [each, first](const Expr& dy, const Expr& x, const Expr&) {
    return where(each == broadcast(first, x->shape), spread(dy, x->shape), 0);
  };
  return {with_gradient(best, x, gradient), first};
}

Tensor extreme_position(const Reducing& call, Op combine) {
  call.require_elements();
  const DType dtype = call.dtype_or(int64);
  call.require(ir::is_integer(dtype) && fits(call.count() - 1, dtype), "the positions in shape ",
               call.x->shape, " need an integer dtype that holds them, not ", dtype);
  return call.finish(locate(combine, detach(call.x), call.dims).position, dtype);
}

ValuesIndices extreme_with_position(const Reducing& call, Op combine) {
  call.require_elements();
  const DType dtype = call.dtype_or(call.x->dtype);
  const auto [value, position] = locate(combine, widen(cast(call.x, dtype)), call.dims);
  return {call.finish(value, dtype), call.finish(position, int64)};
}

// A variance takes two passes, so that a large mean cancels before anything is squared. This is the
// second. It also measures by how much the rounded mean is off, and takes that out.
class Deviations {
 public:
  Deviations(const Reducing& call, int correction, Expr from_rounded_mean)
      : divisor(static_cast<double>(std::max<int64_t>(call.count() - correction, 0))),
        dims_(call.dims),
        centred_(std::move(from_rounded_mean)),
        excess_(sum(centred_, dims_)),
        offset_(excess_ / scalar(static_cast<double>(call.count()), centred_)) {}

  // They sum to 0, so no first derivative flows through the mean.
  Expr values() const { return centred_ - broadcast(offset_, centred_->shape); }

  Expr variance_times_square_of(double factor) const {
    const Expr each = centred_ * factor;
    const Expr squares = sum(each * each, dims_) - (excess_ * factor) * (offset_ * factor);
    return max(squares, 0) / scalar(divisor, squares);
  }

  double divisor;

 private:
  DimMask dims_;
  Expr centred_;
  Expr excess_;
  Expr offset_;
};

bool holds_everywhere(const Expr& condition) {
  return wrap(reduce(Op::min, condition, only(condition.ndim()) - 1).node).item<bool>();
}

}  // namespace

Tensor sum(In x, Dims dims, ReduceOptions options) {
  return accumulate({"sum", x, dims, options}, Op::add);
}

Tensor prod(In x, Dims dims, ReduceOptions options) {
  return accumulate({"prod", x, dims, options}, Op::mul);
}

Tensor mean(In x, Dims dims, ReduceOptions options) {
  const Reducing call("mean", x, dims, options);
  const DType dtype = call.dtype_or(floating(call.x->dtype));
  if (ir::is_float(dtype)) {
    return call.finish(mean_of_any(widen(cast(call.x, dtype)), call.dims), dtype);
  }
  const Expr total = sum(cast(call.x, ir::is_unsigned(call.x->dtype) ? uint64 : int64), call.dims);
  return call.finish(divide_by_number(total, call.count()).quotient, dtype);
}

Tensor logsumexp(In x, Dims dims, ReduceOptions options) {
  const Reducing call("logsumexp", x, dims, options);
  const DType dtype = call.float_dtype();
  const Expr v = widen(cast(call.x, dtype));
  const Expr peak = peak_along(v, call.dims);
  const Expr shift = where(isinf(peak), 0, peak);
  const Expr weights = exp(v - broadcast(shift, v->shape));
  const Expr total = sum(weights, call.dims);
  const auto gradient = [weights, total](const Expr& dy, const Expr& x, const Expr&) {
    // A row of -inf has no weight, and must give 0 and not 0 / 0.
    return broadcast(dy / where(total == 0, 1, total), x->shape) * weights;
  };
  return call.finish(with_gradient(log(total) + shift, v, gradient), dtype);
}

Tensor any(In x, Dims dims, ReduceOptions options) {
  return truth({"any", x, dims, options}, Op::max);
}

Tensor all(In x, Dims dims, ReduceOptions options) {
  return truth({"all", x, dims, options}, Op::min);
}

Tensor amax(In x, Dims dims, ReduceOptions options) {
  return extreme({"amax", x, dims, options}, Op::max);
}

Tensor amin(In x, Dims dims, ReduceOptions options) {
  return extreme({"amin", x, dims, options}, Op::min);
}

Tensor argmax(In x, Dims dims, ReduceOptions options) {
  return extreme_position({"argmax", x, dims, options}, Op::max);
}

Tensor argmin(In x, Dims dims, ReduceOptions options) {
  return extreme_position({"argmin", x, dims, options}, Op::min);
}

ValuesIndices max_with_indices(In x, int dim, ReduceOptions options) {
  return extreme_with_position({"max_with_indices", x, dim, options}, Op::max);
}

ValuesIndices min_with_indices(In x, int dim, ReduceOptions options) {
  return extreme_with_position({"min_with_indices", x, dim, options}, Op::min);
}

Tensor var(In x, Dims dims, VarOptions options) {
  const Reducing call("var", x, dims, {.keepdim = options.keepdim});
  const Expr v = to_compute(call.x);
  const Deviations of(call, options.correction,
                      v - broadcast(mean_of_any(detach(v), call.dims), v->shape));
  const Expr value = finite_or(of.variance_times_square_of(1),
                               of.variance_times_square_of(std::sqrt(kShrink)) * (1 / kShrink));
  const auto gradient = [of](const Expr& dy, const Expr& x, const Expr&) {
    return spread(dy * scalar(2 / of.divisor, dy), x->shape) * of.values();
  };
  return call.finish(with_gradient(value, v, gradient), call.float_dtype());
}

// The variance may be out of range at either end, so this works on scaled numbers.
Tensor stddev(In x, Dims dims, VarOptions options) {
  const Reducing call("stddev", x, dims, {.keepdim = options.keepdim});
  const Expr v = to_compute(call.x);
  const Expr scale = scale_for_squares(peak_along(abs(detach(v)), call.dims));
  const Expr centre = mean_of_any(detach(v), call.dims) * scale;
  const Deviations of(call, options.correction,
                      v * broadcast(scale, v->shape) - broadcast(centre, v->shape));
  const auto gradient = [of, scale](const Expr& dy, const Expr& x, const Expr& y) {
    // 0 where all elements are equal.
    const Expr length = where(y == 0, INFINITY, y * scale * scalar(of.divisor, y));
    return broadcast(dy / length, x->shape) * of.values();
  };
  const Expr value = sqrt(of.variance_times_square_of(1)) / scale;
  return call.finish(with_gradient(value, v, gradient), call.float_dtype());
}

bool allclose(In a, In b, double rtol, double atol) {
  Call call("allclose", a);
  Expr x = detach(call.take(a));
  Expr y = detach(call.take(b));
  call.require(rtol >= 0 && atol >= 0, "tolerances must not be negative, but are ", rtol, " and ",
               atol);
  const DType common = call.promote(x->dtype, y->dtype);
  call.broadcast({&x, &y});
  x = cast(x, common);
  y = cast(y, common);
  // The distance between integers is taken before they are rounded.
  const Expr distance = ir::is_integer(common)
                            ? cast(cast(max(x, y) - min(x, y), ir::unsigned_like(common)), float64)
                            : abs(cast(x, float64) - cast(y, float64));
  const Expr allowed = scalar(atol, distance) + scalar(rtol, distance) * abs(cast(y, float64));
  return holds_everywhere((x == y) | ((distance <= allowed) & ~isinf(distance)));
}

bool equal(In a, In b) {
  Call call("equal", a);
  const Expr x = call.take(a);
  const Expr y = call.take(b);
  const DType common = call.promote(x->dtype, y->dtype);
  return x->shape == y->shape && holds_everywhere(cast(x, common) == cast(y, common));
}

}  // namespace lazyfuse
