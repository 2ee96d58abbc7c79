#include "passes/fusion/roots.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>

#include "ir/index/product.h"
#include "ir/plan/nest.h"
#include "passes/fusion/mix.h"
#include "passes/fusion/transposes.h"
#include "passes/fusion/uses.h"
#include "passes/memory/in_place.h"
#include "passes/rewrite.h"
#include "passes/rewrites/split_lines.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Op;

constexpr int64_t kWorkToGather = 24;

// A fold's operand is written out for each single copy, and once for each dim's extra ones.
int64_t times_written_out(const ir::Value& value) {
  if (value.op == Op::fold_windows) {
    const auto& windows = value.as<ir::Windows>();
    const int64_t overlap = ir::ceil_div(windows.size, windows.step);
    return overlap <= ir::kMostSingleCopies ? std::max<int64_t>(overlap, 2) : 2;
  }
  if (value.op != Op::fold_pad) return 1;
  const auto& [border, before, after] = value.as<ir::Padding>();
  if (border == ir::Border::constant) return 1;
  int64_t times = 1;
  for (int dim = 0; dim < ir::rank(value.shape); ++dim) {
    if (before[dim] > 0 || after[dim] > 0) ++times;
  }
  return std::min<int64_t>(times, 3);
}

struct FactorUse {
  bool in_one_tile = false;
  std::optional<ir::ProductSizes> product;  // If it is far faster on factors that are only copied.

  bool is_swept = false;  // By several nests, each of which waits for a factor that is not copied.

  bool needs_plain(const ir::Value& factor) const {
    if (is_swept) return true;
    return product && plain_factor_pays(*product, factor.numel());
  }
};

class RootChooser {
 public:
  RootChooser(const ir::Graph& graph, const ir::Target& target, const CodeLimits& limits)
      : graph_(graph),
        target_(target),
        limits_(limits),
        is_root_(graph.size()),
        cones_(graph.size()),
        work_(graph.size()),
        guards_(graph.size()),
        has_ranges_(graph.size()),
        uses_(count_uses(graph)),
        taps_(count_taps(graph)),
        stages_(count_stages(graph)),
        recurs_(find_recurrences(graph, uses_)),
        is_factor_(find_factors(graph)),
        is_term_(find_terms(graph)),
        is_nested_(ir::find_nested(graph)),
        in_square_(find_squares(graph)) {}

