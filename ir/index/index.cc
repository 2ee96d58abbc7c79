#include "ir/index/index.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/check.h"

namespace lazyfuse::ir {
namespace {

// No tensor has more than 2^48 elements, so coordinates that cancel when they are flattened stay
// under this. A sum over 32 dims, and its remainder, still fit in 63 bits.
constexpr double kLargestMagnitude = 0x1p52;

// a * b + c
int64_t checked_multiply_add(int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  check(!__builtin_mul_overflow(a, b, &result) && !__builtin_add_overflow(result, c, &result),
        "an index overflows");
  return result;
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

Range intersect(Range a, Range b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }

Range shifted(Range range, int64_t by) { return {range.low + by, range.high + by}; }

}  // namespace

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.offset = checked_multiply_add(b.offset, 1, sum.offset);
  for (const Term& term : b.terms) {
    auto* at = std::ranges::lower_bound(sum.terms, term.atom, {}, &Term::atom);
    if (at == sum.terms.end() || at->atom != term.atom) {
      sum.terms.insert(at, term);
      continue;
    }
    at->scale = checked_multiply_add(term.scale, 1, at->scale);
    if (at->scale == 0) sum.terms.erase(at);
  }
  return sum;
}

Index operator-(const Index& a, const Index& b) { return a + b * -1; }

Index operator*(Index index, int64_t scale) {
  if (scale == 0) return 0;
  index.offset = checked_multiply_add(index.offset, scale, 0);
  for (Term& term : index.terms) term.scale = checked_multiply_add(term.scale, scale, 0);
  return index;
}

Index IndexAlgebra::variable(Range range, int64_t multiple, bool per_lane) {
  atoms_.push_back({.range = range, .multiple = multiple, .per_lane = per_lane});
  return Index(Term{static_cast<int>(atoms_.size()) - 1});
}

Place IndexAlgebra::any_place(const Shape& shape) {
  Place place;
  for (const int64_t extent : shape) place.push_back(variable({0, extent - 1}));
  return place;
}

Index IndexAlgebra::intern(Atom::Kind kind, const Index& argument, int64_t constant, Range range) {
  const Range limits = kind == Atom::Kind::clamp ? range : Range{};
  const auto [entry, is_new] = interned_.try_emplace(
      {kind, argument, constant, limits.low, limits.high}, static_cast<int>(atoms_.size()));
  if (is_new) atoms_.push_back({kind, argument, constant, range, 1, is_per_lane(argument)});
  return Index(Term{entry->second});
}

const Atom* IndexAlgebra::sole_atom(const Index& index, Atom::Kind kind) const {
  if (index.terms.size() != 1 || index.terms[0].scale != 1) return nullptr;
  const Atom& sole = atom(index.terms[0].atom);
  return sole.kind == kind ? &sole : nullptr;
}

// A bound on every sum of some of its terms.
double IndexAlgebra::magnitude(const Index& index) const {
  double sum = std::abs(static_cast<double>(index.offset));
  for (const Term& term : index.terms) {
    const Atom& part = atom(term.atom);
    const int64_t largest = std::max({-part.range.low, part.range.high, part.multiple});
    sum += std::abs(static_cast<double>(term.scale)) * static_cast<double>(largest);
  }
  return sum;
}

// Drops what cannot carry into a quotient: (8 * i + j) / 16 is 8 * i / 16 if 0 <= j < 8.
Index IndexAlgebra::without_small_terms(const Index& index, int64_t divisor) const {
  for (const Term& candidate : index.terms) {
    const int64_t unit = std::gcd(divisor, candidate.scale * atom(candidate.atom).multiple);
    Index large = floor_div(index.offset, unit) * unit;
    for (const Term& term : index.terms) {
      if (is_multiple(Index(term), unit)) large.terms.push_back(term);
    }
    const Range small = range(index - large);
    if (large != index && small.low >= 0 && small.high < unit) {
      return without_small_terms(large, divisor);
    }
  }
  return index;
}

Index IndexAlgebra::quotient(const Index& index, int64_t divisor) {
  if (divisor == 1) return index;
  const Range bounds = range(index);
  if (std::max<int64_t>(bounds.low, 0) / divisor == bounds.high / divisor) {
    return bounds.high / divisor;
  }

  Index whole = floor_div(index.offset, divisor);
  for (const Term& term : index.terms) {
    if (term.scale % divisor == 0) whole.terms.push_back({term.atom, term.scale / divisor});
  }
  Index rest = index - whole * divisor;
  Range rest_bounds = range(rest);
  if (floor_div(rest_bounds.low, divisor) == floor_div(rest_bounds.high, divisor)) {
    return whole + floor_div(rest_bounds.low, divisor);
  }
  if (rest_bounds.low < 0) {  // Kernels divide without a sign.
    whole = 0;
    rest = index;
    rest_bounds = bounds;
  }
  const Range results{std::max<int64_t>(rest_bounds.low, 0) / divisor, rest_bounds.high / divisor};

  rest = without_small_terms(rest, divisor);
  int64_t common = std::gcd(divisor, rest.offset);
  for (const Term& term : rest.terms) common = std::gcd(common, term.scale);
  divisor /= common;
  rest.offset /= common;
  for (Term& term : rest.terms) term.scale /= common;
  if (divisor == 1) return whole + rest;

  if (const Atom* inner = sole_atom(rest, Atom::Kind::quotient); inner && rest.offset == 0) {
    return whole + quotient(Index(inner->argument), inner->constant * divisor);
  }
  // The new terms alone may suggest a far wider range than the one that was known of the old.
  const Range numerator =
      range(known(rest, {results.low * divisor, results.high * divisor + divisor - 1}));
  return whole + intern(Atom::Kind::quotient, rest, divisor,
                        {std::max<int64_t>(numerator.low, 0) / divisor, numerator.high / divisor});
}

// There is no atom for a remainder. Written this way, coordinates that are flattened again cancel.
Index IndexAlgebra::remainder(const Index& index, int64_t divisor) {
  return known(index - quotient(index, divisor) * divisor, {0, divisor - 1});
}

Index IndexAlgebra::clamp(const Index& index, Range limits) {
  const Range bounds = range(index);
  if (bounds.low >= limits.low && bounds.high <= limits.high) return index;
  if (bounds.high <= limits.low || limits.low == limits.high) return limits.low;
  if (bounds.low >= limits.high) return limits.high;

  const Atom* inner = sole_atom(index, Atom::Kind::clamp);
  const Index argument = inner != nullptr ? inner->argument : index - index.offset;
  return intern(Atom::Kind::clamp, argument, 0, shifted(intersect(bounds, limits), -index.offset)) +
         index.offset;
}

Index IndexAlgebra::at_least(const Index& index, int64_t bound) {
  const Range bounds = range(index);
  if (bounds.low >= bound) return 1;
  if (bounds.high < bound) return 0;
  return intern(Atom::Kind::at_least, index - index.offset, bound - index.offset, {0, 1});
}

Index IndexAlgebra::within(const Index& index, Range limits) {
  if (limits.low > limits.high) return 0;
  const Index reaches = at_least(index, limits.low);
  return known(reaches - at_least(index, limits.high + 1), {0, 1});
}

Index IndexAlgebra::known(const Index& index, Range range) {
  if (index.terms.size() > 1) {
    const Range of_terms = shifted(intersect(range, this->range(index)), -index.offset);
    known_ranges_.insert_or_assign(index.terms, of_terms);
  }
  return index;
}

Index IndexAlgebra::scaled(const Index& coordinate, int64_t extent, int64_t factor) {
  if (magnitude(coordinate) * std::abs(static_cast<double>(factor)) <= kLargestMagnitude) {
    return coordinate * factor;
  }
  const Range inside{0, extent - 1};
  return intern(Atom::Kind::clamp, known(coordinate, inside), 0, inside) * factor;
}

Index IndexAlgebra::flatten(const Place& place, const Shape& shape) {
  Index flat;
  int64_t stride = 1;
  for (int dim = rank(shape) - 1; dim >= 0; stride *= shape[dim--]) {
    flat = flat + scaled(place[dim], shape[dim], stride);
  }
  return flat;
}

Place IndexAlgebra::unflatten(const Index& index, const Shape& shape) {
  Place place(shape.size());
  Index rest = index;
  int64_t outer = numel(shape);
  for (int dim = rank(shape) - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    outer /= shape[dim];
    place[dim] = outer == 1 ? rest : remainder(rest, shape[dim]);
    if (outer > 1) rest = quotient(rest, shape[dim]);
  }
  return place;
}

// Works on the shortest runs of dims that hold equally many elements, so that dims which a
// reshape leaves alone keep their coordinates.
Place IndexAlgebra::reshape(const Place& place, const Shape& from, const Shape& to) {
  if (from == to) return place;
  Place result;
  int next = 0;
  while (result.size() < to.size()) {
    Shape run{to[static_cast<int>(result.size())]};
    Index flat;
    for (int64_t taken = 1; taken != numel(run);) {
      if (taken > numel(run)) {
        run.push_back(to[static_cast<int>(result.size() + run.size())]);
        continue;
      }
      flat = scaled(flat, taken, from[next]) + scaled(place[next], from[next], 1);
      taken *= from[next++];
    }
    for (Index& coordinate : unflatten(known(flat, {0, numel(run) - 1}), run)) {
      result.push_back(std::move(coordinate));
    }
  }
  return result;
}

Range IndexAlgebra::range(const Index& index) const {
  if (index.terms.size() > 1) {
    const auto entry = known_ranges_.find(index.terms);
    if (entry != known_ranges_.end()) return shifted(entry->second, index.offset);
  }
  Range sum{index.offset, index.offset};
  for (const Term& term : index.terms) {
    const Range part = atom(term.atom).range;
    sum.low = checked_multiply_add(term.scale, term.scale > 0 ? part.low : part.high, sum.low);
    sum.high = checked_multiply_add(term.scale, term.scale > 0 ? part.high : part.low, sum.high);
  }
  return sum;
}

bool IndexAlgebra::is_multiple(const Index& index, int64_t factor) const {
  return index.offset % factor == 0 && std::ranges::all_of(index.terms, [&](const Term& term) {
           return term.scale * atom(term.atom).multiple % factor == 0;
         });
}

Index IndexAlgebra::per_lane_part(const Index& index) const {
  Index part;
  for (const Term& term : index.terms) {
    if (atom(term.atom).per_lane) part.terms.push_back(term);
  }
  return part;
}

}  // namespace lazyfuse::ir
