// What the instructions for products compute, for the simulator.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <span>
#include <vector>

#include "tests/support/scalar.h"

namespace lazyfuse::testing {

struct WarpRegister {
  DType dtype;
  std::span<Bits> lanes;  // Of thread 0, then of thread 1, and so on.
};

// `load` gives an element of the row that thread number `row` names, to the thread `reader`.
void load_matrices(bool transposed, absl::FunctionRef<Bits(int row, int element, int reader)> load,
                   WarpRegister result);

// Floats are rounded once for each instruction.
void multiply_matrices(WarpRegister a, WarpRegister b, WarpRegister sums, WarpRegister result);

// A factor of one step of Code::group_mma: 16 of the inner dim for each row or column.
using GroupFactor = std::vector<std::array<double, 16>>;

struct Panels {
  int64_t start;
  int64_t gap;
  bool is_transposed;
};

// `load` gives an element of the panels' array.
GroupFactor read_panels(const Panels& panels, int count, absl::FunctionRef<double(int64_t)> load);
// The rows that one warp has in its registers.
GroupFactor read_rows(WarpRegister rows);
// Adds the products of a warp's 16 rows and 8 columns into its sums.
void multiply_lines(std::span<const std::array<double, 16>> rows,
                    std::span<const std::array<double, 16>> columns, WarpRegister sums);

// Code::regroup, on one thread's lanes.
void regroup(WarpRegister from, WarpRegister to);

// One lane of Code::dot.
Bits dot(DType dtype, Bits a, Bits b, Bits sum);

}  // namespace lazyfuse::testing
