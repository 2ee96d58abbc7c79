#include "ir/record/scope.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>

#include "lazyfuse/error.h"

namespace lazyfuse::ir::expr {
namespace {

std::atomic<uint64_t> scopes_made = 0;

}  // namespace

Scope::Scope(const char* transform, std::source_location where, Keeps keeps)
    : transform(transform), where(where), id_(++scopes_made), keeps_(keeps) {}

Expr Scope::parameter(DType dtype, const Shape& shape, Device device) {
  Expr x{make_node(Op::input, dtype, shape, device)};
  if (keeps_ == Keeps::derivatives && is_float(dtype)) tape_->append({.results = {x}});
  return x;
}

Expr Scope::capture(const NodeRef& key, const Expr& outside) {
  Expr& known = parameter_of_[key];
  if (!known.defined()) {
    known = parameter_like(outside);
    captures_.push_back({known, outside});
  }
  return known;
}

Expr Scope::outside_of(const Node& parameter) const {
  const auto found = std::ranges::find(
      captures_, &parameter, [](const Capture& capture) { return capture.parameter.node.get(); });
  check(found != captures_.end(), "a parameter has no argument");
  return found->outside;
}

std::optional<Step> Scope::custom_step(const Expr& x) const {
  const TapeEntry* entry = tape_->find(x);
  if (entry == nullptr || !entry->has_rule || x->op == Op::result) return std::nullopt;
  return tape_->step(entry->step);
}

Exprs Scope::dependencies(const Expr& x) const {
  Exprs found;
  if (const std::optional<Step> step = custom_step(x)) {
    for (const Expr& result : step->results) {
      check(result->op == Op::identity, "the result of a step with a rule is no untraced copy");
      found.push_back({result->operands[0]});
    }
    found.insert(found.end(), step->operands.begin(), step->operands.end());
  } else {
    for (const NodeRef& operand : x->operands) found.push_back({operand});
  }
  return found;
}

Expr bring(const Expr& x) {
  if (x->scope == Scope::current_id()) return x;
  if (Scope::current() == nullptr) refuse_escaped(*x.node);
  return Scope::current()->capture(x.node, x);
}

void refuse_escaped(const Node& node) {
  throw ArgumentError(absl::StrCat(
      "a tensor that was made inside a recorded function", at_line(node.where),
      " is used outside it or on another thread, where it has no value; return it instead"));
}

std::string at_line(std::source_location where) {
  return where.line() == 0 ? "" : absl::StrCat(" (at ", where.file_name(), ":", where.line(), ")");
}

}  // namespace lazyfuse::ir::expr
