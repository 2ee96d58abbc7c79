// The row kernel gives each row to a team of threads, which passes over it once for each round of
// reductions. Between passes the row stays in registers, or else in shared memory, if it fits.
#include <algorithm>
#include <bit>

#include "codegen/parts/writer.h"
#include "codegen/shapes/reduce/row_cache.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;

struct Schedule {
  int lanes = 1;
  ir::Range interior{};  // The columns that vectors may cover.
  bool ragged = false;   // Whether they leave any to a scalar loop.
  int64_t runs = 1;      // Of a row, if each has vectors and a ragged end of its own.
  int passes = 1;
  bool has_column_sums = false;
  std::vector<ir::Id> prefetched{};  // Buffers whose next row a team asks for during this one.

  int threads = 1;            // In a block.
  int team = 1;               // Of these, for one row.
  int unroll = 1;             // Vectors that a thread takes at once.
  bool in_registers = false;  // One round of those covers the row.
  CacheLayout cache{};
  bool streams = false;  // Results go past a CPU's caches.
};

// Whether a thread had better hold half as many elements, in a team that is twice as large.
bool is_crowded(const Job& job, const ir::Rows& rows, int elements) {
  return elements > elements_in_registers(job, rows) && rows.length <= elements / 2 * kBlockThreads;
}

// A smaller team has less to combine, and more of them start together. That pays while the GPU is
// half full, and no thread has much to do.
int team_for_one_pass(const Job& job, const ir::Rows& rows, int64_t vectors, int team) {
  constexpr int64_t kMostVectorsInThread = 16;
  const int64_t enough_threads = job.target.enough_blocks() * job.target.resident_threads / 2;
  team = std::min(team, kBlockThreads);
  while (team > ir::kWarpSize && rows.results * rows.parts * (team / 2) >= enough_threads &&
         vectors <= kMostVectorsInThread * (team / 2)) {
    team /= 2;
  }
  return team;
}

void choose_gpu_threads(const Job& job, const ir::Rows& rows, Schedule& schedule) {
  const int64_t vectors = ceil_div(schedule.interior.count() / schedule.lanes, rows.parts);
  schedule.unroll = schedule.has_column_sums ? std::max(1, 8 / schedule.lanes)
                                             : std::clamp(16 / schedule.lanes, 1, 4);
  const int largest_team = schedule.has_column_sums ? 1024 : 512;
  while (schedule.has_column_sums && schedule.unroll > 1 &&
         is_crowded(job, rows, schedule.unroll * schedule.lanes)) {
    schedule.unroll /= 2;
  }
  if (is_latency_bound(job) && vectors <= kBlockThreads) schedule.unroll = 1;
  schedule.team = power_of_two(ceil_div(vectors, schedule.unroll), 2048);
  schedule.in_registers =
      (schedule.passes > 1 || schedule.has_column_sums) && schedule.team <= largest_team;
  if (schedule.in_registers) {
    schedule.threads = std::max(schedule.team, kBlockThreads);
  } else if (schedule.passes > 1) {
    schedule.threads = schedule.team = 1024;
  } else {
    schedule.threads = kBlockThreads;
    schedule.team = team_for_one_pass(job, rows, vectors, schedule.team);
  }
  if (schedule.has_column_sums && rows.inner == rows.length)
    schedule.prefetched = dense_reads(job, rows);
}

Schedule choose_schedule(const Job& job, const ir::Rows& rows, int lanes) {
  Schedule schedule{.lanes = lanes, .interior = {0, rows.length - 1}};
  schedule.passes = count_passes(job);
  schedule.has_column_sums = has_column_sums(job);
  if (lanes > 1) {
    schedule.interior = interior(job, rows);
    const bool is_whole = schedule.interior.count() == rows.length;
    schedule.ragged = !is_whole || rows.length % lanes != 0;
    const bool straddles_runs = rows.inner != rows.length && rows.inner % lanes != 0;
    if (straddles_runs && is_whole && rows.inner >= 2 * lanes && !job.target.is_gpu()) {
      schedule.runs = rows.length / rows.inner;
      schedule.ragged = true;
    } else if (straddles_runs || (schedule.has_column_sums && is_crowded(job, rows, lanes)))
      return choose_schedule(job, rows, lanes / 2);
    if (schedule.ragged && (schedule.has_column_sums || schedule.interior.count() < 2 * lanes)) {
      return choose_schedule(job, rows, 1);
    }
  }
  constexpr int64_t kLeastRaggedRow = 4096;  // Whose ends, in parts of lines, do not matter.
  schedule.streams = results_outgrow_caches(job) && rows.inner == rows.length &&
                     (!schedule.ragged || rows.length >= kLeastRaggedRow);
  if (job.target.is_gpu()) choose_gpu_threads(job, rows, schedule);
  if (schedule.passes > 1 && !schedule.in_registers)
    schedule.cache = choose_cache_layout(job, rows);
  return schedule;
}

