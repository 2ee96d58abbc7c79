#include "passes/fusion/stencils.h"

#include <absl/container/btree_set.h>

#include <algorithm>
#include <map>

#include "ir/plan/visits.h"
#include "passes/fusion/tiling.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;

bool is_candidate(const ir::Group& group, const ir::Target& target) {
  return group.kernel_shape == ir::KernelShape::map && outgrows_chip(group.elements, target);
}

// Merges the first dims, as a pool does with those of its batch.
Shape with_rank(const Shape& shape, int rank) {
  const int merged = ir::rank(shape) - rank + 1;
  Shape result{ir::numel(Shape(shape | std::views::take(merged)))};
  for (const int64_t extent : shape | std::views::drop(merged)) result.push_back(extent);
  return result;
}

// Only kernels that follow each other are joined, so the plan's order stays valid.
class StencilFormer {
 public:
  StencilFormer(const ir::Plan& plan, const ir::Target& target, const CodeLimits& limits)
      : plan_(plan),
        graph_(plan.graph),
        target_(target),
        limits_(limits),
        dims_(plan.groups.size()),
        maps_(plan.groups.size()),
        writer_(graph_.size(), -1),
        last_reader_(graph_.size(), -1),
        is_output_(graph_.size()) {
    for (int position = 0; position < std::ssize(plan.groups); ++position) {
      const ir::Group& group = plan.groups[position];
      for (const Id id : group.reads) last_reader_[id] = position;
      if (!is_candidate(group, target)) continue;
      dims_[position] = real_dims(graph_, group);
      for (const ir::Root& root : group.roots) {
        const bool is_whole = graph_[root.id].op != ir::Op::assemble;
        if (root.level == ir::Level::element && is_whole) writer_[root.id] = position;
      }
    }
    for (const Id output : graph_.outputs) is_output_[output] = true;
  }

  // The quickest way to run the groups from each one on follows from those for the later ones.
  std::vector<ir::Group> groups() {
    const int count = static_cast<int>(plan_.groups.size());
    std::vector<double> seconds(count + 1);
    std::vector<std::optional<ir::Group>> stencils(count);
    for (int first = count - 1; first >= 0; --first) {
      if (!is_candidate(plan_.groups[first], target_)) continue;
      Map& map = maps_[first].emplace(work_of_map(graph_, plan_.groups[first], target_));
      seconds[first] = seconds[first + 1] + estimate(plan_, plan_.groups[first], target_).seconds();
      double ops = map.work.ops;
      for (int last = first + 1; last < std::min(count, first + kMostStages); ++last) {
        if (!maps_[last]) break;
        ops += maps_[last]->work.ops;
        if (ops * kCopiesOfStage > static_cast<double>(limits_.work_in_kernel)) break;
        std::optional<ir::Group> stencil = join(first, last);
        if (!stencil) continue;
        const double joined =
            seconds[last + 1] +
            kMarginOfStencil * estimate(plan_, *stencil, works_of(first, last), target_).seconds();
        if (joined >= seconds[first]) continue;
        seconds[first] = joined;
        stencils[first] = std::move(stencil);
      }
    }
    std::vector<ir::Group> groups;
    for (size_t position = 0; position < stencils.size();) {
      const bool follows_stencil = !groups.empty() && !groups.back().stages.empty();
      groups.push_back(stencils[position].value_or(plan_.groups[position]));
      if (follows_stencil) groups.back().beside_previous = false;
      position += std::max<size_t>(groups.back().stages.size(), 1);
    }
    return groups;
  }

 private:
  struct Map {
    Work work;
    std::map<int, std::vector<Tap>> taps_by_rank{};
  };

  std::vector<Work> works_of(int first, int last) const {
    std::vector<Work> works;
    for (int position = first; position <= last; ++position) works.push_back(maps_[position]->work);
    return works;
  }

