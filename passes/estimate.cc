#include "passes/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/plan/sorting.h"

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
  struct Card {
    int sm;
    double bytes;
    double narrow_terms;  // For each multiprocessor, as the next.
    double terms;
  };
  constexpr std::array kCards{
      Card{75, 0.28e12, 0.5e12, 0.09e12}, Card{80, 1.8e12, 1.1e12, 0.09e12},
      Card{86, 0.85e12, 0.4e12, 0.16e12}, Card{89, 0.92e12, 0.6e12, 0.23e12},
      Card{90, 3e12, 2.6e12, 0.195e12},   Card{100, 1.6e12, 0.6e12, 0.22e12}};
  const auto is_older = [&](const Card& card) { return card.sm <= target.sm; };
  const Card& card = *std::prev(std::ranges::partition_point(kCards, is_older));
  const double count = target.multiprocessors;
  return {3.3e5,
          card.bytes,
          0.8 * card.terms * count,
          card.terms * count,
          card.narrow_terms * count,
          6e8 * count};
}

// A map that takes a small part of a buffer reads only that, for each of a few taps.
double bytes_moved(const ir::Plan& plan, const ir::Group& group) {
  int64_t bytes = ir::bytes_read(plan, group) + ir::bytes_written(plan, group);
  if (group.kernel_shape != ir::KernelShape::map) return static_cast<double>(bytes);
  for (const Id id : group.reads) {
    const int64_t untouched = plan.graph[id].numel() - ir::kMaxConcat * group.elements;
    bytes -= std::max<int64_t>(untouched, 0) * element_size(plan.graph[id].dtype);
  }
  return static_cast<double>(bytes);
}

double seconds_to_multiply(const ir::Graph& graph, const ir::Value& product, const Rates& rates) {
  const bool is_library = product.op == Op::library_call;
  const int64_t inner =
      is_library ? product.as<ir::LibraryProduct>().inner : product.as<ir::Product>().span;
  const bool is_narrow =
      rates.narrow_terms > 0 && element_size(graph[product.operands[0]].dtype) < 4;
  // Generated kernels reach half of cuBLASLt's speed on tensor cores.
  const double rate = is_narrow ? rates.narrow_terms / (is_library ? 1 : 2) : rates.terms;
  return static_cast<double>(product.numel()) * static_cast<double>(inner) / rate;
}

double work_of(const ir::Graph& graph, const ir::Value& value, const ir::Target& target) {
  constexpr double kWorkToMerge = 40;  // One key, once.
  if (value.operands.empty() || value.op == Op::reshape || value.op == Op::expand) return 0;
  const ir::Value& first = graph[value.operands[0]];
  if (ir::is_kind<ir::OpKind::sort>(value.op)) {
    const auto& runs = value.as<ir::Runs>();
    const double levels = value.op == Op::merge ? 4 : std::log2(static_cast<double>(runs.kept) + 1);
    const bool sifts = value.op == Op::argsort && ir::is_sifted(runs);
    return static_cast<double>(first.numel()) * (sifts ? 8 : kWorkToMerge * levels);
  }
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

Estimate estimate(const ir::Plan& plan, const ir::Group& group, const ir::Target& target) {
  const Rates rates = rates_of(target);
  Estimate estimate{1 / rates.launches, bytes_moved(plan, group) / rates.bytes};
  for (const Id id : group.values) {
    const ir::Value& value = plan.graph[id];
    if (ir::is_kind<ir::OpKind::product>(value.op)) {
      estimate.arithmetic += seconds_to_multiply(plan.graph, value, rates);
    } else if (!ir::is_scatter(value.op)) {
      estimate.arithmetic += work_of(plan.graph, value, target) / rates.work;
    } else if (value.op == Op::scatter && value.combine() != Op::identity && target.is_gpu()) {
      estimate.atomics = static_cast<double>(group.elements) / rates.atomics;
    }
  }
  return estimate;
}

}  // namespace lazyfuse::passes
