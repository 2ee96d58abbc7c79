// The typing rule of every primitive. Recording, the verifier and the .lf reader all use it.
#pragma once

#include <absl/types/span.h>

#include <string>

#include "ir/graph/graph.h"
#include "lazyfuse/error.h"

namespace lazyfuse::ir {

// To the .lf reader this is a mistake in the user's file. Anywhere else it is an internal error.
struct IllTyped : Error {
  IllTyped(Op op, int operand, const char* attribute, const std::string& cause);

  int operand;            // The operand to blame, or kNone.
  const char* attribute;  // The attribute to blame, by its name in a file, or null.
  std::string cause;
};

// Whether the operation's dtype and shape are set already. Those count only where the operands and
// the attributes leave the type open, as for the shape of a reshape or the dtype of a cast.
enum class Declared : bool { nothing, type };

// Sets the operation's dtype and shape. Throws IllTyped unless it takes these operands.
void infer_type(Operation& value, absl::Span<const Operation* const> operands, Declared declared);

// The dtype of the positions that Op::check_index gives.
constexpr DType position_dtype(int64_t extent) { return extent <= INT32_MAX ? int32 : int64; }

}  // namespace lazyfuse::ir
