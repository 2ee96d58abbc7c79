// Chooses how a map is walked: in tiles if it transposes, and else in rows.
#include "codegen/shapes/shapes.h"
#include "ir/plan/visits.h"

namespace lazyfuse::codegen {
namespace {

// Lanes a few elements apart come from whole vectors on a CPU. A GPU's caches make up for them, and
// for any step within a small matrix, whose tile would be mostly empty.
bool needs_tiles(const Job& job, const Transposition& transposition) {
  constexpr int64_t kHalfTile = 2048;
  const auto& [shape, dim, reads] = transposition;
  const bool are_near = std::ranges::all_of(reads, [](const StridedRead& read) {
    return std::abs(read.in_dims.terms.back().scale) <= ir::kMostInterleaved;
  });
  if (!job.target.is_gpu()) return !are_near;
  return shape[dim] * shape[-1] >= kHalfTile || !(are_near || dim == ir::rank(shape) - 2);
}

}  // namespace

ir::Launch lower_map(const Job& job, int lanes) {
  const Shape dims = ir::merged_dims(job.graph(), job.group);
  const std::optional<Transposition> transposition = find_transposition(job, dims);
  if (transposition && needs_tiles(job, *transposition)) {
    return lower_transpose(job, *transposition, lanes);
  }
  return job.target.is_gpu() ? lower_gpu_map(job, dims, lanes) : lower_cpu_map(job, dims, lanes);
}

ir::Rows joined_rows(const Shape& dims, int64_t shortest) {
  int64_t length = dims[-1];
  for (int dim = ir::rank(dims) - 2; dim >= 0 && length < shortest; --dim) length *= dims[dim];
  return {ir::numel(dims) / length, length};
}

}  // namespace lazyfuse::codegen
