#include "passes/estimate.h"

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

// The H100's are from the benchmark. All the rest are rough guesses.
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
          card.terms * count,
          card.terms * count,
          card.narrow_terms * count,
          2.5e9 * count};
}

// The most elements of a buffer that a kernel reads. A gather reads only what it takes, and a map
// at most its own number of them for each of its values.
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
    elements = std::min(elements, std::ssize(group.values) * group.elements);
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

// What a kernel waits for however few its elements are: a block that sorts a whole run, or a thread
// that walks a range.
double seconds_of_longest_chain(const ir::Graph& graph, const ir::Group& group) {
  constexpr double kToMergeKey = 5.5e-10;
  constexpr double kForTerm = 1.5e-6;
  constexpr double kLongestRange = 64;
  double seconds = 0;
  for (const Id id : group.values) {
    const ir::Value& value = graph[id];
    if (value.op == Op::argsort && !ir::is_sifted(value.as<ir::Runs>())) {
      const auto length = static_cast<double>(value.as<ir::Runs>().length);
      seconds = std::max(seconds, kToMergeKey * length * std::log2(length));
    } else if (value.op == Op::reduce_range) {
      const double terms = static_cast<double>(graph[value.operands[0]].numel()) /
                           static_cast<double>(value.numel());
      seconds = std::max(seconds, kForTerm * std::min(terms, kLongestRange));
    }
  }
  return seconds;
}

// A CPU takes as long for a vector that is partly empty, and a while to start each row.
double waste_of_rows(const ir::Graph& graph, const ir::Group& group) {
  constexpr double kElementsLost = 32;
  if (group.kernel_shape != ir::KernelShape::map) return 1;
  constexpr int64_t kShortestRow = 4;  // Shorter ones are joined.
  const int64_t row = ir::merged_dims(graph, group)[-1];
  return row < kShortestRow ? 1 : 1 + kElementsLost / static_cast<double>(row);
}

// A kernel with many values has few threads at once, which leave the memory idle at times.
double seconds_to_move(const ir::Plan& plan, const ir::Group& group, double cached_bytes,
                       const ir::Target& target) {
  constexpr double kSpeedOfCache = 5;
  constexpr double kMostValues = 300;
  const double values = std::min(static_cast<double>(group.values.size()), kMostValues);
  const double crowding = target.is_gpu() ? 1 + values / (3 * kMostValues) : 1;
  return (bytes_moved(plan, group) * crowding + cached_bytes / kSpeedOfCache) /
         rates_of(target).bytes;
}

}  // namespace

double Estimate::seconds() const {
  constexpr double kNotHidden = 1.0 / 3;
  const double slowest = std::max({memory, arithmetic, atomics});
  return launch + slowest + kNotHidden * (memory + arithmetic + atomics - slowest);
}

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

Estimate estimate(const ir::Plan& plan, const ir::Group& staged, std::span<const Work> works,
                  const ir::Target& target) {
  const Rates rates = rates_of(target);
  const bool is_batch = staged.kernel_shape == ir::KernelShape::batch;
  const double work =
      is_batch ? work_of_batch(plan.graph, staged, works, target) : work_of_stencil(staged, works);
  double cached_bytes = 0;
  for (size_t number = 0; number < works.size(); ++number) {
    const Work& each = works[number];
    cached_bytes += static_cast<double>(staged.stages[number].map.elements) *
                    (each.gathered_bytes + (is_batch ? 0 : each.strided_bytes));
  }
  return {1 / rates.launches, seconds_to_move(plan, staged, cached_bytes, target),
          work / rates.work};
}

Estimate estimate(const ir::Plan& plan, const ir::Group& group, const Work& work,
                  const ir::Target& target) {
  const Rates rates = rates_of(target);
  const auto [ops, reads, indexing, gathered_bytes, strided_bytes, tap_bytes] = work;
  const auto elements = static_cast<double>(group.elements);
  const double cached = gathered_bytes + strided_bytes + (target.is_gpu() ? tap_bytes / 3 : 0);
  Estimate estimate{1 / rates.launches, seconds_to_move(plan, group, cached * elements, target)};
  if (target.is_gpu()) {
    estimate.arithmetic = std::max((ops + reads + indexing) * elements / rates.work,
                                   seconds_of_longest_chain(plan.graph, group));
  } else {
    estimate.arithmetic = (ops + reads) * elements * waste_of_rows(plan.graph, group) / rates.work;
  }
  for (const Id id : group.values) {
    const ir::Value& value = plan.graph[id];
    if (ir::is_kind<ir::OpKind::product, ir::OpKind::tile, ir::OpKind::nest>(value.op)) {
      estimate.arithmetic += seconds_to_multiply(plan.graph, value, target);
    } else if (value.op == Op::scatter && value.combine() != Op::identity && target.is_gpu()) {
      estimate.atomics = elements / rates.atomics;
    }
  }
  return estimate;
}

Estimate estimate(const ir::Plan& plan, const ir::Group& group, const ir::Target& target) {
  if (group.stages.empty())
    return estimate(plan, group, work_of(plan.graph, group, target), target);
  std::vector<Work> works;
  works.reserve(group.stages.size());
  for (const ir::Stage& stage : group.stages) {
    works.push_back(work_of(plan.graph, stage.map, target));
  }
  return estimate(plan, group, works, target);
}

}  // namespace lazyfuse::passes
