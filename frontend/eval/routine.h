// A recorded function that is ready to run on buffers: a loop's step, or what `compile` replays.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "frontend/eval/program.h"
#include "ir/record/scope.h"

namespace lazyfuse::frontend {

// Any thread may use it.
class Routine {
 public:
  struct Argument {
    std::shared_ptr<ir::Storage> storage{};  // For a parameter that is an Op::input.
    ir::Bits number = 0;                     // For one that is an Op::scalar.
    bool is_dead = false;                    // It may be overwritten.
  };
  using Arguments = ir::PooledVector<Argument>;

  // The function has no captures.
  explicit Routine(ir::expr::Function function);

  // The value of each result. It uses up the arguments, and launches nothing unless there is memory
  // for everything. `progress` says whether a failure has harmed the dead ones. `places` are as in
  // Bindings, and only a wish.
  Storages run(Arguments arguments, Progress& progress, const Storages& places = {}) const;

  // Whether both have the same ops and numbers, outside their loops.
  bool is_like(const Routine& other) const;

 private:
  // A program for one choice of dead arguments.
  struct Variant {
    std::vector<bool> is_dead;
    std::shared_ptr<const Program> program;
  };

  std::shared_ptr<const Program> program_for(const Arguments& arguments) const;
  Storages replay(Arguments arguments) const;

  ir::expr::Function function_;
  std::vector<ir::NodeRef> results_;
  bool is_one_plan_ = true;  // It has no loops, and its results share a device.
  ir::GraphKey key_;
  Bindings constants_;        // With gaps for the arguments.
  std::vector<int> numbers_;  // Of each argument among the inputs or the scalars, or kNone.
  mutable std::mutex mutex_;
  mutable std::deque<Variant> variants_;
};

}  // namespace lazyfuse::frontend
