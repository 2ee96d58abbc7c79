// Index algebra. An index is a canonical sum of scaled atoms, so that equal indices compare equal
// and contiguity, alignment and range are look-ups.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <vector>

#include "ir/shape.h"

namespace lazyfuse::ir {

struct Range {  // Both ends are included.
  int64_t low = 0;
  int64_t high = 0;

  int64_t count() const { return high - low + 1; }
  bool operator==(const Range&) const = default;
};

struct Term {
  int atom = 0;
  int64_t scale = 1;

  bool operator==(const Term&) const = default;
  template <class H>
  friend H AbslHashValue(H state, const Term& term) {
    return H::combine(std::move(state), term.atom, term.scale);
  }
};

struct Index {
  using Terms = absl::InlinedVector<Term, 3>;

  Index(int64_t constant = 0) : offset(constant) {}
  explicit Index(Term term) : terms{term} {}

  Terms terms;  // By rising atom. No scale is 0.
  int64_t offset = 0;

  bool is_constant() const { return terms.empty(); }
  bool operator==(const Index&) const = default;
  template <class H>
  friend H AbslHashValue(H state, const Index& index) {
    return H::combine(std::move(state), index.terms, index.offset);
  }
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator*(Index index, int64_t scale);

// The coordinates of one element.
using Place = absl::InlinedVector<Index, 4>;

struct Atom {
  enum class Kind : uint8_t {
    variable,
    quotient,  // argument / constant, where the argument is never negative.
    clamp,     // The argument, limited to `range`.
    at_least,  // 1 if argument >= constant, else 0.
  };
  Kind kind = Kind::variable;
  Index argument{};
  int64_t constant = 0;
  Range range{};
  int64_t multiple = 1;   // Divides every value that it takes.
  bool per_lane = false;  // Differs between the lanes of a vector.
};

// Owns the atoms, and simplifies as it builds.
class IndexAlgebra {
 public:
  Index variable(Range range, int64_t multiple = 1, bool per_lane = false);
  Place any_place(const Shape& shape);                  // A new variable for each dim.
  Index quotient(const Index& index, int64_t divisor);  // Of an index that is never negative.
  Index remainder(const Index& index, int64_t divisor);
  Index clamp(const Index& index, Range limits);
  Index at_least(const Index& index, int64_t bound);
  Index within(const Index& index, Range limits);  // 1 or 0.

  // Notes a range that holds wherever the index's variables exist, but that its terms do not show.
  Index known(const Index& index, Range range);

  // A coordinate in [0, extent) times a factor. Each view in a chain can multiply the scales again.
  // Before they would overflow, the coordinate becomes an atom of its own, whose scale starts at 1.
  Index scaled(const Index& coordinate, int64_t extent, int64_t factor);

  Index flatten(const Place& place, const Shape& shape);
  Place unflatten(const Index& index, const Shape& shape);
  Place reshape(const Place& place, const Shape& from, const Shape& to);

  const Atom& atom(int id) const { return atoms_[id]; }  // It comes after those in its argument.
  int atom_count() const { return static_cast<int>(atoms_.size()); }
  Range range(const Index& index) const;
  bool is_multiple(const Index& index, int64_t factor) const;
  Index per_lane_part(const Index& index) const;
  bool is_per_lane(const Index& index) const { return !per_lane_part(index).is_constant(); }

 private:
  Index intern(Atom::Kind kind, const Index& argument, int64_t constant, Range range);
  Index without_small_terms(const Index& index, int64_t divisor) const;
  const Atom* sole_atom(const Index& index, Atom::Kind kind) const;
  double magnitude(const Index& index) const;

  std::vector<Atom> atoms_;
  absl::flat_hash_map<std::tuple<Atom::Kind, Index, int64_t, int64_t, int64_t>, int> interned_;
  absl::flat_hash_map<Index::Terms, Range> known_ranges_;
};

}  // namespace lazyfuse::ir
