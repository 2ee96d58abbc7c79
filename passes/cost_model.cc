#include "passes/cost_model.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/plan/sorting.h"

namespace lazyfuse::passes {

using ir::Op;

namespace {

// A float32 that is written and read back costs about as much as this much work.
constexpr int64_t kRoundTrip = 96;
constexpr int64_t kHiddenByMemory = 12;  // Of each element's work.

// Whether a reshape does more than add or drop dims of extent 1.
bool regroups(const Shape& from, const Shape& to) {
  const auto real_dims = std::views::filter([](int64_t extent) { return extent != 1; });
  return !std::ranges::equal(from | real_dims, to | real_dims);
}

bool has_many_narrow_rows(const ir::Value& values) {
  return values.shape[2] < kShortestCpuRow && values.numel() >= 1 << 16;
}

double terms_of(const ir::ProductSizes& sizes) {
  return static_cast<double>(sizes.batch * sizes.rows * sizes.columns) *
         static_cast<double>(sizes.inner);
}

// How many bytes an H100 moves in the time that cuBLASLt gains.
double bytes_gained_by_library(const ir::ProductSizes& sizes, DType dtype) {
  constexpr double kCallBytes = 8 << 20;  // A call and one more launch take as long as these.
  const double terms_per_byte = dtype == float64 ? 2 : 64;
  return terms_of(sizes) / terms_per_byte - kCallBytes;
}

}  // namespace

CodeLimits CodeLimits::halved() const {
  constexpr int64_t kWorkOfAnyOp = 48;
  return {std::max(work_in_root / 2, kWorkOfAnyOp), work_in_kernel / 2,
          std::max<int64_t>(guards_in_root / 2, ir::kMaxConcat), guards_in_kernel / 2};
}

int64_t guards_of(const ir::Graph& graph, const ir::Value& value) {
  // All pieces of a reshape divide the same place, so a wide filter counts as one of 3 by 3.
  constexpr int kPiecesThatCount = 9;
  switch (value.op) {
    case Op::reshape:
      if (value.piece > kPiecesThatCount) return 0;
      return regroups(graph[value.operands[0]].shape, value.shape) ? 1 : 0;
    case Op::concat: return std::ssize(value.operands);
    case Op::assign_slice:
    case Op::gather:
    case Op::pad: return 1;
    default: return 0;
  }
}

bool widens(const ir::Graph& graph, ir::Id id) {
  return graph[id].op == Op::cast && graph[id].bytes() > graph[graph[id].operands[0]].bytes();
}

bool narrows(const ir::Graph& graph, ir::Id id) {
  return graph[id].op == Op::cast && graph[id].bytes() < graph[graph[id].operands[0]].bytes();
}

bool is_worth_passing_on(const ir::Value& value, int64_t bytes_read, int stages) {
  constexpr int64_t kFewestBytes = 256 << 10;
  return (stages - 1) * (bytes_read - value.bytes()) >
         std::max(value.bytes() * 3 / 2, kFewestBytes);
}

bool is_worth_storing(const ir::Value& value, int64_t work, int64_t bytes_read) {
  // Readers of one value usually end up in one kernel, and then share its reads.
  constexpr int64_t kMostTensorsReread = 4;
  if (value.numel() == 1) return false;
  const int64_t own_bytes = value.numel() * std::max<int64_t>(element_size(value.dtype), 4);
  const bool is_large = bytes_read > (int64_t{1} << 20);
  // However small, a running total would make each of its readers a longer kernel than the last.
  constexpr int64_t kMostTermsReread = 8;
  if (bytes_read > kMostTermsReread * value.bytes()) return true;
  return work > kRoundTrip || (is_large && bytes_read > kMostTensorsReread * own_bytes + (1 << 20));
}

bool is_worth_tabling(const ir::Value& value, int64_t work, int64_t times,
                      const ir::Target& target) {
  const double launch = target.is_gpu() ? 0x1p26 : 0x1p20;
  const double saved = static_cast<double>(work - kHiddenByMemory) * static_cast<double>(times - 1);
  return (saved - kRoundTrip) * static_cast<double>(value.numel()) > launch;
}

// A GPU computes it for each vector. A CPU does so once, but that takes as long as a vector.
int64_t cost_of_run(int64_t length, const ir::Target& target) {
  return target.is_gpu() ? ir::ceil_div(length, 4) : std::min<int64_t>(length, kShortestCpuRow);
}

// A GPU would compute it for each vector, and in a transposition for each element.
bool is_worth_finishing(const ir::Value& broadcast, int64_t work, const ir::Target& target) {
  return target.is_gpu() && work > kHiddenByMemory &&
         broadcast.numel() > kMostElementsToShareLaunch;
}

bool is_worth_padding(const ir::Value& pad, double taps, const ir::Target& target) {
  constexpr double kFewestTaps = 16;
  return taps >= kFewestTaps && pays_to_unroll(pad, target);
}

// A network is quicker for shorter lines or for most of a line, and the sieve for longer ones.
bool minima_pay(const ir::Value& keys, const ir::Runs& runs, const ir::Target& target) {
  return runs.kept <= ir::kMaxConcat && runs.length > ir::kMaxConcat &&
         2 * runs.kept <= runs.length && runs.length < 2 * ir::kSieveGroups &&
         pays_to_unroll(keys, target);
}

// A GPU is better off with a thread for each element, while it has so many. A CPU would take
// thousands of runs to win back the time to compile.
bool pays_to_unroll(const ir::Value& value, const ir::Target& target) {
  return value.numel() > (target.is_gpu() ? target.multiprocessors * 256 : 4096);
}

// A GPU streams short rows through shared memory at full speed. A CPU takes them one by one.
int64_t longest_unrolled_axis(bool is_last_dim, int64_t repeats, const ir::Target& target) {
  constexpr int64_t kManyPairs = 8;
  if (!is_last_dim) return ir::kMostInterleaved;
  if (repeats >= kManyPairs) return ir::kMaxConcat;
  if (target.is_gpu()) return repeats >= 2 ? ir::kMostInterleaved : 1;
  return kLongestCpuAxis;
}

int64_t parts_for(const ir::Value& scatter, int64_t groups, int64_t values,
                  const ir::Target& target) {
  // A CPU's task has an item's bins to itself anyway.
  if (scatter.bytes() > groups * ir::kOwnBinBytes || (groups > 1 && !target.is_gpu())) return 0;
  const int64_t most = target.is_gpu() ? target.enough_blocks() * target.resident_blocks(1024) : 64;
  const int64_t least_values = target.is_gpu() ? 8192 : 65536;
  return std::min(std::max<int64_t>(most / groups, 1),
                  values / std::max(groups * least_values, 2 * scatter.numel()));
}

bool scatters_serially(const ir::Value& values) {
  constexpr int64_t kEnoughTasks = 8;
  return values.shape[0] < kEnoughTasks && has_many_narrow_rows(values);
}

bool scatters_slowly(const ir::Value& values) {
  return scatters_serially(values) ||
         (has_many_narrow_rows(values) && values.shape[2] >= kShortestCpuRow / 2);
}

// The values of a wide row share the cost of sorting, and integers take words for each empty bin
// too.
bool atomics_pay(const ir::Value& scatter, int64_t values, int64_t positions) {
  constexpr int64_t kWideRow = 16;
  constexpr int64_t kBinsForEachPosition = 8;
  constexpr int64_t kBinsForLaunches = 1 << 18;
  return values < kWideRow * positions &&
         scatter.numel() <= kBinsForEachPosition * positions + kBinsForLaunches;
}

// Clearing and reading the words of a bin costs about what four values save, and takes memory. Few
// bins do better in shared memory.
bool exact_sums_pay(const ir::Value& scatter, int64_t values, int64_t words) {
  constexpr int64_t kValuesInBin = 8;
  const int64_t bytes = scatter.numel() * element_size(int64);
  const bool leaves_chip = bytes <= ir::kOwnBinBytes && words * bytes > ir::kOwnBinBytes;
  return values >= kValuesInBin * scatter.numel() && !leaves_chip;
}

// Times are in those of moving a key through one merge. A digit takes three launches.
bool digits_pay(const ir::Lines& lines, int digits, const ir::Target& target) {
  constexpr double kSortingOnChip = 3;
  const double launch = 3000.0 * target.multiprocessors;
  const auto keys = static_cast<double>(lines.outer * lines.length);
  const double merges = std::ceil(std::log2(static_cast<double>(lines.length) / 4096));
  return digits * (3 * launch + keys) < (merges + 1) * launch + (merges + kSortingOnChip) * keys;
}

// A GPU's second cache is about as large as all its shared memory.
bool outgrows_chip(int64_t elements, const ir::Target& target) {
  constexpr int64_t kBytesOfCore = 1 << 20;
  return 2 * elements * element_size(float32) >
         (target.is_gpu() ? target.shared_bytes * target.multiprocessors : kBytesOfCore);
}

bool fills_device(int64_t items, const ir::Target& target) {
  return items >= (target.is_gpu() ? 64 * target.enough_blocks() : 256);
}

bool library_pays(const ir::ProductSizes& sizes, DType dtype) {
  constexpr int64_t kShortestSide = 64;  // Under this, memory bounds both kernels alike.
  return std::min({sizes.rows, sizes.inner, sizes.columns}) >= kShortestSide &&
         bytes_gained_by_library(sizes, dtype) >= 0;
}

bool library_pays(const ir::ProductSizes& sizes, DType dtype, int64_t unfused_bytes,
                  const ir::Target& target) {
  const bool has_wgmma = target.has_group_mma(dtype);
  const double share = has_wgmma ? 0.1 : 1;  // There ours is nearly as fast.
  // And it is faster for a batch that memory bounds, such as a convolution of 1 by 1.
  constexpr double kTermsInTimeOfByte = 115;
  const int64_t elements = (sizes.rows + sizes.columns) * sizes.inner + sizes.rows * sizes.columns;
  const auto bytes = static_cast<double>(sizes.batch * elements * element_size(dtype));
  if (has_wgmma && sizes.batch > 1 && terms_of(sizes) < kTermsInTimeOfByte * bytes) return false;
  return library_pays(sizes, dtype) &&
         share * bytes_gained_by_library(sizes, dtype) >= 2 * static_cast<double>(unfused_bytes);
}

bool copy_pays(const ir::ProductSizes& sizes, int64_t elements, const ir::Target& target) {
  // A CPU's tile gathers each element once, so a copy pays where several tiles need it.
  const double terms_to_repay_element = target.is_gpu() ? 100 : 256;
  const double launch = 0x1p20 * target.multiprocessors;
  // A GPU takes as long for a tile that is nearly empty.
  ir::ProductSizes tiled = sizes;
  if (target.is_gpu()) {
    tiled.rows = ir::round_up(sizes.rows, 64);
    tiled.columns = ir::round_up(sizes.columns, 64);
  }
  return terms_of(tiled) > launch + terms_to_repay_element * static_cast<double>(elements);
}

bool plain_factor_pays(const ir::ProductSizes& sizes, int64_t elements) {
  constexpr double kTermsToRepayLaunch = 0x1p30;
  constexpr double kTermsToRepayElement = 600;
  return terms_of(sizes) >
         kTermsToRepayLaunch + kTermsToRepayElement * static_cast<double>(elements);
}

// The hidden layer of a perceptron is a few times its input, and is better stored while it fits.
bool is_square(const ir::Value& product, int64_t inner, const ir::Target& target) {
  const int64_t least_growth = product.bytes() >= target.burdensome_bytes ? 2 : 8;
  const int64_t shorter = std::min(product.shape[1], product.shape[2]);
  return inner <= kWidestNest &&
         shorter >= std::max(least_growth * inner, int64_t{2} * ir::kNestTile);
}

// Only tensor cores compute a product again about as fast as it can be read. Elsewhere nests take
// longer, unless there is just one. The more they repeat, the more memory they must save.
bool nests_pay(const NestedSquare& square, const ir::Target& target) {
  constexpr int64_t kTermsLikeMaps = 32;
  constexpr double kUsualTerms = 768;  // For each score of attention, with its gradient.
  constexpr int64_t kEnoughCpuBlocks = 32;
  constexpr int64_t kCpuBlockBytes = 512 << 10;  // Less is not worth another thread.
  constexpr int64_t kCpuCacheBytes = 4 << 20;
  const int64_t bytes = square.elements * element_size(square.dtype);
  const int64_t enough_blocks =
      target.is_gpu() ? target.enough_blocks() : std::min(bytes / kCpuBlockBytes, kEnoughCpuBlocks);
  if (square.fewest_blocks < enough_blocks) return false;

  const double repeats =
      static_cast<double>(square.nests * (square.inner + kTermsLikeMaps)) / kUsualTerms;
  const bool is_faster =
      target.is_gpu() ? square.is_narrow && repeats <= 1.5 && outgrows_chip(square.elements, target)
                      : square.nests == 1 && bytes > kCpuCacheBytes;
  return is_faster || static_cast<double>(bytes) >= static_cast<double>(target.burdensome_bytes) *
                                                        std::max(repeats * repeats, 1.0);
}

bool is_worth_repeating_in_nests(const ir::Value& value, int64_t work, const ir::Target& target) {
  return value.bytes() >= target.burdensome_bytes / 4 && work <= 2 * kRoundTrip;
}

int64_t parts_for(const ir::Rows& rows, const ir::Target& target) {
  if (!target.is_gpu()) {
    constexpr int64_t kEnoughTasks = 64;
    constexpr int64_t kTaskElements = 1 << 16;
    const int64_t tasks = rows.results * rows.length / kTaskElements;
    if (rows.along_last) return std::min(tasks, kEnoughTasks) / rows.results;
    constexpr int64_t kLeastRows = 64;  // In a part, so that the partials are few beside the data.
    const int64_t bands = std::max<int64_t>(rows.results / 4096, rows.results / rows.inner);
    return std::min({tasks, rows.length / kLeastRows, kEnoughTasks / bands});
  }

  const int64_t wave = target.multiprocessors;  // Blocks that start together.
  const int64_t enough_blocks = wave * target.resident_blocks(256);
  if (rows.along_last) {
    if (rows.length <= kLongestLoneRow) return 1;
    return std::min(rows.length / 16384, enough_blocks / rows.results);
  }
  constexpr int64_t kLeastRowsInPart = 8;
  const int64_t most_partials = enough_blocks * 1024;
  if (rows.length <= 256) return 1;
  const int64_t parts =
      std::min({rows.length / kLeastRowsInPart, most_partials / rows.results, enough_blocks});
  return parts < wave ? parts : parts / wave * wave;
}

}  // namespace lazyfuse::passes
