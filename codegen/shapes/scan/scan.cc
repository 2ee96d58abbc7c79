// The scan kernel gives each tile of a strip of lines to a team of threads, which walks it in
// rounds. In a round each thread scans its own elements, the team scans the threads' totals, and a
// carry joins that to the rounds before. A CPU's team is one thread.
#include <algorithm>
#include <bit>

#include "codegen/parts/writer.h"
#include "codegen/shapes/scan/lookback.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;
using ir::kWarpSize;

constexpr int64_t kLongestInOneBlock = 16384;
constexpr size_t kFewValues = 32;

struct Schedule {
  int threads = 1;
  int unroll = 1;  // Vectors that a thread takes in a round.
  // Vectors lie along the lines if those are the last dim, else across them: one of these is 1.
  int lanes_along = 1;
  int lanes_across = 1;
  int width = 1;            // A team's threads across its strip: a power of two.
  int depth = 1;            // A team's threads along its strip: a power of two.
  int64_t tile = 1;         // Of a line, for one team.
  bool is_ragged = false;   // No whole vectors cover a tile. A CPU takes the rest as scalars.
  bool looks_back = false;  // A tile is one round, and its carry comes from the blocks before it.

  int lanes() const { return lanes_along * lanes_across; }
};

Schedule choose_schedule(const Job& job, const ir::Lines& lines, int64_t tile, int lanes) {
  const bool is_gpu = job.target.is_gpu();
  Schedule schedule{.tile = tile};
  lanes = std::min(lanes, 8);
  if (lines.inner == 1) {
    schedule.is_ragged = lines.length % lanes != 0 || tile % lanes != 0;
    if (!schedule.is_ragged || (!is_gpu && tile >= lanes)) schedule.lanes_along = lanes;
  } else {
    // A CPU walks down one strip at a time, which had better take whole cache lines.
    if (!is_gpu && lanes > 1) lanes *= 4;
    while (lines.inner % lanes != 0) lanes /= 2;
    schedule.lanes_across = lanes;
  }
  if (!is_gpu) return schedule;
  schedule.threads = kBlockThreads;
  schedule.unroll = 4;
  if (lines.inner == 1 && lines.length > kLongestInOneBlock) {
    schedule.looks_back = true;
    // A block holds its tile while it waits for the carry, so much must be under way in each.
    if (job.group.values.size() <= kFewValues) schedule.unroll = 16;
    tile = schedule.tile = int64_t{kBlockThreads} * schedule.unroll * schedule.lanes_along;
  }
  schedule.width = power_of_two(lines.inner / schedule.lanes_across, kWarpSize);
  const int64_t rounds = ceil_div(tile / schedule.lanes_along, schedule.unroll);
  schedule.depth = power_of_two(rounds, kBlockThreads / schedule.width);
  return schedule;
}

class ScanKernel {
 public:
  ScanKernel(const Job& job, int lanes)
      : job_(job),
        value_(job.graph()[job.group.leader]),
        scan_(value_.as<ir::Scan>()),
        lines_(value_.shape, scan_.dim),
        schedule_(choose_schedule(job, lines_, scan_.tile, lanes)),
        tiles_(ceil_div(lines_.length, schedule_.tile)),
        strips_(ceil_div(lines_.inner / schedule_.lanes_across, schedule_.width)),
        writer_(job, lines_.shape(), schedule_.threads, schedule_.lanes()),
        b_(writer_.builder),
        width_bits_(lines_.inner == 1 ? b_.number(0) : bits_of(schedule_.width)),
        team_bits_(schedule_.looks_back ? b_.number(std::countr_zero<unsigned>(kBlockThreads))
                                        : bits_of(schedule_.width * schedule_.depth)),
        width_(b_.number(1) << width_bits_),
        team_(b_.number(1) << team_bits_),
        member_(b_.thread() & (team_ - 1)) {}

  ir::Launch write() && {
    const int64_t tasks = lines_.outer * tiles_ * strips_;
    if (results_outgrow_caches(job_) && schedule_.lanes_along > 1 && !schedule_.is_ragged)
      writer_.elements.stream_results();
    if (schedule_.looks_back) {
      lookback_.emplace(b_, scan_.combine, value_.dtype, lines_.outer, tiles_);
      walk_tile(b_.block(), b_.constant(bool_, 1));
      return with_resident_blocks(job_, 2, std::move(writer_).finish(tasks));
    }
    const int teams = schedule_.threads / (schedule_.width * schedule_.depth);
    const int64_t least =
        is_alone() ? ceil_div(kCpuBlockElements, schedule_.tile * schedule_.lanes_across) : teams;
    const int64_t per_block = ceil_div(ceil_div(tasks, least), most_blocks(job_)) * least;

    const auto [start, end] = b_.share_of(tasks, per_block);
    b_.loop(start, end, b_.size(teams), [&](Val first) {
      const Val task = first + (b_.thread() >> team_bits_);
      walk_tile(min(task, end - 1), task < end);
    });
    return std::move(writer_).finish(ceil_div(tasks, per_block));
  }

 private:
  // What a team's scan of one value from each thread gives.
  struct Running {
    Val before;  // Of the threads before this one.
    Val total;
  };

