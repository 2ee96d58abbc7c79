// Which elements of its operands one element of a value reads. Every place here is inside its
// tensor, so no load needs a mask: a pad reads the nearest element, and selects afterwards.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <vector>

#include "ir/graph/graph.h"
#include "ir/index/index.h"

namespace lazyfuse::ir {

using Conditions = absl::InlinedVector<Index, 2>;  // Each is 0 or 1; they hold if all are 1.

struct Source {
  Place place;
  Conditions conditions{};  // Whether the element is a copy of this one.
};

// For an elementwise or movement op.
Source source_of(IndexAlgebra& algebra, const Graph& graph, Id id, int operand, const Place& place);

// Along one dim of a fold, the operand's positions that copied an element. There is usually one.
struct Copies {
  struct Single {
    Index position;
    Index exists;  // 0 or 1.
  };
  struct Run {
    Index start;
    Index count;
  };
  absl::InlinedVector<Single, 1> singles;  // The first is the main copy.
  absl::InlinedVector<Run, 2> extra{};     // Those at a border, or in many overlapping windows.
};

// How many of a fold's overlapping windows may be single copies, which need no loop.
inline constexpr int64_t kMostSingleCopies = 5;

Copies copies_of(IndexAlgebra& algebra, const Graph& graph, Id fold, int dim, const Index& at);

// The operand's place for the element at `place`, given one copy's position along each dim.
Place place_of_copy(IndexAlgebra& algebra, const Graph& graph, Id fold, const Place& place,
                    Place positions);

// A reduction's operand seen as `results` rows of `length` elements.
struct Rows {
  Rows(const Graph& graph, Id reduction);
  Rows(const Shape& whole, DimMask dims);       // That run along these dims.
  Rows(int64_t row_count, int64_t row_length);  // Of a plain matrix.

  Place place(IndexAlgebra& algebra, const Index& row, const Index& column) const;
  Index row_at(IndexAlgebra& algebra, const Place& place) const;

  Shape shape;    // The operand's.
  Shape kept;     // The same, with 1 for each reduced dim.
  Shape reduced;  // The same, with 1 for each dim that is not reduced.
  int64_t results = 1;
  int64_t length = 1;
  int64_t parts = 1;
  bool along_last = true;  // The fastest dim is reduced.
  int64_t inner = 1;       // The elements in the last run of dims that are all kept or all reduced.
};

// Follows indices from some elements down to the values that are in memory.
class Footprint {
 public:
  struct Read {
    Id id;
    Index at;  // The place, flattened.
    Place place;

    bool operator==(const Read&) const = default;
  };

  Footprint(IndexAlgebra& algebra, const Graph& graph) : algebra_(algebra), graph_(graph) {}

  // Traces the computation of `id`, or the read of it if it is stored.
  void trace(Id id, const Place& place, absl::FunctionRef<bool(Id)> is_stored);
  // Traces the computation of `id` either way. The place is one of domain_of(id).
  void trace_root(Id id, const Place& place, absl::FunctionRef<bool(Id)> is_stored);

  const std::vector<Read>& reads() const { return reads_; }
  const std::vector<Index>& other_indices() const { return other_indices_; }
  // Each element that is read or computed, in no order.
  const absl::flat_hash_set<std::pair<Id, Place>>& elements() const { return seen_; }

 private:
  Place anywhere_in(Id id);
  void trace_fold(Id id, const Place& place, absl::FunctionRef<bool(Id)> is_stored);

  IndexAlgebra& algebra_;
  const Graph& graph_;
  absl::flat_hash_set<std::pair<Id, Place>> seen_;
  std::vector<Read> reads_;
  std::vector<Index> other_indices_;  // Conditions, counts and positions that a kernel computes.
};

// Whether views make every element along a dim the same one.
bool is_repeated(const Graph& graph, Id id, int dim, absl::FunctionRef<bool(Id)> is_stored);

// The position that an Op::iota or an Op::random_bits counts at a place.
Index counted_position(IndexAlgebra& algebra, const Graph& graph, Id id, Place place);

// Where an Op::assemble puts the element of one piece, given its place in that piece.
Index assembled_position(IndexAlgebra& algebra, const Value& whole, int piece, const Place& place);

// Where an Op::store_into puts an element in its buffer.
Index strided_position(const Value& store, const Place& place);
int64_t buffer_elements(const Value& value);  // How many the buffer of any value spans.

// The shape over which a root is computed: its own, or its operand's if it walks that.
const Shape& domain_of(const Graph& graph, Id id);

// Whether so few places of a pad or an assignment come from this operand that the others skip it.
inline bool is_small_patch(const Value& patch, const Value& whole) {
  return patch.numel() <= whole.numel() / 8;
}

}  // namespace lazyfuse::ir
