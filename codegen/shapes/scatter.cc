// The scatter kernel walks the values in vectors, and combines each into its bin: an element of the
// result, which already holds the base, or for scatter_parts one of the block's own.
#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/parts/float_pair.h"
#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"
#include "ir/check.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;
using ir::Op;

// Blocks with bins of their own are few, so they must be large to keep enough loads in flight.
constexpr int kThreadsWithOwnBins = 1024;

class ScatterKernel {
 public:
  ScatterKernel(const Job& job, int lanes)
      : job_(job),
        scatter_(job.graph()[job.group.leader]),
        shape_(ir::domain_of(job.graph(), job.group.leader)),
        lanes_(lanes),
        writer_(job, shape_, threads(), lanes),
        b_(writer_.builder),
        bins_(make_bins()) {}

  ir::Launch write() && {
    if (has_own_bins()) clear_bins();
    if (sums_many_floats()) make_errors();
    const int64_t blocks = walk([&](const Index& bin, Val value) { update(bin, value); });
    if (has_own_bins()) store_bins();
    return std::move(writer_).finish(blocks);
  }

 private:
  using Update = absl::FunctionRef<void(const Index& bin, Val value)>;

  bool has_own_bins() const { return scatter_.op == Op::scatter_parts; }
  bool assigns() const { return scatter_.combine() == Op::identity; }
  bool uses_atomics() const { return job_.target.is_gpu() && !assigns(); }
  int64_t count() const { return job_.group.elements; }
  int64_t bin_count() const { return has_own_bins() ? scatter_.shape[2] : scatter_.numel(); }
  int64_t groups() const { return has_own_bins() ? scatter_.shape[0] : 1; }

  // Only the CPU adds floats here. Values that were widened have digits to spare.
  bool sums_many_floats() const {
    const ir::Value& values = job_.graph()[scatter_.operands.back()];
    const bool is_widened = scatter_.dtype == float64 && values.op == Op::cast &&
                            job_.graph()[values.operands[0]].dtype == float32 &&
                            std::ranges::binary_search(job_.group.values, scatter_.operands.back());
    return scatter_.combine() == Op::add && ir::is_float(scatter_.dtype) && !is_widened &&
           shape_[1] > ir::kMostPlainTerms;
  }

  int threads() const {
    if (!job_.target.is_gpu()) return 1;
    return has_own_bins() ? kThreadsWithOwnBins : kBlockThreads;
  }

  int make_bins() {
    const DType dtype = scatter_.dtype;
    if (has_own_bins()) return b_.shared_array(dtype, ir::kOwnBinBytes / element_size(dtype));
    const auto result = static_cast<uint64_t>(job_.group.leader);
    return b_.global_array(ir::Space::updated, dtype, {ir::Argument::Kind::buffer, result});
  }

  int64_t elements_in_block() const {
    const int64_t stride = int64_t{threads()} * lanes_;
    if (job_.target.is_gpu()) return ir::round_up(ceil_div(count(), kMostBlocks), stride);
    // Values that may meet in a bin stay in one block, which takes them in order.
    const int64_t unit = assigns() ? stride : std::lcm(stride, shape_[1] * shape_[2]);
    const int64_t least = std::max(kCpuBlockElements, ceil_div(count(), kMostBlocks));
    return std::min(ir::round_up(least, unit), ir::round_up(count(), stride));
  }

  Val neutral() { return b_.neutral(scatter_.combine(), scatter_.dtype); }

  // Unlike 0, it keeps a sum of -0.
  Val nothing() {
    const bool sums_floats = scatter_.combine() == Op::add && ir::is_float(scatter_.dtype);
    return sums_floats ? b_.compute(Op::neg, scatter_.dtype, {neutral()}) : neutral();
  }

  void clear_bins() {
    const Val end = b_.size(bin_count());
    b_.loop(b_.thread(), end, threads(), [&](Val bin) { b_.store(bins_, bin, neutral()); });
    b_.barrier();
  }

  // A bin keeps what its sum leaves out, or a full one would round each further value away. If
  // there are more bins than values, only those that get one are cleared.
  void make_errors() {
    using Kind = ir::Argument::Kind;
    const bool is_sparse = bin_count() > count();
    const ir::Argument memory{is_sparse ? Kind::scratch : Kind::zeros,
                              static_cast<uint64_t>(scatter_.bytes())};
    errors_ = b_.global_array(ir::Space::updated, scatter_.dtype, memory);
    if (!is_sparse) return;
    walk([&](const Index& bin, Val /*value*/) { writer_.indexer.store(*errors_, bin, neutral()); });
  }