class RowKernel {
 public:
  RowKernel(const Job& job, const ir::Rows& rows, Schedule schedule)
      : job_(job),
        rows_(rows),
        schedule_(std::move(schedule)),
        writer_(job, rows.shape, schedule_.threads, schedule_.lanes),
        b_(writer_.builder),
        team_(team_is_block() ? b_.number(schedule_.threads) : b_.size(schedule_.team)),
        member_(b_.thread() & (team_ - 1)),
        cache_(job, rows, schedule_.cache, writer_) {}

  ir::Launch write() && {
    if (schedule_.streams) writer_.elements.stream_results();
    const int64_t tasks = rows_.results * rows_.parts;  // A task is a row, or a part of one.
    const int teams = schedule_.threads / schedule_.team;
    const int64_t least =
        job_.target.is_gpu() ? teams : ceil_div(kCpuBlockElements * rows_.parts, rows_.length);
    int64_t tasks_per_block = ceil_div(ceil_div(tasks, least), most_blocks(job_)) * least;
    int64_t blocks = ceil_div(tasks, tasks_per_block);
    if (schedule_.has_column_sums) {
      const auto sum = std::ranges::find(job_.group.roots, ir::Level::column_sum, &ir::Root::level);
      blocks = job_.graph()[sum->id].shape[0];
      tasks_per_block = ceil_div(tasks, blocks);
      writer_.begin_column_sums(schedule_.unroll, schedule_.lanes);
    }

    const auto [start, end] = b_.share_of(tasks, tasks_per_block);
    end_task_ = end;
    if (team_is_block()) {
      b_.loop(start, end, 1, [&](Val task) { walk_task(task, {}); });
    } else {
      const Val own_team = b_.thread() >> b_.shift_for(schedule_.team);
      b_.loop(start, end, b_.size(teams), [&](Val first) {
        const Val task = first + own_team;
        const Val valid = task < end;
        walk_task(select(valid, task, first), valid);
      });
    }
    if (schedule_.has_column_sums) finish_column_sums();
    ir::Launch launch = std::move(writer_).finish(blocks);
    if (schedule_.has_column_sums) launch.kernel.resident_blocks = resident_blocks();
    return launch;
  }

 private:
  // One row, and which of its columns go in vectors.
  struct Row {
    Val number;
    Index index;
    Val first_column;
    Val vectors;
    std::optional<Val> valid;
  };

  bool team_is_block() const { return schedule_.threads != kBlockThreads; }

  // A block that walks many rows waits for each, so others must be there to use that time. But a
  // thread holds eight elements of each input and of each sum's terms and totals, and with a dozen
  // of those it would spill more than its 64 registers hold.
  int resident_blocks() const {
    const int64_t sums =
        std::ranges::count(job_.group.roots, ir::Level::column_sum, &ir::Root::level);
    const bool would_spill = std::ssize(dense_reads(job_, rows_)) + 2 * sums > 12;
    return std::max((would_spill ? 512 : 1024) / schedule_.threads, 1);
  }

  static Val both(std::optional<Val> a, Val b) { return a ? *a & b : b; }

  Row make_row(Val number, std::optional<Val> valid) {
    const Index index =
        rows_.results == 1 ? 0 : writer_.indexer.variable(number, {0, rows_.results - 1});
    if (schedule_.runs > 1)
      return {number, index, b_.number(0), b_.size(schedule_.runs * vectors_in_run()), valid};
    if (!schedule_.ragged)
      return {number, index, b_.number(0), b_.size(rows_.length / schedule_.lanes), valid};
    Val first = b_.size(schedule_.interior.low);
    if (is_skewed()) {
      const Val start = number * b_.size(rows_.length);
      first = ((start + first + (schedule_.lanes - 1)) & -schedule_.lanes) - start;
    }
    const Val covered = b_.size(schedule_.interior.high + 1) - first;
    return {number, index, first, covered >> std::countr_zero<unsigned>(schedule_.lanes), valid};
  }

