// Shorthands for a pass that writes a long formula in the place of one value.
#pragma once

#include "passes/rewrite.h"

namespace lazyfuse::passes {

class Formula {
 public:
  Formula(GraphBuilder& graph, const ir::Value& replaced) : graph_(graph), replaced_(replaced) {}

  ir::Id add(ir::Op op, DType dtype, const Shape& shape, const ir::Ids& operands,
             const ir::Attributes& attributes = {}) {
    return graph_.add({{op, dtype, shape, attributes}, operands, replaced_.backward});
  }
  ir::Id infer(ir::Op op, ir::Ids operands, const ir::Attributes& attributes = {}) {
    return graph_.infer(op, replaced_, std::move(operands), attributes);
  }

  ir::Id number(int64_t value, DType dtype) {
    return add(ir::Op::literal, dtype, {}, {}, ir::Literal{ir::from_integer(value, dtype)});
  }
  // A number is compiled into the kernel. This is a slice's offset, and so one of its arguments.
  ir::Id size(int64_t value, DType dtype) {
    const ir::Id numbers = add(ir::Op::iota, dtype, {value + 1}, {});
    const ir::Id last = add(ir::Op::slice, dtype, {1}, {numbers}, ir::Slicing{{value}, {1}});
    return add(ir::Op::reshape, dtype, {}, {last});
  }
  // The positions along one dim of a shape, with an extent of 1 in the others.
  ir::Id positions_along(const Shape& shape, int dim, DType dtype) {
    Shape line(std::vector<int64_t>(shape.size(), 1));
    line[dim] = shape[dim];
    return add(ir::Op::iota, dtype, line, {});
  }
  ir::Id apply(ir::Op op, ir::Id a, int64_t b) {
    return infer(op, {a, number(b, graph_[a].dtype)});
  }
  ir::Id cast(ir::Id id, DType dtype) { return add(ir::Op::cast, dtype, graph_[id].shape, {id}); }
  ir::Id bitcast(ir::Id id, DType dtype) {
    return add(ir::Op::bitcast, dtype, graph_[id].shape, {id});
  }
  ir::Id select(ir::Id condition, ir::Id a, ir::Id b) {
    return infer(ir::Op::select, {condition, a, b});
  }

 protected:
  GraphBuilder& graph_;

 private:
  const ir::Value& replaced_;
};

}  // namespace lazyfuse::passes
