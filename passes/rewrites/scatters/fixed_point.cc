// A float32 sum in 64-bit fixed point, whose additions give one result in any order. A word has 63
// bits, of which the values leave some free to carry into.
#include <bit>
#include <cmath>

#include "ir/graph/infer_type.h"
#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"
#include "passes/rewrites/scatters/methods.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

constexpr int kMostCarryBits = 27;
constexpr int kDigits = 24;
constexpr int kExponents = 254;
constexpr int kLeastPower = -149;
constexpr int kInfinity = 0x7f800000;
constexpr int64_t kNegativeVote = int64_t{1} << 32;

class FixedPointSum : Formula {
 public:
  FixedPointSum(GraphBuilder& graph, const Value& scatter, const ir::Target& target)
      : Formula(graph, scatter),
        scatter_(scatter),
        target_(target),
        positions_(scatter.operands[1]),
        count_(graph[positions_].shape[1]),
        bits_(bitcast(scatter.operands[2], int32)),
        magnitude_(apply(Op::bit_and, bits_, INT32_MAX)),
        exponent_(exponent_of(magnitude_)),
        digits_(cast(infer(Op::sub, {magnitude_, apply(Op::shift_left, exponent_, kDigits - 1)}),
                     int64)) {}

  Id build() {
    const int carry_bits = count_ <= 1 << 24 ? 24 : kMostCarryBits;
    const int span = 64 - carry_bits - kDigits;
    const bool is_exact =
        exact_sums_pay(scatter_, graph_[positions_].numel(), ir::ceil_div(kExponents, span) + 1);
    const Id total = is_exact ? by_exponents(span) : by_tops();
    return cast(infer(Op::add, {cast(scatter_.operands[0], float64), total}), float32);
  }

 private:
  // A bin has a word for each `span` exponents, and one for the values that are not finite.
  // The same word of all bins lies together, so the few that most data reach stay in the cache.
  Id by_exponents(int span) {
    const int64_t words = ir::ceil_div(kExponents, span);
    const int64_t bins = scatter_.shape[1];
    const Id own_word = apply(Op::div, exponent_, span);
    const Id shift = infer(Op::sub, {exponent_, apply(Op::mul, own_word, span)});
    const Id term = with_sign(infer(Op::shift_left, {digits_, cast(shift, int64)}));
    const Id votes = select(apply(Op::less_equal, magnitude_, kInfinity), vote(),
                            number(kNegativeVote + 1, int64));
    const Id is_finite = apply(Op::less, magnitude_, kInfinity);

    const DType dtype = ir::position_dtype((words + 1) * bins);
    const Id word = cast(select(is_finite, own_word, number(words, int32)), dtype);
    const Id slot =
        infer(Op::add, {infer(Op::mul, {word, size(bins, dtype)}), cast(positions_, dtype)});
    const Id counts = infer(
        Op::bit_and, {apply(Op::not_equal, magnitude_, 0), apply(Op::not_equal, positions_, -1)});
    const Id sums = scatter(Op::add, {scatter_.shape[0], (words + 1) * bins, scatter_.shape[2]},
                            only_where(counts, slot), select(is_finite, term, votes));

    const auto word_of_bins = [&](int64_t number) {
      return add(Op::slice, int64, scatter_.shape, {sums},
                 ir::Slicing{{0, number * bins, 0}, {1, 1, 1}});
    };
    Id total = from_votes(word_of_bins(words), number(kInfinity, int32));
    if (!is_zeros(scatter_.operands[0])) total = infer(Op::add, {total, signed_zeros()});
    for (int k = 0; k < words; ++k) {
      // Two negations make -0 of an empty word.
      const Id negated = cast(infer(Op::neg, {word_of_bins(k)}), float64);
      const double unit = -std::ldexp(1.0, kLeastPower + k * span);
      const Id scale =
          add(Op::literal, float64, {}, {}, ir::Literal{std::bit_cast<uint64_t>(unit)});
      total = infer(Op::add, {total, infer(Op::mul, {negated, scale})});
    }
    return total;
  }

  // Values that cancel leave no trace in the words, and yet they make 0 of a base of -0. Few bases
  // hold one, and the others need no atomic.
  Id signed_zeros() {
    const Id is_minus_zero = apply(Op::equal, bitcast(scatter_.operands[0], int32), INT32_MIN);
    const Id any = infer(Op::reduce, {cast(is_minus_zero, int32)}, ir::Reduce{Op::max, 0b111});
    const Id matters = cast(add(Op::reshape, int32, {}, {any}), bool_);
    const Id changes = infer(Op::bit_and, {matters, apply(Op::not_equal, bits_, INT32_MIN)});
    const Id one = add(Op::literal, int32, graph_[positions_].shape, {}, ir::Literal{1});
    const Id marks = scatter(Op::max, scatter_.shape, only_where(changes, positions_), one);
    return from_votes(cast(marks, int64), number(0, int32));
  }