  // Whether each row's vectors start wherever the flat domain is aligned.
  bool is_skewed() const {
    return schedule_.ragged && (job_.target.is_gpu() || schedule_.streams) &&
           rows_.inner == rows_.length;
  }

  int64_t vectors_in_run() const { return rows_.inner / schedule_.lanes; }

  // Each run has so many cells of these lanes, from `first` on.
  Cell cell_of_runs(const Row& row, Val number, int64_t count, int64_t first, int lanes,
                    std::optional<Val> valid) {
    Indexer& indexer = writer_.indexer;
    const Val along = split_off(number, count) * lanes + b_.size(first);
    const Index column = indexer.variable(number, {0, schedule_.runs - 1}) * rows_.inner +
                         indexer.variable(along, {0, rows_.inner - lanes}) + indexer.lane(lanes);
    return {rows_.place(writer_.algebra, row.index, column), lanes, valid};
  }

  Cell vector_cell(const Row& row, Val vector, std::optional<Val> valid) {
    const int lanes = schedule_.lanes;
    if (schedule_.runs > 1) return cell_of_runs(row, vector, vectors_in_run(), 0, lanes, valid);
    const Val column = row.first_column + vector * lanes;
    const Index index = writer_.indexer.variable(
        column, {schedule_.interior.low, schedule_.interior.high + 1 - lanes},
        schedule_.ragged ? 1 : lanes);
    if (is_skewed()) {
      const Index flat = row.index * rows_.length + index;
      writer_.indexer.provide(flat, writer_.indexer.emit(flat), lanes);
    }
    return {rows_.place(writer_.algebra, row.index, index + writer_.indexer.lane(lanes)), lanes,
            valid};
  }

  // The thread's vectors from `first` on. Any at or past `end` stand on the row's first.
  std::vector<Cell> cells_from(const Row& row, Val first, Val end) {
    std::vector<Cell> cells;
    for (int k = 0; k < schedule_.unroll; ++k) {
      const Val vector = k == 0 ? first : first + team_ * k;
      cells.push_back(
          k == 0 && !schedule_.in_registers
              ? vector_cell(row, vector, row.valid)
              : vector_cell(row, select(vector < end, vector, 0), both(row.valid, vector < end)));
    }
    return cells;
  }

  void walk_vectors(const Row& row, Val begin, Val end, int pass) {
    if (schedule_.cache.kept.empty()) {
      // Every other pass goes backwards, and so starts on what the L2 cache still holds.
      const bool goes_back = job_.target.is_gpu() && pass % 2 == 1;
      const Val step = team_ * schedule_.unroll;
      const Val last = begin + ((end - 1 - begin) & (b_.number(0) - step));
      b_.loop(begin, end, step, [&](Val first) {
        writer_.visit(cells_from(row, goes_back ? last - (first - begin) : first, end));
      });
      return;
    }
    const auto each_vector = [&](absl::FunctionRef<void(const Cell&, Val)> use) {
      b_.loop(begin, end, team_, [&](Val vector) {
        use(vector_cell(row, vector, row.valid), vector * schedule_.lanes);
      });
    };
    if (pass == 0 && cache_.holds_inputs()) {
      each_vector([&](const Cell& cell, Val spot) { cache_.copy_inputs(cell, spot); });
      b_.wait_copies();
    }
    each_vector([&](const Cell& cell, Val spot) { cache_.visit(pass, cell, spot); });
  }

  void walk_edges(const Row& row, std::optional<Val> is_first_part) {
    const Val in_vectors = row.vectors * schedule_.lanes;
    Val count = b_.size(rows_.length) - in_vectors;
    if (is_first_part) count = select(*is_first_part, count, 0);
    b_.loop(member_, count, team_, [&](Val step) {
      if (schedule_.runs > 1) {
        const int64_t left = rows_.inner % schedule_.lanes;
        return writer_.visit(
            std::array{cell_of_runs(row, step, left, rows_.inner - left, 1, row.valid)});
      }
      const Val is_before = step < row.first_column;
      const Index column = writer_.indexer.variable(select(is_before, step, step + in_vectors),
                                                    {0, rows_.length - 1});
      writer_.visit(
          std::array{Cell{rows_.place(writer_.algebra, row.index, column), 1, row.valid}});
    });
  }

