#include "passes/rewrites/nests/masked_terms.h"

#include <algorithm>

#include "ir/index/access.h"
#include "ir/index/product.h"

namespace lazyfuse::passes {

using ir::DimMask;
using ir::Id;
using ir::kNone;
using ir::Op;
using ir::Value;

namespace {

constexpr DimMask kKeptAndSwept = ir::only(1) | ir::only(2);

// Many paths may lead to one value.
template <class Key, class Fact>
Fact remembered(absl::flat_hash_map<Key, Fact>& facts, const Key& key, auto find) {
  if (const auto known = facts.find(key); known != facts.end()) return known->second;
  const Fact fact = find();
  return facts[key] = fact;
}

}  // namespace

MaskedTerms::MaskedTerms(GraphBuilder& graph, const ir::Graph& old, Id nest, Mask mask,
                         const std::vector<bool>& is_nested, const std::vector<Id>& names)
    : Formula(graph, old[nest]),
      old_(old),
      nest_(old[nest]),
      mask_(mask),
      is_nested_(is_nested),
      names_(names) {}

Id MaskedTerms::needed_tiles() {
  const Id terms = nest_.operands[0];
  const ir::Bits neutral = ir::neutral_element(nest_.combine(), old_[terms].dtype);
  Id is_neutral = nest_.combine() == Op::add ? is_zero(terms) : equals(terms, neutral);
  const auto require_finite = [&](Id bound) {
    is_neutral = both(Op::bit_and, is_neutral, is_finite(bound));
  };
  // 0 times infinity is NaN, and so is infinity less itself.
  if (!ir::only_reduces(nest_)) require_finite(bound_of_factor(nest_.operands[1], nest_.dtype));
  if (mask_.sum != kNone) {
    const ir::Ids& addends = old_[mask_.sum].operands;
    require_finite(bound(addends[addends[0] == mask_.id ? 1 : 0]));
  }
  if (is_neutral == kNone) return kNone;
  const Id tiles = MaskTiles(graph_, old_, mask_, names_).covered();
  const Id covered = add(Op::expand, bool_, old_[nest_.operands.back()].shape, {tiles});
  return infer(Op::bit_not, {infer(Op::bit_and, {covered, is_neutral})});
}

// ---- Values that are the same along the rows or the columns. These are thin.

Id MaskedTerms::resolve(Id id) const {
  while (is_nested_[id] && old_[id].op == Op::select && old_[id].operands[0] == mask_.id) {
    id = old_[id].operands[mask_.covers ? 1 : 2];
  }
  return id;
}

DimMask MaskedTerms::varying_dims(Id id) {
  id = resolve(id);
  const Value& value = old_[id];
  if (id == mask_.sum || value.op == Op::literal) return 0;
  return remembered(dims_, id, [&] {
    DimMask dims = 0;
    if (is_nested_[id] && value.op != Op::tile_product) {
      for (const Id operand : value.operands) dims |= varying_dims(operand);
      return dims;
    }
    for (int dim = 0; dim < ir::rank(value.shape); ++dim) {
      if (!ir::is_repeated(old_, id, dim, [](Id) { return false; })) dims |= ir::only(dim);
    }
    return dims;
  });
}

bool MaskedTerms::is_thin(Id id) { return (varying_dims(id) & kKeptAndSwept) != kKeptAndSwept; }

bool MaskedTerms::feels_mask(Id id) {
  if (id == mask_.sum || resolve(id) != id) return true;
  return is_nested_[id] && remembered(feels_, id, [&] {
           return std::ranges::any_of(old_[id].operands,
                                      [&](Id operand) { return feels_mask(operand); });
         });
}

// With an extent of 1 along all but those dims.
Id MaskedTerms::thinned(Id id, DimMask dims) {
  id = resolve(id);
  if (id == mask_.sum) return infinity(names_[id], true);
  Value value = old_[id];
  if (ir::rank(value.shape) == 0) return names_[id];
  for (int dim = 0; dim < 3; ++dim) {
    if (!ir::contains(dims, dim)) value.shape[dim] = 1;
  }
  if (!is_nested_[id]) {
    return graph_.add(Op::slice, value, value.shape, {names_[id]}, ir::Slicing::whole(3));
  }
  return remembered(thinned_, std::pair(id, dims), [&] {
    for (Id& operand : value.operands) operand = thinned(operand, dims);
    const auto is_number = [&](Id operand) { return ir::rank(graph_[operand].shape) == 0; };
    if (std::ranges::all_of(value.operands, is_number)) value.shape = {};
    return graph_.add(value);
  });
}

// ---- Facts, each of which is 0-d, or kNone if it is unknown

Id MaskedTerms::total(Op combine, Id written) {
  const Value value = graph_[written];
  if (ir::rank(value.shape) == 0) return written;
  const Id wide = ir::is_half(value.dtype) ? cast(written, float32) : written;
  const DimMask all = ir::only(ir::rank(value.shape)) - 1;
  const Id one = infer(Op::reduce, {wide}, ir::Reduce{combine, all});
  return cast(add(Op::reshape, graph_[one].dtype, {}, {one}), value.dtype);
}

Id MaskedTerms::both(Op op, Id a, Id b) {
  return a == kNone || b == kNone ? kNone : infer(op, {a, b});
}

Id MaskedTerms::magnitude(Op extreme, Id thin) {
  if (!ir::is_float(old_[thin].dtype) || !is_thin(thin)) return kNone;
  return total(extreme, infer(Op::abs, {thinned(thin)}));
}

Id MaskedTerms::equals(Id id, ir::Bits bits) {
  if (!is_thin(id)) return kNone;
  const Id number = graph_.literal(old_[id], {}, bits);
  return total(Op::min, infer(Op::equal, {thinned(id), number}));
}

Id MaskedTerms::is_zero(Id id) {
  id = resolve(id);
  if (is_thin(id) || !is_nested_[id]) return equals(id, 0);
  return remembered(zeros_, id, [&] { return is_zero_by_operands(old_[id]); });
}

Id MaskedTerms::is_zero_by_operands(const Value& value) {
  const ir::Ids& x = value.operands;
  const auto are_zero = [&](Id a, Id b) {
    const Id first = is_zero(a);
    return both(Op::bit_and, first, is_zero(b));
  };
  const auto absorbs = [&](Id zero, Id other) {
    const Id fact = feels_mask(zero) ? is_zero(zero) : kNone;
    return both(Op::bit_and, fact, is_finite(bound(other)));
  };
  switch (value.op) {
    case Op::cast:
    case Op::neg: return is_zero(x[0]);
    case Op::add:
    case Op::sub: return are_zero(x[0], x[1]);
    case Op::select: return are_zero(x[1], x[2]);
    case Op::mul: {
      const Id left = absorbs(x[0], x[1]);
      const Id right = absorbs(x[1], x[0]);
      return left == kNone ? right : right == kNone ? left : infer(Op::bit_or, {left, right});
    }
    case Op::div: {
      const Id least = magnitude(Op::min, x[1]);
      const Id divides = both(Op::less, number(0, value.dtype), least);
      return both(Op::bit_and, is_zero(x[0]), divides);
    }
    default: return kNone;
  }
}

// No magnitude is larger, and it is NaN or infinite if any may be.
Id MaskedTerms::bound(Id id) {
  id = resolve(id);
  if (is_thin(id) || !is_nested_[id] || !ir::is_float(old_[id].dtype))
    return magnitude(Op::max, id);
  return remembered(bounds_, id, [&] { return bound_by_operands(old_[id]); });
}

// Rounding never changes the order of two numbers, so each op on bounds, in the same dtype, bounds
// its result.
Id MaskedTerms::bound_by_operands(const Value& value) {
  const ir::Ids& x = value.operands;
  const auto of_two = [&](Op op, Id a, Id b) {
    const Id first = bound(a);
    return both(op, first, bound(b));
  };
  switch (value.op) {
    case Op::tile_product: {
      const Id left = bound_of_factor(x[0], value.dtype);
      const Id term = both(Op::mul, left, bound_of_factor(x[1], value.dtype));
      return apply(Op::mul, term, 2 * old_[x[0]].shape[2]);  // Twice, for the errors of its sum.
    }
    case Op::cast: return bound(x[0]) == kNone ? kNone : cast(bound(x[0]), value.dtype);
    case Op::neg:
    case Op::abs: return bound(x[0]);
    case Op::tanh: return of_two(Op::add, x[0], x[0]);  // Twice, for the library's error.
    case Op::add:
    case Op::sub: return of_two(Op::add, x[0], x[1]);
    case Op::mul: return of_two(Op::mul, x[0], x[1]);
    case Op::min:
    case Op::max: return of_two(Op::max, x[0], x[1]);
    case Op::select: return of_two(Op::max, x[1], x[2]);
    case Op::div: {
      const Id dividend = bound(x[0]);
      return both(Op::div, dividend, magnitude(Op::min, x[1]));
    }
    default: return kNone;
  }
}

// Without its views, a factor is read in the order of its memory, and once for all nests.
Id MaskedTerms::bound_of_factor(Id id, DType dtype) {
  constexpr int64_t kMostPieces = 3;  // Such as queries, keys and values, which then share a bound.
  const auto is_view = [&](const Value& value) {
    if (value.op == Op::slice)
      return old_[value.operands[0]].numel() <= kMostPieces * value.numel();
    return value.op == Op::reshape || value.op == Op::permute || value.op == Op::expand;
  };
  while (is_view(old_[id])) id = old_[id].operands[0];
  return total(Op::max, infer(Op::abs, {cast(names_[id], dtype)}));
}

Id MaskedTerms::is_finite(Id bound) {
  return bound == kNone ? kNone : infer(Op::less, {bound, infinity(bound, false)});
}

Id MaskedTerms::infinity(Id like, bool is_negative) {
  const Value value = graph_[like];
  return graph_.literal(value, {},
                        is_negative ? ir::lowest(value.dtype) : ir::highest(value.dtype));
}

}  // namespace lazyfuse::passes
