#include <cmath>
#include <numbers>

#include "frontend/ops/formulas.h"
#include "frontend/ops/layers/factors.h"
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

// A softmax, but 0 in a row that is masked entirely. Its derivative may take the divisor for a
// constant, if `normalised` makes up for that.
Expr shares_of(const Expr& scores, const Exponentials& of, bool is_normalised_later) {
  const DimMask row = only(scores.ndim() - 1);
  const Expr value = of.weights * broadcast(1 / of.divisor(), scores->shape);
  return with_gradient(value, scores, [=](const Expr& dy, const Expr&, const Expr& y) {
    return is_normalised_later ? dy * y : softmax_cotangent(dy, y, row);
  });
}

// Divides by the sum of the shares, which is 1 and so only matters to derivatives. The gradient
// then sums along each row of the result, and needs no pass over the scores for that.
Expr normalised(const Expr& mixed, const Expr& shares) {
  if (!is_traced(shares)) return mixed;
  const Expr ones = literal(1, shares->dtype, shares->device, replace_last(shares->shape, 1, {1}));
  const Expr sums = with_gradient(ones, shares, [](const Expr& dy, const Expr& x, const Expr&) {
    return spread(dy, x->shape);
  });
  return with_rule(detach(mixed), {mixed, spread(sums, mixed->shape)}, [](const Pullback& at) {
    const Expr scaled = widen(at.dy()) / at.x(1);
    return Exprs{cast(scaled, at.y()->dtype), -scaled * widen(at.y())};
  });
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
  const auto product = [&](const Expr& a, const Expr& b) {
    return in_heads(
        product_of(call, as_factor(call, in_groups(a), dtype), as_factor(call, b, dtype)));
  };

  // The gradient of 16-bit floats gives up a few bits for speed.
  const bool is_quick = ir::is_half(dtype);
  Expr plain = product(q, transposed(k));
  if (is_quick) plain = with_rounded_gradient(plain, dtype);
  const auto width = static_cast<double>(std::max<int64_t>(q->shape[-1], 1));
  const double scale = options.scale.value_or(1 / std::sqrt(width));
  const Expr scores = masked(call, plain * scalar(scale, plain), options);
  // A power of 2 takes a GPU half the instructions. A mask of large floats would overflow in it.
  const bool is_binary = is_quick && (!options.mask || options.mask->dtype() == bool_);
  const Expr exponents =
      is_binary ? masked(call, detach(plain) * scalar(scale * std::numbers::log2e, plain), options)
                : detach(scores);
  const Exponentials powers(exponents, only(scores.ndim() - 1), is_binary ? Op::exp2 : Op::exp);
  const Expr shares = shares_of(scores, powers, is_quick);
  Expr kept = shares;
  if (options.dropout > 0) {
    const Tensor all = wrap(shares.node);
    kept = {node_of(dropout({all, Access::where(queries)}, options.dropout, {options.generator}))};
  }
  const Expr mixed = cast(product(kept, v), dtype);
  return Call::finish(is_quick ? normalised(mixed, shares) : mixed);
}

}  // namespace lazyfuse
