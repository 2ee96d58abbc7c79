#include "frontend/eval/routine.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/plan_cache.h"
#include "passes/functions/replay.h"

namespace lazyfuse::frontend {

using namespace ir::expr;

namespace {

constexpr size_t kMostVariants = 8;

Body body_of(std::span<const ir::NodeRef> results, const NodeSet& dead_parameters) {
  const std::scoped_lock lock(ir::graph_mutex());
  return collect_body(results, dead_parameters);
}

}  // namespace

Routine::Routine(Function function) : function_(std::move(function)) {
  for (const Expr& result : function_.results) {
    results_.push_back(result.node);
    is_one_plan_ = is_one_plan_ && result->device == results_[0]->device;
  }
  Body body = body_of(results_, {});
  is_one_plan_ = is_one_plan_ && body.loops.empty();

  absl::flat_hash_map<const ir::Node*, int> number_of;
  for (const auto* nodes : {&body.input_nodes, &body.scalar_nodes}) {
    for (int i = 0; i < std::ssize(*nodes); ++i) number_of[(*nodes)[i]] = i;
  }
  for (const Expr& parameter : function_.parameters) {
    const auto found = number_of.find(parameter.node.get());
    numbers_.push_back(found == number_of.end() ? ir::kNone : found->second);
    if (found != number_of.end() && parameter->op == ir::Op::scalar)
      body.scalars[found->second] = 0;
  }
  key_ = std::move(body.key);
  constants_ = std::move(static_cast<Bindings&>(body));
}

Storages Routine::run(Arguments arguments, Progress& progress, const Storages& places) const {
  if (results_.empty()) return {};
  if (!is_one_plan_) return replay(std::move(arguments));

  const std::shared_ptr<const Program> program = program_for(arguments);
  Bindings bindings = constants_;
  bindings.places = places;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (numbers_[i] == ir::kNone) continue;
    if (arguments[i].storage) {
      bindings.inputs[numbers_[i]] = std::move(arguments[i].storage);
    } else {
      bindings.scalars[numbers_[i]] = arguments[i].number;
    }
  }
  std::swap<Progress>(bindings, progress);
  const absl::Cleanup give_back = [&] { std::swap<Progress>(bindings, progress); };
  return program->run(bindings);
}

bool Routine::is_like(const Routine& other) const {
  return key_ == other.key_ && numbers_ == other.numbers_ &&
         constants_.scalars == other.constants_.scalars;
}

std::shared_ptr<const Program> Routine::program_for(const Arguments& arguments) const {
  std::unique_lock lock(mutex_);
  for (const Variant& variant : variants_) {
    if (std::ranges::equal(variant.is_dead, arguments, {}, {}, &Argument::is_dead)) {
      return variant.program;
    }
  }
  lock.unlock();

  Variant variant;
  NodeSet dead;
  for (size_t i = 0; i < arguments.size(); ++i) {
    variant.is_dead.push_back(arguments[i].is_dead);
    if (arguments[i].is_dead) dead.insert(function_.parameters[i].node.get());
  }
  variant.program = frontend::program_for(body_of(results_, dead), results_[0]->device);
  lock.lock();
  if (variants_.size() == kMostVariants) variants_.pop_back();
  return variants_.emplace_front(std::move(variant)).program;
}

// Records the ops again, and leaves the rest to an ordinary evaluation. That overwrites only what
// the caller has no reference to.
Storages Routine::replay(Arguments arguments) const {
  Exprs given;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Expr& like = function_.parameters[i];
    const ir::NodeRef node = make_node(like->op, like->dtype, like->shape, like->device);
    node->storage = std::move(arguments[i].storage);
    node->value = arguments[i].number;
    given.push_back({node});
  }
  std::vector<ir::NodeRef> results;
  for (Expr& result : passes::replay(function_, given)) results.push_back(std::move(result.node));
  given.clear();
  evaluate(results);

  Storages values;
  for (const ir::NodeRef& result : results) values.push_back(result->storage);
  return values;
}

}  // namespace lazyfuse::frontend
