#include "lazyfuse/compile.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <sstream>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/flush.h"
#include "frontend/eval/routine.h"
#include "frontend/inspect/log.h"
#include "frontend/recording.h"
#include "frontend/settings.h"
#include "lazyfuse/runtime.h"
#include "runtime/trace.h"

namespace lazyfuse::detail {

using namespace frontend;
using namespace ir::expr;

// A recording, and how its parameters and results correspond to those of a call.
struct Compiled::Entry {
  // A leaf after the call is one of the routine's results, or else an argument as it was.
  struct Source {
    int position;
    bool is_result;
  };
  struct Stream {
    int generator;  // Among the arguments, or kNone for the default one.
    uint64_t counters;
  };

  std::string signature;
  Function function;
  std::unique_ptr<const Routine> routine;
  std::vector<Stream> streams;
  std::vector<Recording::Numbers> numbers;
  std::vector<Source> of_arguments;
  std::vector<Source> of_result;
  std::vector<bool> is_replaced;     // By argument: nothing has its old value afterwards.
  std::vector<int64_t> steps_taken;  // By count.
  std::shared_ptr<const void> result_tree;
};

struct Compiled::Cache {
  Here where;
  std::mutex mutex{};
  std::list<std::shared_ptr<const Entry>> entries{};  // The latest to be used comes first.
};

namespace {

using Entry = Compiled::Entry;

constexpr size_t kMostEntries = 64;

int number_of(Device device) { return device.is_cuda() ? device.index() : -1; }

// Appends the leaves' types and the settings, which a recording depends on too.
void complete_signature(std::string& signature, const std::vector<Tensor*>& leaves) {
  ir::PooledVector<int64_t> words;
  words.reserve(2 + 6 * leaves.size());
  words.insert(words.end(), {number_of(default_device()), int64_t{fusion_enabled()}});
  for (const Tensor* leaf : leaves) {
    const ir::Node& node = *node_of(*leaf);
    words.insert(words.end(), {static_cast<int>(node.dtype), number_of(node.device)});
    words.insert(words.end(), node.shape.begin(), node.shape.end());
    words.push_back(-1);
  }
  signature.append(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
}

// All that a replay would not change.
std::string fixed_part(const Inventory& inventory) {
  std::string text = inventory.plain;
  complete_signature(text, inventory.leaves);
  return text + inventory.options;
}

std::string why_recorded(const Inventory& arguments, const Entry* latest) {
  if (latest == nullptr) return "it has no recording that it can replay";
  for (size_t i = 0; i < std::min(arguments.leaves.size(), latest->is_replaced.size()); ++i) {
    const Expr now{node_of(*arguments.leaves[i])};
    const Expr& then = latest->function.parameters[i];
    if (now->dtype == then->dtype && now->shape == then->shape && now->device == then->device) {
      continue;
    }
    std::ostringstream text;
    text << "tensor " << i << " is " << now << " on " << now->device << ", not " << then << " on "
         << then->device;
    return text.str();
  }
  return "a plain argument, the structure of a tree or the default device has changed";
}

// ---- Running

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

// `for_replay` computes the optimisers' numbers anew. Otherwise they are those that were recorded.
Storages run(const Entry& entry, const Inventory& given, bool for_replay) {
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
  bool has_overwritten = false;
  try {
    return entry.routine->run(std::move(arguments), &has_overwritten);
  } catch (...) {
    const std::scoped_lock lock(ir::graph_mutex());
    for (ir::Node* node : dead) node->claim = has_overwritten ? ir::Claim::lost : ir::Claim::none;
    throw;
  }
}

// Gives the leaves of `state` and `result` their values after the call. `state` may be `given`.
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

// ---- Recording

// The results, in the order in which the function has evaluated them, since that is how a call of
// the function itself would plan them.
Exprs order_results(Entry& entry, const Recording& recording, const Compiled::Outcome& outcome) {
  absl::flat_hash_map<const ir::Node*, Entry::Source> source_of;
  const Exprs& parameters = recording.function.parameters;
  for (int i = 0; i < std::ssize(parameters); ++i) source_of[parameters[i].node.get()] = {i, false};

  std::vector<ir::NodeRef> nodes;
  for (const Inventory* inventory : {&outcome.arguments, &outcome.result}) {
    for (const Tensor* leaf : inventory->leaves) nodes.push_back(value_of(*leaf).node);
  }
  NodeSet wanted;
  for (const ir::NodeRef& node : nodes) wanted.insert(node.get());
  Exprs results;
  const std::vector<ir::NodeRef>& evaluated = recording.scope().evaluated;
  for (const auto* list : {&evaluated, &std::as_const(nodes)}) {
    for (const ir::NodeRef& node : *list) {
      const Entry::Source next{static_cast<int>(results.size()), true};
      if (wanted.contains(node.get()) && source_of.try_emplace(node.get(), next).second) {
        results.push_back({node});
      }
    }
  }

  entry.is_replaced.assign(parameters.size(), true);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Entry::Source source = source_of.at(nodes[i].get());
    (i < outcome.arguments.leaves.size() ? entry.of_arguments : entry.of_result).push_back(source);
    if (!source.is_result) entry.is_replaced[source.position] = false;
  }
  return results;
}

void refuse_captures(const Scope& scope) {
  if (scope.captures().empty()) return;
  const Expr& used = scope.captures()[0].parameter;
  Call("compile", used->where.line() != 0 ? used->where : scope.where)
      .fail("its function uses a tensor from outside, ", used,
            ", which a replay would not follow; pass it as an argument");
}

std::vector<Entry::Stream> streams_of(const Recording& recording, const Inventory& copies) {
  std::vector<Entry::Stream> streams;
  for (const Recording::Stream& stream : recording.streams) {
    const auto found = std::ranges::find(copies.generators, stream.generator);
    const bool is_default = stream.generator == &default_generator();
    Call("compile", recording.scope().where)
        .require(is_default || found != copies.generators.end(),
                 "its function draws from a Generator from outside; pass it as an argument");
    const auto position = static_cast<int>(found - copies.generators.begin());
    streams.push_back({is_default ? ir::kNone : position, stream.counters});
  }
  return streams;
}

// Draws have advanced the caller's generators, but it is the copies that will be kept.
void catch_up(const Inventory& given, const Inventory& before, const Inventory& after) {
  const std::scoped_lock lock(generators_mutex());
  for (Generator* copy : after.generators) {
    const auto found = std::ranges::find(before.generators, copy);
    if (found != before.generators.end() && Access::birth(*copy).scope == 0) {
      *copy = *given.generators[found - before.generators.begin()];
    }
  }
}

}  // namespace

Compiled::Compiled(Here where) : cache_(new Cache{where}) {}

Compiled::~Compiled() = default;

bool Compiled::is_inside_transform(const Inventory& arguments) {
  const auto is_followed = [](const Tensor* leaf) { return is_traced({node_of(*leaf)}); };
  return Scope::current() != nullptr || std::ranges::any_of(arguments.leaves, is_followed);
}

std::shared_ptr<const Entry> Compiled::find(Inventory& arguments) {
  complete_signature(arguments.plain, arguments.leaves);
  const std::scoped_lock lock(cache_->mutex);
  auto& entries = cache_->entries;
  const auto found = std::ranges::find(entries, arguments.plain, &Entry::signature);
  if (found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
    return entries.front();
  }
  if (switches().log) {
    const Entry* latest = entries.empty() ? nullptr : entries.front().get();
    inspect::log_recording(cache_->where, why_recorded(arguments, latest));
  }
  return nullptr;
}

const void* Compiled::result_tree(const Entry& entry) { return entry.result_tree.get(); }

void Compiled::replay(const Entry& entry, const Inventory& arguments, const Inventory& result) {
  deliver(entry, run(entry, arguments, true), arguments, arguments, result);
  for (size_t i = 0; i < entry.steps_taken.size(); ++i) {
    if (entry.steps_taken[i] != 0) *arguments.counts[i] += entry.steps_taken[i];
  }
}

bool Compiled::record(const Inventory& arguments, const Inventory& copies,
                      const std::function<Outcome()>& call) {
  const auto entry = std::make_shared<Entry>();
  const std::string before = fixed_part(copies);
  Recording recording("compile", cache_->where, Scope::Keeps::values);
  for (Tensor* leaf : copies.leaves) {
    const Origin origin(cache_->where);
    *leaf = wrap(recording.parameter(leaf->dtype(), leaf->shape(), leaf->device()).node);
  }
  for (int i = 0; i < std::ssize(copies.optimizers); ++i) {
    recording.optimizers.push_back({i, arguments.optimizers[i], copies.optimizers[i]});
  }
  const Outcome outcome = call();
  recording.end(order_results(*entry, recording, outcome));
  recording.function.scope->evaluated.clear();
  refuse_captures(recording.scope());

  entry->signature = arguments.plain;
  entry->function = recording.function;
  entry->routine = std::make_unique<const Routine>(recording.function);
  entry->streams = streams_of(recording, copies);
  entry->numbers = std::move(recording.numbers);
  entry->result_tree = outcome.result_tree;

  const bool can_replay = fixed_part(outcome.arguments) == before;
  Storages values = run(*entry, arguments, false);
  deliver(*entry, std::move(values), arguments, can_replay ? arguments : outcome.arguments,
          outcome.result);
  if (!can_replay) {
    catch_up(arguments, copies, outcome.arguments);
    return false;
  }
  for (size_t i = 0; i < arguments.counts.size(); ++i) {
    entry->steps_taken.push_back(*outcome.arguments.counts[i] - *arguments.counts[i]);
    if (entry->steps_taken[i] != 0) *arguments.counts[i] += entry->steps_taken[i];
  }

  const std::scoped_lock lock(cache_->mutex);
  cache_->entries.push_front(entry);
  if (cache_->entries.size() > kMostEntries) cache_->entries.pop_back();
  return true;
}

}  // namespace lazyfuse::detail
