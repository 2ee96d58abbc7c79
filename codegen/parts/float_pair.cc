#include "codegen/parts/float_pair.h"

namespace lazyfuse::codegen {

// Knuth's TwoSum gives the exact error of the high parts' sum, and Dekker's FastTwoSum moves what
// it can of the errors back into it.
FloatPair operator+(FloatPair a, FloatPair b) {
  const Val sum = a.high + b.high;
  const Val of_b = sum - a.high;
  const Val of_a = sum - of_b;
  const Val lost_of_a = a.high - of_a;
  const Val lost_of_b = b.high - of_b;
  const Val lost = lost_of_a + lost_of_b;
  const Val error = lost + (a.low + b.low);
  // The error of an infinite sum is NaN, which must not replace it.
  const Val finite_error = select(equal(error - error, 0), error, 0);
  const Val high = sum + finite_error;
  return {high, finite_error - (high - sum)};
}

FloatPair as_pair(Val value) { return {value, value.builder->constant(value.type.dtype, 0)}; }

Val pack(FloatPair pair) {
  const Val high = cast(bitcast(pair.high, uint32), uint64) << 32;
  return high | cast(bitcast(pair.low, uint32), uint64);
}

FloatPair unpack(Val word) {
  return {bitcast(cast(word >> 32, uint32), float32), bitcast(cast(word, uint32), float32)};
}

}  // namespace lazyfuse::codegen
