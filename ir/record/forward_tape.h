// The tape of forward mode. It keeps a step only until the tangents of its results are known, and
// those only while the results live. So a loop that evaluates its values leaves no history.
#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ir/record/tape.h"

namespace lazyfuse::ir {

// Any thread may append to it. All else is for the thread that made it, which closes its tapes in
// the opposite order. A tangent that is nothing is zero.
class ForwardTape final : public Tape {
 public:
  // The tangents of a step's results, from those of its operands.
  using Push = absl::FunctionRef<expr::Exprs(const Tape&, const expr::Step&, const expr::Exprs&)>;

  ForwardTape();

  static void append_to(std::span<Tape* const> tapes, const expr::Step& step);

  // A node of the same value that has this tangent.
  expr::Expr watch(const expr::Expr& x, const expr::Expr& tangent);

  // Closes the tape, and gives the tangent of each output.
  expr::Exprs finish(const expr::Exprs& outputs, Push push);
  Steps close() override;  // It has none to give.

  // Lets each open tape of this thread find the tangents of what has been evaluated, and forget the
  // steps that led there.
  static void catch_up(Push push, void (*evaluate)(std::span<const NodeRef>));

 private:
  struct SharedStep;
  struct Record {
    std::shared_ptr<const SharedStep> step{};  // Null once the tangents are known.
    expr::Exprs tangents{};
    absl::InlinedVector<std::weak_ptr<Node>, 1> results{};  // Those that are floats.
    int users = 0;  // How many operands of this tape's steps are among the results.
  };
  using Tangents = std::map<int, expr::Exprs>;  // By the number of a step.

  // These three need the mutex.
  Record& add(const expr::Step& step);
  void count_users(const expr::Step& step, int change);
  static bool is_abandoned(const Record& record);

  const Record& record(int number) const;
  std::map<int, int> count_uses(const std::vector<int>& roots) const;
  Tangents tangents_of(const std::vector<int>& roots, Push push) const;
  std::vector<int> evaluated_steps();
  std::vector<NodeRef> settle(Tangents tangents);
  bool forget_abandoned();
  void stop_following();

  static inline thread_local constinit ForwardTape* innermost_ = nullptr;
  ForwardTape* const outer_;

  mutable std::mutex records_mutex_;
  std::map<int, Record> records_;
  int count_ = 0;  // Of the steps so far.
  int count_caught_up_ = 0;
  int64_t catch_ups_ = 0;
  int64_t reach_ = 0;  // How many of the latest records a catch-up looks at.
};

}  // namespace lazyfuse::ir
