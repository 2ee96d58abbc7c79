// A GPU sorts long lines by counting, one digit at a time. A block takes one tile of keys: first to
// count its digits, and after a scan of all the counts, to send each key to its rank.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::Digits;
using ir::Index;
using ir::kWarpSize;

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kWarpBits = std::countr_zero<unsigned>(kWarpSize);
constexpr int kKeysInThread = Digits::kTile / kThreads;

class DigitKernel {
 public:
  explicit DigitKernel(const Job& job)
      : job_(job),
        leader_(job.graph()[job.group.leader]),
        keys_(job.graph()[leader_.operands[0]]),
        lines_(keys_.shape, leader_.as<Digits>().dim),
        tiles_(ir::ceil_div(lines_.length, Digits::kTile)),
        writer_(job, {lines_.outer, leader_.numel() / lines_.outer}, kThreads, 1),
        b_(writer_.builder),
        in_warp_(b_.thread() & (kWarpSize - 1)),
        warp_(b_.thread() >> kWarpBits) {
    Val line = b_.block();
    tile_ = split_off(line, tiles_);
    line_ = writer_.indexer.variable(line, {0, lines_.outer - 1});
    start_ = tile_ * Digits::kTile;
    length_ = min(b_.size(lines_.length) - start_, Digits::kTile);
  }

  ir::Launch write() && {
    if (leader_.op == ir::Op::count_digits) {
      count();
    } else {
      distribute();
    }
    return with_resident_blocks(job_, 2, std::move(writer_).finish(lines_.outer * tiles_));
  }

 private:
  struct Key {
    Val exists;
    Val position;  // In its line. Past the end, that of the last key.
    Val digit;     // Past the end, the last there is.
    Val slot{};    // Its rank in the tile.
  };

  Index along_line(Val position) {
    return writer_.indexer.variable(position, {0, lines_.length - 1});
  }

  // A warp's keys follow those of the warp before, so that ties keep their order.
  std::vector<Key> load_keys() {
    const Val shift =
        b_.parameter(keys_.dtype, {.value = static_cast<uint64_t>(leader_.as<Digits>().shift)}) &
        (ir::bit_width(keys_.dtype) - 1);
    std::vector<Key> keys;
    for (int k = 0; k < kKeysInThread; ++k) {
      const Val in_tile = (warp_ * kKeysInThread + k) * kWarpSize + in_warp_;
      const Val position = start_ + min(in_tile, length_ - 1);
      const Val key = writer_.elements.at(
          leader_.operands[0], writer_.algebra.reshape({line_, along_line(position)},
                                                       {lines_.outer, lines_.length}, keys_.shape));
      const Val digit = cast(key >> shift, b_.index_dtype()) & (Digits::kRadix - 1);
      keys.push_back(
          {in_tile < length_, position, select(in_tile < length_, digit, Digits::kRadix - 1)});
    }
    return keys;
  }

  // Each warp has a counter for each digit, since the highest digits of most keys are the same.
  int new_counters() {
    const int counters = b_.shared_array(int32, int64_t{kWarps} * Digits::kRadix);
    for (int first = 0; first < kWarps * Digits::kRadix; first += kThreads) {
      b_.store(counters, b_.thread() + first, b_.constant(int32, 0));
    }
    b_.barrier();
    return counters;
  }

  Val counter_of(const Key& key) const { return warp_ * Digits::kRadix + key.digit; }
  Val has_digit() { return b_.thread() < Digits::kRadix; }

  // Of this tile's count of the digit that this thread is numbered by.
  ir::Place place_of_count() {
    const Val column = b_.thread() * b_.size(tiles_) + tile_;
    return {line_, writer_.indexer.variable(column, {0, Digits::kRadix * tiles_ - 1})};
  }

  Val total_of_digit(int counters) {
    Val total = b_.constant(int32, 0);
    for (int warp = 0; warp < kWarps; ++warp) {
      total = total + b_.load(counters, b_.thread() + warp * Digits::kRadix);
    }
    return total;
  }

  void count() {
    const std::vector<Key> keys = load_keys();
    const int counters = new_counters();
    for (const Key& key : keys) b_.atomic_add(counters, counter_of(key), cast(key.exists, int32));
    b_.barrier();
    b_.when(has_digit(), [&] {
      writer_.elements.provide_result(job_.group.leader, total_of_digit(counters));
      writer_.visit(std::array{Cell{place_of_count()}});
    });
  }

  // How many keys of this warp have the digit and come earlier. The first of the threads that share
  // a digit counts for them all.
  Val rank_in_warp(const Key& key, int counters) {
    Val peers = b_.constant(uint32, UINT32_MAX);
    for (int bit = 0; bit < Digits::kBits; ++bit) {
      const Val is_clear = equal(key.digit & (1 << bit), 0);
      const Val votes = b_.ballot(is_clear);
      peers = peers & select(is_clear, votes, !votes);
    }
    const Val earlier =
        count_ones(peers & ((b_.constant(uint32, 1) << cast(in_warp_, uint32)) - 1));
    const Val before = b_.variable(b_.constant(int32, 0));
    b_.when(equal(earlier, 0), [&] {
      b_.assign(before, b_.atomic_add(counters, counter_of(key), count_ones(peers)));
    });
    return b_.shuffle(b_.read(before), count_ones((peers - 1) & !peers)) + earlier;
  }

