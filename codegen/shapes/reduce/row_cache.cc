#include "codegen/shapes/reduce/row_cache.h"

#include <algorithm>

#include "ir/plan/lifetimes.h"

namespace lazyfuse::codegen {
namespace {

using ir::Id;
using ir::Op;
using Kept = CacheLayout::Kept;

bool is_costly(Op op) { return ir::is_library_math(op) || op == Op::random_bits; }

// Walks down from the roots that are due in a pass, as far as `is_at_hand` values. That is also
// told whether the value is needed at each element's own position.
void walk_needs(const Job& job, int pass, absl::FunctionRef<bool(Id, bool)> is_at_hand) {
  const absl::flat_hash_map<Id, int> pass_of = first_passes(job);
  std::vector<std::pair<Id, bool>> work;
  for (const ir::Root& root : job.group.roots) {
    if (!job.walks_domain(root) || pass_of.at(root.id) != pass) continue;
    const ir::Value& value = job.graph()[root.id];
    work.emplace_back(ir::is_reduction(value.op) ? value.operands[0] : root.id, true);
  }
  absl::flat_hash_set<std::pair<Id, bool>> seen;
  while (!work.empty()) {
    const auto [id, at_own_position] = work.back();
    work.pop_back();
    if (!seen.emplace(id, at_own_position).second || is_at_hand(id, at_own_position)) continue;
    const ir::Value& value = job.graph()[id];
    if (!pass_of.contains(id) || ir::is_reduction(value.op)) continue;
    const bool stays = at_own_position && (ir::is_elementwise(value.op) || value.op == Op::reshape);
    for (const Id operand : value.operands) work.emplace_back(operand, stays);
  }
}

std::vector<Kept> needed_twice(const Job& job, const std::vector<Id>& inputs, bool with_results) {
  std::vector<Kept> kept;
  for (int pass = 0; pass < count_passes(job); ++pass) {
    walk_needs(job, pass, [&](Id id, bool at_own_position) {
      const ir::Value& value = job.graph()[id];
      const bool is_result = with_results && at_own_position && is_costly(value.op) &&
                             value.numel() == job.group.elements && !job.reads(id);
      if (!is_result && std::ranges::count(inputs, id) == 0) return false;
      const auto known = std::ranges::find(kept, id, &Kept::id);
      if (known != kept.end()) {
        known->last_pass = pass;
        return true;
      }
      kept.push_back({id, pass, pass});
      return false;
    });
  }
  std::erase_if(kept, [](const Kept& each) { return each.first_pass == each.last_pass; });
  for (Kept& each : kept) {
    if (std::ranges::count(inputs, each.id) > 0) each.first_pass = -1;
  }
  std::ranges::stable_sort(kept, {}, &Kept::first_pass);
  return kept;
}

CacheLayout assign_slots(const ir::Graph& graph, std::vector<Kept> kept) {
  std::vector<ir::Lifetime> lifetimes;
  lifetimes.reserve(kept.size());
  for (const Kept& each : kept) {
    lifetimes.push_back({graph[each.id].dtype, each.first_pass, each.last_pass});
  }
  const std::vector<int> slots = ir::share_slots(lifetimes);
  CacheLayout layout;
  for (size_t i = 0; i < kept.size(); ++i) {
    kept[i].slot = slots[i];
    if (slots[i] == std::ssize(layout.slots)) layout.slots.push_back(lifetimes[i].dtype);
  }
  layout.kept = std::move(kept);
  return layout;
}

}  // namespace

CacheLayout choose_cache_layout(const Job& job, const ir::Rows& rows) {
  // A reduction takes a number for each warp. Few kernels need more than the first figure.
  const int64_t other_bytes = std::max<int64_t>(8192, 512 * std::ssize(job.group.roots));
  const bool is_gpu = job.target.is_gpu();
  const std::vector<Id> inputs = is_gpu ? dense_reads(job, rows) : std::vector<Id>{};
  // With half of the shared memory, two blocks share a multiprocessor.
  for (const int share : {is_gpu ? 2 : 1, 1}) {
    for (const bool with_results : {true, false}) {
      CacheLayout layout = assign_slots(job.graph(), needed_twice(job, inputs, with_results));
      int64_t column_bytes = 0;
      for (const DType dtype : layout.slots) column_bytes += element_size(dtype);
      if (column_bytes == 0) continue;
      layout.length = (job.target.shared_bytes / share - other_bytes) / column_bytes / 64 * 64;
      if (layout.length >= rows.length) return layout;
    }
  }
  return {};
}

RowCache::RowCache(const Job& job, const ir::Rows& rows, const CacheLayout& layout, Writer& writer)
    : graph_(job.graph()), rows_(rows), layout_(layout), writer_(writer) {
  for (const DType dtype : layout.slots) {
    arrays_.push_back(writer.builder.shared_array(dtype, layout.length));
  }
}

void RowCache::copy_inputs(const Cell& cell, Val spot) {
  const ir::Index position = writer_.algebra.flatten(cell.place, rows_.shape);
  for (const Kept& each : layout_.kept) {
    if (each.first_pass >= 0) continue;
    writer_.builder.async_copy(arrays_[each.slot], spot, writer_.elements.load(each.id, position));
  }
}

void RowCache::visit(int pass, const Cell& cell, Val spot) {
  Builder& b = writer_.builder;
  Elements& elements = writer_.elements;
  const auto place_in = [&](Id id) {
    return writer_.algebra.reshape(cell.place, rows_.shape, graph_[id].shape);
  };
  for (const Kept& each : layout_.kept) {
    if (pass <= each.first_pass || pass > each.last_pass) continue;
    const Val value = b.load(arrays_[each.slot], spot, cell.lanes, true);
    if (each.first_pass < 0) {
      elements.provide_load(each.id, writer_.algebra.flatten(cell.place, rows_.shape), value);
    } else {
      elements.provide_value(each.id, place_in(each.id), value);
    }
  }
  writer_.visit({&cell, 1});
  for (const Kept& each : layout_.kept) {
    if (pass != each.first_pass) continue;
    const Val value = elements.at(each.id, place_in(each.id));
    b.store(arrays_[each.slot], spot, splat(value, cell.lanes), true);
  }
}

}  // namespace lazyfuse::codegen
