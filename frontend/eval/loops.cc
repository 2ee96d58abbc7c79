#include "frontend/eval/loops.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/routine.h"
#include "frontend/eval/walk.h"
#include "ir/record/indexing.h"
#include "passes/functions/replay.h"
#include "runtime/trace.h"

namespace lazyfuse::frontend {

using namespace ir::expr;
using ir::Loop;

namespace {

// The value of a listed result: a buffer for each step.
struct Pieces : ir::Storage {
  explicit Pieces(int64_t steps) : of_step(steps) {}

  std::vector<std::shared_ptr<ir::Storage>> of_step;
};

// Stacks are seen as matrices, with a row for each step.
Shape rows_of(int64_t steps, const Expr& each) { return {steps, each->numel()}; }

Expr positions_in_row(const Expr& row, const Expr& each) {
  return broadcast(row, rows_of(1, each));
}

// A loop under way.
class Run {
 public:
  explicit Run(const LiveLoop& live) : live_(live), loop_(*live.loop) {
    for (const LiveLoop::Result& result : live.results) values_.push_back(first_value(result));
  }

  // The value of each live result.
  Storages finish() && {
    const Routine step(live_.step());
    Progress progress;
    const auto [kind, steps, reversed] = loop_.form;
    for (int64_t i = 0; kind == Loop::Kind::while_loop ? goes_on() : i < steps; ++i) {
      const int64_t slice = reversed ? steps - 1 - i : i;
      take(step.run(arguments(slice), progress), slice);
    }
    return std::move(values_);
  }

 private:
  std::shared_ptr<ir::Storage> first_value(const LiveLoop::Result& result) const {
    if (result.position < loop_.carries) return live_.operands[values_.size()].node->storage;
    if (loop_.is_listed[result.position]) return std::make_shared<Pieces>(loop_.form.steps);
    if (!result.is_stack) return nullptr;
    runtime::Backend& backend = runtime::backend(result.node->device);
    const runtime::Turn turn(backend);
    return backend.allocator.allocate(result.node->bytes(), turn.stream());
  }

  bool goes_on() const {
    bool holds = false;
    runtime::fetch(runtime::buffer_of(*values_[0]), 0, &holds, sizeof holds);
    return holds;
  }

  Routine::Argument hand_over(size_t result) {
    const bool is_dead = is_spare(values_[result], 1);
    return {.storage = std::move(values_[result]), .is_dead = is_dead};
  }

  Routine::Arguments arguments(int64_t slice) {
    Routine::Arguments all;
    all.reserve(live_.operands.size() + values_.size() + 1);
    for (const auto& [position, node, is_listed] : live_.operands) {
      if (position < loop_.carries) {
        all.push_back(hand_over(all.size()));
      } else {
        all.push_back(
            {is_listed ? static_cast<Pieces&>(*node->storage).of_step[slice] : node->storage});
      }
    }
    for (size_t i = 0; i < values_.size(); ++i) {
      if (live_.results[i].is_stack) all.push_back(hand_over(i));
    }
    all.push_back({.number = static_cast<ir::Bits>(slice)});
    return all;
  }

  void take(Storages results, int64_t slice) {
    for (size_t i = 0; i < results.size(); ++i) {
      const bool is_listed = loop_.is_listed[live_.results[i].position];
      (is_listed ? static_cast<Pieces&>(*values_[i]).of_step[slice] : values_[i]) =
          std::move(results[i]);
    }
  }

  const LiveLoop& live_;
  const Loop& loop_;
  Storages values_;  // So far, by live result.
};

}  // namespace

LiveLoop::LiveLoop(const ir::Node& node) : loop(node.loop) {
  std::vector<ir::NodeRef> alive;
  std::vector<bool> is_wanted;
  for (const std::weak_ptr<ir::Node>& result : node.companions) {
    alive.push_back(result.lock());
    is_wanted.push_back(alive.back() && !alive.back()->storage);
  }
  if (std::ranges::count(is_wanted, true) == 0) return;

  const std::vector<bool> is_needed = loop->needed_operands(is_wanted);
  for (int i = 0; i < loop->operands(); ++i) {
    if (is_needed[i]) operands.push_back({i, node.operands[i], node.operands[i]->is_listed});
  }
  for (int i = 0; i < loop->results(); ++i) {
    if (!is_wanted[i] && (i >= loop->carries || !is_needed[i])) continue;
    results.push_back({i, alive[i], loop->is_stacked(i) && !loop->is_listed[i]});
  }
}

Function LiveLoop::step() const {
  const Function& body = loop->body;
  const int64_t steps = loop->form.steps;
  Function step{
      std::make_shared<Scope>(body.scope->transform, body.scope->where, Scope::Keeps::values)};
  const Scope::Entered inside(step.scope.get());
  const Origin origin(body.scope->where);
  const Device device = body.results[0]->device;
  const Expr row = scalar(0, ir::position_dtype(steps), device);
  const auto add_parameter = [&](const Expr& like, const Shape& shape) {
    return step.parameters.emplace_back(step.scope->parameter(like->dtype, shape, like->device));
  };

  Exprs arguments(loop->operands());
  for (const Operand& operand : operands) {
    const Expr& each = body.parameters[operand.position];
    const bool is_stack = loop->is_sequence(operand.position) && !operand.is_listed;
    const Expr given = add_parameter(each, is_stack ? rows_of(steps, each) : each->shape);
    arguments[operand.position] =
        is_stack ? reshape(gather(given, 0, positions_in_row(row, each)), each->shape) : given;
  }

  Function live{body.scope, body.parameters};
  for (const Result& result : results) live.results.push_back(body.results[result.position]);
  step.results = passes::replay(live, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].is_stack) continue;
    const Expr each = step.results[i];
    const Expr stack = add_parameter(each, rows_of(steps, each));
    step.results[i] = scatter(ir::Op::identity, stack, 0, positions_in_row(row, each),
                              reshape(each, rows_of(1, each)));
  }
  step.parameters.push_back(row);
  return step;
}

void run_loop(const ir::NodeRef& node) {
  std::unique_lock lock(ir::graph_mutex());
  const LiveLoop live(*node);
  lock.unlock();
  if (live.results.empty()) return;  // Another evaluation has run it meanwhile.

  std::vector<ir::NodeRef> operands(live.operands.size());
  std::ranges::transform(live.operands, operands.begin(), &LiveLoop::Operand::node);
  evaluate(operands);
  const runtime::TraceRange range("lazyfuse: loop");
  Storages values = Run(live).finish();

  std::vector<ir::NodeRefs> dropped;  // Freed after the mutex is.
  const std::scoped_lock settling(ir::graph_mutex());
  for (size_t i = 0; i < values.size(); ++i) {
    const ir::NodeRef& result = live.results[i].node;
    if (result && !result->storage) dropped.push_back(result->settle(std::move(values[i])));
  }
}

}  // namespace lazyfuse::frontend
