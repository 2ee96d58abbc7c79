#include "passes/rewrites/radix_sort.h"

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>

#include "ir/plan/sorting.h"
#include "passes/cost_model.h"
#include "passes/rewrites/formula.h"

namespace lazyfuse::passes {
namespace {

using ir::Digits;
using ir::Id;
using ir::Op;
using ir::Value;

// Those above a mask are all 0.
int count_digits(const ir::Graph& graph, Id keys) {
  int bits = ir::bit_width(graph[keys].dtype);
  if (graph[keys].op == Op::bit_and && graph[graph[keys].operands[1]].op == Op::literal) {
    bits = std::max<int>(std::bit_width(graph[graph[keys].operands[1]].as<ir::Literal>().bits), 1);
  }
  return static_cast<int>(ir::ceil_div(bits, Digits::kBits));
}

// Whether the keys are an elementwise function of `x` alone.
bool follow_from(const ir::Graph& graph, Id keys, Id x) {
  for (absl::btree_set<Id, std::greater<>> needed{keys}; !needed.empty();) {
    const Id id = needed.extract(needed.begin()).value();
    if (id == x || graph[id].shape.size() == 0) continue;
    if (id < x || !ir::is_elementwise(graph[id].op)) return false;
    needed.insert(graph[id].operands.begin(), graph[id].operands.end());
  }
  return true;
}

// Merging drops keys only once its runs are longer than what is kept, so for many it saves little.
bool suits_digits(const ir::Graph& graph, const Value& value, const ir::Target& target) {
  if (value.op != Op::argsort) return false;
  const auto& runs = value.as<ir::Runs>();
  const ir::Lines lines(graph[value.operands[0]].shape, runs.dim);
  const int64_t on_chip = ir::most_sort_slots(target);
  return lines.inner == 1 && lines.length <= INT32_MAX && lines.length > on_chip &&
         runs.kept >= on_chip && digits_pay(lines, count_digits(graph, value.operands[0]), target);
}

// Digits give no part of an order without the rest.
void sort_whole_lines(ir::Plan& plan, const ir::Target& target) {
  const auto keeps_part = [&](const Value& value) {
    return suits_digits(plan.graph, value, target) &&
           value.as<ir::Runs>().kept < value.as<ir::Runs>().length;
  };
  if (std::ranges::none_of(plan.graph.values, keeps_part)) return;
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (!keeps_part(plan.graph[id])) return graph.add(value);
    const auto [dim, length, kept] = value.as<ir::Runs>();
    const Id order = graph.infer(Op::argsort, value, value.operands, ir::Runs{dim, length, length});
    return graph.add(Op::slice, value, value.shape, {order}, ir::Window(value.shape).slicing);
  });
}

class RadixSort : Formula {
 public:
  struct Sorted {
    Id order;
    Id cargo;
  };

  // Each pass moves the cargo, from which the next one makes the keys again.
  RadixSort(GraphBuilder& graph, const Value& argsort, Id cargo)
      : Formula(graph, argsort), argsort_(argsort), first_cargo_(cargo) {}

  Sorted build(int digits) {
    const int dim = argsort_.as<ir::Runs>().dim;
    Id positions =
        add(Op::expand, int32, argsort_.shape, {positions_along(argsort_.shape, dim, int32)});
    Id cargo = first_cargo_;
    for (int digit = 0; digit < digits; ++digit) {
      absl::flat_hash_map<Id, Id> known{{first_cargo_, cargo}};
      const Id keys = with_replaced(argsort_.operands[0], known);
      const Digits pass{dim, digit * Digits::kBits};
      const Id counts = infer(Op::count_digits, {keys}, pass);
      const Id ends =
          infer(Op::scan, {counts}, ir::Scan{Op::add, 1, false, graph_[counts].shape[1]});
      const Id order = infer(Op::distribute, {keys, infer(Op::sub, {ends, counts})}, pass);
      positions = infer(Op::gather, {positions, order}, ir::Along{dim});
      cargo = infer(Op::gather, {cargo, order}, ir::Along{dim});
    }
    return {cast(positions, int64), cargo};
  }

 private:
  Id with_replaced(Id id, absl::flat_hash_map<Id, Id>& known) {
    if (known.contains(id)) return known.at(id);
    Value value = graph_[id];
    if (value.shape.size() == 0) return id;
    for (Id& operand : value.operands) operand = with_replaced(operand, known);
    return known[id] = graph_.add(value);
  }

  const Value& argsort_;
  Id first_cargo_;
};

}  // namespace

// Sorted values are a gather from all over their line. So where the keys are made of them, the
// passes carry them along in the keys' place.
void sort_by_digits(ir::Plan& plan, const ir::Target& target) {
  const ir::Graph& old = plan.graph;
  const auto pays = [&](const Value& value) { return suits_digits(old, value, target); };
  if (std::ranges::none_of(old.values, pays)) return;
  sort_whole_lines(plan, target);

  absl::flat_hash_map<Id, Id> gather_of;  // For an argsort, the one that it carries out.
  for (Id id = 0; id < old.size(); ++id) {
    if (old[id].op != Op::gather) continue;
    const Id x = old[id].operands[0];
    const Value& order = old[old[id].operands[1]];
    if (pays(order) && old[id].as<ir::Along>().dim == order.as<ir::Runs>().dim &&
        old[x].shape == order.shape && follow_from(old, order.operands[0], x)) {
      gather_of[old[id].operands[1]] = id;
    }
  }
  std::vector<Id> renamed(old.size(), ir::kNone);
  rewrite(plan, [&](GraphBuilder& graph, Id id, const Value& value) {
    if (renamed[id] != ir::kNone) return renamed[id];
    if (!pays(old[id])) return renamed[id] = graph.add(value);
    const auto gather = gather_of.find(id);
    const bool carries = gather != gather_of.end();
    const Id cargo = carries ? renamed[old[gather->second].operands[0]] : value.operands[0];
    const RadixSort::Sorted sorted =
        RadixSort(graph, value, cargo).build(count_digits(old, old[id].operands[0]));
    if (carries) renamed[gather->second] = sorted.cargo;
    return renamed[id] = sorted.order;
  });
}

}  // namespace lazyfuse::passes