  // Of what the maps from `first` on compute.
  std::vector<Tap> taps(int position, int first, int rank) {
    const auto shape_of = [&](Id id) -> std::optional<Shape> {
      if (writer_[id] < std::max(0, position - kMostStages)) return std::nullopt;
      const Shape& dims = dims_[writer_[id]];
      return ir::rank(dims) >= rank ? std::optional(with_rank(dims, rank)) : std::nullopt;
    };
    Map& map = *maps_[position];
    const auto [entry, is_new] = map.taps_by_rank.try_emplace(rank);
    if (is_new) {
      entry->second =
          taps_of(graph_, plan_.groups[position], with_rank(dims_[position], rank), shape_of);
    }
    std::vector<Tap> inside = entry->second;
    std::erase_if(inside, [&](const Tap& tap) { return writer_[tap.source] < first; });
    return inside;
  }

  // What there is only one of is computed after the last tile, when no region is left.
  bool can_read_stages(const ir::Group& map, const ir::Group& stencil) const {
    const auto is_root = [&](Id id) {
      return std::ranges::count(stencil.roots, id, &ir::Root::id) > 0;
    };
    for (const Id id : map.reads) {
      if (is_root(id) && writer_[id] < 0) return false;
    }
    ir::IndexAlgebra algebra;
    ir::Footprint footprint(algebra, graph_);
    for (const ir::Root& root : map.roots) {
      if (ir::walks_domain(graph_, map, root)) continue;
      footprint.trace_root(root.id, ir::Place(ir::domain_of(graph_, root.id).size()),
                           [&](Id id) { return std::ranges::binary_search(map.reads, id); });
    }
    return std::ranges::none_of(footprint.reads(), is_root, &ir::Footprint::Read::id);
  }

  std::optional<ir::Group> join(int first, int last) {
    int rank = ir::kMaxRank;
    for (int position = first; position <= last; ++position) {
      rank = std::min(rank, ir::rank(dims_[position]));
    }
    ir::Group stencil;
    stencil.kernel_shape = ir::KernelShape::stencil;
    std::vector<std::vector<Tap>> all_taps;
    absl::btree_set<Id> values;
    absl::btree_set<Id> reads;
    for (int position = first; position <= last; ++position) {
      if (!can_read_stages(plan_.groups[position], stencil)) return std::nullopt;
      ir::Stage& stage =
          stencil.stages.emplace_back(plan_.groups[position], with_rank(dims_[position], rank));
      for (ir::Root& root : stage.map.roots) {
        root.stored = last_reader_[root.id] > last || is_output_[root.id];
        if (last_reader_[root.id] <= last) root.reason = ir::Reason::requested;
        stencil.roots.push_back(root);
      }
      for (const Id id : stage.map.reads) {
        if (writer_[id] < first) {
          reads.insert(id);
        } else if (auto& kept = stencil.stages[writer_[id] - first].kept;
                   std::ranges::count(kept, id, &ir::Stage::Kept::id) == 0) {
          kept.push_back({id, 0});
        }
      }
      values.insert(stage.map.values.begin(), stage.map.values.end());
      stencil.elements = std::max(stencil.elements, stage.map.elements);
      all_taps.push_back(taps(position, first, rank));
    }
    std::ranges::sort(stencil.roots, {}, &ir::Root::id);
    stencil.values.assign(values.begin(), values.end());
    stencil.reads.assign(reads.begin(), reads.end());
    if (reads.size() + stencil.writes().size() > kMostBuffersInKernel ||
        !choose_tile(graph_, stencil, all_taps, works_of(first, last), target_)) {
      return std::nullopt;
    }
    return stencil;
  }

  const ir::Plan& plan_;
  const ir::Graph& graph_;
  const ir::Target& target_;
  const CodeLimits& limits_;
  // These are for each group that may be a stage.
  std::vector<Shape> dims_;
  std::vector<std::optional<Map>> maps_;
  // These give groups by their positions, for each value.
  std::vector<int> writer_;  // If that computes it element by element.
  std::vector<int> last_reader_;
  std::vector<bool> is_output_;
};

}  // namespace

void form_stencils(ir::Plan& plan, const ir::Target& target, const CodeLimits& limits) {
  const auto are_candidates = [&](const ir::Group& a, const ir::Group& b) {
    return is_candidate(a, target) && is_candidate(b, target);
  };
  if (std::ranges::adjacent_find(plan.groups, are_candidates) == plan.groups.end()) return;
  plan.groups = StencilFormer(plan, target, limits).groups();
}

}  // namespace lazyfuse::passes
