// A random program is a list of steps, each with a seed of its own, so that it is still a program
// when some are left out.
#pragma once

#include <set>

#include "tests/random/ops.h"

namespace lazyfuse::testing {

struct RandomProgram {
  struct Step {
    const RandomOp* op;
    uint64_t seed;
    bool is_result;  // The last step's tensor is one anyway.
  };

  enum class Kind : uint8_t {
    ops,         // A few of any family, on small tensors.
    views,       // A chain of up to 200.
    short_axes,  // Ops that take dims apart and put them together, on shapes with one long dim.
    stencils,  // Sums of taps with every kind of border, and some other ops, on images and volumes.
    batches,   // Butterflies and shuffles, and some other ops, on many short rows.
    reductions,  // Of transposed views and of windows, and some other ops, on such grids too.
    large,       // A few ops on shapes of up to 2^33 elements, whose data is absent.
  };

  explicit RandomProgram(uint64_t seed, Kind kind = Kind::ops);

  // The results, still pending. Steps that do not suit their operand are passed over, and the names
  // of the others are added to `used`.
  std::vector<Tensor> record(std::set<std::string>* used = nullptr) const;

  // The program as a function: `inputs`, or others like them, give its results. Its draws go on
  // from the default generator.
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  uint64_t seed;
  Kind kind;
  Setting setting;
  int gradients;  // How often the program is differentiated, for all its inputs.
  std::vector<Step> steps;
};

// A program that still fails, and from which nothing more can be left out.
RandomProgram shrink(RandomProgram program, const std::function<bool(const RandomProgram&)>& fails);

}  // namespace lazyfuse::testing
