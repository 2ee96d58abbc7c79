#include "passes/fusion/stages.h"

#include <absl/container/btree_set.h>

#include <algorithm>
#include <map>

#include "ir/plan/lifetimes.h"
#include "ir/plan/visits.h"
#include "passes/estimate.h"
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

void assign_slots(const ir::Graph& graph, std::vector<ir::Stage>& stages) {
  std::vector<ir::Lifetime> lifetimes;
  for (int number = 0; number < std::ssize(stages); ++number) {
    for (const ir::Stage::Kept& kept : stages[number].kept) {
      int end = static_cast<int>(stages.size());
      while (!std::ranges::binary_search(stages[end - 1].map.reads, kept.id)) --end;
      lifetimes.push_back({graph[kept.id].dtype, number, end});
    }
  }
  const std::vector<int> slots = ir::share_slots(lifetimes);
  auto next = slots.begin();
  for (ir::Stage& stage : stages) {
    for (ir::Stage::Kept& kept : stage.kept) kept.slot = *next++;
  }
}

// A small table that needs no earlier kernel moves before the maps that it would keep apart.
void hoist_tables(ir::Plan& plan, const ir::Target& target) {
  const auto is_input = [&](Id id) { return plan.graph[id].op == ir::Op::input; };
  std::vector<ir::Group>& groups = plan.groups;
  auto run = groups.begin();  // Of maps, up to the group in hand.
  for (auto group = groups.begin(); group != groups.end(); ++group) {
    if (is_candidate(*group, target)) continue;
    const auto next = std::next(group);
    const bool breaks_combo = run->beside_previous || group->beside_previous ||
                              (next != groups.end() && next->beside_previous);
    const bool is_table = group->kernel_shape == ir::KernelShape::map &&
                          group->elements <= kMostElementsInTable &&
                          std::ranges::all_of(group->reads, is_input);
    run = is_table && !breaks_combo ? std::rotate(run, group, next) : next;
  }
}

