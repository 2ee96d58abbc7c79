// The way between the classes of the API and the recorded graph. It is not installed.
#pragma once

#include <utility>

#include "ir/record/node.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse {

// Each function gives the private member of its name, of whichever class has one.
struct detail::Access {
  static auto& node(auto& owner) { return owner.node_; }
  static auto& tensor(auto& owner) { return owner.tensor_; }
  static auto& number(auto& owner) { return owner.number_; }
  static auto& where(auto& owner) { return owner.where_; }
  static auto& dtype(auto& owner) { return owner.dtype_; }
  static auto& bits(auto& owner) { return owner.bits_; }
  static auto& dims(auto& owner) { return owner.dims_; }
  static auto& all(auto& owner) { return owner.all_; }
  static auto& what(auto& owner) { return owner.what_; }
  static auto& seed(auto& owner) { return owner.seed_; }
  static auto& offset(auto& owner) { return owner.offset_; }
  static auto& birth(auto& owner) { return owner.birth_; }
};

namespace frontend {

using detail::Access;

// Throws ArgumentError for an empty handle.
inline const ir::NodeRef& node_of(const Tensor& tensor) {
  if (!tensor.defined()) throw ArgumentError("the tensor is an empty handle");
  return Access::node(tensor);
}

inline Tensor wrap(ir::NodeRef node) {
  Tensor tensor;
  Access::node(tensor) = std::move(node);
  return tensor;
}

}  // namespace frontend
}  // namespace lazyfuse
