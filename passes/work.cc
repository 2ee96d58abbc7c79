#include "passes/work.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/plan/sorting.h"
#include "ir/plan/visits.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

constexpr int64_t kSectorBytes = 32;  // The least that a GPU fetches.

double count(const ir::Value& value) { return static_cast<double>(value.numel()); }

double work_of_sort(const ir::Value& sort, const ir::Value& keys) {
  if (sort.op == Op::count_digits) return 45 * count(keys);
  if (sort.op == Op::distribute) return 160 * count(keys);
  constexpr double kToMerge = 50;  // One key, once.
  if (sort.op == Op::merge) return 4 * kToMerge * count(keys);
  const auto& runs = sort.as<ir::Runs>();
  constexpr double kToSift = 20;
  constexpr double kToSortSifted = 1.7e5;  // Of one run.
  if (ir::is_sifted(runs))
    return (kToSift + kToSortSifted / static_cast<double>(runs.length)) * count(keys);
  return kToMerge * std::log2(static_cast<double>(runs.kept) + 1) * count(keys);
}

// Of all the elements of an op that walks its operand, or else nothing.
std::optional<double> work_of_walk(const ir::Graph& graph, const ir::Value& value) {
  if (value.operands.empty()) return 0;
  const ir::Value& first = graph[value.operands[0]];
  if (ir::is_kind<ir::OpKind::sort>(value.op)) return work_of_sort(value, first);
  if (ir::is_reduction(value.op)) return count(first);
  if (value.op == Op::scan) return 50 * count(value);
  if (value.op == Op::reduce_range) return 16 * count(first);
  if (ir::is_scatter(value.op)) return 40 * count(graph[value.operands.back()]);
  if (ir::leads_kernel(value.op) || value.op == Op::tile_product) return 0;
  return std::nullopt;
}

class Counter {
 public:
  Counter(const ir::Graph& graph, const ir::Group& group, const ir::Target& target)
      : graph_(graph),
        group_(group),
        target_(target),
        elements_(static_cast<double>(group.elements)) {}

  Work work() && {
    if (group_.leader == ir::kNone) trace();
    for (const Id id : group_.values) {
      const ir::Value& value = graph_[id];
      if (const std::optional<double> walk = work_of_walk(graph_, value)) {
        work_.ops += *walk / elements_;
      } else if (value.numel() > 1 && ir::does_work(value.op)) {
        add_op(value, times_computed(id));
      }
    }
    return work_;
  }

 private:
  bool is_stored(Id id) const { return std::ranges::binary_search(group_.reads, id); }

  bool is_broadcast(Id id) const { return 16 * graph_[id].numel() < group_.elements; }

  void trace() {
    constexpr double kOfAtom = 1.25;
    ir::IndexAlgebra algebra;
    const Shape dims = ir::merged_dims(graph_, group_);
    const ir::Place place = algebra.any_place(dims);
    const ir::Footprint footprint = ir::trace_visit(algebra, graph_, group_, place, dims);
    for (const auto& [id, at] : footprint.elements()) ++visits_[id];
    work_.indexing = kOfAtom * algebra.atom_count();
    absl::btree_map<Id, int> reads;
    for (const auto& [id, at, there] : footprint.reads()) {
      if (at.is_constant() || place.back().is_constant()) continue;
      work_.reads += 1;
      const bool is_again = static_cast<double>(++reads[id]) >
                            std::max(std::round(count(graph_[id]) / elements_), 1.0);
      if (is_again && !is_broadcast(id))
        work_.tap_bytes += static_cast<double>(element_size(graph_[id].dtype));
      const auto along_row =
          std::ranges::find(at.terms, place.back().terms[0].atom, &ir::Term::atom);
      if (along_row == at.terms.end() || is_broadcast(id)) continue;
      const int64_t step = std::abs(along_row->scale);
      if (step <= ir::kMostInterleaved) continue;
      const int64_t bytes = std::min(step * element_size(graph_[id].dtype), kSectorBytes);
      work_.strided_bytes += static_cast<double>(bytes) / 2;
    }
  }

  // For each element of the domain.
  double times_computed(Id id) const {
    constexpr double kLanes = 4;
    const double share = count(graph_[id]) / elements_;
    if (group_.leader != ir::kNone) return share;
    const auto visits = visits_.find(id);
    if (visits == visits_.end()) return 0;
    if (share > 1 && has_ranges_) return share;  // Each term is in one range.
    return share <= 1 / (2 * kLanes) ? visits->second / kLanes : visits->second;
  }