  Roots choose(bool fuse) {
    for (const Id output : graph_.outputs) {
      is_root_[output] = graph_[output].op != Op::input && graph_[output].numel() > 0;
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::library_call) {
        for (const Id factor : graph_[id].operands) {
          is_root_[factor] = graph_[factor].op != Op::input;
        }
      }
      if (graph_[id].op != Op::scatter) continue;
      const Id base = base_of(graph_, id);
      is_root_[base] = graph_[base].op != Op::input;
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      const ir::Value& value = graph_[id];
      if (ir::is_tiled_product(value.op)) store_costly_factors(id);
      if (ir::is_reduction(value.op)) store_costly_broadcast_factors(value.operands[0]);
      if (value.op == Op::expand && in_square_[id]) store_costly_factors(id);
      if (value.op == Op::expand && !stays_in_nests(value.operands[0])) store_costly_repeats(id);
      if (value.op == Op::gather) store_costly_table(value);
      if (value.op == Op::concat) store_ragged_pieces(value);
      if (value.op == Op::scatter) store_readers_of_base(id);
      if (value.op == Op::scatter && !target_.is_gpu()) store_costly_serial_work(value);
      if (ir::leads_kernel(value.op) || (ir::is_reduction(value.op) && value.numel() > 1))
        store_ranges(value);
      // The pass that forms nests has bounded what they compute.
      is_nested_[id] || value.op == Op::nest ? build_cone(id) : build_bounded_cone(id);
      const bool must = ir::walks_operands(value.op) || ir::leads_kernel(value.op) ||
                        is_sort_stage(graph_, id) || value.op == Op::identity;
      if (must || (!fuse && (computes(id) || ir::is_splice(value.op)))) {
        is_root_[id] = true;
      } else if (pays_as_root(id)) {
        store_narrowest(id);
      }
    }
    // A stencil that now walks in order may be transposed back, which takes a second round.
    for (int round = 0; round < 2 && fuse && store_transposes(graph_, target_, is_root_); ++round) {
      for (Id id = 0; id < graph_.size(); ++id) build_cone(id);
    }
    return {std::move(is_root_), std::move(cones_), std::move(has_ranges_)};
  }

 private:
  bool is_read(Id id) const { return is_root_[id] || graph_[id].op == Op::input; }
  int64_t work_to_get(Id id) const { return is_read(id) ? 1 : work_[id]; }
  int64_t guards_to_get(Id id) const { return is_read(id) ? 0 : guards_[id]; }

  bool has_ranges(Id id) const { return !is_read(id) && has_ranges_[id]; }

  bool computes(Id id) const {
    return !graph_[id].operands.empty() && !ir::is_movement(graph_[id].op);
  }

  bool stays_in_nests(Id id) const {
    return is_nested_[id] ||
           (in_square_[id] && is_worth_repeating_in_nests(graph_[id], work_to_get(id), target_));
  }

  bool pays_as_root(Id id) const {
    const ir::Value& value = graph_[id];
    if (stays_in_nests(id)) return false;
    if (narrows(graph_, id) && follows_product(value.operands[0])) return true;
    if (uses_[id] <= 1) return trails_behind(id);
    if (rewrites_whole_base(id) || value.op == Op::reduce_range) return true;
    // A reduction tests each tap against the border, and a stencil can stage what is stored.
    if (value.op == Op::pad && is_term_[id] && !is_factor_[id] &&
        is_worth_padding(value, taps_[id], target_))
      return true;
    const bool is_step = recurs_[id] && reads_of(id) > kMostReadsInRecurrence;
    if (!computes(id)) return is_step && ir::is_splice(value.op);
    const int64_t bytes = bytes_read(id);
    return is_step || is_worth_storing(value, work_per_element(id), bytes) ||
           is_worth_passing_on(value, bytes, stages_[id]) ||
           (uses_[id] >= kMostUses && value.numel() > 1);
  }

  // Whether it collects something from many steps of a chain of maps. As one root at the end it
  // would keep all those steps' values, and in parts it can run beside them.
  bool trails_behind(Id id) const {
    constexpr int64_t kMostMapsRead = 8;
    const ir::Value& value = graph_[id];
    const auto is_map = [&](const Step& step) {
      const ir::Value& read = graph_[step.id];
      return step.path == 0 && is_root_[step.id] && ir::is_elementwise(read.op) &&
             read.numel() == value.numel();
    };
    return ir::is_elementwise(value.op) && value.numel() > kMostElementsToShareLaunch &&
           std::ranges::count_if(cones_[id], is_map) > kMostMapsRead;
  }

  void store_narrowest(Id id) {
    const Id operand = graph_[id].operands[0];
    if (!widens(graph_, id) || is_read(operand)) {
      is_root_[id] = true;
      return;
    }
    is_root_[operand] = true;
    build_cone(id);
  }

  // Whether a value is a product, perhaps with a bias, that nothing else needs. Its kernel can then
  // round it before it is stored.
  bool follows_product(Id id) const {
    while (uses_[id] == 1 && !is_read(id) &&
           (graph_[id].op == Op::reshape || graph_[id].op == Op::add)) {
      id = graph_[id].operands[0];
    }
    return uses_[id] == 1 && (graph_[id].op == Op::matmul || graph_[id].op == Op::nest);
  }

  void take_path(Cone& cone, Id through, int64_t times) const {
    for (Step& step : cone) {
      if (graph_[step.id].numel() == 1) continue;  // One element is the same on every path.
      step.path = mix(step.path, through);
      step.work *= times;
    }
    std::ranges::sort(cone, std::less{});
  }

  void build_cone(Id id) {
    const ir::Value& value = graph_[id];
    Cone cone;
    for (const Id operand : value.operands) {
      const Cone read{{operand, 0, 1}};
      // Each piece of a concat is read at a place of its own.
      if (value.op == Op::concat) take_path(cone, id, 1);
      Cone merged;
      std::ranges::set_union(cone, is_read(operand) ? read : cones_[operand],
                             std::back_inserter(merged), std::less{});
      cone = std::move(merged);
    }
    if (!ir::is_elementwise(value.op) && value.op != Op::reshape) {
      take_path(cone, id, times_written_out(value));
    }
    if (value.op == Op::pad && ir::is_small_patch(graph_[value.operands[0]], value)) {
      for (Step& step : cone) step.is_rare = true;
    }
    cone.push_back({id, 0, ir::info(value.op).work, guards_of(graph_, value)});
    work_[id] = total(cone, &Step::work);
    guards_[id] = total(cone, &Step::guards);
    has_ranges_[id] =
        value.op == Op::reduce_range ||
        std::ranges::any_of(value.operands, [&](Id operand) { return has_ranges(operand); });
    cones_[id] = std::move(cone);
  }

  // Cuts off the costliest operands until what is left is small enough.
  void build_bounded_cone(Id id) {
    const ir::Ids& operands = graph_[id].operands;
    for (build_cone(id); work_[id] > limits_.work_in_root; build_cone(id)) {
      cut(std::ranges::max(operands, {}, [&](Id other) { return work_to_get(other); }));
    }
    for (; guards_[id] > limits_.guards_in_root; build_cone(id)) {
      cut(std::ranges::max(operands, {}, [&](Id other) { return guards_to_get(other); }));
    }
  }

  // Makes a root of a value, or of the value that it only repeats or renames.
  void cut(Id id) {
    const ir::Value& value = graph_[id];
    const bool is_view = value.op == Op::expand || value.op == Op::reshape;
    if (is_view && work_to_get(value.operands[0]) > 1) {
      cut(value.operands[0]);
      build_cone(id);
    } else {
      is_root_[id] = true;
    }
  }

  // Whether a chain of assignments has replaced more elements than the tensor has. Each reader
  // would fetch all those slices, so a copy is cheaper, and it lets them be freed.
  bool rewrites_whole_base(Id last) const {
    int64_t replaced = 0;
    for (Id id = last; graph_[id].op == Op::assign_slice && !is_read(id);
         id = graph_[id].operands[0]) {
      replaced += graph_[graph_[id].operands[1]].numel();
    }
    return replaced > graph_[last].numel();
  }

  bool is_cheap_factor(Id id, const FactorUse& use) const {
    int64_t work = 0;
    for (const Step& step : cones_[id]) {
      const Op op = is_read(step.id) ? Op::input : graph_[step.id].op;
      if (ir::is_fold(op)) return false;
      if (!ir::is_movement(op)) work += step.work;
    }
    const bool unpacks = use.in_one_tile && uses_[id] == 1 && bytes_read(id) < graph_[id].bytes();
    if (unpacks) return work <= kMostWorkToUnpack;
    return work <= kMostWorkInFactor && !use.needs_plain(graph_[id]);
  }

  // A product computes its operands again for each tile. It keeps their views, and their casts to a
  // wider dtype, which would only make more bytes to read.
  void store_costly_factor(Id id, Id reader, const FactorUse& use) {
    const ir::Value& value = graph_[id];
    if (is_read(id) || value.numel() == 1 || is_nested_[id]) return;
    if (!ir::is_movement(value.op) && !widens(graph_, id)) {
      is_root_[id] = !in_square_[id] && !is_cheap_factor(id, use);
      return;
    }
    for (const Id operand : value.operands) store_costly_factor(operand, id, use);
    build_cone(id);
    // A CPU would gather each element of a padded image, once for every window that holds it.
    is_root_[id] = value.op == Op::pad && graph_[reader].op == Op::unfold && !target_.is_gpu();
    if (value.op == Op::concat && use.needs_plain(value)) is_root_[id] = true;
  }

  void store_costly_factors(Id reader) {
    const ir::Value& value = graph_[reader];
    for (int operand = 0; operand < std::ssize(value.operands); ++operand) {
      FactorUse use;
      if (value.op == Op::matmul) {
        use.in_one_tile = fits_one_tile(value.shape[2 - operand], target_);
        if (target_.has_group_mma(graph_[value.operands[0]].dtype))
          use.product.emplace(graph_, value);
      }
      use.is_swept = (value.op == Op::tile_product || (value.op == Op::nest && operand == 1)) &&
                     target_.has_group_mma(graph_[value.operands[operand]].dtype);
      store_costly_factor(value.operands[operand], reader, use);
    }
  }

  // The same for the terms of a sum, which is how a matrix is multiplied by a vector.
  void store_costly_broadcast_factors(Id terms) {
    if (graph_[terms].op != Op::mul || graph_[terms].numel() < kLeastTermsToRepayLaunch) return;
    for (const Id factor : graph_[terms].operands) {
      if (graph_[factor].op == Op::expand) store_costly_factors(factor);
    }
  }

  // What is repeated along the last dims is computed once for many elements. Along any other dim,
  // each element would compute it again, and so would each tap of that.
  void store_costly_repeats(Id expand) {
    const Id once = graph_[expand].operands[0];
    int64_t run = 1;
    for (int dim = ir::rank(graph_[once].shape) - 1; dim >= 0 && graph_[once].shape[dim] == 1;
         --dim) {
      run *= graph_[expand].shape[dim];
    }
    int64_t times = graph_[expand].numel() / graph_[once].numel() / run;
    if (times > 1 && follows_reduction(once) &&
        is_worth_finishing(graph_[expand], work_to_get(once), target_)) {
      return cut(once);
    }
    times *= std::max<int64_t>(std::llround(taps_[expand]), 1);
    if (is_worth_tabling(graph_[once], kWorkToGather, times, target_) && is_strided_row(expand)) {
      is_root_[once] = true;
    } else if (times > 1 && is_worth_tabling(graph_[once], work_to_get(once),
                                             times * cost_of_run(run, target_), target_)) {
      cut(once);
    }
  }

  // Whether each vector of a broadcast would have to gather its lanes.
  bool is_strided_row(Id expand) const {
    const Id once = graph_[expand].operands[0];
    const int dim = ir::last_real_dim(graph_[expand].shape);
    if (graph_[once].shape[dim] == 1 || is_factor_[expand]) return false;
    const int64_t step = ir::distance_along(graph_, once, dim, [&](Id id) { return is_read(id); });
    // The distance is huge where neighbours are one element, and then nothing is gathered.
    return step > ir::kMostInterleaved && step < graph_[once].numel() * kMostPieces;
  }

  // Whether it is a map of a reduction's results, as a batch norm's statistics are.
  bool follows_reduction(Id id) const {
    return graph_[id].numel() > 1 && std::ranges::any_of(cones_[id], [&](const Step& step) {
             return graph_[step.id].op == Op::reduce &&
                    graph_[step.id].numel() == graph_[id].numel();
           });
  }

  void store_costly_table(const ir::Value& gather) {
    const Id table = gather.operands[0];
    const int64_t times = gather.numel() / graph_[table].numel();
    if (is_worth_tabling(graph_[table], work_to_get(table), times, target_)) cut(table);
  }

  // A scatter whose kernel reads its base has to change a copy of that.
  void store_readers_of_base(Id scatter) {
    const Id base = base_of(graph_, scatter);
    const ir::Ids& operands = graph_[scatter].operands;
    if (graph_[base].op == Op::input && !graph_[base].dead) return;
    if (!pays_in_place(graph_[base], graph_[operands[2]])) return;
    for (const Id id : {operands[1], operands[2]}) {
      if (!is_read(id) && std::ranges::count(cones_[id], base, &Step::id) > 0) cut(id);
    }
  }

  // Only a map has a thread for each range.
  void store_ranges(const ir::Value& reader) {
    for (const Id operand : reader.operands) {
      if (has_ranges(operand) && !is_nested_[operand]) cut(operand);
    }
  }

  // A CPU takes narrow rows one by one, in one task for each of their batch. A map has all threads,
  // and whole vectors.
  void store_costly_serial_work(const ir::Value& scatter) {
    const ir::Value& values = graph_[scatter.operands[2]];
    if (scatter.combine() == Op::identity || !scatters_slowly(values)) return;
    for (const Id id : {scatter.operands[1], scatter.operands[2]}) {
      if (work_to_get(id) > kMostSerialWork) cut(widens(graph_, id) ? graph_[id].operands[0] : id);
      if (!is_read(id)) build_cone(id);
    }
  }

  void store_ragged_pieces(const ir::Value& concat) {
    if (concat.operands.size() < kFewestPiecesToStore) return;
    if (concat.numel() > kMostElementsInSmallConcat) return;
    for (const Id piece : concat.operands) {
      if (guards_to_get(piece) > 0) cut(piece);
    }
  }

  // What each element costs if it is not stored. What is broadcast, such as a row's statistics, is
  // computed once for a vector of elements. A stencil computes the rest again for each further tap.
  int64_t work_per_element(Id id) const {
    constexpr int64_t kLanes = 4;
    int64_t shared = 0;
    for (const Step& step : cones_[id]) {
      const bool is_broadcast = graph_[step.id].numel() * kLanes <= graph_[id].numel();
      if (is_broadcast || step.is_rare) shared += step.work;
    }
    const auto own = static_cast<double>(work_[id] - shared);
    return std::llround(own * std::max(taps_[id] - 1, 1.0)) + shared / kLanes;
  }

  // One value counts once for each place at which it is read.
  int64_t reads_of(Id id) const {
    return std::ranges::count_if(cones_[id], [&](const Step& step) {
      return step.id != id && is_read(step.id) && graph_[step.id].numel() > 1;
    });
  }

  // A value that is read at several places may give several elements to each, as under a pool.
  int64_t bytes_read(Id id) const {
    int64_t bytes = 0;
    int64_t unread = 0;
    Id last = ir::kNone;
    for (const Step& step : cones_[id]) {
      if (step.id == id || !is_read(step.id)) continue;
      if (std::exchange(last, step.id) != step.id) unread = graph_[step.id].numel();
      const int64_t elements = std::min(unread, graph_[id].numel());
      unread -= elements;
      bytes += elements * element_size(graph_[step.id].dtype);
    }
    return bytes;
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const CodeLimits& limits_;
  std::vector<bool> is_root_;
  std::vector<Cone> cones_;
  std::vector<int64_t> work_;  // These are of each cone.
  std::vector<int64_t> guards_;
  std::vector<bool> has_ranges_;
  const std::vector<int> uses_;
  const std::vector<double> taps_;
  const std::vector<int> stages_;
  const std::vector<bool> recurs_;
  const std::vector<bool> is_factor_;
  const std::vector<bool> is_term_;
  const std::vector<bool> is_nested_;
  const std::vector<bool> in_square_;
};

}  // namespace

Roots choose_roots(const ir::Graph& graph, const ir::Target& target, bool fuse,
                   const CodeLimits& limits) {
  return RootChooser(graph, target, limits).choose(fuse);
}

}  // namespace lazyfuse::passes