  // One scatter finds the largest magnitude in each bin. A second adds the bin's values, scaled by
  // that. What each of them loses adds up, so many values need a second word for their lower bits.
  Id by_tops() {
    constexpr int kCarryBitsInOneWord = 18;
    const Shape& shape = scatter_.shape;
    const Id tops = scatter(Op::max, shape, positions_, magnitude_);
    const Id top = infer(Op::gather, {tops, positions_}, ir::Along{1});

    const bool takes_two = count_ >> kCarryBitsInOneWord > 0;
    const int word_bits = 63 - (takes_two ? kMostCarryBits : kCarryBitsInOneWord);
    const int spare_bits = word_bits - kDigits;
    const Id distance = cast(infer(Op::sub, {exponent_of(top), exponent_}), int64);
    const Id term =
        with_sign(infer(Op::shift_right, {apply(Op::shift_left, digits_, spare_bits), distance}));
    // Where the top is 0, infinite or NaN, only the signs of the values that reach it matter.
    const Id votes = select(infer(Op::equal, {magnitude_, top}), vote(), number(0, int64));
    const Id sums = scatter(Op::add, shape, positions_, select(is_ordinary(top), term, votes));

    Id in_units = cast(sums, float64);
    if (takes_two) {
      const Id lost_bits = apply(Op::max, apply(Op::sub, distance, spare_bits), 0);
      const Id both =
          infer(Op::shift_right, {apply(Op::shift_left, digits_, word_bits), lost_bits});
      const Id low = apply(Op::bit_and, both, (int64_t{1} << word_bits) - 1);
      // Few values are so far under their top, and the others need no atomic.
      const Id where = only_where(apply(Op::not_equal, low, 0), positions_);
      const Id lows = cast(scatter(Op::add, shape, where, with_sign(low)), float64);
      in_units = infer(Op::add, {in_units, times_two_to(lows, number(-word_bits, int32))});
    }
    const Id ordinary =
        times_two_to(in_units, apply(Op::add, exponent_of(tops), kLeastPower - spare_bits));
    return select(is_ordinary(tops), ordinary, from_votes(sums, tops));
  }

  // Into zeros.
  Id scatter(Op combine, const Shape& shape, Id positions, Id values) {
    const Id base = add(Op::literal, graph_[values].dtype, shape, {}, ir::Literal{0});
    const Value whole =
        graph_[infer(Op::scatter, {base, positions, values}, ir::Combining{combine})];
    return scatter_integers(graph_, whole, target_);
  }

  Id only_where(Id condition, Id positions) {
    return select(condition, positions, number(-1, graph_[positions].dtype));
  }

  bool is_zeros(Id id) const {
    while (graph_[id].op == Op::reshape || graph_[id].op == Op::expand) id = graph_[id].operands[0];
    return graph_[id].op == Op::literal && graph_[id].as<ir::Literal>().bits == 0;
  }

  // -1 for a negative value, and else 0.
  Id sign_mask() { return cast(apply(Op::shift_right, bits_, 31), int64); }

  Id with_sign(Id size) {
    const Id mask = sign_mask();
    return infer(Op::sub, {infer(Op::bit_xor, {size, mask}), mask});
  }

  // The low half of a word counts positive values, and the high half negative ones.
  Id vote() { return apply(Op::add, apply(Op::bit_and, sign_mask(), kNegativeVote - 1), 1); }

  // A bin without values gets -0, which leaves its base as it is.
  Id from_votes(Id votes, Id magnitude) {
    const Id size = bitcast(magnitude, float32);
    const Id nothing = infer(Op::neg, {number(0, float32)});
    const Id has_positive = apply(Op::not_equal, cast(votes, int32), 0);
    const Id has_negative = apply(Op::not_equal, apply(Op::shift_right, votes, 32), 0);
    const Id positive = select(has_positive, size, nothing);
    const Id negative = select(has_negative, infer(Op::neg, {size}), nothing);
    return cast(infer(Op::add, {positive, negative}), float64);
  }

  Id is_ordinary(Id magnitude) {
    return infer(Op::bit_and,
                 {apply(Op::not_equal, magnitude, 0), apply(Op::less, magnitude, kInfinity)});
  }

  // From 0, which denormals share with the least normal numbers.
  Id exponent_of(Id magnitude) {
    return apply(Op::max, apply(Op::sub, apply(Op::shift_right, magnitude, kDigits - 1), 1), 0);
  }

  Id times_two_to(Id wide, Id power) {
    const Id exponent = cast(apply(Op::add, power, 1023), int64);
    return infer(Op::mul, {wide, bitcast(apply(Op::shift_left, exponent, 52), float64)});
  }

  const Value& scatter_;
  const ir::Target& target_;
  Id positions_;
  int64_t count_;  // Of the values that may meet in a bin.
  // A value's magnitude is digits_ times 2 to the power of exponent_ + kLeastPower.
  Id bits_;
  Id magnitude_;
  Id exponent_;
  Id digits_;
};

}  // namespace

bool fits_fixed_point(const Value& values) {
  return values.dtype == float32 && values.shape[1] >> kMostCarryBits == 0;
}

Id sum_in_fixed_point(GraphBuilder& graph, const Value& scatter, const ir::Target& target) {
  return FixedPointSum(graph, scatter, target).build();
}

}  // namespace lazyfuse::passes
