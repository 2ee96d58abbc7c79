// Computes a value of the graph at one place, by pushing the place down to what is in memory.
#pragma once

#include <functional>
#include <span>

#include "codegen/parts/indexer.h"
#include "ir/plan/plan.h"

namespace lazyfuse::codegen {

// Thrown when the lanes of a vector would need loops of different lengths.
struct NotVectorisable {};

class Elements {
 public:
  Elements(const ir::Graph& graph, const ir::Group& group, Builder& builder,
           ir::IndexAlgebra& algebra, Indexer& indexer);

  // A scalar if it is the same in every lane.
  Val at(ir::Id id, const ir::Place& place);
  Val load(ir::Id id, const ir::Index& position);
  void prefetch(ir::Id id, Val position);
  void store(ir::Id id, const ir::Index& position, Val value);
  // Of an Op::assemble: each piece's element at a place of the pieces, and where it goes.
  std::vector<Indexer::Element> pieces_at(ir::Id id, const ir::Place& place);
  void store(ir::Id id, std::vector<Indexer::Element> pieces);
  void stream_results() { result_space_ = ir::Space::streamed; }  // Before any is stored.

  // Gives the result of a reduction or a leader for the place in hand, or a load or a value that is
  // at hand.
  void provide_result(ir::Id id, Val value) { results_[id] = value; }
  void provide_load(ir::Id id, const ir::Index& position, Val value) {
    loaded_.set({id, position}, value);
  }
  void provide_value(ir::Id id, const ir::Place& place, Val value) {
    computed_.set({id, place}, value);
  }

  // From here on, `source` gives the value at any place.
  using Source = std::function<Val(const ir::Place&)>;
  void provide_source(ir::Id id, Source source) { sources_[id] = std::move(source); }

  // A bad index counts only where this holds: a cell without effect may compute with anything.
  void set_valid(std::optional<Val> valid) { valid_ = valid; }
  // Ends a kernel, by telling the host of the bad indices that the thread has met.
  void report_faults();

 private:
  Val compute(ir::Id id, const ir::Place& place);
  Val operand(ir::Id id, int position, const ir::Place& place);
  Val overlay(ir::Id id, int top, const ir::Place& place);
  Val concat(ir::Id id, const ir::Place& place);
  Val check_index(ir::Id id, const ir::Place& place);
  Val gather(ir::Id id, const ir::Place& place);
  Val reduce_range(ir::Id id, const ir::Place& place);
  void begin_checks();
  Val fold(ir::Id id, const ir::Place& place, ir::Place positions, bool is_main);
  void add_runs(Val sum, std::span<const ir::Copies::Run> runs, int64_t extent,
                absl::FunctionRef<Val(const ir::Index&)> copy_at);
  std::optional<Val> load_by_neighbour(ir::Id id, const ir::Index& position);
  std::optional<Val> load_interleaved(ir::Id id, const ir::Index& position);
  bool spans_buffer(ir::Id id, const ir::Index& position, int64_t margin) const;
  bool takes_work(ir::Id id) const;
  int lanes_of(const ir::Place& place);
  int array(ir::Id id, ir::Space space);

  const ir::Graph& graph_;
  const ir::Group& group_;
  Builder& builder_;
  ir::IndexAlgebra& algebra_;
  Indexer& indexer_;
  Memo<std::pair<ir::Id, ir::Place>> computed_;
  Memo<std::pair<ir::Id, ir::Index>> loaded_;
  absl::flat_hash_map<ir::Id, Val> results_;
  absl::flat_hash_map<ir::Id, Source> sources_;
  absl::flat_hash_map<ir::Id, int> arrays_;
  absl::flat_hash_map<ir::Id, Val> faults_;  // For each check, a variable: its largest bad index.
  std::optional<Val> valid_;
  ir::Space result_space_ = ir::Space::output;
};

}  // namespace lazyfuse::codegen
