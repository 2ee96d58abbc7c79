#include "frontend/transforms/compiled_call.h"

#include <mutex>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/flush.h"
#include "frontend/eval/walk.h"
#include "runtime/trace.h"

namespace lazyfuse::detail {

using namespace frontend;
using namespace ir::expr;
using Entry = Compiled::Entry;

namespace {

// A dense and aligned blob is read where it is.
bool is_plain_memory(const ir::Node& blob) {
  const auto& [first, strides] = blob.as<ir::Strided>();
  int64_t dense = 1;
  for (int dim = ir::rank(blob.shape) - 1; dim >= 0; dense *= blob.shape[dim--]) {
    if (blob.shape[dim] > 1 && strides[dim] != dense) return false;
  }
  return first == 0;
}

Routine::Arguments tensor_arguments(const Entry& entry, const std::vector<Tensor*>& leaves) {
  ir::PooledVector<ir::NodeRef> nodes;
  nodes.reserve(leaves.size());
  for (const Tensor* leaf : leaves) {
    const ir::NodeRef& node = node_of(*leaf);
    nodes.push_back(is_blob(*node) && is_plain_memory(*node) ? node : value_of(*leaf).node);
  }
  evaluate(nodes);

  Routine::Arguments arguments;
  arguments.reserve(entry.function.parameters.size());
  const std::scoped_lock lock(ir::graph_mutex());
  for (const ir::NodeRef& node : nodes) {
    if (node->claim == ir::Claim::lost) refuse_lost();
    arguments.push_back({is_blob(*node) ? storage_of_blob(*node) : node->storage});
  }
  // Both counts are of the leaf's own reference, and of the one that was made here.
  for (size_t i = 0; i < nodes.size(); ++i) {
    arguments[i].is_dead =
        entry.is_replaced[i] && nodes[i].use_count() == 2 && is_spare(arguments[i].storage, 2);
  }
  return arguments;
}

}  // namespace

Storages run_entry(const Entry& entry, const Inventory& given, bool for_replay) {
  const runtime::TraceRange range("lazyfuse: replay");
  Routine::Arguments arguments = tensor_arguments(entry, given.leaves);
  const size_t first_stream = arguments.size();
  arguments.resize(first_stream + 2 * entry.streams.size());
  for (const auto& [optimizer, compute, nodes] : entry.numbers) {
    const runtime::StandardFloatMode mode;
    const Recording::Doubles values =
        for_replay ? compute(given.optimizers[optimizer]) : Recording::Doubles();
    for (size_t i = 0; i < nodes.size(); ++i) {
      arguments.push_back(
          {.number = for_replay ? ir::from_double(values[i], nodes[i]->dtype) : nodes[i]->value});
    }
  }
  auto next = arguments.begin() + static_cast<int64_t>(first_stream);
  for (const auto [position, counters] : entry.streams) {
    Generator& generator =
        position == ir::kNone ? default_generator() : *given.generators[position];
    const std::scoped_lock lock(generators_mutex());
    next++->number = Access::seed(generator);
    next++->number = std::exchange(Access::offset(generator), Access::offset(generator) + counters);
  }

  ir::PooledVector<ir::Node*> dead;
  for (size_t i = 0; i < first_stream; ++i) {
    if (arguments[i].is_dead) dead.push_back(node_of(*given.leaves[i]).get());
  }
  Progress progress;
  try {
    return entry.routine->run(std::move(arguments), progress);
  } catch (...) {
    const std::scoped_lock lock(ir::graph_mutex());
    for (ir::Node* node : dead)
      node->claim = progress.has_overwritten ? ir::Claim::lost : ir::Claim::none;
    throw;
  }
}

void deliver(const Entry& entry, Storages values, const Inventory& given, const Inventory& state,
             const Inventory& result) {
  ir::PooledVector<ir::NodeRef> made;
  made.reserve(values.size());
  for (const Expr& like : entry.function.results) {
    const Origin origin(like->where);
    ir::NodeRef node = make_node(Op::input, like->dtype, like->shape, like->device);
    node->storage = std::move(values[made.size()]);
    made.push_back(std::move(node));
  }
  ir::PooledVector<std::pair<Tensor*, ir::NodeRef>> changes;
  changes.reserve(state.leaves.size() + result.leaves.size());
  const auto note = [&](const std::vector<Tensor*>& leaves, const auto& sources) {
    for (size_t i = 0; i < leaves.size(); ++i) {
      const auto [position, is_result] = sources[i];
      if (!is_result && leaves[i] == given.leaves[position]) continue;
      changes.emplace_back(leaves[i],
                           is_result ? made[position] : node_of(*given.leaves[position]));
    }
  };
  note(state.leaves, entry.of_arguments);
  note(result.leaves, entry.of_result);
  for (auto& [leaf, node] : changes) Access::node(*leaf) = std::move(node);
  begin_epoch();
}

}  // namespace lazyfuse::detail
