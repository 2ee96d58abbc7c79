#include "frontend/program.h"

#include <absl/container/fixed_array.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <utility>

#include "codegen/lower.h"
#include "frontend/kernel_cache.h"
#include "ir/check.h"
#include "passes/pipeline.h"
#include "runtime/float_mode.h"

namespace lazyfuse::frontend {

using Kind = ir::Argument::Kind;

ir::Plan verified_plan(const ir::Graph& graph, const ir::Target& target, bool fuse) {
  const runtime::StandardFloatMode mode;  // Literals are folded here.
  ir::verify(graph);
  ir::Plan plan = passes::make_plan(graph, target, fuse);
  ir::verify(plan);
  return plan;
}

Program::Program(const ir::Graph& graph, runtime::Backend& backend, bool fuse) : backend_(backend) {
  const runtime::StandardFloatMode mode;
  const ir::Target target = target_of(backend);
  const ir::Plan plan = verified_plan(graph, target, fuse);
  std::vector<ir::Launch> launches;
  launches.reserve(plan.groups.size());
  for (const ir::Group& group : plan.groups)
    launches.push_back(codegen::lower(plan, group, target));
  const std::vector<runtime::Function> functions = load_kernels(launches, backend);

  std::vector<Slot> slot_of(plan.graph.size(), ir::kNone);
  for (ir::Id id = 0; id < plan.graph.size(); ++id) {
    if (plan.graph[id].op == ir::Op::input)
      slot_of[id] = static_cast<Slot>(plan.graph[id].attributes[0]);
  }
  slot_count_ = static_cast<int>(std::ranges::count(graph.values, ir::Op::input, &ir::Value::op));

  std::vector<int> last_step(slot_count_, ir::kNone);  // By slot.
  for (int i = 0; i < std::ssize(launches); ++i) {
    Step& step = steps_.emplace_back();
    step.function = functions[i];
    step.grid = {.blocks = launches[i].blocks, .elements = plan.groups[i].elements};
    for (const ir::Root& root : plan.groups[i].roots) {
      if (!root.stored) continue;
      const Slot reused = root.reuses == ir::kNone ? ir::kNone : slot_of[root.reuses];
      if (reused != ir::kNone) last_step[reused] = i;
      slot_of[root.id] = slot_count_++;
      step.writes.push_back({plan.graph[root.id].bytes(), reused, root.copies});
      last_step.push_back(i);
    }
    step.arguments = std::move(launches[i].arguments);
    ir::check(std::ranges::count(step.arguments, Kind::counter, &ir::Argument::kind) <= 1,
              "a launch asks for two counters");
    for (ir::Argument& argument : step.arguments) {
      if (argument.kind != Kind::buffer) continue;
      const Slot slot = slot_of[argument.value];
      ir::check(slot != ir::kNone, "a launch names a value that is not in memory");
      argument.value = slot;
      last_step[slot] = i;
    }
  }
  for (Slot slot = 0; slot < slot_count_; ++slot) {
    if (last_step[slot] != ir::kNone) steps_[last_step[slot]].last_uses.push_back(slot);
  }

  for (const ir::Id id : plan.graph.outputs) {
    ir::check(slot_of[id] != ir::kNone || plan.graph[id].numel() == 0, "an output is not stored");
    output_slots_.push_back(slot_of[id]);
  }
  for (const ir::Id id : plan.renamed) {
    value_slots_.push_back(id == ir::kNone ? ir::kNone : slot_of[id]);
  }
}

Program::Results Program::run(Pending& pending) const {
  absl::FixedArray<bool> wanted(slot_count_, false);
  absl::InlinedVector<Slot, 16> result_slots(output_slots_.begin(), output_slots_.end());
  for (const Pending::Held& held : pending.held) result_slots.push_back(value_slots_[held.id]);
  for (const Slot slot : result_slots) {
    if (slot != ir::kNone) wanted[slot] = true;
  }

  const std::shared_ptr<runtime::IndexChecks> checks =
      runtime::IndexChecks::start(backend_, std::move(pending.checks));
  Results slots = std::move(pending.inputs);
  for (const Step& step : steps_) {
    for (const Write& write : step.writes) {
      slots.push_back(make_buffer(write, slots));
      static_cast<runtime::Buffer&>(*slots.back()).checks = checks;
    }
    launch(step, slots, pending, checks.get());
    for (const Slot slot : step.last_uses) {
      if (!wanted[slot]) slots[slot].reset();
    }
  }

  Results results(result_slots.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (result_slots[i] != ir::kNone) {
      results[i] = slots[result_slots[i]];
    } else if (i < output_slots_.size()) {
      results[i] = backend_.allocator.allocate(0);
    }
  }
  return results;
}

std::shared_ptr<ir::Storage> Program::make_buffer(const Write& write, const Results& slots) const {
  if (write.reuses != ir::kNone && !write.copies) return slots[write.reuses];
  std::shared_ptr<runtime::Buffer> buffer = backend_.allocator.allocate(write.bytes);
  if (write.copies) {
    backend_.copy(buffer->address(), runtime::buffer_of(*slots[write.reuses]).address(),
                  write.bytes);
  }
  return buffer;
}

void Program::launch(const Step& step, const Results& slots, const Pending& pending,
                     const runtime::IndexChecks* checks) const {
  absl::InlinedVector<std::shared_ptr<runtime::Buffer>, 4> scratch;
  const auto word_of = [&](const ir::Argument& argument) -> uint64_t {
    switch (argument.kind) {
      case Kind::buffer: return runtime::buffer_of(*slots[argument.value]).address();
      case Kind::scratch:
        scratch.push_back(backend_.allocator.allocate(static_cast<int64_t>(argument.value)));
        return scratch.back()->address();
      case Kind::zeros:
        scratch.push_back(backend_.allocator.allocate(static_cast<int64_t>(argument.value)));
        backend_.clear(scratch.back()->address(), static_cast<int64_t>(argument.value));
        return scratch.back()->address();
      case Kind::counter: return backend_.counter();
      case Kind::fault: return checks->address(static_cast<int64_t>(argument.value));
      case Kind::scalar: return pending.scalars[argument.value];
      case Kind::number: return argument.value;
    }
    ir::fail("unknown kind of argument");
  };
  absl::FixedArray<uint64_t, 64> words(step.arguments.size());
  std::ranges::transform(step.arguments, words.begin(), word_of);
  backend_.launch(step.function, step.grid, {words.data(), words.size()});
  backend_.kernels_launched.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace lazyfuse::frontend
