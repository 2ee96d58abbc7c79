#include "codegen/shapes/sort/radix.h"

namespace lazyfuse::codegen {

Val sort_by_radix(Builder& b, const Slots& slots, DType key_dtype, Stretches stretches, int spare) {
  constexpr int kDigits = 256;
  const auto bytes = static_cast<int>(element_size(key_dtype));
  const int counters = b.shared_array(b.index_dtype(), int64_t{bytes} * kDigits);
  const Val zero = b.number(0);
  const auto counter_of = [&](const Entry& entry, int byte) {
    return (cast(entry.key() >> (8 * byte), b.index_dtype()) & (kDigits - 1)) + byte * kDigits;
  };
  const auto advance = [&](Val counter) {
    const Val before = b.load(counters, counter);
    b.store(counters, counter, before + 1);
    return before;
  };

  b.loop(zero, stretches.count * stretches.stride, stretches.stride, [&](Val begin) {
    const Val end = begin + stretches.length;
    b.loop(zero, b.number(bytes * kDigits), 1,
           [&](Val counter) { b.store(counters, counter, zero); });
    b.loop(begin, end, 1, [&](Val slot) {
      const Entry entry = slots.load(slot);
      for (int byte = 0; byte < bytes; ++byte) advance(counter_of(entry, byte));
    });
    for (int byte = 0; byte < bytes; ++byte) {
      const int source = byte % 2 * spare;
      const Val next = b.variable(begin + (source ^ spare));
      b.loop(b.number(byte * kDigits), b.number((byte + 1) * kDigits), 1, [&](Val counter) {
        const Val first = b.read(next);
        b.assign(next, first + b.load(counters, counter));
        b.store(counters, counter, first);
      });
      b.loop(begin + source, end + source, 1, [&](Val slot) {
        const Entry entry = slots.load(slot);
        slots.store(advance(counter_of(entry, byte)), entry);
      });
    }
  });
  return b.number(bytes % 2 * spare);
}

}  // namespace lazyfuse::codegen
