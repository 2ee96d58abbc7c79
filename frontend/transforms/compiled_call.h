// One call of a function that `compile` has recorded.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frontend/eval/routine.h"
#include "frontend/recording.h"
#include "lazyfuse/compile.h"

namespace lazyfuse::detail {

// A recording, and how its parameters and results correspond to those of a call.
struct Compiled::Entry {
  // A leaf after the call is one of the routine's results, or else an argument as it was.
  struct Source {
    int position;
    bool is_result;
  };
  struct Stream {
    int generator;  // Among the arguments, or kNone for the default one.
    uint64_t counters;
  };

  std::string signature;
  // The function may read or set an optimiser's options. So each counts as part of the signature,
  // until a recording with another value has come out the same.
  std::vector<double> options;
  std::vector<bool> is_free;
  ir::expr::Function function;
  std::unique_ptr<const frontend::Routine> routine;
  std::vector<Stream> streams;
  std::vector<frontend::Recording::Numbers> numbers;
  std::vector<Source> of_arguments;
  std::vector<Source> of_result;
  std::vector<bool> is_replaced;     // By argument: nothing has its old value afterwards.
  std::vector<int64_t> steps_taken;  // By count.
  std::shared_ptr<const void> result_tree;
};

// `for_replay` computes the optimisers' numbers anew. Otherwise they are those that were recorded.
frontend::Storages run_entry(const Compiled::Entry& entry, const Inventory& given, bool for_replay);

// Gives the leaves of `state` and `result` their values after the call. `state` may be `given`.
void deliver(const Compiled::Entry& entry, frontend::Storages values, const Inventory& given,
             const Inventory& state, const Inventory& result);

}  // namespace lazyfuse::detail
