#include "passes/autodiff/autodiff.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>
#include <numbers>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/check.h"
#include "passes/autodiff/digamma.h"
#include "passes/autodiff/indexing.h"
#include "passes/autodiff/slices.h"

namespace lazyfuse::passes {
namespace {

using ir::Op;
using namespace ir::expr;

// ---- The rules of the primitives

// Rules that take several roundings. `x` is the first operand, `z` the second, and `y` the result.
// No step may overflow or underflow where the derivative itself does not.
Expr curved_partial(Op op, int operand, const Expr& dy, const Expr& x, const Expr& z,
                    const Expr& y) {
  using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::log10e, std::numbers::log2e;
  const bool first = operand == 0;
  switch (op) {
    case Op::sqrt: return dy / (y * 2);
    case Op::exp: return dy * y;
    case Op::exp2:
    case Op::exp2_flushed: return dy * ln2 * y;
    case Op::expm1: return dy * exp(x);
    case Op::log: return dy / x;
    case Op::log2: return dy / x * log2e;
    case Op::log10: return dy * log10e / x;
    case Op::log1p: return dy / (x + 1);
    case Op::sin: return dy * apply(Op::cos, x);
    case Op::cos: return dy * -apply(Op::sin, x);
    case Op::tan: return dy * (1 + y * y);
    case Op::asin: return dy / sqrt((1 - x) * (1 + x));
    case Op::acos: return -dy / sqrt((1 - x) * (1 + x));
    case Op::atan: {
      const Expr scale = scale_for_squares(max(abs(detach(x)), 1));
      const Expr scaled = x * scale;
      return dy * scale / (scale * scale + scaled * scaled) * scale;
    }
    case Op::sinh: return dy * apply(Op::cosh, x);
    case Op::cosh: return dy * apply(Op::sinh, x);
    case Op::tanh: return dy * (1 - y * y);
    case Op::erf: return dy * (2 * inv_sqrtpi) * exp(-(x * x));
    case Op::erfc: return dy * (-2 * inv_sqrtpi) * exp(-(x * x));
    case Op::lgamma: return dy * digamma(x);
    case Op::div: return first ? dy / z : -(dy / z * y);
    case Op::rem: return first ? dy : -(dy * apply(Op::trunc, x / z));
    case Op::atan2: {
      const Expr scale = scale_for_squares(max(abs(detach(x)), abs(detach(z))));
      const Expr up = x * scale;
      const Expr across = z * scale;
      const Expr radius_squared = up * up + across * across;
      return dy * (first ? across : -up) / where(radius_squared == 0, 1, radius_squared) * scale;
    }
    case Op::pow: {
      // Where a factor of 0 would meet an infinity, the other factor is made 1 or 0 instead.
      // Replacing its operand, not the product, keeps the next derivative free of NaN too.
      if (!first) return dy * y * log(where((x == 0) & (z >= 0), 1, x));
      const Expr constant = (z == 0) & ~(abs(x) >= std::numeric_limits<float>::min());
      return dy * z * apply(Op::pow, where(constant, 1, x), z - 1);
    }
    default: ir::fail("this op has no derivative");
  }
}

Expr partial(const Pullback& at, int operand) {
  const Expr& dy = at.dy();
  const Op op = at.y()->op;
  switch (op) {
    case Op::identity:
    case Op::add: return dy;
    case Op::cast: return cast(dy, at.x()->dtype);
    case Op::neg: return -dy;
    case Op::abs: return dy * sign(at.x());
    case Op::sub: return operand == 0 ? dy : -dy;
    case Op::mul: return dy * at.x(1 - operand);
    case Op::fma: return operand == 2 ? dy : dy * at.x(1 - operand);
    case Op::select: return operand == 1 ? where(at.x(), dy, 0) : where(at.x(), 0, dy);
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc: return {};
    case Op::min:
    case Op::max: {
      const Expr& mine = at.x(operand);
      const Expr& other = at.x(1 - operand);
      const Expr loses = op == Op::max ? mine < other : mine > other;
      return where(loses, 0, where(mine == other, dy * 0.5, dy));
    }
    default: {
      const Expr z = ir::arity(op) == 2 ? widen(at.x(1)) : Expr{};
      return cast(curved_partial(op, operand, widen(dy), widen(at.x()), z, widen(at.y())),
                  dy->dtype);
    }
  }
}

// For each element, the product of the others, exact where some are 0. Naming the one other zero,
// where there is just one, keeps the second derivative right as well.
Expr product_of_others(const Expr& x, DimMask dims) {
  const auto total = [&](Op combine, const Expr& each) {
    return broadcast(reduce(combine, each, dims), x->shape);
  };
  const Expr is_zero = x == 0;
  const Expr nonzero = where(is_zero, 1, x);
  const Expr zero = where(is_zero, x, 0);
  const Expr count = cast(is_zero, x->dtype);
  const Expr other_zeros = total(Op::add, count) - count;
  const Expr of_zeros =
      where(other_zeros == 0, 1, where(other_zeros == 1, total(Op::add, zero) - zero, 0));
  return total(Op::mul, nonzero) / nonzero * of_zeros;
}

Expr reduction_cotangent(const Expr& dy, const Expr& x, const Expr& y) {
  const auto [combine, dims] = y->as<ir::Reduce>();
  if (combine == Op::add) return spread(dy, x->shape);
  if (combine == Op::mul) {
    // The whole product may be out of the dtype's range where that of the others is not.
    const Expr others = product_of_others(cast(x, float64), dims);
    return cast(spread(cast(dy, float64), x->shape) * others, x->dtype);
  }
  const Expr wins = cast(x == broadcast(y, x->shape), x->dtype);
  return broadcast(dy / sum(wins, dims), x->shape) * wins;
}

// Only sums and products are scanned on a tape. A factor other than 0 divides out of the products
// that it is in, for which those need the range of a float64. A line's first zero takes a scan
// without it; so does the second, which matters only to the second derivative.
Expr scan_cotangent(const Expr& dy, const Expr& x, const Expr& y) {
  const auto& how = y->as<ir::Scan>();
  const auto sum_from_here = [&](const Expr& each) {
    return scan(Op::add, broadcast(each, x->shape), how.dim, !how.reversed);
  };
  if (how.combine == Op::add) return sum_from_here(dy);

  const Expr is_zero = x == 0;
  const Expr zeros = scan(Op::add, cast(is_zero, int64), how.dim, how.reversed);
  const Expr wide = cast(x, float64);
  const Expr products = scan(Op::mul, wide, how.dim, how.reversed);
  const Expr divided = sum_from_here(cast(dy, float64) * products) / where(is_zero, 1, wide);
  Expr dx = where(is_zero, 0, cast(divided, x->dtype));
  for (const int nth : {1, 2}) {
    const Expr is_nth = is_zero & (zeros == nth);
    const Expr without = scan(Op::mul, where(is_nth, 1, x), how.dim, how.reversed);
    dx = where(is_nth, sum_from_here(dy * without), dx);
  }
  return dx;
}

Expr fold(Op op, const Expr& dy, const Expr& x, const Expr& y) {
  const Expr wide = broadcast(widen(dy), y->shape);
  return cast(record(op, wide->dtype, x->shape, {&wide}, y->attributes), x->dtype);
}

// The cotangent of the first operand of an op that moves or sums elements.
Expr adjoint(const Expr& dy, const Expr& x, const Expr& y) {
  const bool uniform = dy.ndim() == 0;
  switch (y->op) {
    case Op::reshape: return uniform ? dy : reshape(dy, x->shape);
    case Op::permute: {
      Shape inverse = y->shape;
      for (int dim = 0; dim < y.ndim(); ++dim) inverse[y->as<ir::Permutation>().order[dim]] = dim;
      return uniform ? dy : permute(dy, inverse);
    }
    case Op::expand: {
      DimMask repeated = 0;
      for (int dim = 0; dim < y.ndim(); ++dim) {
        if (x->shape[dim] != y->shape[dim]) repeated |= only(dim);
      }
      return sum(broadcast(dy, y->shape), repeated);
    }
    case Op::slice:
      return embed(broadcast(dy, y->shape), {y->shape, y->as<ir::Slicing>()}, x->shape);
    case Op::pad: return fold(Op::fold_pad, dy, x, y);
    case Op::unfold: return fold(Op::fold_windows, dy, x, y);
    case Op::fold_pad: return pad(broadcast(dy, y->shape), y->as<ir::Padding>());
    case Op::fold_windows: return uniform ? dy : record(Op::unfold, {&dy}, y->attributes);
    case Op::scan: return scan_cotangent(dy, x, y);
    case Op::reduce: return reduction_cotangent(dy, x, y);
    default: ir::fail("this op has no adjoint");
  }
}

Exprs concat_cotangents(const Pullback& at) {
  const int dim = at.y()->as<ir::Along>().dim;
  Exprs pieces(at.step.operands.size());
  Window window(at.y()->shape);
  int64_t start = 0;
  for (int operand = 0; operand < static_cast<int>(pieces.size()); ++operand) {
    const int64_t extent = at.x(operand)->shape[dim];
    window.narrow(dim, start, extent);
    if (at.wants(operand)) pieces[operand] = slice(at.dy(), window);
    start += extent;
  }
  return pieces;
}

Exprs matmul_cotangents(const Pullback& at) {
  const Expr dy = broadcast(at.dy(), at.y()->shape);
  const auto transposed = [&](int operand) { return permute(at.x(operand), {0, 2, 1}); };
  return {at.wants(0) ? matmul(dy, transposed(1)) : Expr{},
          at.wants(1) ? matmul(transposed(0), dy) : Expr{}};
}

Exprs primitive_rule(const Pullback& at) {
  const Op op = at.y()->op;
  if (is_elementwise(op)) return at.elementwise([&](int operand) { return partial(at, operand); });
  if (op == Op::concat) return concat_cotangents(at);
  if (op == Op::matmul) return matmul_cotangents(at);
  if (op == Op::gather) return {gather_cotangent(at)};
  if (op == Op::scatter) return scatter_cotangents(at);
  return {adjoint(at.dy(), at.x(), at.y())};
}

Exprs shares_of(const Pullback& at) { return at.step.rule ? at.step.rule(at) : primitive_rule(at); }

// An op that only moves elements moves their tangents in the same way.
Expr moved_tangents(const Step& step, Exprs tangents) {
  absl::InlinedVector<const Expr*, 3> operands;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) tangents[i] = zeros_like(step.operands[i]);
    operands.push_back(&tangents[i]);
  }
  const Expr& y = step.results.front();
  return record(y->op, y->dtype, y->shape, operands, y->attributes);
}