  void add_op(const ir::Value& value, double times) {
    // A sort moves its values along with its keys.
    if (value.op == Op::gather && group_.kernel_shape != ir::KernelShape::sort)
      add_gather(value, times);
    const DType dtype = graph_[value.operands[0]].dtype;
    int work = ir::is_elementwise(value.op) ? ir::info(value.op).work : 1;
    if (element_size(dtype) == 8) work *= dtype == float64 ? target_.float64_slowdown : 2;
    work_.ops += times * work;
  }

  // Each position fetches a run of neighbours, and from a small source the nearest cache has that.
  void add_gather(const ir::Value& gather, double times) {
    constexpr int64_t kNearBytes = 1 << 20;
    constexpr double kToFetchNear = 32;
    constexpr int64_t kOfLoneMiss = kSectorBytes * 3 / 2;  // Its thread waits for it too.
    const int dim = gather.as<ir::Along>().dim;
    int64_t run = 1;
    for (int inner = ir::rank(gather.shape) - 1; inner > dim; --inner) {
      if (!ir::is_repeated(graph_, gather.operands[1], inner, [&](Id id) { return is_stored(id); }))
        break;
      run *= gather.shape[inner];
    }
    const double positions = times / static_cast<double>(run);
    const int64_t size = element_size(gather.dtype);
    const ir::Lines lines(graph_[gather.operands[0]].shape, dim);
    if (lines.length * lines.inner * size <= kNearBytes) {
      work_.ops += positions * kToFetchNear;
    } else {
      const int64_t bytes = run * size;
      work_.gathered_bytes +=
          positions * static_cast<double>(bytes < kSectorBytes ? kOfLoneMiss : bytes);
    }
  }

  const ir::Graph& graph_;
  const ir::Group& group_;
  const ir::Target& target_;
  const double elements_;
  const bool has_ranges_ = std::ranges::any_of(
      group_.values, [this](Id id) { return graph_[id].op == Op::reduce_range; });
  absl::btree_map<Id, int> visits_;  // At how many places one visit needs each value.
  Work work_;
};

}  // namespace

Work work_of(const ir::Graph& graph, const ir::Group& group, const ir::Target& target) {
  return Counter(graph, group, target).work();
}

// Beside its region, a stage pays for finding each cell and for the ends of each row.
double work_of_stencil(const ir::Group& stencil, std::span<const Work> works) {
  constexpr double kToFindCell = 48;
  constexpr double kEndsOfRow = 8;  // In elements.
  constexpr double kIdleThreads = 128;
  const int grain = std::ranges::max(stencil.cuts, {}, &ir::Cut::grain).grain;
  double in_tile = 0;
  for (size_t number = 0; number < works.size(); ++number) {
    const ir::Lines rows(stencil.stages[number].region(stencil.cuts),
                         static_cast<int>(stencil.cuts.size()) - 1);
    const double elements =
        static_cast<double>(rows.outer) * (static_cast<double>(rows.length) + kEndsOfRow) +
        kIdleThreads * grain;
    const Work& work = works[number];
    in_tile += elements * (work.ops + work.reads + (kToFindCell + 2 * work.indexing) / grain);
  }
  return in_tile * static_cast<double>(ir::numel(ir::count_tiles(stencil)));
}

// Whatever of a batch is in memory goes lane by lane.
double work_of_batch(const ir::Graph& graph, const ir::Group& batch, std::span<const Work> works,
                     const ir::Target& target) {
  constexpr double kOfLane = 12;
  const double to_find_cell = target.is_gpu() ? 32 : 2;
  double total = 0;
  for (const Id id : batch.writes()) total += kOfLane * count(graph[id]);
  for (size_t number = 0; number < works.size(); ++number) {
    const ir::Stage& stage = batch.stages[number];
    const bool reads_memory = std::ranges::any_of(stage.map.reads, [&](Id id) {
      return graph[id].numel() >= stage.shape[0] && std::ranges::binary_search(batch.reads, id);
    });
    total +=
        static_cast<double>(stage.map.elements) *
        (to_find_cell + works[number].ops + works[number].reads * (reads_memory ? kOfLane : 1));
  }
  // The threads of a few items get in each other's way in shared memory.
  constexpr int64_t kEnoughItems = 16;
  return target.is_gpu() && batch.cuts[0].tile < kEnoughItems ? 1.5 * total : total;
}

}  // namespace lazyfuse::passes
