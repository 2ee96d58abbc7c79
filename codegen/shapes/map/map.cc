// Chooses how a map is walked: in tiles if it transposes, and else in rows.
#include "codegen/shapes/shapes.h"
#include "ir/plan/visits.h"

namespace lazyfuse::codegen {

ir::Launch lower_map(const Job& job, int lanes) {
  const Shape dims = ir::merged_dims(job.graph(), job.group);
  if (const std::optional<Transposition> transposition = find_transposition(job, dims)) {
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
