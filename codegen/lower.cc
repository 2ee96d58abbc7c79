#include "codegen/lower.h"

#include "codegen/parts/elements.h"
#include "codegen/shapes/matmul/tile.h"
#include "codegen/shapes/shapes.h"
#include "ir/check.h"
#include "ir/kernel/pressure.h"
#include "ir/plan/library_product.h"

namespace lazyfuse::codegen {
namespace {

ir::Launch lower_with(const Job& job, int lanes) {
  switch (job.group.kernel_shape) {
    case ir::KernelShape::map: return lower_map(job, lanes);
    case ir::KernelShape::stencil: return lower_stencil(job);
    case ir::KernelShape::batch: return lower_batch(job, lanes);
    case ir::KernelShape::row: return lower_row(job, lanes);
    case ir::KernelShape::column:
      return job.target.is_gpu() ? lower_gpu_column(job, lanes) : lower_cpu_column(job, lanes);
    case ir::KernelShape::matmul:
      return job.target.is_gpu() ? lower_gpu_matmul(job, lanes) : lower_cpu_matmul(job, lanes);
    case ir::KernelShape::nest:
      return job.target.is_gpu() ? lower_gpu_nest(job, lanes) : lower_cpu_nest(job, lanes);
    case ir::KernelShape::scan: return lower_scan(job, lanes);
    case ir::KernelShape::sort: return lower_sort(job, lanes);
    case ir::KernelShape::scatter: return lower_scatter(job, lanes);
  }
  ir::fail("unknown kernel shape");
}

// Threads combine whole vectors of totals through shared memory, so narrower ones need less of it.
ir::Launch lower_widest(const Job& job) {
  for (int lanes = vector_lanes(job); lanes > 1; lanes /= 2) {
    try {
      ir::Launch launch = lower_with(job, lanes);
      if (!job.target.is_gpu() || ir::shared_bytes(launch.kernel) <= job.target.shared_bytes) {
        return launch;
      }
    } catch (const NotVectorisable&) {
      break;
    }
  }
  return lower_with(job, 1);
}

ir::Launch lower_narrowest_indices(Job job) {
  try {
    return lower_widest(job);
  } catch (const NeedsWideIndices&) {
    job.needs_wide_indices = true;
    return lower_widest(job);
  }
}

}  // namespace

int64_t most_blocks(const Job& job) {
  for (const ir::Root& root : job.group.roots) {
    if (root.level == ir::Level::total && ir::is_reduction(job.graph()[root.id].op)) {
      return kMostBlocksWithTotals;
    }
  }
  return kMostBlocks;
}

ir::Launch with_resident_blocks(const Job& job, int blocks, ir::Launch launch) {
  constexpr size_t kMostValues = 128;
  if (job.target.is_gpu() && job.group.values.size() <= kMostValues) {
    launch.kernel.resident_blocks =
        std::min(blocks, job.target.resident_blocks(launch.kernel.threads));
  }
  return launch;
}

ir::Launch with_uncrowded_threads(int count, int most_words,
                                  absl::FunctionRef<ir::Launch(int count)> write) {
  ir::Launch launch = write(count);
  while (count > 1 && ir::register_pressure(launch.kernel) > most_words) launch = write(count /= 2);
  return launch;
}

ir::Launch lower(const ir::Plan& plan, const ir::Group& group, const ir::Target& target) {
  if (group.leader != ir::kNone && plan.graph[group.leader].op == ir::Op::library_call) {
    return ir::library_launch(plan, group);
  }
  ir::Launch launch = lower_narrowest_indices({plan, group, target});
  auto argument = launch.arguments.begin();
  for (ir::Array& array : launch.kernel.arrays) {
    if (array.space == ir::Space::shared) continue;
    const auto [kind, value] = *argument++;
    array.overwritable = kind == ir::Argument::Kind::buffer &&
                         std::ranges::count(group.overwritable, static_cast<ir::Id>(value)) > 0;
  }
  return launch;
}

}  // namespace lazyfuse::codegen