  bool is_alone() const { return schedule_.threads == 1; }
  Val combine(Val a, Val b) const { return apply(scan_.combine, a, b); }
  Val neutral() { return b_.neutral(scan_.combine, value_.dtype); }

  Val bits_of(int power) { return is_alone() ? b_.number(0) : b_.shift_for(power); }

  Val operand(int position, const ir::Place& place, const Shape& shape) {
    const ir::Id id = value_.operands[position];
    return writer_.elements.at(id, writer_.algebra.reshape(place, shape, job_.graph()[id].shape));
  }

  Val carry_into(const Index& outer, Val tile, const Index& inner) {
    if (tiles_ == 1 || lookback_) return neutral();
    const int64_t last = tiles_ - 2;
    const Val earlier = max(tile - 1, 0);
    const Val at = scan_.reversed ? b_.size(last) - earlier : earlier;
    const Index along = last == 0 ? 0 : writer_.indexer.variable(at, {0, last});
    const Val carry = operand(1, {outer, along, inner}, {lines_.outer, last + 1, lines_.inner});
    return select(equal(tile, 0), neutral(), carry);
  }

  void walk_tile(Val task, Val valid) {
    Indexer& indexer = writer_.indexer;
    Index inner;
    if (lines_.inner > 1) {
      const int lanes = schedule_.lanes_across;
      const Val column = (split_off(task, strips_) * width_ + (member_ & (width_ - 1))) * lanes;
      const Val last = b_.size(lines_.inner - lanes);
      valid = valid & (column <= last);
      inner = indexer.variable(min(column, last), {0, lines_.inner - lanes}, lanes) +
              indexer.lane(lanes);
    }
    const Val tile = tiles_ == 1 ? b_.number(0) : split_off(task, tiles_);
    const Index outer = lines_.outer == 1 ? 0 : indexer.variable(task, {0, lines_.outer - 1});
    const Val tile_length = b_.size(schedule_.tile);
    const Val start = tile * tile_length;
    const Val end = min(start + tile_length, b_.size(lines_.length));

    // A CPU's rounds are many and short, so it carries a float32 sum as float64.
    const DType wide = is_alone() ? long_total_dtype(scan_.combine, value_.dtype) : value_.dtype;
    const Val first_carry = splat(carry_into(outer, tile, inner), schedule_.lanes_across);
    const Val carry = b_.variable(cast(first_carry, wide));

    const int lanes = schedule_.lanes_along;
    const auto cell_at = [&](Val at, int width) {
      if (scan_.reversed) at = b_.size(lines_.length - width) - at;
      const Index along =
          indexer.variable(at, {0, lines_.length - width}, schedule_.is_ragged ? 1 : width);
      return Cell{{outer, along + indexer.lane(width), inner}, width * schedule_.lanes_across};
    };
    if (is_alone()) {
      const Val rest = start + ((end - start) & -lanes);
      b_.loop(start, rest, lanes, [&](Val at) { scan_round({cell_at(at, lanes)}, tile, carry); });
      if (!schedule_.is_ragged || lanes == 1) return;
      return b_.loop(rest, end, 1, [&](Val at) { scan_round({cell_at(at, 1)}, tile, carry); });
    }

    // Along a row, a warp takes one stretch, in which a thread's vectors lie a warp apart. Down
    // columns they lie one below the other.
    const Val team_step = (team_ >> width_bits_) * lanes;
    const Val in_row = (member_ & -kWarpSize) * schedule_.unroll + (member_ & (kWarpSize - 1));
    const Val own =
        lines_.inner == 1 ? in_row * lanes : (member_ >> width_bits_) * schedule_.unroll;
    const Val step = lines_.inner == 1 ? min(team_, kWarpSize) * lanes : b_.number(1);
    b_.loop(b_.number(0), tile_length, team_step * schedule_.unroll, [&](Val round) {
      std::vector<Cell> cells;
      for (int k = 0; k < schedule_.unroll; ++k) {
        // What lies past the end repeats the last vector, and reaches only others like it.
        const Val wanted = start + round + own + step * k;
        cells.push_back(cell_at(min(wanted, end - lanes), lanes));
        cells.back().valid = valid & (wanted < end);
      }
      scan_round(cells, tile, carry);
    });
  }

  void scan_round(const std::vector<Cell>& cells, Val tile, Val carry) {
    std::vector<Val> values(cells.size());
    for (size_t k = 0; k < cells.size(); ++k) {
      values[k] = splat(operand(0, cells[k].place, lines_.shape()), cells[k].lanes);
    }
    const Running team = join_warps(scan_in_warp(values));

    const DType wide = carry.type.dtype;
    const Val so_far = lookback_ ? lookback_->carry_into(tile, team.total) : b_.read(carry);
    const Val before = is_alone() ? so_far : combine(so_far, team.before);
    for (size_t k = 0; k < cells.size(); ++k) {
      const Val result = cast(combine(before, cast(values[k], wide)), value_.dtype);
      writer_.elements.provide_result(job_.group.leader, result);
      writer_.visit(std::span(&cells[k], 1));
    }
    b_.assign(carry, combine(so_far, cast(team.total, wide)));
  }

