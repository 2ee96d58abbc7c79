// Tensors in the caller's memory. A blob's node is never evaluated, so it always stands for that
// memory. Ops record on *readings* of it instead, which eval_into evaluates before it writes.
#pragma once

#include "frontend/record.h"
#include "ir/record/expr.h"
#include "lazyfuse/interop.h"

namespace lazyfuse::frontend {

class Call;

Tensor borrow(const Call& call, detail::Pointer data, const Shape& shape, Device device,
              BlobOptions options);

inline bool is_blob(const ir::Node& node) { return node.op == ir::Op::blob; }
// Never null, and never changes.
inline const std::shared_ptr<ir::Storage>& storage_of_blob(const ir::Node& blob) {
  return blob.operands[1]->storage;
}

ir::NodeRef new_reading(const ir::Node& blob);

// What an op records on.
inline ir::expr::Expr value_of(const Tensor& tensor) {
  const ir::NodeRef& node = node_of(tensor);
  if (is_blob(*node)) [[unlikely]]
    return {new_reading(*node)};
  return {node};
}

}  // namespace lazyfuse::frontend
