#include "lazyfuse/losses.h"

#include <cmath>

#include "frontend/call.h"
#include "frontend/ops/formulas.h"
#include "frontend/ops/positions.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Tensor reduce_loss(const Call& call, const Expr& each, Reduction reduction, DType dtype) {
  const DimMask all = only(each.ndim()) - 1;
  switch (reduction) {
    case Reduction::none: return Call::finish(cast(each, dtype));
    case Reduction::mean: return Call::finish(cast(reshape(mean_along(each, all), {}), dtype));
    case Reduction::sum: return Call::finish(cast(reshape(sum(each, all), {}), dtype));
  }
  call.fail(static_cast<int>(reduction), " is not a Reduction");
}

// A call of a loss that compares two tensors element by element.
class Loss : public Call {
 public:
  Loss(const char* op, const In& given_input, const In& given_target)
      : Call(op, given_input), input(take(given_input)), target(take(given_target)) {
    dtype_ = floating(promote(input->dtype, target->dtype));
    input = cast(input, widened(dtype_));
    target = cast(target, widened(dtype_));
    broadcast({&input, &target});
  }

  Expr number(double value) const { return ir::expr::scalar(value, input); }

  Tensor finish(const Expr& each, Reduction reduction) const {
    return reduce_loss(*this, each, reduction, dtype_);
  }

  // For `value(d)` of the difference, with the cotangent `gradient(dy, d)`.
  Tensor finish(auto value, auto gradient, Reduction reduction) const {
    const Expr d = input - target;
    const auto rule = [gradient](const Expr& dy, const Expr& d, const Expr&) {
      return gradient(dy, d);
    };
    return finish(with_gradient(value(detach(d)), d, rule), reduction);
  }

  Expr input;
  Expr target;

 private:
  DType dtype_;
};

// Each row's class, in a last dim of extent 1.
Expr take_classes(Call& call, const In& classes, const Expr& logits) {
  const Expr given = call.take(classes);
  call.require(ir::is_integer(given->dtype), "classes must be integers, not ", given);
  Shape column = given->shape;
  column.push_back(logits.ndim() > 0 ? logits->shape[-1] : 0);
  call.require(column == logits->shape, "classes of shape ", given->shape,
               " do not match logits of shape ", logits->shape, " without their last dim");
  column[-1] = 1;
  return reshape(given, column);
}

}  // namespace

Tensor l1_loss(In input, In target, LossOptions options) {
  const Loss call("l1_loss", input, target);
  return call.finish(abs(call.input - call.target), options.reduction);
}

Tensor mse_loss(In input, In target, LossOptions options) {
  return Loss("mse_loss", input, target)
      .finish([](const Expr& d) { return d * d; },
              [](const Expr& dy, const Expr& d) { return dy * 2 * d; }, options.reduction);
}

Tensor huber_loss(In input, In target, HuberOptions options) {
  const Loss call("huber_loss", input, target);
  call.require(options.delta > 0, "delta must be positive, not ", options.delta);
  const auto slope = [low = call.number(-options.delta), high = call.number(options.delta)](
                         const Expr& d) { return where(d < low, low, where(d > high, high, d)); };
  return call.finish(
      [&](const Expr& d) {
        // With the slope that the gradient needs anyway, one product gives both pieces exactly.
        const Expr s = slope(d);
        return abs(s * (d - s * 0.5));
      },
      [slope](const Expr& dy, const Expr& d) { return dy * slope(d); }, options.reduction);
}

