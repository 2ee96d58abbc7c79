#include "codegen/parts/reduce.h"

#include <bit>

#include "codegen/parts/float_pair.h"
#include "ir/target.h"

namespace lazyfuse::codegen {
namespace {

using ir::kWarpSize;
using ir::Op;

// A butterfly over `team` threads of a warp, where `team` is in [least, most].
void reduce_in_warp(Builder& builder, std::span<Partial> partials, Val team, int least, int most) {
  const Val in_warp = builder.thread() & (kWarpSize - 1);
  for (int distance = 1; distance < most; distance *= 2) {
    for (Partial& partial : partials) {
      const Val other = builder.shuffle(partial.value, in_warp ^ distance);
      const Val both = partial.combined(partial.value, other);
      partial.value = distance < least ? both : select(team <= distance, partial.value, both);
    }
  }
}

// Whether this block is the last to get here. What thread 0 of any block stored is then visible.
Val is_last_block(Builder& builder, int counter, int64_t blocks) {
  const int flag = builder.shared_array(bool_, 1);
  const Val zero = builder.number(0);
  builder.when(equal(builder.thread(), 0), [&] {
    builder.fence();
    const Val earlier = builder.atomic_add(counter, zero, builder.constant(uint32, 1));
    builder.store(flag, zero,
                  equal(cast(earlier, builder.index_dtype()), builder.size(blocks - 1)));
  });
  builder.barrier();
  return builder.load(flag, zero);
}

// Combines what the first thread of each block has, in the first thread of the last to finish.
void reduce_blocks(Builder& builder, std::span<Partial> partials, int64_t blocks,
                   absl::FunctionRef<void()> use) {
  using Kind = ir::Argument::Kind;
  const int threads = builder.threads();
  const Val thread = builder.thread();
  const Val is_first = equal(thread, 0);
  std::vector<int> arrays;
  for (const Partial& partial : partials) {
    const DType dtype = partial.value.type.dtype;
    const ir::Argument scratch{Kind::scratch, static_cast<uint64_t>(blocks * element_size(dtype))};
    arrays.push_back(builder.global_array(ir::Space::exchange, dtype, scratch));
  }
  builder.when(is_first, [&] {
    for (size_t i = 0; i < partials.size(); ++i) {
      builder.store(arrays[i], builder.block(), partials[i].value);
    }
  });

  const int counter = builder.global_array(ir::Space::exchange, uint32, {Kind::counter});
  builder.when(is_last_block(builder, counter, blocks), [&] {
    builder.fence();
    const Val last = builder.size(blocks - 1);
    const int unroll = threads == 1 ? 1 : 8;  // Loads in flight, while the rest of the GPU idles.
    for (size_t i = 0; i < partials.size(); ++i) {
      Accumulator total = partials[i].is_pair
                              ? Accumulator::in_pairs(builder)
                              : Accumulator(builder, partials[i].combine, partials[i].value.type);
      builder.loop(thread, last + 1, threads * unroll, [&](Val first) {
        std::vector<Val> loaded(unroll);
        for (int k = 0; k < unroll; ++k)
          loaded[k] = builder.load(arrays[i], min(first + k * threads, last));
        for (int k = 0; k < unroll; ++k) total.add(loaded[k], first + k * threads <= last);
      });
      partials[i] = total.partial();
    }
    reduce_teams(builder, partials, builder.number(threads), threads);
    builder.when(is_first, [&] {
      builder.store(counter, builder.number(0), builder.constant(uint32, 0));
      use();
    });
  });
}

}  // namespace

Val Partial::combined(Val a, Val b) const {
  if (!is_pair) return apply(combine, a, b);
  const FloatPair first = unpack(a);
  return pack(first + unpack(b));
}

Val Partial::result(DType dtype) const { return is_pair ? unpack(value).high : cast(value, dtype); }

Val combine_lanes(Op combine, Val vector, int lanes_left) {
  while (vector.lanes() > lanes_left) {
    const int half = vector.lanes() / 2;
    const Val low = extract(vector, 0, half);
    vector = apply(combine, low, extract(vector, half, half));
  }
  return vector;
}

Accumulator::Accumulator(Builder& builder, Op combine, ir::Type type, int vector_lanes)
    : builder_(builder), combine_(combine) {
  const Val start = builder.neutral(combine, type.dtype);
  total_ = builder.variable(splat(start, type.lanes));
  if (builder.threads() == 1 && type.lanes == 1 && vector_lanes > 1) {
    vector_total_ = builder.variable(splat(start, vector_lanes));
  }
}

Accumulator Accumulator::in_pairs(Builder& builder) {
  Accumulator sum(builder, Op::add, {uint64});
  sum.is_pair_ = true;
  return sum;
}

void Accumulator::add(Val value, std::optional<Val> valid) {
  const Val total =
      vector_total_ && value.lanes() >= vector_total_->lanes() ? *vector_total_ : total_;
  value = combine_lanes(combine_, value, total.lanes());
  if (valid) value = select(*valid, value, builder_.neutral(combine_, value.type.dtype));
  value = is_pair_ && value.type.dtype == float32 ? pack(as_pair(value))
                                                  : cast(value, total.type.dtype);
  const Partial so_far{combine_, builder_.read(total), is_pair_};
  builder_.assign(total, so_far.combined(so_far.value, value));
}

Partial Accumulator::partial() const {
  const Val total = builder_.read(total_);
  if (!vector_total_) return {combine_, total, is_pair_};
  return {combine_, apply(combine_, total, combine_lanes(combine_, builder_.read(*vector_total_)))};
}

void reduce_teams(Builder& builder, std::span<Partial> partials, Val team, int least_team) {
  if (builder.threads() == 1 || partials.empty()) return;
  reduce_in_warp(builder, partials, team, least_team, kWarpSize);

  std::vector<Val> results;
  for (const Partial& partial : partials) results.push_back(builder.variable(partial.value));
  builder.when(builder.number(kWarpSize) < team, [&] {
    const int warps = builder.threads() / kWarpSize;
    const Val thread = builder.thread();
    const Val warp = thread >> 5;
    std::vector<int> slots;
    for (const Partial& partial : partials) {
      slots.push_back(builder.shared_array(partial.value.type.dtype, warps));
    }
    builder.when(equal(thread & (kWarpSize - 1), 0), [&] {
      for (size_t i = 0; i < partials.size(); ++i) builder.store(slots[i], warp, partials[i].value);
    });
    builder.barrier();

    const Val team_warps = team >> 5;
    const Val mask = team_warps - 1;
    const Val first_warp = warp & !mask;
    const Val slot = first_warp | (thread & mask);
    for (size_t i = 0; i < partials.size(); ++i) partials[i].value = builder.load(slots[i], slot);
    reduce_in_warp(builder, partials, team_warps, std::max(2, least_team / kWarpSize), warps);
    for (size_t i = 0; i < partials.size(); ++i) builder.assign(results[i], partials[i].value);
  });
  for (size_t i = 0; i < partials.size(); ++i) partials[i].value = builder.read(results[i]);
}

Val reduce_warp(Builder& builder, Partial partial, int team) {
  reduce_in_warp(builder, {&partial, 1}, builder.number(team), team, team);
  return partial.value;
}

void reduce_strided(Builder& builder, std::span<Partial> partials, Val stride, Val member) {
  const int threads = builder.threads();
  if (threads == 1) return;
  const Val thread = builder.thread();
  absl::flat_hash_map<DType, int> arrays;  // Partials take turns, to save shared memory.
  for (Partial& partial : partials) {
    const auto [dtype, lanes] = partial.value.type;
    const auto [entry, is_new] = arrays.try_emplace(dtype);
    if (is_new) entry->second = builder.shared_array(dtype, int64_t{threads} * lanes);
    const int array = entry->second;
    const auto held_by = [&](Val other) { return builder.load(array, other * lanes, lanes, true); };
    builder.store(array, thread * lanes, partial.value, true);
    builder.barrier();

    // Each round doubles the number of later threads that a thread has taken in.
    const Val rounds = builder.number(std::countr_zero<unsigned>(threads));
    builder.loop(builder.number(0), rounds, 1, [&](Val round) {
      const Val distance = stride << (round & 15);
      builder.when(distance < threads, [&] {
        const Val own = held_by(thread);
        const Val both = partial.combined(own, held_by(min(thread + distance, threads - 1)));
        builder.barrier();
        builder.when(thread + distance < threads,
                     [&] { builder.store(array, thread * lanes, both, true); });
        builder.barrier();
      });
    });
    partial.value = held_by(member);
    builder.barrier();
  }
}

void reduce_launch(Builder& builder, std::span<Partial> partials, int64_t blocks,
                   absl::FunctionRef<void()> use) {
  reduce_teams(builder, partials, builder.number(builder.threads()), builder.threads());

  // A lone block has the totals already. The way through memory would double its time.
  const Val is_alone = equal(builder.size(blocks), 1);
  const Val has_totals = builder.variable(is_alone);
  std::vector<Val> totals;
  for (const Partial& partial : partials) totals.push_back(builder.variable(partial.value));
  builder.when(!is_alone, [&] {
    reduce_blocks(builder, partials, blocks, [&] {
      for (size_t i = 0; i < partials.size(); ++i) builder.assign(totals[i], partials[i].value);
      builder.assign(has_totals, !is_alone);
    });
  });
  for (size_t i = 0; i < partials.size(); ++i) partials[i].value = builder.read(totals[i]);
  builder.when(builder.read(has_totals) & equal(builder.thread(), 0), use);
}

}  // namespace lazyfuse::codegen
