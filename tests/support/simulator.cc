#include "tests/support/simulator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <span>

#include "frontend/planning.h"
#include "ir/kernel/launch_table.h"
#include "tests/support/interpreter.h"

namespace lazyfuse::testing {
namespace {

using Kind = ir::Argument::Kind;

// Gives `memory` the kernel's arrays. Returns the argument of each; a shared one counts as scratch.
std::vector<ir::Argument> bind_arrays(const ir::Launch& launch, const Buffers& buffers,
                                      CheckedMemory& memory) {
  std::vector<ir::Argument> bound;
  std::map<uint64_t, bool> is_input;  // For each buffer so far.
  auto next = launch.arguments.begin();
  for (const ir::Array& array : launch.kernel.arrays) {
    const bool input = array.space == ir::Space::input;
    const auto size = static_cast<uint64_t>(array.size * element_size(array.dtype));
    const auto [kind, value] = bound.emplace_back(
        array.space == ir::Space::shared ? ir::Argument{Kind::scratch, size} : *next++);
    if (kind == Kind::buffer) {
      const auto found = buffers.find(static_cast<ir::Id>(value));
      require(found != buffers.end(), "an argument names a value that is not in memory");
      const auto [earlier, is_new] = is_input.emplace(value, input);
      require(is_new || (input && earlier->second), "two arrays overlap");
      memory.add(array, found->second, input || array.space == ir::Space::updated);
    } else if (kind == Kind::fault || kind == Kind::zeros) {
      memory.add(array, std::string(kind == Kind::fault ? sizeof(uint64_t) : value, 0), true);
    } else {
      require(kind == Kind::scratch || kind == Kind::counter, "an array's argument is no address");
      memory.add(array, std::string(kind == Kind::counter ? 4 : value, 0), kind == Kind::counter);
    }
  }
  return bound;
}

int64_t words_of_maps(const ir::Kernel& kernel) {
  return int64_t{kernel.tensor_maps} * ir::kTensorMapWords;
}

// Each buffer becomes one more array of the memory.
std::vector<ir::TensorMap> bind_maps(const ir::Launch& launch, const Buffers& buffers,
                                     CheckedMemory& memory) {
  std::vector<ir::TensorMap> maps;
  for (auto next = launch.arguments.end() - words_of_maps(launch.kernel);
       next != launch.arguments.end();) {
    const auto found = buffers.find(static_cast<ir::Id>(next->value));
    require(next->kind == Kind::buffer && found != buffers.end(), "a tensor map has no buffer");
    memory.add({ir::Space::input, uint16}, found->second, true);
    std::array<uint64_t, ir::kTensorMapWords> words{};
    for (uint64_t& word : words) word = next++->value;
    words[0] = launch.kernel.arrays.size() + maps.size();
    maps.push_back(std::bit_cast<ir::TensorMap>(words));
  }
  return maps;
}

std::vector<Bits> bind_parameters(const ir::Launch& launch, const std::vector<Bits>& scalars) {
  std::vector<Bits> parameters;
  auto next =
      launch.arguments.end() - words_of_maps(launch.kernel) - std::ssize(launch.kernel.parameters);
  for (const DType dtype : launch.kernel.parameters) {
    const auto [kind, value] = *next++;
    require(kind == Kind::number || (kind == Kind::scalar && value < scalars.size()),
            "a parameter's argument is no number");
    const Bits word = kind == Kind::scalar ? scalars[value] : value;
    parameters.push_back(
        ir::convert(word, uint64, dtype == bool_ ? bool_ : ir::unsigned_like(dtype)));
  }
  return parameters;
}

void bind_overlays(const ir::Kernel& kernel, const std::vector<ir::Argument>& bound,
                   const Overlays& overlays, CheckedMemory& memory) {
  const auto array_of = [&](ir::Id id) -> size_t {
    const auto names = [&](const ir::Argument& argument) {
      return argument.kind == Kind::buffer && std::cmp_equal(argument.value, id);
    };
    return std::ranges::find_if(bound, names) - bound.begin();
  };
  for (const auto& [output, input] : overlays) {
    if (array_of(output) == bound.size() || array_of(input) == bound.size()) continue;
    require(kernel.arrays[array_of(input)].overwritable, "an output lies over a plain input");
    memory.overlay(array_of(output), array_of(input));
  }
}

// The launches that a table describes, or just the one that has none.
std::vector<ir::Launch> members_of(const ir::Launch& launch) {
  if (!launch.kernel.has_table) return {launch};
  const ir::LaunchTable table(launch.kernel);
  const auto record = std::ssize(table.fields);
  const auto count = static_cast<int64_t>(launch.arguments.at(0).value);
  require(count <= table.capacity && std::ssize(launch.arguments) == 1 + count * record,
          "a table has the wrong size");
  std::vector<ir::Launch> members(count);
  std::set<uint64_t> counters;
  int64_t end = launch.blocks;
  for (int64_t i = count - 1; i >= 0; --i) {
    const auto words = launch.arguments.begin() + 1 + i * record;
    const auto first_block = static_cast<int64_t>(words[record - 1].value);
    members[i] = {launch.kernel, std::exchange(end, first_block) - first_block,
                  std::vector(words, words + record - 1)};
    for (const auto [kind, value] : members[i].arguments) {
      require(kind != Kind::counter || counters.insert(value).second, "members share a counter");
    }
  }
  require(end == 0, "a block belongs to no member");
  return members;
}

void run_launch(const ir::Launch& launch, Buffers& buffers, const std::vector<Bits>& scalars,
                const Overlays& overlays) {
  const ir::Kernel& kernel = launch.kernel;
  const auto shared = std::ranges::count(kernel.arrays, ir::Space::shared, &ir::Array::space);
  require(launch.arguments.size() ==
              kernel.arrays.size() - shared + kernel.parameters.size() + words_of_maps(kernel),
          "the launch has the wrong number of arguments");
  require(launch.blocks >= 1 && launch.blocks <= INT32_MAX,
          "the launch has a bad number of blocks");

  CheckedMemory memory;
  const std::vector<ir::Argument> bound = bind_arrays(launch, buffers, memory);
  bind_overlays(kernel, bound, overlays, memory);
  CopyEngine engine(bind_maps(launch, buffers, memory), memory);
  interpret(kernel, launch.blocks, bind_parameters(launch, scalars), engine, memory);

  for (size_t array = 0; array < bound.size(); ++array) {
    const auto [kind, value] = bound[array];
    require(kind != Kind::counter || element(memory.bytes(array), uint32, 0) == 0,
            "a counter is left non-zero");
    if (kind != Kind::buffer || kernel.arrays[array].space == ir::Space::input) continue;
    memory.require_written(array);
    buffers[static_cast<ir::Id>(value)] = memory.bytes(array);
  }
}

// The values whose buffers the launch writes.
std::set<ir::Id> written_values(const ir::Launch& launch) {
  std::set<ir::Id> written;
  size_t word = 0;
  for (const ir::Array& array : launch.kernel.arrays) {
    if (array.space == ir::Space::shared) continue;
    const auto [kind, value] = launch.arguments.at(word++);
    if (kind == Kind::buffer && array.space != ir::Space::input) {
      written.insert(static_cast<ir::Id>(value));
    }
  }
  return written;
}

}  // namespace

void simulate(const ir::Launch& launch, Buffers& buffers, const std::vector<Bits>& scalars,
              const Overlays& overlays) {
  ir::verify(launch.kernel);
  try {
    for (const ir::Launch& member : members_of(launch))
      run_launch(member, buffers, scalars, overlays);
  } catch (const KernelFault& fault) {
    throw KernelFault(absl::StrCat("in kernel ", launch.kernel.name, ", ", fault.what()));
  }
}

std::vector<std::string> simulate(const ir::Graph& graph, const Feed& feed, bool fuse,
                                  const ir::Target& target) {
  const auto [plan, lowered] = frontend::plan_and_lower(graph, target, fuse);

  Buffers buffers;
  for (ir::Id id = 0; id < plan.graph.size(); ++id) {
    const ir::Value& value = plan.graph[id];
    if (value.op == ir::Op::input) buffers[id] = feed.inputs[value.as<ir::Numbered>().number];
    if (value.numel() == 0) buffers[id] = "";
  }
  const auto& [launches, groups] = lowered;
  for (size_t step = 0; step < launches.size(); ++step) {
    ir::verify(launches[step].kernel, target);
    const std::vector<ir::Launch> members = members_of(launches[step]);
    Overlays overlays;
    for (size_t i = 0; i < members.size(); ++i) {
      const ir::Group& group = plan.groups[groups[step].at(i)];
      require(std::ranges::equal(written_values(members[i]), group.writes()),
              "a launch does not write what its group stores");
      for (const ir::Root& root : group.roots) {
        if (root.stored) buffers[root.id].resize(plan.graph[root.id].bytes());
        if (root.reuses == ir::kNone) continue;
        buffers[root.id] = buffers.at(root.reuses);
        if (!root.copies) overlays[root.id] = root.reuses;
      }
    }
    simulate(launches[step], buffers, feed.scalars, overlays);
    for (const auto& [output, input] : overlays) buffers.erase(input);
  }

  std::vector<std::string> outputs;
  for (const ir::Id id : plan.graph.outputs) {
    require(buffers.contains(id), "no launch writes an output");
    outputs.push_back(buffers[id]);
  }
  return outputs;
}

}  // namespace lazyfuse::testing
