#include "ir/record/loop.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <span>

#include "lazyfuse/error.h"

namespace lazyfuse::ir {

using expr::Expr;
using expr::Exprs;

std::vector<bool> Loop::needed_operands(const std::vector<bool>& wanted) const {
  absl::flat_hash_map<const Node*, int> position_of;
  for (int i = 0; i < operands(); ++i) position_of[body.parameters[i].node.get()] = i;

  // A carry needs its first value and its next one.
  std::vector<Expr> stack;
  for (int i = 0; i < results(); ++i) {
    if (wanted[i]) stack.push_back(i < carries ? body.parameters[i] : body.results[i]);
  }
  if (form.kind == Kind::while_loop) stack.push_back(body.parameters[0]);

  std::vector<bool> needed(operands());
  absl::flat_hash_set<const Node*> seen;
  while (!stack.empty()) {
    const Expr x = std::move(stack.back());
    stack.pop_back();
    if (!seen.insert(x.node.get()).second) continue;
    if (const auto found = position_of.find(x.node.get()); found != position_of.end()) {
      needed[found->second] = true;
      if (found->second < carries) stack.push_back(body.results[found->second]);
    }
    for (Expr& next : body.scope->dependencies(x)) stack.push_back(std::move(next));
  }
  return needed;
}

Exprs expr::record_loop(std::shared_ptr<const Loop> loop, const Exprs& operands) {
  const NodeRef node = make_node(Op::loop, loop->body.results[0]->device);
  for (const Expr& operand : operands) node->add_operand(operand.node);
  node->depth += loop->size();
  Exprs results;
  for (int i = 0; i < loop->results(); ++i) {
    const Expr& each = loop->body.results[i];
    const Shape shape = loop->is_stacked(i) ? stacked(loop->form.steps, each->shape) : each->shape;
    NodeRef result = make_node(Op::result, each->dtype, shape, each->device);
    result->attributes = Numbered{i};
    result->is_listed = loop->is_listed[i];
    result->add_operand(node);
    node->companions.push_back(result);
    results.push_back({std::move(result)});
  }
  node->loop = std::move(loop);
  return results;
}

bool expr::contains(const Function& function, bool (*is_sought)(const Node&)) {
  std::vector<const Node*> stack;
  for (const Expr& result : function.results) stack.push_back(result.node.get());
  absl::flat_hash_set<const Node*> seen;
  while (!stack.empty()) {
    const Node& node = *stack.back();
    stack.pop_back();
    if (!seen.insert(&node).second) continue;
    if (is_sought(node) || (node.loop && contains(node.loop->body, is_sought))) return true;
    for (const NodeRef& operand : node.operands) stack.push_back(operand.get());
  }
  return false;
}

Shape expr::stacked(int64_t extent, const Shape& shape) {
  Shape result{extent};
  for (const int64_t inner : shape) result.push_back(inner);
  if (rank(shape) >= kMaxRank || (extent > 0 && numel(shape) > kMaxElements / extent)) {
    throw ArgumentError(absl::StrCat("a stack of ", extent, " tensors would have more than ",
                                     kMaxRank, " dims or 2^48 elements"));
  }
  return result;
}

Shape expr::without_first(const Shape& shape) {
  return Shape(std::span(shape.begin() + 1, shape.end()));
}

}  // namespace lazyfuse::ir
