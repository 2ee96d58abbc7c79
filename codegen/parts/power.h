// Squares and cubes are the usual powers, and products give them far sooner than `pow` does.
#pragma once

#include "codegen/parts/builder.h"

namespace lazyfuse::codegen {

// Of floats. The kernel tests the exponent when it runs, so no number is compiled in.
Val power(Val base, Val exponent);

}  // namespace lazyfuse::codegen
