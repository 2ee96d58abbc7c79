// Integers combine to the same result in any order, so atomics may do it.
#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"
#include "passes/rewrites/scatters/methods.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;
using ir::Value;

Id scatter_by_parts(GraphBuilder& graph, const Value& scatter, int64_t count) {
  const Id parts = graph.add(Op::scatter_parts, scatter, {count, scatter.numel()},
                             {scatter.operands[1], scatter.operands[2]}, scatter.attributes);
  const Id whole =
      graph.infer(Op::reduce, scatter, {parts}, ir::Reduce{scatter.combine(), ir::only(0)});
  const Id shaped = graph.add(Op::reshape, scatter, scatter.shape, {whole});
  return graph.infer(scatter.combine(), scatter, {scatter.operands[0], shaped});
}

// A word has 63 bits, of which the values leave some free to carry into. What each of them loses
// adds up too, so many values need a second word for their lower bits.
constexpr int kCarryBitsInOneWord = 18;
constexpr int kCarryBitsInTwoWords = 27;

class IntegerForm : Formula {
 public:
  IntegerForm(GraphBuilder& graph, const Value& scatter, const ir::Target& target)
      : Formula(graph, scatter),
        scatter_(scatter),
        target_(target),
        base_(scatter.operands[0]),
        positions_(scatter.operands[1]),
        values_(scatter.operands[2]) {}

  // Floats are in the order of their bits, once those of the negative ones are turned over.
  Id extreme() {
    const DType word = scatter_.dtype == float64 ? int64 : int32;
    const int last_bit = ir::bit_width(word) - 1;
    const Id highest = number(static_cast<int64_t>(ir::highest(word)), word);
    const auto turned = [&](Id bits) {
      const Id mask = infer(Op::bit_and, {apply(Op::shift_right, bits, last_bit), highest});
      return infer(Op::bit_xor, {bits, mask});
    };
    const Id winner = scatter_.combine() == Op::max ? highest : infer(Op::bit_not, {highest});
    const auto key = [&](Id x) {
      return select(infer(Op::equal, {x, x}), turned(bitcast(x, word)), winner);
    };
    return bitcast(turned(scatter(scatter_.combine(), key(base_), positions_, key(values_))),
                   scatter_.dtype);
  }

  // One scatter finds the largest magnitude in each bin. A second adds the bin's values in fixed
  // point, scaled by that.
  Id sum() {
    const Id bits = bitcast(values_, int32);
    const Id magnitude = apply(Op::bit_and, bits, INT32_MAX);
    const Id is_negative = apply(Op::less, bits, 0);
    const Id tops = scatter(Op::max, zeros(int32), positions_, magnitude);
    const Id top = infer(Op::gather, {tops, positions_}, ir::Along{1});

    const bool takes_two = graph_[values_].shape[1] >> kCarryBitsInOneWord > 0;
    const int word_bits = 63 - (takes_two ? kCarryBitsInTwoWords : kCarryBitsInOneWord);
    const int spare_bits = word_bits - kDigits;
    const Id exponent = exponent_of(magnitude);
    const Id digits = cast(
        infer(Op::sub, {magnitude, apply(Op::shift_left, apply(Op::sub, exponent, 1), 23)}), int64);
    const Id distance = cast(infer(Op::sub, {exponent_of(top), exponent}), int64);
    const auto with_sign = [&](Id size) {
      return select(is_negative, infer(Op::neg, {size}), size);
    };
    const Id term =
        with_sign(infer(Op::shift_right, {apply(Op::shift_left, digits, spare_bits), distance}));
    // Where the top is 0, infinite or NaN, only the signs of the values that reach it matter.
    const Id sign = select(is_negative, number(int64_t{1} << 32, int64), number(1, int64));
    const Id vote = select(infer(Op::equal, {magnitude, top}), sign, number(0, int64));
    const Id sums =
        scatter(Op::add, zeros(int64), positions_, select(is_ordinary(top), term, vote));

    Id in_units = cast(sums, float64);
    if (takes_two) {
      const Id lost_bits = apply(Op::max, apply(Op::sub, distance, spare_bits), 0);
      const Id both = infer(Op::shift_right, {apply(Op::shift_left, digits, word_bits), lost_bits});
      const Id low = apply(Op::bit_and, both, (int64_t{1} << word_bits) - 1);
      // Few values are so far under their top, and the others need no atomic.
      const Id where =
          select(apply(Op::equal, low, 0), number(-1, graph_[positions_].dtype), positions_);
      const Id lows = cast(scatter(Op::add, zeros(int64), where, with_sign(low)), float64);
      in_units = infer(Op::add, {in_units, times_two_to(lows, number(-word_bits, int32))});
    }
    const Id ordinary =
        times_two_to(in_units, apply(Op::sub, exponent_of(tops), 127 + 23 + spare_bits));
    const Id total = select(is_ordinary(tops), ordinary, from_votes(sums, tops));
    return cast(infer(Op::add, {cast(base_, float64), total}), float32);
  }

 private:
  static constexpr int kDigits = 24;
  static constexpr int kInfinity = 0x7f800000;

  Id zeros(DType dtype) { return add(Op::literal, dtype, scatter_.shape, {}, ir::Literal{0}); }

  Id scatter(Op combine, Id base, Id positions, Id values) {
    const Value whole =
        graph_[infer(Op::scatter, {base, positions, values}, ir::Combining{combine})];
    return scatter_integers(graph_, whole, target_);
  }

  Id is_ordinary(Id magnitude) {
    return infer(Op::bit_and,
                 {apply(Op::not_equal, magnitude, 0), apply(Op::less, magnitude, kInfinity)});
  }

  // A denormal has the exponent of the least normal number.
  Id exponent_of(Id magnitude) { return apply(Op::max, apply(Op::shift_right, magnitude, 23), 1); }

  Id times_two_to(Id wide, Id power) {
    const Id exponent = cast(apply(Op::add, power, 1023), int64);
    return infer(Op::mul, {wide, bitcast(apply(Op::shift_left, exponent, 52), float64)});
  }

  // A bin without values gets -0, which leaves its base as it is.
  Id from_votes(Id votes, Id tops) {
    const Id top = bitcast(tops, float32);
    const Id nothing = infer(Op::neg, {number(0, float32)});
    const Id has_positive = apply(Op::not_equal, cast(votes, int32), 0);
    const Id has_negative = apply(Op::not_equal, apply(Op::shift_right, votes, 32), 0);
    const Id positive = select(has_positive, top, nothing);
    const Id negative = select(has_negative, infer(Op::neg, {top}), nothing);
    return cast(infer(Op::add, {positive, negative}), float64);
  }

  const Value& scatter_;
  const ir::Target& target_;
  Id base_;
  Id positions_;
  Id values_;
};

}  // namespace

Id scatter_integers(GraphBuilder& graph, const Value& scatter, const ir::Target& target) {
  const int64_t parts = parts_for(scatter, graph[scatter.operands[1]].numel(), target);
  return parts < 2 ? graph.add(scatter) : scatter_by_parts(graph, scatter, parts);
}

bool has_integer_form(const Value& scatter, const Value& values) {
  if (scatter.combine() != Op::add) return scatter.combine() != Op::mul;
  return scatter.dtype == float32 && values.shape[1] >> kCarryBitsInTwoWords == 0;
}

Id scatter_as_integers(GraphBuilder& graph, const Value& scatter, const ir::Target& target) {
  IntegerForm form(graph, scatter, target);
  return scatter.combine() == Op::add ? form.sum() : form.extreme();
}

}  // namespace lazyfuse::passes
