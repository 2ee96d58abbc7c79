// The loops of an .lf file, and what their bodies must agree with. All of these throw Mistake.
#pragma once

#include "ir/lf/lf.h"
#include "ir/lf/syntax.h"

namespace lazyfuse::ir::lf {

const char* name(Loop::Kind kind);

// A loop's line as a body that is still empty, with the type that each of its inputs must have.
struct LoopHead {
  LoopHead(const Definition& definition, const Ids& operands, const Graph& graph);

  // Of the last value so far, which is the input with this number.
  void require_input(const Definition& definition, int number) const;
  // Of the whole body. `names` are those after `word`, which is "return".
  void require_return(Word word, const std::vector<Word>& names, int inputs) const;

  Listing body;
  std::vector<Operation> parameters;
};

Value make_result(const Definition& definition, Ids operands, const Listing& listing);

}  // namespace lazyfuse::ir::lf
