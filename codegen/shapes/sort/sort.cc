// The sort kernel puts entries in order in shared memory, and then visits their positions side by
// side. They get there in one of three ways: whole runs are loaded and sorted, or one run is sifted
// and what passes is sorted, or a stretch of two sorted halves is merged.
#include <algorithm>
#include <bit>
#include <functional>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"
#include "codegen/shapes/sort/merge.h"
#include "codegen/shapes/sort/radix.h"
#include "ir/plan/sorting.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;
using ir::kSieveGroups;

constexpr int kLeastSlots = 1024;
constexpr int kMergedByGpuThread = 8;
constexpr int kMergedByBlock = kBlockThreads * kMergedByGpuThread;

int levels_for(int64_t count) { return std::bit_width(static_cast<uint64_t>(count - 1)); }

int slots_for(const Job& job) {
  const ir::Value& sort = job.graph()[job.group.leader];
  if (sort.op == ir::Op::merge) return kMergedByBlock;
  if (!job.target.is_gpu()) return static_cast<int>(ir::most_sort_slots(job.target));
  return std::max(kLeastSlots, 1 << levels_for(ir::sort_slots(sort.as<ir::Runs>())));
}

int threads_for(const Job& job) {
  const ir::Value& sort = job.graph()[job.group.leader];
  if (!job.target.is_gpu()) return 1;
  if (sort.op == ir::Op::merge || ir::is_sifted(sort.as<ir::Runs>())) return kBlockThreads;
  return std::min(slots_for(job) / 4, 1024);
}

class SortKernel {
 public:
  explicit SortKernel(const Job& job)
      : job_(job),
        sort_(job.graph()[job.group.leader]),
        keys_(job.graph()[sort_.operands[0]]),
        runs_(sort_.as<ir::Runs>()),
        from_(keys_.shape, runs_.dim),
        to_(sort_.shape, runs_.dim),
        runs_in_line_(ceil_div(from_.length, runs_.length)),
        run_count_(from_.outer * runs_in_line_ * from_.inner),
        slot_count_(slots_for(job)),
        writer_(job, to_.shape(), threads_for(job), 1),
        b_(writer_.builder) {}

  ir::Launch write(int lanes) && {
    const int64_t blocks = sort_.op == ir::Op::merge ? merge_halves()
                           : !ir::is_sifted(runs_)   ? sort_whole_runs()
                           : job_.target.is_gpu()    ? sift_and_sort(lanes)
                                                     : keep_least(lanes);
    ir::Launch launch = std::move(writer_).finish(blocks);
    const bool sifts = sort_.op == ir::Op::argsort && ir::is_sifted(runs_);
    return sifts ? with_resident_blocks(job_, 6, std::move(launch)) : launch;
  }

 private:
  struct Run {
    Index outer;
    Index inner;
    Val start;  // In its line of keys.
    Val length;
    Val result_start;  // In its line of results.
    Val kept;
  };

  // Runs that follow each other are neighbours in memory.
  Run locate(Val number) {
    Indexer& indexer = writer_.indexer;
    const int64_t inner = from_.inner;
    const Index across =
        inner == 1 ? 0 : indexer.variable(split_off(number, inner), {0, inner - 1});
    const Val along = split_off(number, runs_in_line_);
    const Val start = along * b_.size(runs_.length);
    const Val length = min(b_.size(from_.length) - start, b_.size(runs_.length));
    const Val kept = b_.size(runs_.kept);
    const Index outer = from_.outer == 1 ? 0 : indexer.variable(number, {0, from_.outer - 1});
    return {outer, across, start, length, along * kept, min(kept, length)};
  }

  Val key_at(const Run& run, Val position, int lanes = 1) {
    const Index along = writer_.indexer.variable(run.start + position, {0, from_.length - lanes},
                                                 job_.target.is_gpu() ? lanes : 1);
    const ir::Place place{run.outer, along + writer_.indexer.lane(lanes), run.inner};
    return writer_.elements.at(sort_.operands[0],
                               writer_.algebra.reshape(place, from_.shape(), keys_.shape));
  }

  Entry entry_or_last(const Run& run, Val position) {
    const Entry entry = Entry::of(key_at(run, min(position, run.length - 1)), position);
    return select(position < run.length, entry, Entry::last(b_, keys_.dtype));
  }

  void visit(const Run& run, Val rank, Val position) {
    const Index along = writer_.indexer.variable(run.result_start + rank, {0, to_.length - 1});
    writer_.elements.provide_result(job_.group.leader, cast(run.start + position, int64));
    writer_.visit(std::array{Cell{{run.outer, along, run.inner}}});
  }

  void share_out(Val count, absl::FunctionRef<void(Val)> body) {
    b_.loop(b_.thread(), count, b_.threads(), body);
  }

