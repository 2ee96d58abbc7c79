#include "lazyfuse/compile.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <list>
#include <mutex>
#include <sstream>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/inspect/log.h"
#include "frontend/recording.h"
#include "frontend/settings.h"
#include "frontend/transforms/compiled_call.h"
#include "lazyfuse/runtime.h"
#include "runtime/turn.h"

namespace lazyfuse::detail {

using namespace frontend;
using namespace ir::expr;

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
  for (const double option : inventory.options)
    absl::StrAppend(&text, " ", std::bit_cast<uint64_t>(option));
  return text;
}

bool serves(const Entry& entry, const Inventory& arguments) {
  if (entry.signature != arguments.plain) return false;
  for (size_t i = 0; i < entry.options.size(); ++i) {
    if (!entry.is_free[i] && entry.options[i] != arguments.options[i]) return false;
  }
  return true;
}

// Whether `entry` can take the place of an earlier recording, which had other options.
bool absorb(Entry& entry, const Entry& earlier) {
  if (entry.signature != earlier.signature || !entry.routine->is_like(*earlier.routine))
    return false;
  for (size_t i = 0; i < entry.options.size(); ++i) {
    if (earlier.is_free[i] || earlier.options[i] != entry.options[i]) entry.is_free[i] = true;
  }
  return true;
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
  return "a plain argument, an optimiser's option, the structure of a tree or the default device "
         "has changed";
}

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
            ", which a replay would not follow; pass it as an argument, or tie it in its struct's "
            "tensors()");
}

// A recording is made on a copy of each argument, and replays rebind only tensors.
void refuse_unfaithful_state(const Entry& entry, const Recording& recording, const Inventory& given,
                             const Compiled::Outcome& outcome) {
  const Call call("compile", recording.scope().where);
  const auto has_host_state = [](const Inventory& inventory) {
    return !inventory.optimizers.empty() || !inventory.generators.empty();
  };
  call.require(!has_host_state(given) || !has_host_state(outcome.result),
               "its function returns an optimiser or a Generator; take that by mutable reference");
  const bool changes = std::ranges::any_of(entry.of_arguments, &Entry::Source::is_result) ||
                       (!given.generators.empty() && !recording.streams.empty());
  call.require(!given.overlaps || !changes,
               "one object is passed twice, or beside a part of it, to a function that changes its "
               "arguments; pass a copy");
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

// An optimiser that takes no step may be const, so it is not written.
void count_steps(const Entry& entry, const Inventory& arguments) {
  for (size_t i = 0; i < entry.steps_taken.size(); ++i) {
    if (entry.steps_taken[i] != 0) *arguments.counts[i] += entry.steps_taken[i];
  }
}

}  // namespace

Compiled::Compiled(Here where) : cache_(new Cache{where}) {}

Compiled::~Compiled() = default;

// The user's capture of a stream records the function's work too, once eval_into asks for it.
bool Compiled::is_inside_transform(const Inventory& arguments) {
  if (!arguments.leaves.empty() && runtime::is_captured(arguments.leaves[0]->device())) return true;
  const auto is_followed = [](const Tensor* leaf) { return is_traced({node_of(*leaf)}); };
  return Scope::current() != nullptr || std::ranges::any_of(arguments.leaves, is_followed);
}

std::shared_ptr<const Entry> Compiled::find(Inventory& arguments) {
  complete_signature(arguments.plain, arguments.leaves);
  const std::scoped_lock lock(cache_->mutex);
  auto& entries = cache_->entries;
  const auto found =
      std::ranges::find_if(entries, [&](const auto& entry) { return serves(*entry, arguments); });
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

void Compiled::finish_plain_call(const Inventory& all) const {
  if (switches().log) {
    inspect::log_recording(cache_->where,
                           "no replay can follow memory that a struct's tensors() leaves out");
  }
  std::vector<ir::NodeRef> nodes;
  nodes.reserve(all.leaves.size());
  for (const Tensor* leaf : all.leaves) nodes.push_back(node_of(*leaf));
  evaluate(nodes);
}

const void* Compiled::result_tree(const Entry& entry) { return entry.result_tree.get(); }

void Compiled::replay(const Entry& entry, const Inventory& arguments, const Inventory& result) {
  deliver(entry, run_entry(entry, arguments, true), arguments, arguments, result);
  count_steps(entry, arguments);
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
  refuse_unfaithful_state(*entry, recording, arguments, outcome);

  entry->signature = arguments.plain;
  entry->options = arguments.options;
  entry->is_free.resize(arguments.options.size());
  entry->function = recording.function;
  entry->routine = std::make_unique<const Routine>(recording.function);
  entry->streams = streams_of(recording, copies);
  entry->numbers = std::move(recording.numbers);
  entry->result_tree = outcome.result_tree;

  const bool can_replay = fixed_part(outcome.arguments) == before && !recording.sets_options;
  Storages values = run_entry(*entry, arguments, false);
  deliver(*entry, std::move(values), arguments, can_replay ? arguments : outcome.arguments,
          outcome.result);
  if (!can_replay) {
    catch_up(arguments, copies, outcome.arguments);
    return false;
  }
  for (size_t i = 0; i < arguments.counts.size(); ++i) {
    entry->steps_taken.push_back(*outcome.arguments.counts[i] - *arguments.counts[i]);
  }
  count_steps(*entry, arguments);

  const std::scoped_lock lock(cache_->mutex);
  std::erase_if(cache_->entries, [&](const auto& earlier) { return absorb(*entry, *earlier); });
  cache_->entries.push_front(entry);
  if (cache_->entries.size() > kMostEntries) cache_->entries.pop_back();
  return true;
}

}  // namespace lazyfuse::detail
