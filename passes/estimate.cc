#include "passes/estimate.h"

#include <absl/container/btree_map.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/index/product.h"
#include "ir/plan/sorting.h"
#include "ir/plan/visits.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

// What kernels reach in a second, and not the peaks of a data sheet.
struct Rates {
  double launches;
  double bytes;
  double work;          // In the units of ir::OpInfo.
  double terms;         // Of a float32 product.
  double narrow_terms;  // Of one on tensor cores.
  double atomics;
};

// The H100's bytes and terms are from the benchmark. All the rest are rough guesses.
Rates rates_of(const ir::Target& target) {
  if (!target.is_gpu())
    return {5e6, 2e10, 8e8 * target.vector_bytes, 1e9 * target.vector_bytes, 0, 0};
  struct Card {  // Each rate is of one multiprocessor.
    int sm;
    double bytes;
    double narrow_terms;
    double terms;
  };
  constexpr std::array kCards{
      Card{75, 7e9, 0.5e12, 0.09e12},     Card{80, 16.7e9, 1.1e12, 0.09e12},
      Card{86, 10.4e9, 0.4e12, 0.16e12},  Card{89, 7.2e9, 0.6e12, 0.23e12},
      Card{90, 22.7e9, 2.6e12, 0.195e12}, Card{120, 9.4e9, 0.6e12, 0.22e12}};
  const auto is_older = [&](const Card& card) { return card.sm <= target.sm; };
  const Card& card = *std::prev(std::ranges::partition_point(kCards, is_older));
  const double count = target.multiprocessors;
  return {3.3e5,
          card.bytes * count,
          0.8 * card.terms * count,
          card.terms * count,
          card.narrow_terms * count,
          6e8 * count};
}

// The most elements of a buffer that a kernel reads. A gather reads only what it takes, and a map
// only its own number of them, for each of a few taps.
int64_t elements_read(const ir::Graph& graph, const ir::Group& group, Id buffer) {
  int64_t elements = 0;
  for (const Id id : group.values) {
    const ir::Value& user = graph[id];
    if (std::ranges::count(user.operands, buffer) == 0) continue;
    if (user.op == Op::reshape) {
      elements += elements_read(graph, group, id);
    } else {
      elements += user.op == Op::gather ? user.numel() : graph[buffer].numel();
    }
  }
  if (elements == 0) elements = graph[buffer].numel();
  if (group.kernel_shape == ir::KernelShape::map)
    elements = std::min(elements, ir::kMaxConcat * group.elements);
  return std::min(elements, graph[buffer].numel());
}

double bytes_moved(const ir::Plan& plan, const ir::Group& group) {
  int64_t bytes = ir::bytes_read(plan, group) + ir::bytes_written(plan, group);
  for (const Id id : group.reads) {
    const int64_t untouched = plan.graph[id].numel() - elements_read(plan.graph, group, id);
    bytes -= untouched * element_size(plan.graph[id].dtype);
  }
  return static_cast<double>(bytes);
}

double seconds_to_multiply(const ir::Graph& graph, const ir::Value& product,
                           const ir::Target& target) {
  const Rates rates = rates_of(target);
  const bool is_library = product.op == Op::library_call;
  const int64_t inner =
      is_library ? product.as<ir::LibraryProduct>().inner : ir::ProductSizes(graph, product).span;
  const DType factors = graph[product.operands[0]].dtype;
  const bool is_narrow = rates.narrow_terms > 0 && element_size(factors) < 4;
  // Of cuBLASLt's speed on tensor cores.
  const double share = is_library ? 1 : target.has_group_mma(factors) ? 0.9 : 0.5;
  const double rate = is_narrow ? share * rates.narrow_terms : rates.terms;
  return static_cast<double>(product.numel()) * static_cast<double>(inner) / rate;
}

double work_of(const ir::Graph& graph, const ir::Value& value, const ir::Target& target) {
  constexpr double kWorkToMerge = 40;  // One key, once.
  if (value.operands.empty() || value.op == Op::reshape || value.op == Op::expand) return 0;
  const ir::Value& first = graph[value.operands[0]];
  if (value.op == Op::count_digits) return static_cast<double>(first.numel()) * 20;
  if (value.op == Op::distribute) return static_cast<double>(first.numel()) * 120;
  if (ir::is_kind<ir::OpKind::sort>(value.op)) {
    const auto& runs = value.as<ir::Runs>();
    const double levels = value.op == Op::merge ? 4 : std::log2(static_cast<double>(runs.kept) + 1);
    const bool sifts = value.op == Op::argsort && ir::is_sifted(runs);
    return static_cast<double>(first.numel()) * (sifts ? 8 : kWorkToMerge * levels);
  }
  if (ir::is_fold(value.op)) return 4 * static_cast<double>(value.numel());  // Its copies apart.
  const int64_t elements = ir::is_reduction(value.op) ? first.numel() : value.numel();
  const int slowdown = first.dtype == float64 ? target.float64_slowdown : 1;
  return static_cast<double>(elements) * ir::info(value.op).work * slowdown;
}

}  // namespace

