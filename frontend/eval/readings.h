// A blob's node is never evaluated, so it always stands for the caller's memory. Ops record on
// *readings* of it instead, which eval_into evaluates before it writes there.
#pragma once

#include "ir/record/node.h"
#include "runtime/allocator.h"

namespace lazyfuse::frontend {

inline bool is_blob(const ir::Node& node) { return node.op == ir::Op::blob; }

// Never null, and never changes. It starts at the aligned address below the elements.
inline const std::shared_ptr<ir::Storage>& storage_of_blob(const ir::Node& blob) {
  return blob.operands[1]->storage;
}
inline const runtime::Loan& loan_of(const ir::Node& blob) {
  return *runtime::buffer_of(*storage_of_blob(blob)).loan;
}

ir::NodeRef new_reading(const ir::Node& blob);
void evaluate_readings_of(const runtime::Loan& loan);  // Of any blob that overlaps it.

}  // namespace lazyfuse::frontend
