#include "passes/fusion/uses.h"

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cmath>

#include "ir/index/product.h"
#include "passes/cost_model.h"
#include "passes/fusion/mix.h"

namespace lazyfuse::passes {

using ir::Id;
using ir::Op;

namespace {

// One way in which a value is read.
struct Tap {
  uint64_t path;  // Tells apart the views on the way.
  double share;   // Of the value's elements.
};
using Taps = absl::InlinedVector<Tap, 1>;

constexpr Tap kInPlace{0, 1};

void add(Taps& taps, Tap tap) {
  constexpr size_t kMostTaps = 64;
  if (taps.size() < kMostTaps && std::ranges::count(taps, tap.path, &Tap::path) == 0) {
    taps.push_back(tap);
  }
}

double share_of_operand(const ir::Graph& graph, Id view) {
  const int64_t whole = graph[graph[view].operands[0]].numel();
  return static_cast<double>(graph[view].numel()) / static_cast<double>(whole);
}

// What a tap of a view or a map is to its operands.
Tap through(const ir::Graph& graph, Id id, Tap tap) {
  const ir::Value& value = graph[id];
  if (value.op == Op::slice || value.op == Op::unfold) {
    tap.share *= share_of_operand(graph, id);
  } else if (!ir::is_splice(value.op)) {
    return tap;
  }
  tap.path = mix(tap.path, id);
  return tap;
}

// Whether each value goes into one of the readers, through ops that pass it on.
std::vector<bool> find_operands(const ir::Graph& graph,
                                absl::FunctionRef<bool(const ir::Value&)> is_reader,
                                bool (*passes_on)(Op)) {
  std::vector<bool> found(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (!is_reader(graph[id]) && !(found[id] && passes_on(graph[id].op))) continue;
    for (const Id operand : graph[id].operands) found[operand] = true;
  }
  return found;
}

}  // namespace

std::vector<int> count_uses(const ir::Graph& graph) {
  std::vector<double> shares(graph.size());
  std::vector<int> uses(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    constexpr double kRoundingError = 1e-6;
    uses[id] = std::min(static_cast<int>(std::ceil(shares[id] - kRoundingError)), kMostUses);
    const bool repeats = value.op == Op::expand || value.op == Op::unfold;
    double each = std::max(repeats ? 2 : 1, ir::is_movement(value.op) ? uses[id] : 1);
    if (value.op == Op::slice) each *= std::max(share_of_operand(graph, id), 1.0 / ir::kMaxConcat);
    for (const Id operand : value.operands) shares[operand] += each;
    if (value.op == Op::gather && value.numel() > graph[value.operands[0]].numel()) {
      ++shares[value.operands[0]];
    }
  }
  return uses;
}

std::vector<double> count_taps(const ir::Graph& graph) {
  std::vector<Taps> taps(graph.size());
  std::vector<double> counts(graph.size());
  for (const Id output : graph.outputs) add(taps[output], kInPlace);
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    for (const Tap& tap : taps[id]) counts[id] += tap.share;
    // Where taps meet a value that is computed or copied, its operands start afresh.
    const bool passes_on =
        ir::is_movement(value.op)
            ? value.op != Op::expand && value.op != Op::assign_slice
            : ir::is_elementwise(value.op) && value.op != Op::identity && taps[id].size() == 1;
    for (const Id operand : value.operands) {
      if (graph[operand].numel() <= 1) continue;
      if (!passes_on) {
        add(taps[operand], kInPlace);
        continue;
      }
      for (const Tap& tap : taps[id]) add(taps[operand], through(graph, id, tap));
    }
  }
  return counts;
}

std::vector<bool> find_factors(const ir::Graph& graph) {
  return find_operands(
      graph, [](const ir::Value& value) { return ir::is_tiled_product(value.op); },
      [](Op op) { return ir::is_movement(op) || op == Op::cast; });
}

std::vector<bool> find_terms(const ir::Graph& graph) {
  const auto walks_terms = [&](const ir::Value& value) {
    if (value.op == Op::unfold) return true;
    return ir::is_reduction(value.op) && value.numel() > 1 &&
           graph[value.operands[0]].numel() > ir::kMostInterleaved * value.numel();
  };
  return find_operands(graph, walks_terms,
                       [](Op op) { return ir::is_movement(op) || ir::is_elementwise(op); });
}

std::vector<bool> find_squares(const ir::Graph& graph) {
  std::vector<bool> in_square(graph.size());
  std::vector<int64_t> areas(graph.size());
  const auto reach = [&](Id id, int64_t area) {
    const Op op = graph[id].op;
    if (graph[id].numel() < area || ir::leads_kernel(op) || ir::is_reduction(op)) return;
    in_square[id] = true;
    areas[id] = area;
  };
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Value& value = graph[id];
    if (value.op == Op::nest) {
      const Shape& terms = graph[value.operands[0]].shape;
      reach(value.operands[0], terms[1] * terms[2]);
    } else if (in_square[id] && value.op != Op::tile_product) {
      for (const Id operand : value.operands) reach(operand, areas[id]);
    }
  }
  return in_square;
}

std::vector<int> count_stages(const ir::Graph& graph) {
  constexpr size_t kMostCounted = 4;
  std::vector<int> earliest(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      const int after = earliest[operand] + (ir::leads_kernel(graph[operand].op) ? 1 : 0);
      earliest[id] = std::max(earliest[id], after);
    }
  }
  std::vector<absl::InlinedVector<int, kMostCounted>> needed_at(graph.size());
  const auto need = [&](Id id, int stage) {
    auto& stages = needed_at[id];
    if (stages.size() < kMostCounted && std::ranges::count(stages, stage) == 0)
      stages.push_back(stage);
  };
  for (const Id output : graph.outputs) need(output, earliest[output]);
  std::vector<int> counts(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    counts[id] = static_cast<int>(needed_at[id].size());
    // What is needed at several stages, and is not stored, is seldom more than a view or a cast.
    const bool is_in_line = ir::is_movement(graph[id].op) || graph[id].op == Op::cast;
    for (const Id operand : graph[id].operands) {
      if (!is_in_line) {
        need(operand, earliest[id]);
        continue;
      }
      for (const int stage : needed_at[id]) need(operand, stage);
    }
  }
  return counts;
}

std::vector<bool> find_recurrences(const ir::Graph& graph, const std::vector<int>& uses) {
  const auto longest_with = [&](Id id, int steps) {
    const Op op = graph[id].op;
    if (ir::is_reduction(op) || ir::leads_kernel(op)) return 0;
    return steps + (ir::is_splice(op) || (graph[id].backward && uses[id] > 1) ? 1 : 0);
  };
  std::vector<int> before(graph.size());
  std::vector<int> after(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      before[id] = std::max(before[id], longest_with(operand, before[operand]));
    }
  }
  std::vector<bool> recurs(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const int rest = longest_with(id, after[id]);
    for (const Id operand : graph[id].operands) after[operand] = std::max(after[operand], rest);
    recurs[id] = before[id] + rest >= kFewestStepsInRecurrence;
  }
  return recurs;
}

}  // namespace lazyfuse::passes