double Estimate::seconds() const { return launch + std::max({memory, arithmetic, atomics}); }

const char* Estimate::bound() const {
  const double largest = std::max({launch, memory, arithmetic, atomics});
  if (largest == launch) return "its launch";
  if (largest == memory) return "memory";
  return largest == arithmetic ? "arithmetic" : "atomics";
}

void Estimate::add(const Estimate& other) {
  launch = std::max(launch, other.launch);
  memory += other.memory;
  arithmetic += other.arithmetic;
  atomics += other.atomics;
}

Work work_of_map(const ir::Graph& graph, const ir::Group& map, const ir::Target& target) {
  ir::IndexAlgebra algebra;
  const ir::Footprint footprint = ir::trace_visit(
      algebra, graph, map, {algebra.variable({0, map.elements - 1})}, {map.elements});
  absl::btree_map<Id, int> counts;
  for (const auto& [id, place] : footprint.elements()) ++counts[id];
  Work work{static_cast<double>(map.roots.size())};
  for (const auto& [id, count] : counts) {
    const ir::Value& value = graph[id];
    if (value.numel() == 1) continue;
    if (std::ranges::binary_search(map.reads, id)) {
      work.ops += 1;
      work.taps += count - 1;
    } else if (ir::does_work(value.op) && !ir::is_splice(value.op)) {
      work.ops += count * work_of(graph, value, target) / static_cast<double>(value.numel());
    }
  }
  return work;
}

// Beside its region, a stage pays for finding each cell and for the ends of each row.
double work_of_stencil(const ir::Group& stencil, std::span<const Work> works) {
  constexpr double kTap = 3;
  constexpr double kToFindCell = 32;
  constexpr double kEndsOfRow = 8;  // In elements.
  constexpr double kIdleThreads = 128;
  const int grain = std::ranges::max(stencil.cuts, {}, &ir::Cut::grain).grain;
  double in_tile = 0;
  for (size_t number = 0; number < works.size(); ++number) {
    const ir::Lines rows(stencil.stages[number].region(stencil.cuts),
                         static_cast<int>(stencil.cuts.size()) - 1);
    const double elements =
        static_cast<double>(rows.outer) * (static_cast<double>(rows.length) + kEndsOfRow) +
        kIdleThreads * grain;
    in_tile += elements * (works[number].ops + kTap * works[number].taps + kToFindCell / grain);
  }
  return in_tile * static_cast<double>(ir::numel(ir::count_tiles(stencil)));
}

Estimate estimate(const ir::Plan& plan, const ir::Group& stencil, std::span<const Work> works,
                  const ir::Target& target) {
  constexpr double kShareOfBandwidth = 0.8;
  const Rates rates = rates_of(target);
  return {1 / rates.launches, bytes_moved(plan, stencil) / (kShareOfBandwidth * rates.bytes),
          work_of_stencil(stencil, works) / rates.work};
}

Estimate estimate(const ir::Plan& plan, const ir::Group& group, const ir::Target& target) {
  if (group.kernel_shape == ir::KernelShape::stencil) {
    std::vector<Work> works;
    works.reserve(group.stages.size());
    for (const ir::Stage& stage : group.stages) {
      works.push_back(work_of_map(plan.graph, stage.map, target));
    }
    return estimate(plan, group, works, target);
  }
  const Rates rates = rates_of(target);
  Estimate estimate{1 / rates.launches, bytes_moved(plan, group) / rates.bytes};
  if (group.kernel_shape == ir::KernelShape::map) {
    const auto [ops, taps] = work_of_map(plan.graph, group, target);
    const double tap = target.is_gpu() ? 8 : 2;
    estimate.arithmetic = (ops + tap * taps) * static_cast<double>(group.elements) / rates.work;
    return estimate;
  }
  for (const Id id : group.values) {
    const ir::Value& value = plan.graph[id];
    if (ir::is_kind<ir::OpKind::product, ir::OpKind::tile, ir::OpKind::nest>(value.op)) {
      estimate.arithmetic += seconds_to_multiply(plan.graph, value, target);
    } else if (!ir::is_scatter(value.op)) {
      estimate.arithmetic += work_of(plan.graph, value, target) / rates.work;
    } else if (value.op == Op::scatter && value.combine() != Op::identity && target.is_gpu()) {
      estimate.atomics = static_cast<double>(group.elements) / rates.atomics;
    }
  }
  return estimate;
}

}  // namespace lazyfuse::passes