  void store_bins() {
    b_.barrier();
    const Val end = b_.size(bin_count());
    const Val first = b_.block() * end;
    b_.loop(b_.thread(), end, threads(), [&](Val bin) {
      const Index position = writer_.indexer.variable(first + bin, {0, scatter_.numel() - 1});
      writer_.elements.store(job_.group.leader, position, b_.load(bins_, bin));
    });
  }

  // Whether a CPU can add each row of the values to a row of bins, in vectors.
  bool moves_rows() const {
    if (job_.target.is_gpu() || has_own_bins() || assigns() || lanes_ == 1 || shape_[2] < lanes_)
      return false;
    const auto is_stored = [&](ir::Id id) { return job_.reads(id); };
    return ir::is_repeated(job_.graph(), scatter_.operands[1], 2, is_stored);
  }

  // Gives the number of blocks.
  int64_t walk(Update use) {
    if (moves_rows()) return walk_rows(use);
    if (has_own_bins()) return walk_part(use);
    const int64_t tile = elements_in_block();
    const auto [start, end] = b_.share_of(count(), tile);
    walk_range(start, end, use);
    return ceil_div(count(), tile);
  }

  int64_t walk_part(Update use) {
    const int64_t parts = scatter_.shape[1];
    const int64_t in_group = count() / groups();
    const Val tile = b_.size(ir::round_up(ceil_div(in_group, parts), int64_t{threads()} * lanes_));
    Val group = b_.block();
    const Val part = split_off(group, parts);
    const Val first = group * b_.size(in_group);
    const Val start = part * tile;
    walk_range(first + start, first + min(start + tile, b_.size(in_group)), use);
    return groups() * parts;
  }

  void walk_range(Val start, Val end, Update use) {
    const Val vectors_end = end & -lanes_;
    b_.loop(start + b_.thread() * lanes_, vectors_end, threads() * lanes_,
            [&](Val first) { visit(first, lanes_, use); });
    if (lanes_ > 1) {
      const Val rest = max(start, vectors_end);
      b_.loop(rest + b_.thread(), end, threads(), [&](Val flat) { visit(flat, 1, use); });
    }
  }

  // Each task owns some of the bins, which then stay in its cache. It looks at every position, and
  // takes its own rows in order, so the number of tasks changes no bit.
  int64_t walk_rows(Update use) {
    constexpr int64_t kMostOwners = 16;
    const int64_t bins = scatter_.shape[1];
    const int64_t worth = std::min(shape_[1] * shape_[2] / kCpuBlockElements, shape_[2] / 4);
    const int64_t owners = std::clamp<int64_t>(std::min(worth, bins), 1, kMostOwners);
    const int64_t tasks = shape_[0] * owners;
    const int64_t per_block =
        std::max(ceil_div(kCpuBlockElements, shape_[1] * shape_[2]), ceil_div(tasks, kMostBlocks));
    const auto [start, end] = b_.share_of(tasks, per_block);
    b_.loop(start, end, 1, [&](Val task) {
      const Val share = b_.size(ceil_div(bins, owners));
      const Val first_bin = split_off(task, owners) * share;
      const Index outer = shape_[0] == 1 ? 0 : writer_.indexer.variable(task, {0, shape_[0] - 1});
      each_row_into(outer, first_bin, first_bin + share,
                    [&](const Index& row) { walk_row(outer, row, use); });
    });
    return ceil_div(tasks, per_block);
  }

  Val position_of(const Index& outer, const Index& row) {
    return cast(writer_.elements.at(scatter_.operands[1], {outer, row, 0}), b_.index_dtype());
  }

  // Lists some of the rows first, since a branch on each position could not be predicted.
  void each_row_into(const Index& outer, Val first_bin, Val end_bin,
                     absl::FunctionRef<void(const Index&)> use) {
    constexpr int kRowsInList = 1024;
    const int list = b_.shared_array(b_.index_dtype(), kRowsInList);
    const auto as_index = [&](Val row) {
      return writer_.indexer.variable(row, {0, shape_[1] - 1});
    };
    const Val rows = b_.size(shape_[1]);
    b_.loop(b_.number(0), rows, kRowsInList, [&](Val first) {
      const Val listed = b_.variable(b_.number(0));
      b_.loop(first, min(first + kRowsInList, rows), 1, [&](Val row) {
        const Val position = position_of(outer, as_index(row));
        const Val is_past_first = first_bin <= position;
        const Val is_own = is_past_first & (position < end_bin);
        const Val next = b_.read(listed);
        b_.store(list, next, row);
        b_.assign(listed, next + cast(is_own, b_.index_dtype()));
      });
      b_.loop(b_.number(0), b_.read(listed), 1,
              [&](Val entry) { use(as_index(b_.load(list, entry))); });
    });
  }