  // Short runs share a block, and each is padded to a power of two.
  int64_t sort_whole_runs() {
    const Slots slots(b_, keys_.dtype, int64_t{2} * slot_count_);
    const int levels = levels_for(runs_.length);
    const int64_t per_block = slot_count_ >> levels;
    const Val stride = b_.size(int64_t{1} << levels);
    const Val first_run = b_.block() * b_.size(per_block);
    const Val runs = min(b_.size(run_count_) - first_run, b_.size(per_block));

    // Threads that are neighbours take neighbours in memory.
    const auto each = [&](int64_t length, absl::FunctionRef<void(const Run&, Val, Val)> body) {
      share_out(b_.size(per_block * length), [&](Val number) {
        const Val fast = split_off(number, from_.inner == 1 ? length : per_block);
        const Val run = from_.inner == 1 ? number : fast;
        const Val along = from_.inner == 1 ? fast : number;
        b_.when(run < runs, [&] { body(locate(first_run + run), along, run * stride + along); });
      });
    };
    each(int64_t{1} << levels, [&](const Run& run, Val position, Val slot) {
      slots.store(slot, entry_or_last(run, position));
    });
    b_.barrier();
    const Val length = b_.size(runs_.length);
    const Val count = (runs - 1) * stride + length;
    const Val sorted =
        b_.threads() == 1 && runs_.length >= kFewestToSortByRadix
            ? sort_by_radix(b_, slots, keys_.dtype, {runs, stride, length}, slot_count_)
            : sort_slots(b_, slots, count, b_.size(levels), slot_count_);
    each(runs_.kept, [&](const Run& run, Val rank, Val slot) {
      b_.when(rank < run.kept, [&] { visit(run, rank, slots.load(sorted + slot).position()); });
    });
    return ceil_div(run_count_, per_block);
  }

  // Vectors are dealt to the groups in turn. One past the run's end repeats its round's first. A
  // vector's least key goes with its last position, which orders it the same among other vectors.
  Entry least_of_group(const Run& run, Val group, int lanes) {
    const int turn = kSieveGroups * lanes;
    const int unroll = std::max(4, 8 / lanes);
    // An empty group's entry comes after all others, and ties with none.
    const Val none = b_.constant(keys_.dtype, ir::highest(keys_.dtype));
    const EntryVariable least(Entry::of(none, !group));
    b_.loop(group * lanes, run.length, turn * unroll, [&](Val first) {
      std::vector<Entry> entries;
      for (int k = 0; k < unroll; ++k) {
        const Val wanted = first + k * turn;
        const Val start = k == 0 ? first : select(wanted < run.length, wanted, first);
        const Val key = combine_lanes(ir::Op::min, key_at(run, start, lanes));
        entries.push_back(Entry::of(key, start + (lanes - 1)));
      }
      for (const Entry& each : entries) least.assign(min(least.read(), each));
    });
    return least.read();
  }

  // No two entries tie, so exactly `kept` groups have a minimum at or below the bound, and only
  // those are read again. The slots have room even if all that they hold passes.
  int64_t sift_and_sort(int lanes) {
    if (from_.inner > 1 || from_.length % lanes != 0 || runs_.length % lanes != 0) lanes = 1;
    lanes = std::min(lanes, ir::kWidestSieveVector);
    const Slots slots(b_, keys_.dtype, int64_t{2} * slot_count_);
    const Slots minima(b_, keys_.dtype, int64_t{2} * kSieveGroups);
    const int passed = b_.shared_array(int32, 1);
    const Val zero = b_.number(0);
    const Val groups = b_.number(kSieveGroups);
    const Run run = locate(b_.block());

    share_out(groups, [&](Val group) { minima.store(group, least_of_group(run, group, lanes)); });
    b_.when(equal(b_.thread(), 0), [&] { b_.store(passed, zero, b_.constant(int32, 0)); });
    b_.barrier();
    const Val ranked =
        sort_few_slots(b_, minima, groups, b_.number(levels_for(kSieveGroups)), kSieveGroups);

    const int lane_bits = levels_for(lanes);
    // A line's last run may be too short to fill `kept` groups.
    const Val chosen = min(run.kept, run.length >> lane_bits);
    const Entry bound = minima.load(ranked + run.kept - 1);
    const int turn = kSieveGroups * lanes;
    const int64_t members = ceil_div(runs_.length, turn) * lanes;
    share_out(chosen * b_.size(members), [&](Val which) {
      const Val member = split_off(which, members);
      const Val group_start = minima.load(ranked + which).position() & (turn - lanes);
      const Val position = group_start + (member >> lane_bits) * turn + (member & (lanes - 1));
      const Entry entry = entry_or_last(run, position);
      b_.when((position < run.length) & !precedes(bound, entry), [&] {
        slots.store(cast(b_.atomic_add(passed, zero, b_.constant(int32, 1)), b_.index_dtype()),
                    entry);
      });
    });
    b_.barrier();

    const Val count = cast(b_.load(passed, zero), b_.index_dtype());
    Val levels = zero;
    for (int reach = 1; reach < slot_count_; reach *= 2) {
      levels = select(count <= reach, levels, levels + 1);
    }
    const Val sorted = sort_few_slots(b_, slots, count, levels, slot_count_);
    share_out(run.kept, [&](Val rank) { visit(run, rank, slots.load(sorted + rank).position()); });
    return run_count_;
  }

