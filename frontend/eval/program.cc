#include "frontend/eval/program.h"

#include <optional>
#include <span>
#include <utility>

#include "frontend/eval/capture.h"
#include "frontend/eval/kernel_cache.h"
#include "frontend/eval/slots.h"
#include "frontend/eval/windows.h"
#include "frontend/inspect/watch.h"
#include "frontend/planning.h"
#include "frontend/settings.h"
#include "ir/check.h"
#include "runtime/float_mode.h"

namespace lazyfuse::frontend {
namespace {

using Kind = ir::Argument::Kind;

runtime::Address address_of(const std::shared_ptr<ir::Storage>& storage) {
  return runtime::buffer_of(*storage).address();
}

}  // namespace

Program::Program(const ir::Graph& graph, runtime::Backend& backend, bool fuse, const Pending* first)
    : backend_(backend) {
  const runtime::StandardFloatMode mode;
  const ir::Target target = planning_target(backend, graph);
  std::optional<inspect::Watch> watch;
  if (first != nullptr && switches().any()) {
    watch.emplace(listing_of(*first), backend.allocator.device(), fuse);
  }
  const auto [plan, lowered] = watch ? watch->plan(target) : plan_and_lower(graph, target, fuse);
  const std::vector<runtime::Function> functions = load_kernels(lowered.launches, backend);
  Slots slots = assign_slots(graph, plan, lowered);
  given_slots_ = slots.given;
  block_bytes_ = std::move(slots.block_bytes);

  auto scratch = slots.of_scratch.begin();
  for (size_t i = 0; i < functions.size(); ++i) {
    const ir::Launch& launch = lowered.launches[i];
    Step& step = steps_.emplace_back();
    step.function = functions[i];
    if (watch) step.timing = watch->timing(i);
    step.grid.blocks = launch.blocks;
    for (const int position : lowered.groups[i]) {
      step.grid.elements += plan.groups[position].elements;
      for (const ir::Root& root : plan.groups[position].roots) {
        const Slot slot = slots.of_value[root.id];
        if (root.stored) written_slots_.push_back(slot);
        if (root.stored && slot < given_slots_) step.overwrites_input = true;
        if (root.copies) {
          step.fills.push_back({slot, slots.of_value[root.reuses], plan.graph[root.id].bytes()});
        }
      }
    }
    const std::vector<ir::Field> fields = ir::fields_of(launch);
    step.words.resize(launch.kernel.has_table ? ir::kTableBytes / sizeof(uint64_t) : fields.size());
    for (size_t word = 0; word < fields.size(); ++word) {
      const auto [kind, value] = launch.arguments[word];
      if (kind == Kind::number) {
        put(step.words, fields[word], value);
      } else if (kind == Kind::buffer) {
        step.blanks.push_back({{kind, static_cast<uint64_t>(slots.of_value[value])}, fields[word]});
      } else if (kind == Kind::scratch || kind == Kind::zeros) {
        const Slot slot = *scratch++;
        if (kind == Kind::zeros)
          step.fills.push_back({slot, ir::kNone, static_cast<int64_t>(value)});
        step.blanks.push_back({{Kind::buffer, static_cast<uint64_t>(slot)}, fields[word]});
      } else {
        uses_counter_ = uses_counter_ || kind == Kind::counter;
        step.blanks.push_back({{kind, value}, fields[word]});
      }
    }
  }

  for (const ir::Id id : plan.graph.outputs) {
    const ir::Value& value = plan.graph[id];
    outputs_.push_back({slots.of_value[id], value.bytes(), value.op == ir::Op::store_into});
  }
  for (ir::Id asked = 0; asked < graph.size(); ++asked) {
    if (graph[asked].dead) dead_slots_.push_back(graph[asked].as<ir::Numbered>().number);
    const ir::Id id = plan.kept(asked);
    held_slots_.push_back(id == ir::kNone ? ir::kNone : slots.of_value[id]);
  }
  can_shift_ = reads_only_windows(plan);
  can_replay_ = target.is_gpu() && Replay::suits(steps_);
  if (watch) watch->finish();
}

Program::Results Program::run(Bindings& bindings, std::span<const Pending::Held> held) const {
  Storages slots = std::move(bindings.inputs);
  ir::check(std::ssize(slots) == given_slots_, "a store_into has no destination");
  runtime::Turn turn(backend_);
  if (turn.is_tracked()) {
    for (const Slot slot : dead_slots_) turn.adopt(slots[slot]);
    for (const std::shared_ptr<ir::Storage>& input : slots) turn.use(input);
  }
  const Frame frame{backend_, slots, bindings, uses_counter_ ? backend_.counter() : 0};

  // While another thread runs the program, this one launches its steps.
  std::unique_lock replaying(replaying_, std::defer_lock);
  Replay* replay = nullptr;
  if (can_replay_ && !turn.is_captured() && replaying.try_lock()) {
    replay = &replays_.try_emplace(turn.stream(), steps_).first->second;
  }
  slots.reserve(slots.size() + block_bytes_.size());
  if (replay != nullptr) {
    replay->allocate(backend_.allocator, block_bytes_, turn.stream(), slots);
  } else {
    for (const int64_t bytes : block_bytes_) {
      slots.push_back(backend_.allocator.allocate(bytes, turn.stream()));
    }
  }
  for (size_t i = 0; i < bindings.places.size(); ++i) {
    const Slot slot = outputs_[i].slot;
    if (bindings.places[i] && slot >= given_slots_) slots[slot] = bindings.places[i];
  }
  Results results;
  results.reserve(outputs_.size() + held.size());
  for (const Output& output : outputs_) results.push_back(storage_of(output, slots, turn));
  for (const Pending::Held& value : held) {
    const Slot slot = held_slots_[value.id];
    const bool is_stored = slot != ir::kNone && !runtime::buffer_of(*slots[slot]).loan;
    results.push_back(is_stored ? slots[slot] : nullptr);
  }
  std::shared_ptr<runtime::IndexChecks>& checks = bindings.started_checks;
  if (!checks) checks = runtime::IndexChecks::start(backend_, turn, std::move(bindings.checks));

  for (const Slot slot : written_slots_) {
    runtime::Buffer& buffer = runtime::buffer_of(*slots[slot]);
    if (!buffer.loan) buffer.checks = checks;
  }
  if (replay != nullptr) {
    replay->run(frame);
    return results;
  }
  for (const Step& step : steps_) {
    if (step.timing && !turn.is_captured()) [[unlikely]] {
      step.timing->add(backend_.time([&] { step.run(frame); }));
    } else {
      step.run(frame);
    }
  }
  return results;
}

// An output that only renames borrowed memory must not change with it.
std::shared_ptr<ir::Storage> Program::storage_of(const Output& output, const Storages& slots,
                                                 const runtime::Turn& turn) const {
  if (output.slot == ir::kNone) return backend_.allocator.allocate(0, turn.stream());
  const std::shared_ptr<ir::Storage>& slot = slots[output.slot];
  if (!runtime::buffer_of(*slot).loan || output.is_destination) return slot;
  std::shared_ptr<ir::Storage> copy = backend_.allocator.allocate(output.bytes, turn.stream());
  backend_.copy(address_of(copy), address_of(slot), output.bytes);
  return copy;
}

}  // namespace lazyfuse::frontend