  void prefetch_row(Val row) {
    constexpr int kLineBytes = 128;
    const Val length = b_.size(rows_.length);
    const Val end = select(row < end_task_, length, 0);
    for (const ir::Id id : schedule_.prefetched) {
      const int step = kLineBytes / static_cast<int>(element_size(job_.graph()[id].dtype));
      b_.loop(member_ * step, end, team_ * step,
              [&](Val column) { writer_.elements.prefetch(id, row * length + column); });
    }
  }

  void walk_task(Val task, std::optional<Val> valid) {
    const bool is_split = rows_.parts > 1;
    const Val part = is_split ? b_.divide(task, rows_.results) : b_.number(0);
    const Row row = make_row(is_split ? task - part * b_.size(rows_.results) : task, valid);
    Val begin = member_;
    Val end = row.vectors;
    if (is_split) {
      const Val share = b_.size(ceil_div(rows_.length / schedule_.lanes, rows_.parts));
      begin = begin + part * share;
      end = min(end, (part + 1) * share);
    }

    // LLVM moves arithmetic out of the loops below, but no load.
    for (const auto& [id, at, place] : reads_of_row(job_, rows_, writer_.algebra, row.index)) {
      writer_.elements.load(id, at);
    }
    const std::vector<Cell> held =
        schedule_.in_registers ? cells_from(row, begin, end) : std::vector<Cell>{};
    for (int pass = 0; pass < schedule_.passes; ++pass) {
      writer_.begin_pass(pass);
      if (schedule_.in_registers) {
        writer_.visit(held);
      } else {
        walk_vectors(row, begin, end, pass);
      }
      if (schedule_.ragged)
        walk_edges(row, is_split ? std::optional(equal(part, 0)) : std::nullopt);
      if (pass == 0) prefetch_row(task + b_.size(schedule_.threads / schedule_.team));
      writer_.end_pass([&](std::span<Partial> partials) {
        reduce_teams(b_, partials, team_, team_is_block() ? schedule_.threads : 1);
      });
    }

    const Index result =
        is_split ? writer_.indexer.variable(task, {0, rows_.results * rows_.parts - 1}) : row.index;
    writer_.finish_rows(result, 1, both(valid, equal(member_, 0)));
    // With more passes, their own barriers keep the next row off this row's shared memory.
    if (schedule_.passes <= 2) b_.barrier();
  }

  void finish_column_sums() {
    std::vector<Index> positions;
    std::vector<Val> valid;
    const Val is_first_team = b_.thread() < team_;
    const Val length = b_.size(rows_.length);
    for (int k = 0; k < schedule_.unroll; ++k) {
      const Val column = (member_ + team_ * k) * schedule_.lanes;
      valid.push_back(is_first_team & (column < length));
      const Index start = writer_.indexer.variable(b_.block() * length + column,
                                                   {0, job_.group.elements}, schedule_.lanes);
      positions.push_back(start + writer_.indexer.lane(schedule_.lanes));
    }
    writer_.finish_column_sums(positions, valid, team_, member_);
  }

  const Job& job_;
  const ir::Rows& rows_;
  Schedule schedule_;
  Writer writer_;
  Builder& b_;
  Val team_;
  Val member_;    // This thread's number in its team.
  Val end_task_;  // Of this block.
  RowCache cache_;
};

}  // namespace

ir::Launch lower_row(const Job& job, int lanes) {
  const ir::Rows rows = reduced_rows(job);
  if (has_short_rows(job, rows, lanes)) return lower_short_rows(job, rows);
  const bool runs_hold = rows.inner == rows.length || rows.inner % 64 == 0;
  if (runs_hold) lanes = widened_lanes(job, lanes, interior(job, rows).count());
  const Schedule widest = choose_schedule(job, rows, lanes);
  const bool has_choice = widest.in_registers ? widest.team < kBlockThreads : widest.passes == 1;
  if (!job.target.is_gpu() || !has_choice) return RowKernel(job, rows, widest).write();
  // A row that stays in registers spreads over more threads instead, within one block.
  const int fewest =
      widest.in_registers ? std::max(widest.team * widest.unroll / kBlockThreads, 1) : 1;
  constexpr int kWordsOfFourBlocks = 60;
  const int most_words = widest.in_registers ? kWordsOfSeveralPasses : kWordsOfFourBlocks;
  return with_uncrowded_threads(widest.unroll / fewest, most_words, [&](int times) {
    Schedule schedule = widest;
    schedule.unroll = times * fewest;
    if (widest.in_registers) schedule.team = widest.team * widest.unroll / schedule.unroll;
    return RowKernel(job, rows, schedule).write();
  });
}

}  // namespace lazyfuse::codegen