// ---- The walk

// The steps that the outputs depend on, each after those of its operands. Threads may have written
// the tape in any order; this one, and so the order of every sum, follows from the graph alone.
ir::PooledVector<int> needed_steps(const ir::Tape& tape, const ir::Steps& steps,
                                   absl::Span<const Seed> seeds) {
  ir::PooledVector<int> order;
  order.reserve(steps.size());
  ir::PooledVector<bool> seen(steps.size());
  absl::InlinedVector<std::pair<int, size_t>, 32> stack;  // A step, and its next operand.
  const auto visit = [&](const Expr& x) {
    const ir::TapeEntry* entry = tape.find(x);
    if (entry == nullptr || seen[entry->step]) return;
    seen[entry->step] = true;
    stack.emplace_back(entry->step, 0);
  };
  for (const Seed& seed : seeds) {
    for (visit(seed.output); !stack.empty();) {
      auto& [step, next] = stack.back();
      if (next < steps[step].operands.size()) {
        visit(steps[step].operands[next++]);
      } else {
        order.push_back(step);
        stack.pop_back();
      }
    }
  }
  return order;
}

// Closes a tape, and goes back along it.
class Walk {
 public:
  Walk(ir::Tape& tape, void (*recorded)(const ir::NodeRef&))
      : tape_(tape), recorded_(recorded), steps_(tape.close()), cotangents_(steps_.size()) {}

