#include "codegen/launches.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <mutex>
#include <span>

#include "codegen/lower.h"
#include "ir/graph/key.h"
#include "ir/kernel/launch_table.h"

namespace lazyfuse::codegen {
namespace {

using ir::Id;
using ir::Op;
using Kind = ir::Argument::Kind;

// A group apart from its place in a plan, so that the layers of a model are lowered once, and so is
// whatever stays the same from one plan to the next.
class Outline {
 public:
  Outline(const ir::Plan& plan, const ir::Group& group, const ir::Target& target)
      : graph_(plan.graph) {
    std::ranges::merge(group.reads, group.values, std::back_inserter(ids_));
    ir::KeyWriter values;
    for (const Id id : ids_) add_value(values, id, std::ranges::binary_search(group.reads, id));
    key = std::move(values).finish({});
    const size_t words_of_values = key.size();

    // A new field of the target stops the build here. Three of them matter only to planning.
    const auto [sm, vector_bytes, shared_bytes, multiprocessors, resident_threads, float64_slowdown,
                parameter_bytes, library, has_dot_products, burdensome_bytes] = target;
    add(sm, vector_bytes, shared_bytes, multiprocessors, resident_threads, float64_slowdown);
    add(has_dot_products, group.kernel_shape, group.elements);
    add(group.roots.size(), group.overwritable.size(), local(group.leader));
    for (const ir::Root& root : group.roots) {
      add(local(root.id), root.level, root.stored, root.reuses != ir::kNone);
    }
    for (const Id id : group.overwritable) add(local(id));
    add(group.stages.size(), group.cuts.size());
    for (const auto& [tile, grain, wraps] : group.cuts) add(tile, grain, wraps);
    for (const ir::Stage& stage : group.stages) {
      add(stage.map.roots.size(), stage.kept.size());
      for (const ir::Root& root : stage.map.roots) add(local(root.id));
      for (const int64_t extent : stage.shape) add(extent);
      for (const auto [low, high] : stage.reach) add(low, high);
      for (const auto [id, slot] : stage.kept) add(local(id), slot);
    }
    add(words_of_values);
  }

  ir::GraphKey key;

  // Arguments name buffers, scalars and checks by the plan's numbers, or by places in the outline.
  void to_outline(ir::Launch& launch) const {
    for (auto& [kind, value] : launch.arguments) {
      if (!is_name(kind)) continue;
      value = std::ranges::find(ids_, value, [&](Id id) { return name(kind, id); }) - ids_.begin();
    }
  }
  void to_plan(ir::Launch& launch) const {
    for (auto& [kind, value] : launch.arguments) {
      if (is_name(kind)) value = name(kind, ids_.at(value));
    }
  }

 private:
  static bool is_name(Kind kind) {
    return kind == Kind::buffer || kind == Kind::scalar || kind == Kind::fault;
  }

  uint64_t name(Kind kind, Id id) const {
    if (kind == Kind::buffer) return id;
    const ir::Value& value = graph_[id];
    if (kind == Kind::scalar && value.op == Op::scalar) return value.as<ir::Numbered>().number;
    if (kind == Kind::fault && value.op == Op::check_index) return value.as<ir::Bounds>().number;
    return ir::kNone;
  }

  Id local(Id id) const {
    return id == ir::kNone ? id
                           : static_cast<Id>(std::ranges::lower_bound(ids_, id) - ids_.begin());
  }

  void add(auto... words) { (key.push_back(static_cast<int64_t>(words)), ...); }

  void add_value(ir::KeyWriter& values, Id id, bool is_read) const {
    const ir::Value& value = graph_[id];
    if (is_read || value.op == Op::scalar) {
      values.add(is_read ? Op::input : Op::scalar, value, {}, ir::Ids{});
      return;
    }
    ir::Attributes attributes = value.attributes;
    if (auto* bounds = std::get_if<ir::Bounds>(&attributes)) bounds->number = 0;
    ir::Ids operands;
    for (const Id operand : value.operands) operands.push_back(local(operand));
    values.add(value.op, value, attributes, operands);
  }