  void walk_row(const Index& outer, const Index& row, Update use) {
    Indexer& indexer = writer_.indexer;
    const Index bin = indexer.variable(position_of(outer, row), {0, scatter_.shape[1] - 1});
    const Val width = b_.size(shape_[2]);
    const bool is_ragged = shape_[2] % lanes_ != 0;
    // What the whole row shares is then at hand in the loop, and the rest of this is pruned.
    writer_.elements.at(scatter_.operands[2], {outer, row, 0});
    // The last vector moves back, and combines nothing into the bins that it meets again.
    b_.loop(b_.number(0), width, lanes_, [&](Val start) {
      const Val first = is_ragged ? min(start, width - lanes_) : start;
      const Index column =
          indexer.variable(first, {0, shape_[2] - lanes_}, is_ragged ? 1 : lanes_) +
          indexer.lane(lanes_);
      Val value = splat(writer_.elements.at(scatter_.operands[2], {outer, row, column}), lanes_);
      if (is_ragged) value = select(start <= indexer.emit(column), value, nothing());
      use(writer_.algebra.flatten({outer, bin, column}, scatter_.shape), value);
    });
  }

  void visit(Val first, int lanes, Update use) {
    Indexer& indexer = writer_.indexer;
    const Index start = indexer.variable(first, {0, count() - lanes}, lanes);
    ir::Place place = writer_.algebra.unflatten(start + indexer.lane(lanes), shape_);
    const ir::Id positions = scatter_.operands[scatter_.operands.size() - 2];
    Val position = cast(writer_.elements.at(positions, place), b_.index_dtype());
    Val value = splat(writer_.elements.at(scatter_.operands.back(), place), lanes);
    Val is_somewhere = !(position < 0);
    if (has_own_bins() && !uses_atomics()) {  // Combining nothing costs a CPU less than a branch.
      position = max(position, 0);
      value = select(is_somewhere, value, neutral());
      is_somewhere = b_.constant(bool_, 1);
    }

    const int64_t items = shape_[0] / groups();
    const int64_t extent = bin_count() / (items * shape_[2]);
    if (items == 1) place[0] = 0;
    place[1] = indexer.variable(position, {0, extent - 1});
    const Index bin = writer_.algebra.flatten(place, {items, extent, shape_[2]});
    if (!uses_atomics() && indexer.aligned_start(bin, lanes).has_value()) {
      return b_.when(is_somewhere, [&] { use(bin, value); });
    }
    const Val bins = splat(indexer.emit(bin), lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      b_.when(extract(splat(is_somewhere, lanes), lane), [&] {
        const Index own = indexer.variable(extract(bins, lane), {0, bin_count() - 1});
        use(own, extract(value, lane));
      });
    }
  }

  void update(const Index& bin, Val value) {
    Indexer& indexer = writer_.indexer;
    if (uses_atomics()) {
      ir::check(ir::is_integer(scatter_.dtype), "atomics on floats would not repeat");
      b_.atomic(scatter_.combine(), bins_, indexer.emit(bin), value);
      return;
    }
    if (errors_) {
      const FloatPair old{indexer.load(bins_, bin), indexer.load(*errors_, bin)};
      const FloatPair sum = old + as_pair(value);
      indexer.store(*errors_, bin, sum.low);
      value = sum.high;
    } else if (!assigns()) {
      value = apply(scatter_.combine(), indexer.load(bins_, bin), value);
    }
    indexer.store(bins_, bin, value);
  }

  const Job& job_;
  const ir::Value& scatter_;
  const Shape& shape_;  // Of the values.
  int lanes_;
  Writer writer_;
  Builder& b_;
  int bins_;
  std::optional<int> errors_;
};

}  // namespace

ir::Launch lower_scatter(const Job& job, int lanes) {
  const int64_t width = ir::domain_of(job.graph(), job.group.leader)[2];
  if (!job.target.is_gpu() && width >= 4)
    lanes = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(width, lanes)));
  const ir::Value& scatter = job.graph()[job.group.leader];
  if (scatter.op == Op::scatter_parts && scatter.shape[0] > 1) {  // Each group starts a vector.
    lanes = static_cast<int>(std::gcd<int64_t>(lanes, job.group.elements / scatter.shape[0]));
  }
  // The values of a row, or of one image, go to nearby bins. A warp's atomics are quickest if
  // those are its neighbouring threads'.
  const bool is_flat = width == 1 && scatter.shape[0] == 1;
  if (job.target.is_gpu() && scatter.op == Op::scatter && scatter.combine() != Op::identity &&
      !is_flat)
    lanes = 1;
  return ScatterKernel(job, job.group.elements < lanes ? 1 : lanes).write();
}

}  // namespace lazyfuse::codegen