  // Turns each counter into the first slot of its keys. Gives an array of how far each digit's
  // ranks in the line are from its slots.
  int sum_counters(int counters) {
    constexpr int kWarpsWithDigits = Digits::kRadix / kWarpSize;
    const int warp_totals = b_.shared_array(int32, kWarpsWithDigits);
    const int distances = b_.shared_array(int32, Digits::kRadix);
    const Val in_earlier_lanes = b_.variable(b_.constant(int32, 0));
    b_.when(has_digit(), [&] {
      const Val total = total_of_digit(counters);
      Val sum = total;
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const Val earlier = b_.shuffle(sum, (in_warp_ - distance) & (kWarpSize - 1));
        sum = select(in_warp_ < distance, sum, sum + earlier);
      }
      b_.assign(in_earlier_lanes, sum - total);
      b_.when(equal(in_warp_, kWarpSize - 1), [&] { b_.store(warp_totals, warp_, sum); });
    });
    b_.barrier();
    b_.when(has_digit(), [&] {
      Val slot = b_.read(in_earlier_lanes);
      for (int warp = 0; warp < kWarpsWithDigits - 1; ++warp) {
        slot = slot + select(b_.number(warp) < warp_, b_.load(warp_totals, b_.number(warp)), 0);
      }
      const Val rank = writer_.elements.at(leader_.operands[1], place_of_count());
      b_.store(distances, b_.thread(), rank - slot);
      for (int warp = 0; warp < kWarps; ++warp) {
        const Val counter = b_.thread() + warp * Digits::kRadix;
        const Val count = b_.load(counters, counter);
        b_.store(counters, counter, slot);
        slot = slot + count;
      }
    });
    b_.barrier();
    return distances;
  }

  // The arrays through which results pass on their way to memory, for as many as there is room.
  std::vector<std::pair<ir::Id, int>> new_relays() {
    int64_t room = int64_t{12} * Digits::kTile;
    room = std::min(room, job_.target.shared_bytes - (int64_t{24} << 10));
    std::vector<std::pair<ir::Id, int>> relays;
    for (const ir::Root& root : job_.group.roots) {
      const ir::Value& value = job_.graph()[root.id];
      const int64_t bytes = Digits::kTile * element_size(value.dtype);
      if (!root.stored || root.level != ir::Level::element || ir::walks_operands(value.op) ||
          bytes > room) {
        continue;
      }
      room -= bytes;
      relays.emplace_back(root.id, b_.shared_array(value.dtype, Digits::kTile));
    }
    return relays;
  }

  // Results are computed in the order of the keys, where what they gather lies side by side. They
  // are stored in the order of their slots, where their ranks do.
  void distribute() {
    std::vector<Key> keys = load_keys();
    const int counters = new_counters();
    for (Key& key : keys) key.slot = rank_in_warp(key, counters);
    b_.barrier();
    const int distances = sum_counters(counters);
    const auto rank_of = [&](Val slot, Val digit) {
      const Val rank = slot + cast(b_.load(distances, digit), b_.index_dtype());
      return along_line(min(rank, b_.size(lines_.length - 1)));
    };

    const std::vector<std::pair<ir::Id, int>> relays = new_relays();
    const int digits = b_.shared_array(uint8, Digits::kTile);
    for (const Key& key : keys) {
      const Val slot = cast(key.slot + b_.load(counters, counter_of(key)), b_.index_dtype());
      b_.store(digits, slot, cast(key.digit, uint8));
      const Index rank = rank_of(slot, key.digit);
      writer_.elements.provide_result(job_.group.leader, cast(key.position, int64));
      writer_.visit(std::array{Cell{{line_, rank}, 1, key.exists}}, [&](ir::Id id, Val value) {
        const auto relay = std::ranges::find(relays, id, &std::pair<ir::Id, int>::first);
        if (relay != relays.end()) return b_.store(relay->second, slot, value);
        writer_.elements.store(id, line_ * lines_.length + rank, value);
      });
    }
    b_.barrier();
    b_.loop(b_.thread(), length_, kThreads, [&](Val slot) {
      const Index rank = rank_of(slot, cast(b_.load(digits, slot), b_.index_dtype()));
      for (const auto& [id, array] : relays) {
        writer_.elements.store(id, line_ * lines_.length + rank, b_.load(array, slot));
      }
    });
  }

  const Job& job_;
  const ir::Value& leader_;
  const ir::Value& keys_;
  ir::Lines lines_;
  int64_t tiles_;  // In a line.
  Writer writer_;
  Builder& b_;
  Val in_warp_;
  Val warp_;
  Index line_;
  Val tile_;
  Val start_;  // Of the tile in its line.
  Val length_;
};

}  // namespace

ir::Launch lower_digits(const Job& job) { return DigitKernel(job).write(); }

}  // namespace lazyfuse::codegen
