// Where a function is recorded instead of run. Its nodes are computed from parameters, which have
// no values, and any node from outside that it uses becomes one more parameter.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ir/record/tape.h"

namespace lazyfuse::ir::expr {

class Scope {
 public:
  // The nodes that this thread records belong to the scope while this lives; to none if it is null.
  class Entered {
   public:
    explicit Entered(Scope* scope) : outer_(std::exchange(current_, scope)) {}
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
    ~Entered() { current_ = outer_; }

   private:
    Scope* outer_;
  };

  struct Capture {
    Expr parameter;
    Expr outside;
  };

  // With derivatives, a tape follows its parameters, so that composites leave their rules there.
  enum class Keeps : uint8_t { values, derivatives };

  // The name and the line are those of the public transform, for messages.
  Scope(const char* transform, std::source_location where, Keeps keeps);

  static Scope* current() { return current_; }
  static uint64_t current_id() { return current_ == nullptr ? 0 : current_->id_; }

  // These three need the scope to be the current one.
  Expr parameter(DType dtype, const Shape& shape, Device device);
  Expr parameter_like(const Expr& x) { return parameter(x->dtype, x->shape, x->device); }
  // The parameter that stands for `key`, whose value is `outside` unless it has one already.
  Expr capture(const NodeRef& key, const Expr& outside);

  const std::vector<Capture>& captures() const { return captures_; }  // In the order of first use.
  Expr outside_of(const Node& parameter) const;

  Tape& tape() const { return *tape_; }
  // The step of a node that has a rule of its own, unless it is the result of a loop.
  std::optional<Step> custom_step(const Expr& x) const;
  // What the value and the derivative of one of its nodes need.
  Exprs dependencies(const Expr& x) const;

  std::vector<NodeRef> evaluated;  // What the function has asked to evaluate, which has to wait.
  const char* const transform;
  const std::source_location where;

 private:
  static inline thread_local constinit Scope* current_ = nullptr;

  const uint64_t id_;
  const Keeps keeps_;
  const OwnedTape tape_;
  std::vector<Capture> captures_;
  absl::flat_hash_map<NodeRef, Expr> parameter_of_;
};

// `x`, if it is of the current scope, or else the parameter that stands for it there. Throws
// ArgumentError for a node that has outlived its scope.
Expr bring(const Expr& x);

[[noreturn]] void refuse_escaped(const Node& node);

// A recorded function. A node that is no parameter, but an Op::input without storage, is a capture.
struct Function {
  std::shared_ptr<Scope> scope;
  Exprs parameters{};
  Exprs results{};
};

// " (at main.cc:12)", or nothing for an unknown line.
std::string at_line(std::source_location where);

}  // namespace lazyfuse::ir::expr