  void run(absl::Span<const Seed> seeds) {
    for (const Seed& seed : seeds) add_to(seed.output, seed.cotangent);
    const ir::PooledVector<int> order = needed_steps(tape_, steps_, seeds);
    for (const int index : order) {
      if (is_band(steps_[index])) ++band_counts_[key_of(steps_[index].operands.front())];
    }
    for (const int index : order | std::views::reverse) step_back(index);
  }

  // Nothing if the walk has not reached it.
  Expr cotangent_of(const Expr& input) const {
    const ir::TapeEntry* entry = tape_.find(input);
    if (entry == nullptr || cotangents_[entry->step].empty()) return {};
    return broadcast(cotangents_[entry->step].front(), input->shape);
  }

 private:
  using Key = std::pair<int, int>;  // A step, and one of its results.
  Key key_of(const Expr& x) const {
    const ir::TapeEntry* entry = tape_.find(x);
    return entry != nullptr ? Key(entry->step, entry->result) : Key(ir::kNone, 0);
  }

  void add_to(const Expr& x, Expr cotangent) {
    const ir::TapeEntry* entry = tape_.find(x);
    if (entry == nullptr || !cotangent.defined()) return;
    cotangents_[entry->step].resize(steps_[entry->step].results.size());
    Expr& total = cotangents_[entry->step][entry->result];
    total = total.defined() ? total + cotangent : std::move(cotangent);
    recorded_(total.node);
  }

  void add_bands(const Expr& x) {
    if (bands_.empty()) return;
    auto found = bands_.extract(key_of(x));
    if (!found) return;
    const Origin origin(x->where, /*backward=*/true);
    for (Expr& layer : join_bands(std::move(found.mapped()), x)) add_to(x, std::move(layer));
  }