// Only kernels that follow each other are joined, so the plan's order stays valid.
class StageJoiner {
 public:
  StageJoiner(const ir::Plan& plan, const ir::Target& target, const CodeLimits& limits)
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
        if (root.level == ir::Level::element) writer_[root.id] = position;
      }
    }
    for (const Id output : graph_.outputs) is_output_[output] = true;
  }

  // The quickest way to run the groups from each one on follows from those for the later ones.
  std::vector<ir::Group> groups() {
    const int count = static_cast<int>(plan_.groups.size());
    std::vector<double> seconds(count + 1);
    std::vector<std::optional<ir::Group>> joins(count);
    for (int first = count - 1; first >= 0; --first) {
      if (!is_candidate(plan_.groups[first], target_)) continue;
      Map& map = maps_[first].emplace(work_of(graph_, plan_.groups[first], target_));
      seconds[first] =
          seconds[first + 1] + estimate(plan_, plan_.groups[first], map.work, target_).seconds();
      double ops = map.work.ops;
      for (int last = first + 1; last < std::min(count, first + kMostStages); ++last) {
        if (!maps_[last]) break;
        ops += maps_[last]->work.ops;
        const std::optional<ir::Group> joined = join(first, last);
        if (!joined || ops > static_cast<double>(limits_.work_in_kernel)) break;
        const auto consider = [&](std::optional<Choice> choice) {
          if (!choice) return;
          const double total = seconds[last + 1] + kMarginOfStages * choice->estimate.seconds();
          if (total >= seconds[first]) return;
          seconds[first] = total;
          joins[first] = std::move(choice->group);
        };
        if (ops * kCopiesOfStage <= static_cast<double>(limits_.work_in_kernel))
          consider(as_stencil(*joined, first));
        consider(as_batch(*joined, first));
      }
    }
    std::vector<ir::Group> groups;
    for (size_t position = 0; position < joins.size();) {
      const bool follows_stages = !groups.empty() && !groups.back().stages.empty();
      groups.push_back(joins[position].value_or(plan_.groups[position]));
      if (follows_stages) groups.back().beside_previous = false;
      position += std::max<size_t>(groups.back().stages.size(), 1);
    }
    return groups;
  }

 private:
  struct Map {
    Work work;
    std::map<int, std::vector<Tap>> taps_by_rank{};
    std::map<int64_t, std::vector<Id>> reads_across{};
  };

  struct Choice {
    ir::Group group;
    Estimate estimate;
  };

  std::vector<Work> works_of(const ir::Group& staged, int first) const {
    std::vector<Work> works;
    works.reserve(staged.stages.size());
    for (size_t number = 0; number < staged.stages.size(); ++number) {
      works.push_back(maps_[first + number]->work);
    }
    return works;
  }

  bool is_assembled(Id id) const { return graph_[id].op == ir::Op::assemble; }

  // Of what the maps from `first` on compute.
  std::vector<Tap> taps(int position, int first, int rank) {
    const auto shape_of = [&](Id id) -> std::optional<Shape> {
      if (writer_[id] < std::max(0, position - kMostStages) || is_assembled(id))
        return std::nullopt;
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
  bool can_read_stages(const ir::Group& map, const ir::Group& staged) const {
    const auto is_root = [&](Id id) {
      return std::ranges::count(staged.roots, id, &ir::Root::id) > 0;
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

  // All that does not depend on how the stages are cut into tiles.
  std::optional<ir::Group> join(int first, int last) {
    ir::Group staged;
    absl::btree_set<Id> values;
    absl::btree_set<Id> reads;
    for (int position = first; position <= last; ++position) {
      if (!can_read_stages(plan_.groups[position], staged)) return std::nullopt;
      ir::Stage& stage = staged.stages.emplace_back(plan_.groups[position], dims_[position]);
      for (ir::Root& root : stage.map.roots) {
        root.stored = last_reader_[root.id] > last || is_output_[root.id];
        if (last_reader_[root.id] <= last) root.reason = ir::Reason::requested;
        staged.roots.push_back(root);
      }
      for (const Id id : stage.map.reads) {
        if (writer_[id] < first) {
          reads.insert(id);
        } else if (auto& kept = staged.stages[writer_[id] - first].kept;
                   std::ranges::count(kept, id, &ir::Stage::Kept::id) == 0) {
          kept.push_back({id, 0});
        }
      }
      values.insert(stage.map.values.begin(), stage.map.values.end());
      staged.elements = std::max(staged.elements, stage.map.elements);
    }
    std::ranges::sort(staged.roots, {}, &ir::Root::id);
    staged.values.assign(values.begin(), values.end());
    staged.reads.assign(reads.begin(), reads.end());
    if (reads.size() + staged.writes().size() > kMostBuffersInKernel) return std::nullopt;
    assign_slots(graph_, staged.stages);
    return staged;
  }

  std::optional<Choice> as_stencil(ir::Group stencil, int first) {
    if (!target_.is_gpu()) return std::nullopt;
    stencil.kernel_shape = ir::KernelShape::stencil;
    int rank = ir::kMaxRank;
    for (const ir::Stage& stage : stencil.stages) {
      rank = std::min(rank, ir::rank(stage.shape));
      for (const ir::Stage::Kept& kept : stage.kept) {
        if (is_assembled(kept.id)) return std::nullopt;
      }
    }
    std::vector<std::vector<Tap>> all_taps;
    for (int position = first; ir::Stage& stage : stencil.stages) {
      stage.shape = with_rank(stage.shape, rank);
      all_taps.push_back(taps(position++, first, rank));
    }
    const std::vector<Work> works = works_of(stencil, first);
    if (!choose_tile(graph_, stencil, all_taps, works, target_)) return std::nullopt;
    const Estimate time = estimate(plan_, stencil, works, target_);
    return Choice{std::move(stencil), time};
  }

  bool keeps_to_items(int position, int first, int64_t items) {
    const ir::Group& map = plan_.groups[position];
    const auto is_plain = [&](const ir::Root& root) { return root.level == ir::Level::element; };
    if (map.elements % items != 0 || !std::ranges::all_of(map.roots, is_plain)) return false;
    const auto [entry, is_new] = maps_[position]->reads_across.try_emplace(items);
    if (is_new) entry->second = reads_across_items(graph_, map, items);
    return std::ranges::all_of(entry->second, [&](Id id) { return writer_[id] < first; });
  }

  bool keeps_own_items(const ir::Group& batch, int64_t items) const {
    for (const ir::Stage& stage : batch.stages) {
      for (const auto [id, slot] : stage.kept) {
        if (is_assembled(id) && !assembles_own_items(graph_, id, items)) return false;
      }
    }
    return true;
  }

  // The items are the smallest that the first stage's dims give, and that no later stage leaves.
  std::optional<Choice> as_batch(ir::Group batch, int first) {
    const auto keeps = [](const ir::Stage& stage) { return !stage.kept.empty(); };
    if (std::ranges::none_of(batch.stages, keeps)) return std::nullopt;
    batch.kernel_shape = ir::KernelShape::batch;
    const auto positions = std::views::iota(first, first + static_cast<int>(batch.stages.size()));
    int64_t items = plan_.groups[first].elements;
    for (const int64_t extent : dims_[first] | std::views::reverse) {
      items /= extent;
      if (!fills_device(items, target_)) break;
      const auto holds = [&](int position) { return keeps_to_items(position, first, items); };
      if (!std::ranges::all_of(positions, holds) || !keeps_own_items(batch, items)) continue;
      for (ir::Stage& stage : batch.stages) stage.shape = {items, stage.map.elements / items};
      if (!choose_items_in_tile(graph_, batch, target_)) break;
      const Estimate time = estimate(plan_, batch, works_of(batch, first), target_);
      return Choice{std::move(batch), time};
    }
    return std::nullopt;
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

void form_stages(ir::Plan& plan, const ir::Target& target, const CodeLimits& limits) {
  const auto are_candidates = [&](const ir::Group& a, const ir::Group& b) {
    return is_candidate(a, target) && is_candidate(b, target);
  };
  hoist_tables(plan, target);
  if (std::ranges::adjacent_find(plan.groups, are_candidates) == plan.groups.end()) return;
  plan.groups = StageJoiner(plan, target, limits).groups();
}

}  // namespace lazyfuse::passes