  // Scans in place what the team's threads in this warp hold, and gives its total.
  Val scan_in_warp(std::vector<Val>& values) {
    // A total is that of a stretch of a line that one thread holds.
    std::vector<Val> totals;
    if (lines_.inner == 1) {
      for (Val& vector : values) totals.push_back(scan_lanes(vector));
    } else {
      for (size_t k = 1; k < values.size(); ++k) values[k] = combine(values[k - 1], values[k]);
      totals.push_back(values.back());
    }
    if (is_alone()) return totals[0];

    const std::vector<Running> running = scan_threads(totals);
    const size_t stretch = values.size() / totals.size();
    Val so_far = neutral();
    for (size_t i = 0; i < running.size(); ++i) {
      const Val before = combine(so_far, running[i].before);
      for (size_t k = i * stretch; k < (i + 1) * stretch; ++k)
        values[k] = combine(before, values[k]);
      so_far = combine(so_far, running[i].total);
    }
    return so_far;
  }

  // Scans a vector in place, and gives its total.
  Val scan_lanes(Val& vector) {
    std::vector<Val> lanes(vector.lanes());
    if (is_alone()) {  // A CPU's lanes work at once, so it takes fewer steps with more work.
      const int direction = scan_.reversed ? -1 : 1;
      for (int distance = 1; distance < vector.lanes(); distance *= 2) {
        for (int lane = 0; lane < vector.lanes(); ++lane) {
          const int from = lane - direction * distance;
          lanes[lane] = from >= 0 && from < vector.lanes() ? extract(vector, from) : neutral();
        }
        vector = combine(b_.pack(lanes), vector);
      }
      return extract(vector, scan_.reversed ? 0 : vector.lanes() - 1);
    }
    Val total;
    for (int i = 0; i < vector.lanes(); ++i) {
      const int lane = scan_.reversed ? vector.lanes() - 1 - i : i;
      lanes[lane] = total = i == 0 ? extract(vector, lane) : combine(total, extract(vector, lane));
    }
    vector = b_.pack(lanes);
    return total;
  }

  Val shuffle(Val vector, Val from) {
    std::vector<Val> lanes(vector.lanes());
    for (int i = 0; i < vector.lanes(); ++i) {
      lanes[i] = b_.shuffle(extract(vector, i), from & (kWarpSize - 1));
    }
    return b_.pack(lanes);
  }

  std::vector<Running> scan_threads(const std::vector<Val>& values) {
    const Val thread = b_.thread();
    const Val in_warp = member_ & (kWarpSize - 1);
    std::vector<Val> sums(values.size());
    std::ranges::transform(values, sums.begin(), [&](Val value) { return b_.variable(value); });
    b_.loop(width_bits_, min(team_bits_, std::countr_zero<unsigned>(kWarpSize)), 1, [&](Val level) {
      const Val distance = b_.number(1) << (level & 7);
      for (const Val sum : sums) {
        const Val own = b_.read(sum);
        const Val both = combine(shuffle(own, thread - distance), own);
        b_.assign(sum, select(in_warp < distance, own, both));
      }
    });
    const Val last_of_line = thread | ((team_ - 1) & !(width_ - 1));
    std::vector<Running> running;
    for (const Val sum : sums) {
      const Val own = b_.read(sum);
      const Val before = select(in_warp < width_, neutral(), shuffle(own, thread - width_));
      running.push_back({before, shuffle(own, last_of_line)});
    }
    return running;
  }

  Running join_warps(Val warp_total) {
    if (is_alone()) return {neutral(), warp_total};
    const Val thread = b_.thread();
    const int lanes = schedule_.lanes_across;
    const Val before = b_.variable(splat(neutral(), lanes));
    const Val total = b_.variable(warp_total);
    b_.when(b_.number(kWarpSize) < team_, [&] {
      const int totals = b_.shared_array(value_.dtype, int64_t{schedule_.threads} * lanes);
      b_.store(totals, thread * lanes, warp_total, true);
      b_.assign(total, neutral());
      b_.barrier();
      const Val first = thread - member_ + (thread & (kWarpSize - 1));
      b_.loop(first, first + team_, kWarpSize, [&](Val other) {
        const Val so_far = b_.read(total);
        b_.assign(before, select(equal(other, thread), so_far, b_.read(before)));
        b_.assign(total, combine(so_far, b_.load(totals, other * lanes, lanes, true)));
      });
      b_.barrier();
    });
    return {b_.read(before), b_.read(total)};
  }

  const Job& job_;
  const ir::Value& value_;
  ir::Scan scan_;
  ir::Lines lines_;
  Schedule schedule_;
  int64_t tiles_;
  int64_t strips_;
  Writer writer_;
  Builder& b_;
  std::optional<Lookback> lookback_;
  Val width_bits_;
  Val team_bits_;
  Val width_;
  Val team_;
  Val member_;  // This thread's number in its team, which runs across the strip first.
};

}  // namespace

ir::Launch lower_scan(const Job& job, int lanes) { return ScanKernel(job, lanes).write(); }

}  // namespace lazyfuse::codegen
