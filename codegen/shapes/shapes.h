// The kernel shapes. Each takes the lanes of its vectors, and may throw NotVectorisable.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <bit>

#include "codegen/parts/analysis.h"
#include "ir/kernel/kernel.h"

namespace lazyfuse::codegen {

ir::Launch lower_map(const Job& job, int lanes);
ir::Launch lower_gpu_map(const Job& job, const Shape& dims, int lanes);
ir::Launch lower_cpu_map(const Job& job, const Shape& dims, int lanes);
ir::Launch lower_transpose(const Job& job, Transposition transposition, int lanes);
ir::Launch lower_stencil(const Job& job);
ir::Launch lower_batch(const Job& job, int lanes);
ir::Launch lower_row(const Job& job, int lanes);
bool has_short_rows(const Job& job, const ir::Rows& rows, int lanes);
ir::Launch lower_short_rows(const Job& job, const ir::Rows& rows);
ir::Launch lower_gpu_column(const Job& job, int lanes);
ir::Launch lower_cpu_column(const Job& job, int lanes);
ir::Launch lower_gpu_nest(const Job& job, int lanes);
ir::Launch lower_cpu_nest(const Job& job, int lanes);
ir::Launch lower_scan(const Job& job, int lanes);
ir::Launch lower_sort(const Job& job, int lanes);
ir::Launch lower_digits(const Job& job);
ir::Launch lower_scatter(const Job& job, int lanes);

inline constexpr int kBlockThreads = 256;

// Whether a GPU has a thread for each element. Such a kernel mostly waits, for its own code too, so
// it is best short and spread over many blocks.
inline bool is_latency_bound(const Job& job) {
  return job.target.is_gpu() &&
         job.group.elements <= int64_t{job.target.multiprocessors} * kBlockThreads;
}

// The dims as rows, of which those under `shortest` are joined. Vectors then run across them, and
// gather where they must.
ir::Rows joined_rows(const Shape& dims, int64_t shortest);

// The last block of a launch adds one partial total for each block, while the others idle.
inline constexpr int64_t kMostBlocksWithTotals = 16384;
inline constexpr int64_t kMostBlocks = int64_t{1} << 30;

// About how many elements make a block on the CPU: enough to be worth handing to a thread.
inline constexpr int64_t kCpuBlockElements = 16384;

int64_t most_blocks(const Job& job);

// Left alone, ptxas saves registers by waiting for each load before it issues the next. This lets
// it use all that leave room for so many blocks; a long chain of ops, which may need more, is left
// alone.
ir::Launch with_resident_blocks(const Job& job, int blocks, ir::Launch launch);

// The register pressure that leaves room for three blocks. ptxas adds more to several passes.
inline constexpr int kWordsOfThreeBlocks = 72;
inline constexpr int kWordsOfSeveralPasses = 44;

// A thread that holds many values leaves room for few others. This writes a kernel that visits
// `count` cells or lanes at once, or so many fewer that its register pressure is `most_words` at
// most.
ir::Launch with_uncrowded_threads(int count, int most_words,
                                  absl::FunctionRef<ir::Launch(int count)> write);

// The least power of two that is at least `wanted`; but no more than `most`, which is one too.
inline int power_of_two(int64_t wanted, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(wanted, most)));
}

}  // namespace lazyfuse::codegen
