#include "frontend/eval/loops.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "frontend/eval/evaluate.h"
#include "frontend/eval/routine.h"
#include "frontend/eval/walk.h"
#include "ir/record/indexing.h"
#include "ir/record/tape.h"
#include "passes/functions/replay.h"
#include "runtime/trace.h"

namespace lazyfuse::frontend {

using namespace ir::expr;
using ir::Loop;
using Stacking = LiveLoop::Stacking;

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

Stacking stacking_of(const Loop& loop, int result) {
  if (!loop.is_stacked(result) || loop.is_listed[result]) return Stacking::none;
  const Expr& each = loop.body.results[result];
  const bool is_aligned = each->numel() == 1 || each->bytes() % ir::kArrayAlignment == 0;
  const bool is_at_home = each->device == loop.body.results[0]->device;
  return is_aligned && is_at_home ? Stacking::in_place : Stacking::scattered;
}

// A loop under way.
class Run {
 public:
  explicit Run(const LiveLoop& live)
      : live_(live),
        loop_(*live.loop),
        backend_(runtime::backend(loop_.body.results[0]->device)),
        turn_(backend_) {
    for (const LiveLoop::Result& result : live.results) values_.push_back(first_value(result));
  }

  // The value of each live result.
  Storages finish() && {
    const Routine step(live_.step());
    Progress progress;
    const auto [kind, steps, reversed] = loop_.form;
    for (int64_t i = 0; kind == Loop::Kind::while_loop ? goes_on() : i < steps; ++i) {
      const int64_t slice = reversed ? steps - 1 - i : i;
      const Storages rows = rows_at(slice);
      take(step.run(arguments(slice), progress, rows), rows, slice);
    }
    for (size_t i = 0; i < values_.size(); ++i) {
      if (live_.results[i].position < loop_.carries) free_from_stack(i);
    }
    return std::move(values_);
  }

 private:
  std::shared_ptr<ir::Storage> first_value(const LiveLoop::Result& result) const {
    if (result.position < loop_.carries) return live_.operands[values_.size()].node->storage;
    if (loop_.is_listed[result.position]) return std::make_shared<Pieces>(loop_.form.steps);
    if (result.stacking == Stacking::none) return nullptr;
    runtime::Backend& backend = runtime::backend(result.node->device);
    const runtime::Turn turn(backend);
    return backend.allocator.allocate(result.node->bytes(), turn.stream());
  }

  int64_t step_bytes(size_t result) const {
    return loop_.body.results[live_.results[result].position]->bytes();
  }

  Storages rows_at(int64_t slice) const {
    Storages rows(values_.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      if (live_.results[i].stacking != Stacking::in_place) continue;
      rows[i] = backend_.allocator.part_of(values_[i], slice * step_bytes(i));
    }
    return rows;
  }

  void copy(const ir::Storage& to, const ir::Storage& from, size_t result) {
    backend_.copy(runtime::buffer_of(to).address(), runtime::buffer_of(from).address(),
                  step_bytes(result));
  }

  // A carry that is also stacked lies in the stack, and would keep all of that alive.
  void free_from_stack(size_t carry) {
    const runtime::Buffer& row = runtime::buffer_of(*values_[carry]);
    if (!row.whole) return;
    const auto own = backend_.allocator.allocate(step_bytes(carry), turn_.stream());
    copy(*own, row, carry);
    own->checks = row.checks;
    values_[carry] = own;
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
      if (live_.results[i].stacking == Stacking::scattered) all.push_back(hand_over(i));
    }
    all.push_back({.number = static_cast<ir::Bits>(slice)});
    return all;
  }

  void take(Storages results, const Storages& rows, int64_t slice) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (rows[i]) {
        if (results[i] != rows[i]) {
          turn_.use(results[i]);
          copy(*rows[i], *results[i], i);
        }
        runtime::buffer_of(*values_[i]).checks = runtime::buffer_of(*results[i]).checks;
        continue;
      }
      const bool is_listed = loop_.is_listed[live_.results[i].position];
      (is_listed ? static_cast<Pieces&>(*values_[i]).of_step[slice] : values_[i]) =
          std::move(results[i]);
    }
  }

  const LiveLoop& live_;
  const Loop& loop_;
  runtime::Backend& backend_;
  runtime::Turn
      turn_;         // One for all steps, so that the stacks stay of the stream that writes them.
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
    results.push_back({i, alive[i], stacking_of(*loop, i)});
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
    if (results[i].stacking != Stacking::scattered) continue;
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
  LiveLoop live(*node);
  if (runtime::JoinCapture::has_joined()) {  // The user's own tensors are to stay pending.
    for (LiveLoop::Operand& operand : live.operands) {
      if (!operand.node->storage) operand.node = untraced_copy({operand.node}).node;
    }
  }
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
