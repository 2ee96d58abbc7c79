// The CPU's matmul kernel. A block keeps its tile of sums on the stack and steps along the inner
// dim. At each step it packs a slab of each factor, and multiplies those.
#include <algorithm>

#include "codegen/shapes/matmul/cpu_product.h"

namespace lazyfuse::codegen {

namespace {

// The tile and both slabs take about 230 KiB, which a level 2 cache holds.
constexpr int kRows = 144;
constexpr int kLineBytes = 512;  // Of a row of the tile, and of a slab's depth.

}  // namespace

ir::Launch lower_cpu_matmul(const Job& job, int lanes) {
  const ir::Value& matmul = job.graph()[job.group.leader];
  const auto sum_bytes = static_cast<int>(element_size(Tile::sum_dtype(job)));
  lanes = std::min(lanes, words_in_register(job.target, matmul.dtype));
  const int map_lanes = widened_lanes(job, lanes, matmul.shape[2]);
  Writer writer(job, matmul.shape, 1, map_lanes);
  Tile tile(job, writer, kRows, kLineBytes / sum_bytes);
  const int depth = kLineBytes / std::max<int>(element_size(tile.left.dtype), 2);
  CpuProduct product(job, tile.left, tile.right, depth, lanes, lanes);

  const Val end = tile.left.inner_end;
  writer.builder.loop(tile.inner_begin, end, depth, [&](Val start) {
    const Val length = min(end - start, depth);
    product.left.pack(start, length);
    product.right.pack(start, length);
    product.multiply(length, tile.inner_begin < start);
  });
  product.deliver(tile, map_lanes);
  return std::move(writer).finish(tile.blocks);
}

}  // namespace lazyfuse::codegen
