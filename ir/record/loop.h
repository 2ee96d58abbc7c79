// What an Op::loop node does. Its operands are the first carries, the sequences and the constants.
// Its results, each an Op::result node, are the last carries and then what the steps give.
#pragma once

#include <vector>

#include "ir/record/scope.h"

namespace lazyfuse::ir {

struct Loop {
  enum class Kind : uint8_t {
    scan,        // Takes one slice of each sequence at a step, and stacks what the steps give.
    while_loop,  // Has only carries and constants. It runs while its first carry, a bool, holds.
    call,        // Has only constants, and runs once. Nothing fuses or merges across it.
  };
  struct Form {
    Kind kind = Kind::call;
    int64_t steps = 1;      // Of a scan.
    bool reversed = false;  // A scan starts at its last slice.
  };

  Form form;
  int carries = 0;
  int sequences = 0;
  // It has a parameter for each operand, and gives the next carries and then this step's results.
  expr::Function body;
  // By result. Such a result is a list of buffers and not one, which saves a copy of each. Only a
  // scan can read it, as a sequence.
  std::vector<bool> is_listed;

  // How many pending ops it counts as. One with steps stands for many, and keeps its sequences
  // alive.
  int size() const { return form.kind == Kind::call ? 1 : 256; }

  int operands() const { return static_cast<int>(body.parameters.size()); }
  int results() const { return static_cast<int>(body.results.size()); }
  bool is_sequence(int operand) const {
    return operand >= carries && operand < carries + sequences;
  }
  bool is_stacked(int result) const { return form.kind == Kind::scan && result >= carries; }

  // Which operands the wanted results depend on.
  std::vector<bool> needed_operands(const std::vector<bool>& wanted) const;
};

namespace expr {

// The nodes of a loop's results. No tape notes them.
Exprs record_loop(std::shared_ptr<const Loop> loop, const Exprs& operands);

// Whether the results need such a node, in the function itself or in a loop of it.
bool contains(const Function& function, bool (*is_sought)(const Node&));

// `shape` with a new first dim. Throws ArgumentError if no tensor can have that.
Shape stacked(int64_t extent, const Shape& shape);
Shape without_first(const Shape& shape);

}  // namespace expr
}  // namespace lazyfuse::ir
