#include "codegen/shapes/nest/sweep.h"

#include <algorithm>

#include "codegen/shapes/nest/nest.h"

namespace lazyfuse::codegen {

using ir::kNestTile;
using ir::kWarpSize;

// A mask makes some sweeps far longer than others, and a long one that starts last leaves the GPU
// idle. If the first row ends early, as under a causal mask, the last rows are taken for the
// longest. Only a few matrices take turns, so that their factors stay in the cache.
Writer& with_long_sweeps_first(const Job& job, Writer& writer) {
  constexpr int64_t kMostMatrices = 16;
  Builder& b = writer.builder;
  const ir::ProductSizes sizes(job.graph(), job.graph()[job.group.leader]);
  const int64_t down = ir::ceil_div(sizes.rows, kNestTile);
  int64_t together = std::min(sizes.batch, kMostMatrices);
  while (sizes.batch % together != 0) --together;

  Val rest = b.block();
  const Val member = split_off(rest, together);
  const Val turn = split_off(rest, down);
  const Val is_first_long = is_needed(job, writer, 0, b.number(0), b.size(sizes.inner - 1));
  const Val tile = select(is_first_long, turn, b.size(down - 1) - turn);
  b.renumber_blocks((rest * b.size(together) + member) * b.size(down) + tile);
  return writer;
}

// Each thread of a warp looks up one of the next 32 steps.
void each_needed_step(const Job& job, const Tile& tile, int step, bool overshoots,
                      absl::FunctionRef<void(Val start)> body) {
  const Factor& terms = tile.left;
  Builder& b = terms.writer->builder;
  const Val end = terms.inner_end;
  const Val limit = overshoots ? end + step : end;
  b.loop(b.number(0), limit, kWarpSize * step, [&](Val first) {
    const Val own = first + (b.thread() & (kWarpSize - 1)) * step;
    const Val counts = is_needed(job, *terms.writer, terms.matrix, terms.first, min(own, end - 1));
    const Val wanted = b.ballot((counts | (end <= own)) & (own < limit));
    const Val left = b.variable(wanted);
    b.loop(b.constant(int32, 0), count_ones(wanted), 1, [&](Val /*turn*/) {
      const Val bits = b.read(left);
      b.assign(left, bits & (bits - 1));
      body(first + cast(count_ones((bits - 1) & !bits), b.index_dtype()) * step);
    });
  });
}

}  // namespace lazyfuse::codegen
