// The elements of the ops that index by values.
#include "codegen/parts/elements.h"
#include "codegen/parts/reduce.h"

namespace lazyfuse::codegen {
namespace {

using ir::Id;
using ir::Op;
using ir::Place;

// The dtype in which a check compares: the index's sign, and room for it and for the extent.
DType checking_dtype(const ir::Graph& graph, Id check) {
  const DType index = graph[graph[check].operands[0]].dtype;
  const bool is_wide = element_size(index) == 8 || graph[check].dtype == int64;
  const DType dtype = is_wide ? int64 : int32;
  return ir::is_signed(index) ? dtype : ir::unsigned_like(dtype);
}

}  // namespace

// A thread keeps its bad indices in a register until it ends, since a branch at each check would
// make every load wait for the one before it. 0 is always in range, and so stands for none.
void Elements::begin_checks() {
  for (const Id id : group_.values) {
    if (graph_[id].op != Op::check_index) continue;
    const DType word = ir::unsigned_like(checking_dtype(graph_, id));
    faults_[id] = builder_.variable(builder_.constant(word, 0));
  }
}

Val Elements::check_index(Id id, const Place& place) {
  const ir::Value& check = graph_[id];
  const DType dtype = checking_dtype(graph_, id);
  const DType word = ir::unsigned_like(dtype);
  const Val index = cast(operand(id, 0, place), dtype);
  const Val extent =
      builder_.parameter(dtype, {.value = static_cast<uint64_t>(check.as<ir::Bounds>().extent)});
  const bool wraps = check.as<ir::Bounds>().negatives_wrap && ir::is_signed(dtype);
  const Val position = wraps ? index + select(index < 0, extent, 0) : index;
  const Val unsigned_position = bitcast(position, word);
  const Val is_inside = unsigned_position < bitcast(extent, word);

  const Val is_bad = valid_ ? *valid_ & !is_inside : !is_inside;
  const Val bad = combine_lanes(Op::max, select(is_bad, bitcast(index, word), 0));
  builder_.assign(faults_.at(id), max(builder_.read(faults_.at(id)), bad));
  return select(is_inside, cast(position, check.dtype), -1);
}

// Taking the largest makes the message the same in every run.
void Elements::report_faults() {
  for (const Id id : group_.values) {
    if (graph_[id].op != Op::check_index) continue;
    const ir::Argument argument{ir::Argument::Kind::fault,
                                static_cast<uint64_t>(graph_[id].as<ir::Bounds>().number)};
    const int word = builder_.global_array(ir::Space::updated, uint64, argument);
    const Val bad = bitcast(builder_.read(faults_.at(id)), checking_dtype(graph_, id));
    builder_.when(!equal(bad, 0), [&] {
      const Val widened = cast(bad, uint64);
      builder_.atomic(Op::max, word, builder_.number(0), widened);
    });
  }
}

// The position becomes one more variable of the index. Where the lanes share it, neighbours in the
// result are still neighbours in the source.
Val Elements::gather(Id id, const Place& place) {
  const ir::Value& value = graph_[id];
  const int dim = value.as<ir::Along>().dim;
  const int64_t last = graph_[value.operands[0]].shape[dim] - 1;
  const Val position = cast(at(value.operands[1], place), builder_.index_dtype());
  const Val not_below = max(position, 0);
  const Val inside = min(not_below, builder_.size(last));
  Place source = place;
  source[dim] = last == 0 ? 0 : indexer_.variable(inside, {0, last});
  const Val element = at(value.operands[0], source);
  return select(!(position < 0), element, 0);
}

Val Elements::reduce_range(Id id, const Place& place) {
  const ir::Value& value = graph_[id];
  const int64_t last = graph_[value.operands[0]].shape[1] - 1;
  const Val start = cast(at(value.operands[1], place), builder_.index_dtype());
  const Val end = cast(at(value.operands[2], place), builder_.index_dtype());
  if (start.lanes() > 1 || end.lanes() > 1) throw NotVectorisable();

  const Val neutral = builder_.neutral(value.combine(), value.dtype);
  const Val total = builder_.variable(splat(neutral, lanes_of(place)));
  const auto term_at = [&](Val position) {
    return at(value.operands[0], {place[0], indexer_.variable(position, {0, last}), place[2]});
  };
  // A term mostly waits for a chain of gathers, so two go at once where there are registers left.
  constexpr size_t kMostValuesForPairs = 100;
  const bool takes_pairs = group_.values.size() <= kMostValuesForPairs;
  builder_.loop(start, end, takes_pairs ? 2 : 1, [&](Val position) {
    const Val first = term_at(position);
    Val so_far = apply(value.combine(), builder_.read(total), first);
    if (takes_pairs) {
      const Val has_next = position + 1 < end;
      const Val second = term_at(select(has_next, position + 1, position));
      so_far = select(has_next, apply(value.combine(), so_far, second), so_far);
    }
    builder_.assign(total, so_far);
  });
  return builder_.read(total);
}

}  // namespace lazyfuse::codegen