Tensor smooth_l1_loss(In input, In target, SmoothL1Options options) {
  const Loss call("smooth_l1_loss", input, target);
  call.require(options.beta >= 0, "beta must not be negative, but is ", options.beta);
  // A beta too small to have a reciprocal counts as 0.
  const DType dtype = call.input->dtype;
  const bool rounded =
      std::isfinite(ir::to_double(ir::from_double(1 / options.beta, dtype), dtype));
  const Expr beta = call.number(rounded ? options.beta : 0);
  const Expr inverse = call.number(rounded ? 1 / options.beta : 0);
  const auto straight = [beta](const Expr& d) { return (abs(d) >= beta) | (beta == 0); };
  return call.finish(
      [&](const Expr& d) { return where(straight(d), abs(d) - beta * 0.5, d * inverse * d * 0.5); },
      [straight, inverse](const Expr& dy, const Expr& d) {
        return dy * where(straight(d), sign(d), d * inverse);
      },
      options.reduction);
}

Tensor binary_cross_entropy_with_logits(In logits, In target, LossOptions options) {
  const Loss call("binary_cross_entropy_with_logits", logits, target);
  const Expr x = detach(call.input);
  const Expr wanted = detach(call.target);
  // An infinite logit on the side of its target costs nothing.
  const Expr slope = where(x > 0, 1 - wanted, -wanted);
  const Expr value = where(slope == 0, 0, slope * x) + apply(Op::log1p, exp(-abs(x)));
  const auto rule = [](const Pullback& at) {
    return at.elementwise([&](int operand) {
      return at.dy() * (operand == 0 ? logistic(at.x(0)) - at.x(1) : -at.x(0));
    });
  };
  return call.finish(with_rule(value, {call.input, call.target}, rule), options.reduction);
}

Tensor cross_entropy(In logits, In classes, CrossEntropyOptions options) {
  Call call("cross_entropy", logits);
  const Expr given = call.take(logits);
  const Expr named = take_classes(call, classes, given);
  // A uint64 past int64 must not wrap into a negative ignore_index.
  const Expr wanted = cast(named->dtype == uint64 ? min(named, 0x1p62) : named, int64);
  const double smoothing = options.label_smoothing;
  call.require(smoothing >= 0 && smoothing <= 1, "label_smoothing must be in [0, 1], not ",
               smoothing);
  const Expr x = to_compute(given);
  const Shape& shape = x->shape;
  const DimMask row = only(x.ndim() - 1);
  const double share = smoothing / static_cast<double>(shape[-1]);  // Of each class.

  const Expr counted = wanted != call.scalar(options.ignore_index, int64);
  const Expr in_range = checked_classes(call, where(counted, named, 0), shape[-1]) >= 0;
  const Expr position = positions(shape, row, x->device);
  const Expr is_wanted = position == broadcast(cast(wanted, position->dtype), shape);

  const Exponentials of(x, row);
  const Expr picked = sum(where(is_wanted, of.shifted, 0), row);
  // Without smoothing, a logit of -inf in another class must not count, even times 0.
  const Expr each_share = scalar(share, x);
  const Expr smoothed = where(each_share == 0, 0, sum(of.shifted, row) * each_share);
  const Expr value = log(of.total) - (picked * scalar(1 - smoothing, x) + smoothed);
  const Expr wanted_share = scalar(1 - smoothing + share, x);
  const Expr of_row = with_gradient(value, x, [=](const Expr& dy, const Expr& x, const Expr&) {
    const auto along = [&](const Expr& each) { return spread(each, x->shape); };
    const Expr dx = of.weights * along(dy / as_divisor(of.total)) -
                    where(is_wanted, along(dy * wanted_share), along(dy * each_share));
    return where(along(counted), dx, 0);  // An ignored row may hold anything.
  });

  const Expr each = drop_dims(where(counted & in_range, of_row, 0), row);
  const DType dtype = floating(given->dtype);
  if (options.reduction != Reduction::mean)
    return reduce_loss(call, each, options.reduction, dtype);
  const Expr rows = reshape(sum(cast(counted, int64), only(x.ndim()) - 1), {});
  const Expr mean = reshape(sum(each, only(each.ndim()) - 1), {}) / cast(rows, x->dtype);
  return Call::finish(cast(mean, dtype));
}

}  // namespace lazyfuse
