#include "frontend/eval/evaluate.h"

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "frontend/eval/pending.h"
#include "frontend/eval/plan_cache.h"
#include "frontend/eval/program.h"
#include "frontend/settings.h"
#include "lazyfuse/error.h"
#include "runtime/backend.h"
#include "runtime/trace.h"

namespace lazyfuse::frontend {
namespace {

PlanCache& plan_cache() {
  static PlanCache cache(int64_t{1} << 20);
  return cache;
}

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
    if (!storage || !is_pending(node)) return;  // Another thread may have been quicker.
    node.storage = std::move(storage);
    node.companions.clear();
    node.clear_growth();
    dropped.push_back(std::exchange(node.operands, {}));
  };
  for (const ir::NodeRef& output : pending.outputs) give(*output);
  for (const Pending::Held& held : pending.held) give(*held.node);
}

// Evaluates those of the nodes that share a device with the first pending one. False if there is
// none.
bool evaluate_one_device(std::span<const ir::NodeRef> nodes,
                         const std::shared_ptr<ir::Storage>& destination = {}) {
  std::unique_lock lock(ir::graph_mutex());
  ir::PooledVector<ir::NodeRef> roots;
  roots.reserve(nodes.size());
  for (const ir::NodeRef& node : nodes) {
    if (is_pending(*node) && (roots.empty() || node->device == roots[0]->device))
      roots.push_back(node);
  }
  if (roots.empty()) return false;
  Pending pending = collect(roots, Companions::include);
  if (pending.claim == ir::Claim::lost) {
    lock.unlock();
    throw DeviceError("this tensor was lost when a launch failed during its update in place");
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

  try {
    const runtime::TraceRange range("lazyfuse: evaluate");
    if (destination) pending.inputs.push_back(destination);
    const std::shared_ptr<const Program> program = plan_cache().get(
        pending.key, runtime::backend(roots[0]->device), fusion_enabled(), &pending);
    attach(pending, program->run(pending));
  } catch (...) {
    lock.lock();
    for (const ir::NodeRef& input : pending.dead) {
      input->claim = pending.has_overwritten ? ir::Claim::lost : ir::Claim::none;
    }
    lock.unlock();
    throw;
  }
  return true;
}

}  // namespace

void evaluate(std::span<const ir::NodeRef> nodes) {
  while (evaluate_one_device(nodes)) {
  }
}

void evaluate(const ir::NodeRef& store, const std::shared_ptr<ir::Storage>& destination) {
  while (evaluate_one_device({&store, 1}, destination)) {
  }
}

void flush_if_large(const ir::NodeRef& node) {
  if (has_grown_large(node)) evaluate({&node, 1});
}

void require_good_indices(const ir::NodeRef& node) {
  std::unique_lock lock(ir::graph_mutex());
  if (!node->storage) return;
  lock.unlock();
  runtime::IndexChecks::throw_if_failed(runtime::buffer_of(*node->storage).checks.get());
}

}  // namespace lazyfuse::frontend
