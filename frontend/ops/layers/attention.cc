#include <cmath>
#include <numbers>
#include <optional>

#include "frontend/ops/formulas.h"
#include "frontend/ops/layers/factors.h"
#include "frontend/ops/random.h"
#include "ir/graph/infer_type.h"
#include "lazyfuse/products.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

Expr masked(Call& call, Expr scores, const AttentionOptions& options) {
  const Shape shape = scores->shape;
  if (options.mask) {
    const Expr mask = call.take(*options.mask);
    call.require(!ir::is_integer(mask->dtype), "the mask must be bools or floats, not ", mask);
    call.require_broadcasts(mask, shape);
    scores = mask->dtype == bool_ ? where(spread(mask, shape), scores, -INFINITY)
                                  : scores + spread(cast(mask, scores->dtype), shape);
  }
  if (!options.causal) return scores;
  const auto along = [&](int dim) {
    const DType dtype = ir::position_dtype(shape[-2] + shape[-1]);
    return cast(positions({shape[-2], shape[-1]}, only(dim), scores->device), dtype);
  };
  const Expr rows = along(0);
  const Expr is_seen = along(1) <= rows + scalar(static_cast<double>(shape[-1] - shape[-2]), rows);
  return where(broadcast(is_seen, shape), scores, -INFINITY);
}

// A softmax, but 0 in a row that is masked entirely.
Expr shares_of(const Expr& scores) {
  const DimMask row = only(scores.ndim() - 1);
  const Exponentials of(detach(scores), row);
  const Expr value = of.weights * broadcast(1 / as_divisor(of.total), scores->shape);
  return with_gradient(value, scores, [=](const Expr& dy, const Expr&, const Expr& y) {
    return softmax_cotangent(dy, y, row);
  });
}

// Has the value of `result`, and the derivatives of `mixed` divided by the sum of the shares, which
// is 1. The gradient then sums along each row of the result, and needs no pass over the scores.
Expr normalised(const Expr& result, const Expr& mixed, const Expr& shares) {
  const Expr ones = literal(1, shares->dtype, shares->device, replace_last(shares->shape, 1, {1}));
  const Expr sums = with_gradient(ones, shares, [](const Expr& dy, const Expr& x, const Expr&) {
    return spread(dy, x->shape);
  });
  return with_rule(result, {mixed, spread(sums, mixed->shape)}, [](const Pullback& at) {
    const Expr scaled = widen(at.dy()) / at.x(1);
    return Exprs{cast(scaled, at.y()->dtype), -scaled * widen(at.y())};
  });
}

// For 16-bit floats. It mixes by the weights and divides afterwards, so that their sum takes no
// pass of its own. The scores are `logits` times a positive `scale`.
Expr mix_quickly(const Expr& scores, const Expr& logits, double scale, DType dtype,
                 absl::FunctionRef<Expr(const Expr&)> drop,
                 absl::FunctionRef<Expr(const Expr&)> mix) {
  const DimMask row = only(scores.ndim() - 1);
  const Expr shifted = below_peak(detach(logits), row);
  const Expr rate = scalar(scale * std::numbers::log2e, shifted);
  const Expr weights = quick_power(shifted, rate, literal(0, rate));
  const Expr divisor = as_divisor(sum(weights, row));
  const Expr sums = mix(drop(weights));
  Expr result = cast(detach(sums) * spread(1 / divisor, sums->shape), dtype);
  if (!is_traced(scores) && !is_traced(sums)) return result;  // The rest is for derivatives.

  // Its derivative takes the divisor for a constant, which `normalised` makes up for.
  const Expr shares =
      with_gradient(quick_power(shifted, rate, -apply(Op::log2, divisor)), scores,
                    [](const Expr& dy, const Expr&, const Expr& y) { return dy * y; });
  return normalised(result, cast(mix(drop(shares)), dtype), shares);
}

