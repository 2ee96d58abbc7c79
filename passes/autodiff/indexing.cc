#include "passes/autodiff/indexing.h"

#include "ir/record/indexing.h"

namespace lazyfuse::passes {
namespace {

using ir::Op;
using namespace ir::expr;

// The terms of a scatter are its base's elements and its values. For each term, `finish` is given
// the term, and a function that brings anything of the result's shape to the term's place.
template <class Finish>
Exprs for_each_term(const Pullback& at, Finish finish) {
  const Expr& positions = at.x(1);
  Exprs result(3);
  if (at.wants(0)) result[0] = finish(at.x(0), [](const Expr& each) { return each; });
  if (at.wants(2)) {
    const Expr share =
        finish(at.x(2), [&](const Expr& each) { return gather(each, 1, positions); });
    result[2] = where(positions < 0, 0, share);
  }
  return result;
}

// Scatters some function of the terms.
template <class Function>
Expr total(const Pullback& at, Op combine, Function of_term) {
  return scatter(combine, of_term(at.x(0)), 1, at.x(1), of_term(at.x(2)));
}

// Each term gets the product of the others, in a form that is exact where some are 0. The product
// of all needs the range of a float64.
Exprs product_cotangents(const Pullback& at, const Expr& dy) {
  const auto nonzero = [](const Expr& x) { return cast(where(x == 0, 1, x), float64); };
  const auto zero = [](const Expr& x) { return where(x == 0, x, 0); };
  const auto count = [](const Expr& x) { return cast(x == 0, int32); };
  const Expr product = cast(dy, float64) * total(at, Op::mul, nonzero);
  const Expr zeros = total(at, Op::add, count);
  const Expr sum_of_zeros = total(at, Op::add, zero);
  return for_each_term(at, [&](const Expr& x, const auto& bring) {
    const Expr other_zeros = bring(zeros) - count(x);
    const Expr of_zeros =
        where(other_zeros == 0, 1, where(other_zeros == 1, bring(sum_of_zeros) - zero(x), 0));
    return cast(bring(product) / nonzero(x) * cast(of_zeros, float64), x->dtype);
  });
}

// The terms that tie for an extreme share evenly.
Exprs extreme_cotangents(const Pullback& at, const Expr& dy) {
  const auto wins = [](const Expr& x, const Expr& extreme) { return (x == extreme) | isnan(x); };
  const Expr& positions = at.x(1);
  const Expr winners = scatter(Op::add, cast(wins(at.x(0), at.y()), int32), 1, positions,
                               cast(wins(at.x(2), gather(at.y(), 1, positions)), int32));
  const Expr share = dy / cast(winners, dy->dtype);
  return for_each_term(at, [&](const Expr& x, const auto& bring) {
    return where(wins(x, bring(at.y())), bring(share), 0);
  });
}

}  // namespace

Expr gather_cotangent(const Pullback& at) {
  const int dim = at.y()->as<ir::Along>().dim;
  const Expr& chosen = at.x(1);
  const Shape& whole = at.x()->shape;
  if (chosen->shape[dim] != 1) {
    return scatter(Op::add, zeros_like(at.x()), dim, chosen, broadcast(at.dy(), chosen->shape));
  }
  // With one position in each line nothing is summed, and a comparison fuses.
  Shape shape = chosen->shape;
  shape[dim] = whole[dim];
  const Expr position = positions(shape, only(dim), chosen->device);
  const Expr is_chosen = position == broadcast(cast(chosen, position->dtype), shape);
  const Expr lines = where(is_chosen, spread(at.dy(), shape), 0);
  return shape == whole ? lines : embed(lines, Window(shape), whole);
}

Exprs scatter_cotangents(const Pullback& at) {
  const Op combine = at.y()->combine();
  const Expr dy = broadcast(at.dy(), at.y()->shape);
  if (combine == Op::mul) return product_cotangents(at, dy);
  if (combine == Op::min || combine == Op::max) return extreme_cotangents(at, dy);
  Exprs result(3);
  if (at.wants(0)) {
    result[0] =
        combine == Op::add ? at.dy() : scatter(combine, dy, 1, at.x(1), zeros_like(at.x(2)));
  }
  if (at.wants(2)) result[2] = gather(dy, 1, at.x(1));
  return result;
}

}  // namespace lazyfuse::passes
