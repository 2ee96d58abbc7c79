#include "frontend/eval/evaluate.h"

#include <absl/strings/str_cat.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "frontend/eval/flush.h"
#include "frontend/eval/loops.h"
#include "frontend/eval/pending.h"
#include "frontend/eval/plan_cache.h"
#include "frontend/eval/program.h"
#include "frontend/eval/tangents.h"
#include "frontend/eval/whole_listing.h"
#include "ir/record/scope.h"
#include "lazyfuse/error.h"
#include "runtime/backend.h"
#include "runtime/trace.h"

namespace lazyfuse::frontend {
namespace {

using ir::expr::Scope;

bool is_pending(const ir::Node& node) { return !node.storage && node.op != ir::Op::blob; }

// No value changes before this, and no input before the last allocation, so an evaluation that
// fails before its first launch leaves every tensor as it was.
void attach(const Pending& pending, Program::Results results) {
  ir::PooledVector<ir::NodeRefs> dropped;  // Freed after the mutex is.
  dropped.reserve(results.size());
  const std::scoped_lock lock(ir::graph_mutex());
  auto result = results.begin();
  const auto give = [&](ir::Node& node) {
    std::shared_ptr<ir::Storage>& storage = *result++;
    // Another thread may have been quicker.
    if (storage && is_pending(node)) dropped.push_back(node.settle(std::move(storage)));
  };
  for (const ir::NodeRef& output : pending.outputs) give(*output);
  for (const Pending::Held& held : pending.held) give(*held.node);
}

void give_up_claims(const Pending& pending) {
  const std::scoped_lock lock(ir::graph_mutex());
  for (const ir::NodeRef& input : pending.dead) {
    input->claim = pending.has_overwritten ? ir::Claim::lost : ir::Claim::none;
  }
}

// Evaluates those of the nodes that share a device with the first pending one. False if there is
// none.
bool evaluate_one_device(std::span<const ir::NodeRef> nodes,
                         const std::shared_ptr<ir::Storage>& destination = {},
                         Purpose purpose = Purpose::evaluate) {
  std::unique_lock lock(ir::graph_mutex());
  ir::PooledVector<ir::NodeRef> roots;
  roots.reserve(nodes.size());
  for (const ir::NodeRef& node : nodes) {
    if (is_pending(*node) && (roots.empty() || node->device == roots[0]->device))
      roots.push_back(node);
  }
  if (roots.empty()) return false;
  // What a capture computes has no value outside it, so it stores no more than it must.
  const bool is_captured = runtime::JoinCapture::has_joined();
  Pending pending = collect(roots, is_captured ? Purpose::evaluate_frugally : purpose);
  if (pending.claim == ir::Claim::lost) {
    lock.unlock();
    refuse_lost();
  }
  if (!pending.loops.empty()) {
    lock.unlock();
    dump_loops(roots);
    std::vector<ir::NodeRef> loops = std::move(pending.loops);
    pending = {};
    for (ir::NodeRef& loop : loops) run_loop(std::exchange(loop, nullptr));
    return true;
  }
  if (pending.claim == ir::Claim::held) {
    // Another thread is computing some of the same tensors in place. That is rare, so this polls.
    lock.unlock();
    pending = {};
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    return true;
  }
  for (const ir::NodeRef& input : pending.dead) input->claim = ir::Claim::held;
  lock.unlock();
  if (is_captured) pending.held.clear();

  try {
    const runtime::TraceRange range("lazyfuse: evaluate");
    if (destination) pending.inputs.push_back(destination);
    attach(pending, shifted_program_for(pending, roots[0]->device)->run(pending, pending.held));
  } catch (const OutOfMemory&) {
    give_up_claims(pending);
    if (!pending.stores_repeats || pending.has_overwritten) throw;
    pending = {};
    return evaluate_one_device(nodes, destination, Purpose::evaluate_frugally);
  } catch (...) {
    give_up_claims(pending);
    throw;
  }
  return true;
}

}  // namespace

void evaluate(std::span<const ir::NodeRef> nodes) {
  if (Scope* scope = Scope::current()) {
    scope->evaluated.insert(scope->evaluated.end(), nodes.begin(), nodes.end());
    return;
  }
  for (const ir::NodeRef& node : nodes) {
    if (node->scope != 0) ir::expr::refuse_escaped(*node);
  }
  while (evaluate_one_device(nodes)) begin_epoch();
  evaluate_tangents();
}

void evaluate(const ir::NodeRef& store, const std::shared_ptr<ir::Storage>& destination) {
  while (evaluate_one_device({&store, 1}, destination)) begin_epoch();
}

void refuse_in_function(const char* what, std::source_location where) {
  const Scope* scope = Scope::current();
  if (scope == nullptr) return;
  throw ArgumentError(absl::StrCat(scope->transform,
                                   ": its function is only recorded, so it cannot ", what,
                                   ir::expr::at_line(where.line() != 0 ? where : scope->where)));
}

void refuse_lost() {
  throw DeviceError("this tensor was lost when a launch failed during its update in place");
}

void require_good_indices(const ir::NodeRef& node) {
  std::unique_lock lock(ir::graph_mutex());
  if (!node->storage) return;
  lock.unlock();
  runtime::IndexChecks::throw_if_failed(runtime::buffer_of(*node->storage).checks.get());
}

}  // namespace lazyfuse::frontend