// The products that take this gradient then have two narrow factors.
Expr with_rounded_gradient(const Expr& scores, DType dtype) {
  return with_gradient(detach(scores), scores, [dtype](const Expr& dy, const Expr&, const Expr&) {
    return widen(cast(dy, dtype));
  });
}

}  // namespace

// The heads that share keys are rows of one product, so the keys are read once.
Tensor attention(In queries, In keys, In values, AttentionOptions options) {
  Call call("attention", queries);
  const Expr q = call.take(queries);
  const Expr k = call.take(keys);
  const Expr v = call.take(values);
  const auto require = [&](bool holds, const char* problem) {
    call.require(holds, "queries of shape ", q->shape, ", keys of shape ", k->shape,
                 " and values of shape ", v->shape, " do not fit: ", problem);
  };
  require(q.ndim() >= 2 && k.ndim() >= 2 && v.ndim() >= 2, "each needs positions and a width");
  require(q->shape[-1] == k->shape[-1], "the widths of queries and keys differ");
  require(k->shape[-2] == v->shape[-2], "the numbers of keys and values differ");
  const auto heads_of = [](const Expr& x) { return x.ndim() > 2 ? x->shape[-3] : 1; };
  const int64_t heads = heads_of(q);
  const int64_t groups = heads_of(k);
  require(groups == heads_of(v), "the heads of keys and values differ");
  require(heads == groups || (groups > 0 && heads % groups == 0),
          "the heads of the queries are no multiple of the others");
  call.require(options.dropout >= 0 && options.dropout <= 1, "dropout must be in [0, 1], not ",
               options.dropout);

  const int64_t rows = q->shape[-2];
  const auto in_groups = [&](const Expr& x) {
    if (heads == groups) return x;
    return reshape(x, replace_last(x->shape, 3, {groups, heads / groups * rows, x->shape[-1]}));
  };
  const auto in_heads = [&](const Expr& x) {
    return heads == groups ? x : reshape(x, replace_last(x->shape, 3, {heads, rows, x->shape[-1]}));
  };
  const DType dtype = floating(call.promote(call.promote(q->dtype, k->dtype), v->dtype));
  const auto product = [&](const Expr& factor, const Expr& other) {
    return in_heads(product_of(call, in_groups(factor), as_factor(call, other, dtype)));
  };

  // The gradient of 16-bit floats gives up a few bits for speed.
  const bool is_quick = ir::is_half(dtype);
  Expr plain = product(as_factor(call, q, dtype), transposed(k));
  if (is_quick) plain = with_rounded_gradient(plain, dtype);
  const auto width = static_cast<double>(std::max<int64_t>(q->shape[-1], 1));
  const double scale = options.scale.value_or(1 / std::sqrt(width));
  const Expr scores = masked(call, plain * scalar(scale, plain), options);
  std::optional<Dropout> dropout;
  if (options.dropout > 0) dropout.emplace(call, scores->shape, options.dropout, options.generator);
  const auto drop = [&](const Expr& x) { return dropout ? (*dropout)(x) : x; };
  // The gradient of the weights is not rounded with them: most of it cancels in that of the scores.
  const auto mix = [&](const Expr& weights) {
    const auto same = [](const Expr& dy, const Expr&, const Expr&) { return dy; };
    return product(with_gradient(as_factor(call, detach(weights), dtype), weights, same), v);
  };
  if (!is_quick) return Call::finish(cast(mix(drop(shares_of(scores))), dtype));

  // A scale that keeps the order of the scores can wait until their peak is taken off.
  const bool scales_late = std::isnormal(static_cast<float>(2 * scale)) && scale > 0 &&
                           (!options.mask || options.mask->dtype() == bool_);
  const Expr logits = scales_late ? masked(call, plain, options) : scores;
  return Call::finish(mix_quickly(scores, logits, scales_late ? scale : 1, dtype, drop, mix));
}

}  // namespace lazyfuse