  const ir::Graph& graph_;
  std::vector<Id> ids_;  // What the group reads and computes, in order.
};

// Any thread may use it. When it is full, it starts again.
class RecentLaunches {
 public:
  ir::Launch get(const ir::Plan& plan, const ir::Group& group, const ir::Target& target) {
    const Outline outline(plan, group, target);
    if (const std::shared_ptr<const ir::Launch> known = find(outline.key)) {
      ir::Launch launch = *known;
      outline.to_plan(launch);
      return launch;
    }
    ir::Launch launch = lower(plan, group, target);
    auto kept = std::make_shared<ir::Launch>(launch);
    outline.to_outline(*kept);
    const std::scoped_lock lock(mutex_);
    if (instructions_ > kMostInstructions) {
      launches_.clear();
      instructions_ = 0;
    }
    instructions_ += launch.kernel.body.size() + outline.key.size();
    launches_.emplace(outline.key, std::move(kept));
    return launch;
  }

 private:
  static constexpr size_t kMostInstructions = 1 << 18;

  std::shared_ptr<const ir::Launch> find(const ir::GraphKey& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = launches_.find(key);
    return entry == launches_.end() ? nullptr : entry->second;
  }

  std::mutex mutex_;
  absl::flat_hash_map<ir::GraphKey, std::shared_ptr<const ir::Launch>> launches_;
  size_t instructions_ = 0;
};

// Groups with equal kernels, which fit one table.
struct Combo {
  std::vector<int> groups;
  std::vector<const ir::Launch*> members;
  int64_t blocks = 0;
};

// The launches are those of the groups from `first` on, which may all run at once.
void add_combos(std::span<ir::Launch> launches, int first, Launches& result) {
  std::vector<std::vector<Combo>> kinds;
  for (const ir::Launch& launch : launches) {
    auto kind = std::ranges::find_if(kinds, [&](const std::vector<Combo>& combos) {
      return combos[0].members[0]->kernel == launch.kernel;
    });
    if (kind == kinds.end()) {
      kind = kinds.emplace(kind, 1);
    } else if (std::ssize(kind->back().members) >= ir::LaunchTable(launch.kernel).capacity ||
               kind->back().blocks + launch.blocks > std::numeric_limits<int32_t>::max()) {
      kind->emplace_back();
    }
    kind->back().groups.push_back(first++);
    kind->back().members.push_back(&launch);
    kind->back().blocks += launch.blocks;
  }
  for (std::vector<Combo>& combos : kinds) {
    // One that is left over takes a table too, and so needs no other kernel.
    const bool has_table = combos[0].members.size() > 1;
    for (Combo& combo : combos) {
      result.launches.push_back(has_table ? ir::join_launches(combo.members) : *combo.members[0]);
      result.groups.push_back(std::move(combo.groups));
    }
  }
}

// An early start saves a fraction of a microsecond. Its loads cannot be read-only ones, and only
// those may overtake a store, so a kernel that stores much would lose far more than that. A map
// never starts early, since each of its variants would then come in two sizes.
bool pays_to_start_early(const ir::Plan& plan, const std::vector<int>& groups) {
  constexpr int64_t kMostBytes = 4 << 20;
  if (plan.groups[groups[0]].kernel_shape == ir::KernelShape::map) return false;
  int64_t bytes = 0;
  for (const int group : groups) bytes += ir::bytes_written(plan, plan.groups[group]);
  return bytes <= kMostBytes;
}

}  // namespace

Launches lower_plan(const ir::Plan& plan, const ir::Target& target) {
  static RecentLaunches recent;
  Launches result;
  std::vector<ir::Launch> together;
  for (int next = 0; next < std::ssize(plan.groups);) {
    const int first = next;
    do {
      together.push_back(recent.get(plan, plan.groups[next++], target));
    } while (next < std::ssize(plan.groups) && plan.groups[next].beside_previous);
    if (together.size() == 1) {
      result.launches.push_back(std::move(together[0]));
      result.groups.push_back({first});
    } else {
      add_combos(together, first, result);
    }
    together.clear();
  }
  for (size_t i = 0; i < result.launches.size(); ++i) {
    ir::Kernel& kernel = result.launches[i].kernel;
    kernel.starts_early = target.has_dependent_launch() && !kernel.calls_library &&
                          pays_to_start_early(plan, result.groups[i]);
  }
  return result;
}

}  // namespace lazyfuse::codegen
