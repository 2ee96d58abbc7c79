#include "codegen/parts/writer.h"

#include <algorithm>

#include "ir/plan/visits.h"

namespace lazyfuse::codegen {

using ir::Id;
using ir::Level;
using ir::Root;

Writer::Writer(const Job& job, const Shape& shape, int threads, int lanes)
    : builder(threads, index_dtype(job)),
      indexer(builder, algebra, job.target.is_gpu()),
      elements(job.graph(), job.group, builder, algebra, indexer),
      job_(job),
      graph_(job.graph()),
      visited_(&job.group),
      shape_(shape),
      lanes_(lanes),
      pass_of_(first_passes(job)) {
  for (const Root& root : job.group.roots) {
    if (root.level == Level::total && ir::is_reduction(graph_[root.id].op)) {
      start_accumulator(root, 1);
    }
  }
}

// A float32 sum is kept in float64 where a thread adds many values in a row: along a CPU's rows,
// and for totals. Where float64 is too slow to keep up with memory, a pair of floats stands in.
void Writer::start_accumulator(const Root& root, int lanes) {
  constexpr int kSlowestUsableFloat64 = 4;
  const ir::Value& value = graph_[root.id];
  const bool is_long = root.level == Level::total ||
                       (!job_.target.is_gpu() && job_.group.kernel_shape == ir::KernelShape::row);
  const ir::Type type{is_long ? long_total_dtype(value.combine(), value.dtype) : value.dtype,
                      lanes};
  if (type.dtype != value.dtype && job_.target.float64_slowdown > kSlowestUsableFloat64) {
    accumulators_[root.id].push_back(Accumulator::in_pairs(builder));
    return;
  }
  const int in_register = job_.target.vector_bytes / std::min<int>(element_size(value.dtype), 4);
  accumulators_[root.id].emplace_back(builder, value.combine(), type,
                                      std::min(lanes_, in_register));
}

void Writer::begin_stage(const ir::Stage& stage) {
  visited_ = &stage.map;
  shape_ = stage.shape;
}

void Writer::begin_pass(int pass, int result_lanes) {
  pass_ = pass;
  reducing_.clear();
  for (const Root& root : job_.group.roots) {
    if (root.level == Level::reduced && ir::is_reduction(graph_[root.id].op) &&
        pass_of_[root.id] == pass) {
      reducing_.push_back(root.id);
      accumulators_[root.id].clear();
      start_accumulator(root, result_lanes);
    }
  }
}

Writer::Effect Writer::evaluate(const Root& root, const Cell& cell, const Shape& shape) {
  const ir::Value& value = graph_[root.id];
  const Id source = ir::walks_operands(value.op) ? value.operands[0] : root.id;
  const ir::Place place = algebra.reshape(cell.place, shape, graph_[source].shape);
  elements.set_valid(cell.valid);
  for (const auto& [id, result] : cell.results) elements.provide_result(id, result);
  Effect effect{&root, &cell, algebra.flatten(cell.place, shape), elements.at(source, place)};
  if (value.op == ir::Op::assemble) effect.pieces = elements.pieces_at(root.id, place);
  elements.set_valid({});
  return effect;
}

// The effects are those of one cell.
void Writer::apply(std::span<const Effect> effects, size_t set, Diversion divert) {
  if (effects.empty()) return;
  const Cell& cell = *effects[0].cell;
  for (const Effect& effect : effects) {
    if (!ir::is_reduction(graph_[effect.root->id].op)) continue;
    Accumulator& accumulator =
        accumulators_[effect.root->id][effect.root->level == Level::column_sum ? set : 0];
    accumulator.add(splat(effect.value, cell.lanes), cell.valid);
  }
  builder.when(cell.valid, [&] {
    for (const Effect& effect : effects) {
      if (!effect.root->stored || ir::is_reduction(graph_[effect.root->id].op)) continue;
      if (!effect.pieces.empty()) {
        elements.store(effect.root->id, effect.pieces);
      } else if (divert) {
        (*divert)(effect.root->id, effect.value);
      } else {
        elements.store(effect.root->id, effect.position, effect.value);
      }
    }
  });
}

// All cells are computed before any is stored, which leaves their loads free to overlap.
void Writer::visit(std::span<const Cell> cells, Diversion divert) {
  std::vector<std::vector<Effect>> effects(cells.size());
  for (const Root& root : visited_->roots) {
    if (!ir::walks_domain(graph_, *visited_, root) || pass_of_[root.id] > pass_) continue;
    // Earlier passes' maps are computed too, in order, which keeps the recursion shallow. Those
    // that this pass does not need are pruned.
    const bool is_due = pass_of_[root.id] == pass_;
    if (!is_due && root.level != Level::element) continue;
    for (size_t i = 0; i < cells.size(); ++i) {
      Effect effect = evaluate(root, cells[i], shape_);
      if (is_due) effects[i].push_back(std::move(effect));
    }
  }
  for (size_t i = 0; i < cells.size(); ++i) apply(effects[i], i, divert);
}

void Writer::provide_results(std::span<const Id> ids, std::span<const Partial> partials) {
  for (size_t i = 0; i < ids.size(); ++i) {
    elements.provide_result(ids[i], partials[i].result(graph_[ids[i]].dtype));
  }
}

void Writer::end_pass(absl::FunctionRef<void(std::span<Partial>)> across_threads) {
  std::vector<Partial> partials;
  partials.reserve(reducing_.size());
  for (const Id id : reducing_) partials.push_back(accumulators_[id][0].partial());
  across_threads(partials);
  provide_results(reducing_, partials);
}

void Writer::finish_rows(const ir::Index& result, int lanes, std::optional<Val> is_first_thread) {
  const ir::Rows rows = reduced_rows(job_);
  const Cell cell{{result}, lanes};
  builder.when(is_first_thread, [&] {
    std::vector<Effect> effects;
    for (const Root& root : job_.group.roots) {
      const bool is_reduction = ir::is_reduction(graph_[root.id].op);
      if (root.level == Level::reduced && is_reduction) {
        if (root.stored) elements.store(root.id, result, elements.at(root.id, {}));
      } else if (root.level == Level::reduced || (is_reduction && !job_.walks_domain(root))) {
        effects.push_back(evaluate(root, cell, {rows.results}));
      }
    }
    apply(effects, 0);
  });
}

void Writer::begin_column_sums(int sets, int lanes) {
  for (const Root& root : job_.group.roots) {
    if (root.level != Level::column_sum) continue;
    for (int set = 0; set < sets; ++set) start_accumulator(root, lanes);
  }
}

void Writer::finish_column_sums(std::span<const ir::Index> positions, std::span<const Val> valid,
                                Val stride, Val member) {
  std::vector<Partial> partials;
  std::vector<Id> ids;
  for (const Root& root : job_.group.roots) {
    if (root.level != Level::column_sum) continue;
    for (const Accumulator& accumulator : accumulators_[root.id]) {
      partials.push_back(accumulator.partial());
      ids.push_back(root.id);
    }
  }
  reduce_strided(builder, partials, stride, member);
  for (size_t i = 0; i < partials.size(); ++i) {
    const size_t set = i % positions.size();
    builder.when(valid[set], [&] { elements.store(ids[i], positions[set], partials[i].value); });
  }
}

void Writer::finish_totals() {
  for (const Root& root : job_.group.roots) {
    if (root.level != Level::total) continue;
    const ir::Place origin(graph_[root.id].shape.size());
    if (graph_[root.id].op == ir::Op::assemble) {
      elements.store(root.id, elements.pieces_at(root.id, origin));
      continue;
    }
    const Val value = elements.at(root.id, origin);
    if (root.stored) elements.store(root.id, 0, value);
  }
}

ir::Launch Writer::finish(int64_t blocks) && {
  std::vector<Id> ids;
  std::vector<Partial> partials;
  for (const Root& root : job_.group.roots) {
    if (root.level != Level::total || !ir::is_reduction(graph_[root.id].op)) continue;
    ids.push_back(root.id);
    partials.push_back(accumulators_[root.id][0].partial());
  }
  if (ids.empty()) {
    const Val block = builder.block();
    builder.when(equal(block | builder.thread(), 0), [&] { finish_totals(); });
  } else {
    reduce_launch(builder, partials, blocks, [&] {
      provide_results(ids, partials);
      finish_totals();
    });
  }
  elements.report_faults();
  return std::move(builder).finish(ir::kernel_name(job_.plan, job_.group), blocks);
}

}  // namespace lazyfuse::codegen
