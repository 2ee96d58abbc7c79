// What the kernel shapes need to know of a group before they write it.
#pragma once

#include <vector>

#include "ir/access.h"
#include "ir/plan.h"
#include "ir/target.h"

namespace lazyfuse::codegen {

struct Job {
  const ir::Plan& plan;
  const ir::Group& group;
  const ir::Target& target;

  const ir::Graph& graph() const { return plan.graph; }
  bool walks_domain(const ir::Root& root) const;  // As opposed to the results, or one number.
};

DType index_dtype(const Job& job);  // 32 bits where they suffice.

// How many neighbouring elements a thread takes at once.
int vector_lanes(const Job& job);

// The rows that a row or column kernel reduces.
ir::Rows reduced_rows(const Job& job);

// The length of the rows that a map kernel sees its domain as: its last dims, as far as every
// access treats them as one.
int64_t row_length(const Job& job, int least);

// The longest run of columns in which no pad, fold or concat changes its course. Vectors cover it,
// with plain indices; the columns on either side go one by one.
ir::Range interior(const Job& job, const ir::Rows& rows);

// The buffers that are read at each element's own flat position.
std::vector<ir::Id> dense_reads(const Job& job, const ir::Rows& rows);

}  // namespace lazyfuse::codegen