  // A key that `kept` of the run's do not exceed: each lane has one key to vouch for.
  Val bound_of_least(const Run& run, int lanes) {
    const Val highest = b_.constant(keys_.dtype, ir::highest(keys_.dtype));
    if (lanes == 1) return highest;
    const Val minima = b_.variable(splat(highest, lanes));
    b_.loop(b_.number(0), run.length & -lanes, lanes,
            [&](Val first) { b_.assign(minima, min(b_.read(minima), key_at(run, first, lanes))); });
    const auto least = [&] { return combine_lanes(ir::Op::min, b_.read(minima)); };
    b_.loop(b_.number(1), run.kept, 1, [&](Val /*rank*/) {
      const Val left = b_.read(minima);
      b_.assign(minima, select(equal(left, least()), highest, left));
    });
    return least();
  }

  // A CPU keeps the least entries so far in order. Few vectors hold a key that may join them.
  int64_t keep_least(int lanes) {
    if (from_.inner > 1) lanes = 1;
    const Slots slots(b_, keys_.dtype, kSieveGroups);
    const Val zero = b_.number(0);
    const Run run = locate(b_.block());
    const Entry bound = Entry::of(bound_of_least(run, lanes), b_.number(-1));
    b_.loop(zero, run.kept, 1, [&](Val rank) { slots.store(rank, bound); });
    const auto insert = [&](const Entry& entry) {
      const EntryVariable loose(entry);
      b_.loop(zero, run.kept, 1, [&](Val rank) {
        const Entry held = slots.load(rank);
        const Entry other = loose.read();
        slots.store(rank, min(held, other));
        loose.assign(select(precedes(held, other), other, held));
      });
    };

    // Looks into ever narrower vectors. The line's last may repeat keys, which then only cost time.
    const std::function<void(Val, Val, int)> search = [&](Val begin, Val end, int width) {
      const Val last_vector = b_.size(from_.length - width) - run.start;
      b_.loop(begin, end, width, [&](Val first) {
        const Val keys = key_at(run, min(first, last_vector), width);
        const Entry least = Entry::of(combine_lanes(ir::Op::min, keys), first);
        b_.when(precedes(least, slots.load(run.kept - 1)), [&] {
          if (width == 1) return insert(least);
          search(first, min(first + width, end), std::max(width / 8, 1));
        });
      });
    };
    search(zero, run.length, lanes);
    share_out(run.kept, [&](Val rank) { visit(run, rank, slots.load(rank).position()); });
    return run_count_;
  }

  // All threads search for the block's start together, and then each near that for its own.
  int64_t merge_halves() {
    const int order = b_.shared_array(b_.index_dtype(), kMergedByBlock);
    const int64_t blocks_in_run = ceil_div(runs_.kept, kMergedByBlock);
    Val number = b_.block();
    const Val start = split_off(number, blocks_in_run) * kMergedByBlock;
    const Run run = locate(number);
    const Val end = min(start + kMergedByBlock, run.kept);

    // An entry's position need only tell the halves apart, so a run may be of any length.
    const Val middle = min(b_.size(runs_.length / 2), run.length);
    const auto at = [&](Val position) {
      return Entry::of(key_at(run, position), middle <= position);
    };
    const RunPair pair{b_.number(0), middle, run.length, at};
    const int stretch = kMergedByBlock / b_.threads();
    const Val offset = b_.thread() * stretch;
    const Val first = start + offset;
    b_.when(first < end, [&] {
      Val taken =
          pair.taken_from_first(start, b_.number(0), start, b_.size(levels_for(runs_.length)));
      if (b_.threads() > 1) {
        taken = pair.taken_from_first(first, taken, taken + offset,
                                      b_.number(levels_for(kMergedByBlock)));
      }
      pair.merge(first, min(first + stretch, end), taken,
                 [&](Val rank, Val position, const Entry& /*entry*/) {
                   b_.store(order, rank - start, position);
                 });
    });
    b_.barrier();
    share_out(end - start, [&](Val slot) { visit(run, start + slot, b_.load(order, slot)); });
    return run_count_ * blocks_in_run;
  }

  const Job& job_;
  const ir::Value& sort_;
  const ir::Value& keys_;
  ir::Runs runs_;
  ir::Lines from_;
  ir::Lines to_;
  int64_t runs_in_line_;
  int64_t run_count_;
  int slot_count_;
  Writer writer_;
  Builder& b_;
};

}  // namespace

ir::Launch lower_sort(const Job& job, int lanes) {
  if (std::holds_alternative<ir::Digits>(job.graph()[job.group.leader].attributes)) {
    return lower_digits(job);
  }
  // Only the sieve takes vectors, and only of keys, however wide the results are.
  const ir::Value& keys = job.graph()[job.graph()[job.group.leader].operands[0]];
  if (lanes > 1) lanes = job.target.vector_bytes / static_cast<int>(element_size(keys.dtype));
  if (lanes > 1 && !job.target.is_gpu()) lanes = std::min(4 * lanes, 64);
  return SortKernel(job).write(lanes);
}

}  // namespace lazyfuse::codegen
