// What the kernel shapes need to know of a group before they write it.
#pragma once

#include <optional>
#include <vector>

#include "ir/index/access.h"
#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::codegen {

struct Job {
  const ir::Plan& plan;
  const ir::Group& group;
  const ir::Target& target;
  bool needs_wide_indices = false;  // Whatever the sizes of its tensors.

  const ir::Graph& graph() const { return plan.graph; }
  bool reads(ir::Id id) const;
  bool walks_domain(const ir::Root& root) const;  // As opposed to the results, or one number.
};

DType index_dtype(const Job& job);  // 32 bits where they suffice.

// How many neighbouring elements a thread takes at once.
int vector_lanes(const Job& job);

// On a CPU, a large job takes several registers at once, which hides the latency of its arithmetic.
// That needs runs of neighbouring elements that leave few over.
int widened_lanes(const Job& job, int lanes, int64_t run);

// Whether the results are too large to stay in a CPU's caches, and had better go past them. That is
// slow where a cache line is written in parts, so the shape must see to whole lines.
bool results_outgrow_caches(const Job& job);

// A pass visits every element of a row. It can use the reductions of the passes before it.
int count_passes(const Job& job);
absl::flat_hash_map<ir::Id, int> first_passes(const Job& job);  // In which each value can be had.

bool has_column_sums(const Job& job);

// The rows that a row or column kernel reduces.
ir::Rows reduced_rows(const Job& job);

// The length of the runs into which a value's reads cut one of its dims, as an image's rows cut the
// pixels of its windows.
int64_t run_length(const Job& job, ir::Id id, int dim);

// A read whose position is a plain sum of the domain's coordinates.
struct StridedRead {
  ir::Id id;
  ir::Index in_dims;  // Atom n stands for coordinate n.

  ir::Index position(const ir::Place& place) const;
};

// Reads that are contiguous along `dim` of the domain, and not along its last.
struct Transposition {
  Shape shape;
  int dim = 0;
  std::vector<StridedRead> reads;
};
std::optional<Transposition> find_transposition(const Job& job, const Shape& dims);

// The longest run of columns in which no pad, fold or concat changes its course. Vectors cover it,
// with plain indices; the columns on either side go one by one.
ir::Range interior(const Job& job, const ir::Rows& rows);
ir::Range interior(const Job& job, const ir::Rows& rows, ir::Range columns);  // Among these.

// The reads whose position depends on the row alone, which is a variable or 0.
std::vector<ir::Footprint::Read> reads_of_row(const Job& job, const ir::Rows& rows,
                                              ir::IndexAlgebra& algebra, const ir::Index& row);

// How many elements of a row a GPU's thread can visit at once, before their loads and their sums of
// columns outgrow its registers. It is a power of two.
int elements_in_registers(const Job& job, const ir::Rows& rows);

// The buffers that are read at each element's own flat position.
std::vector<ir::Id> dense_reads(const Job& job, const ir::Rows& rows);

}  // namespace lazyfuse::codegen