  bool is_assignment(const Expr& x) const {
    const ir::TapeEntry* entry = tape_.find(x);
    return entry != nullptr && !entry->has_rule && x->op == Op::assign_slice;
  }

  void step_back(int index) {
    const Step& step = steps_[index];
    for (const Expr& result : step.results) add_bands(result);
    if (step.operands.empty()) return;
    const Origin origin(step.results.front()->where, /*backward=*/true);
    if (is_assignment(step.results.front())) {
      undo_assignment(step, cotangents_[index]);
    } else if (!cotangents_[index].empty()) {
      apply_rule({tape_, step, cotangents_[index]});
    }
    steps_.drop(index);
    cotangents_[index].clear();
  }

  void apply_rule(const Pullback& at) {
    if (is_band(at.step) && band_counts_[key_of(at.x())] >= kFewestBandsToJoin) {
      bands_[key_of(at.x())].emplace_back(at);
      return;
    }
    Exprs shares = shares_of(at);
    for (size_t operand = 0; operand < shares.size(); ++operand) {
      add_to(at.step.operands[operand], std::move(shares[operand]));
    }
  }

  void undo_assignment(const Step& step, const absl::InlinedVector<Expr, 1>& own) {
    const Expr& y = step.results.front();
    auto later = overwritten_.extract(key_of(y));
    if (!later && own.empty()) return;
    if (later && !own.empty()) add_to(y, later.mapped().whole());
    Overwritten rest =
        own.empty() ? std::move(later.mapped()) : Overwritten(broadcast(own[0], y->shape));
    Expr share = rest.undo(step);

    const Expr& base = step.operands[0];
    if (is_assignment(base) && !overwritten_.contains(key_of(base))) {
      overwritten_.emplace(key_of(base), std::move(rest));
    } else if (tape_.find(base) != nullptr) {
      add_to(base, rest.whole());
    }
    add_to(step.operands[1], std::move(share));
  }

  ir::Tape& tape_;
  void (*recorded_)(const ir::NodeRef&);
  ir::Steps steps_;
  ir::PooledVector<absl::InlinedVector<Expr, 1>> cotangents_;  // By step and result.
  // These are by the tensor that is sliced or assigned to.
  absl::flat_hash_map<Key, int> band_counts_;
  absl::flat_hash_map<Key, std::vector<Band>> bands_;
  absl::flat_hash_map<Key, Overwritten> overwritten_;
};

}  // namespace

Expr watch(ir::Tape& tape, const Expr& x) {
  if (!ir::is_float(x->dtype)) return x;
  Expr input = apply(Op::identity, x);
  tape.append({.results = {input}});
  return input;
}

Exprs pull_back(ir::Tape& tape, absl::Span<const Seed> seeds, absl::Span<const Expr> inputs,
                void (*recorded)(const ir::NodeRef&)) {
  Walk walk(tape, recorded);
  walk.run(seeds);
  Exprs result;
  for (const Expr& input : inputs) {
    const Origin origin(input->where, /*backward=*/true);
    const Expr cotangent = walk.cotangent_of(input);
    result.push_back(cotangent.defined() ? cotangent : zeros_like(input));
  }
  return result;
}

// Pulling back is linear in the cotangents, so pulling back through it in turn applies the Jacobian
// itself, whatever their values. That way each op needs one rule only.
Exprs push_forward(const ir::Tape& tape, const Step& step, const Exprs& tangents) {
  if (std::ranges::none_of(tangents, &Expr::defined)) return Exprs(step.results.size());
  const Origin origin(step.results.front()->where, /*backward=*/true);
  if (!step.rule && is_movement(step.results.front()->op)) return {moved_tangents(step, tangents)};

  const ir::OwnedTape transposed;
  Exprs placeholders;
  for (const Expr& y : step.results) {
    placeholders.push_back(ir::is_float(y->dtype) ? watch(*transposed, zeros_like(y)) : Expr{});
  }
  const Exprs shares = shares_of({tape, step, placeholders});
  std::vector<Seed> seeds;
  for (size_t i = 0; i < shares.size(); ++i) {
    if (!shares[i].defined() || !tangents[i].defined()) continue;
    seeds.push_back({broadcast(shares[i], step.operands[i]->shape), tangents[i]});
  }

  Walk walk(*transposed, [](const ir::NodeRef&) {});
  walk.run(seeds);
  Exprs found;
  for (const Expr& each : placeholders) {
    found.push_back(each.defined() ? walk.cotangent_of(each) : Expr{});
  }
  return found;
}

}  // namespace lazyfuse::passes
