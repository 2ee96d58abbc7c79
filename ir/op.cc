#include "ir/op.h"

#include "ir/check.h"

namespace lazyfuse::ir {

Bits neutral_element(Op combine, DType dtype) {
  switch (combine) {
    case Op::add: return 0;
    case Op::mul: return from_integer(1, dtype);
    case Op::min: return highest(dtype);
    case Op::max: return lowest(dtype);
    default: fail("this op cannot reduce");
  }
}

}  // namespace lazyfuse::ir
