// What all kernel shapes share. A shape decides which thread visits which elements; the writer
// decides what a visit computes, accumulates and stores.
#pragma once

#include <optional>
#include <span>

#include "codegen/parts/analysis.h"
#include "codegen/parts/elements.h"
#include "codegen/parts/reduce.h"

namespace lazyfuse::codegen {

using Results = std::vector<std::pair<ir::Id, Val>>;

// Some neighbouring elements of the domain. One that is not valid still lies inside it, so that
// its loads need no branch; it just has no effect.
struct Cell {
  ir::Place place;
  int lanes = 1;
  std::optional<Val> valid{};
  Results results{};  // Of the kernel's products or nests there.
};

class Writer {
 public:
  // Cells' places are in `shape`, and have at most `lanes` lanes.
  Writer(const Job& job, const Shape& shape, int threads, int lanes);

  Builder builder;
  ir::IndexAlgebra algebra;
  Indexer indexer;
  Elements elements;

  void begin_stage(const ir::Stage& stage);  // Visits are of this alone from here on.
  void begin_pass(int pass, int result_lanes = 1);
  // With `divert`, the visit leaves its stores to that.
  using Diversion = std::optional<absl::FunctionRef<void(ir::Id, Val)>>;
  void visit(std::span<const Cell> cells, Diversion divert = {});
  void end_pass(absl::FunctionRef<void(std::span<Partial>)> across_threads);

  // After the last pass: stores what there is one of for each row, at that position of the results.
  void finish_rows(const ir::Index& result, int lanes, std::optional<Val> is_first_thread);

  // The nth cell of each visit feeds the nth set of column sums.
  void begin_column_sums(int sets, int lanes);
  void finish_column_sums(std::span<const ir::Index> positions, std::span<const Val> valid,
                          Val stride, Val member);

  ir::Launch finish(int64_t blocks) &&;

 private:
  struct Effect {
    const ir::Root* root;
    const Cell* cell;
    ir::Index position;
    Val value;
    std::vector<Indexer::Element> pieces{};  // An Op::assemble has these instead.
  };

  Effect evaluate(const ir::Root& root, const Cell& cell, const Shape& shape);
  void apply(std::span<const Effect> effects, size_t set, Diversion divert = {});
  void start_accumulator(const ir::Root& root, int lanes);
  void provide_results(std::span<const ir::Id> ids, std::span<const Partial> partials);
  void finish_totals();

  const Job& job_;
  const ir::Graph& graph_;
  const ir::Group* visited_;  // The job's group, or a stage of it.
  Shape shape_;
  int lanes_;
  int pass_ = 0;
  absl::flat_hash_map<ir::Id, int> pass_of_;  // The first in which each root can be computed.
  absl::flat_hash_map<ir::Id, std::vector<Accumulator>> accumulators_;
  std::vector<ir::Id> reducing_;  // In this pass.
};

}  // namespace lazyfuse::codegen
