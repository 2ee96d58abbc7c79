#include "codegen/parts/philox.h"

#include <array>

namespace lazyfuse::codegen {
namespace {

std::array<Val, 4> philox(Val counter, Val key) {
  Builder& builder = *counter.builder;
  const auto word = [&](uint32_t bits) { return builder.constant(uint32, bits); };
  std::array words{cast(counter, uint32), cast(counter >> 32, uint32), word(0), word(0)};
  Val key_low = cast(key, uint32);
  Val key_high = cast(key >> 32, uint32);
  const Val first = word(0xD2511F53);
  const Val second = word(0xCD9E8D57);
  for (int round = 0; round < 10; ++round) {
    words = {apply(ir::Op::mul_high, words[2], second) ^ words[1] ^ key_low, words[2] * second,
             apply(ir::Op::mul_high, words[0], first) ^ words[3] ^ key_high, words[0] * first};
    key_low = key_low + word(0x9E3779B9);
    key_high = key_high + word(0xBB67AE85);
  }
  return words;
}

}  // namespace

Val random_bits(Indexer& indexer, const ir::Index& position, Val key, Val offset) {
  Builder& builder = *key.builder;
  const Val at = indexer.emit(position);
  const std::optional<ir::Index> start = indexer.aligned_start(position, 4);
  if (!start || at.lanes() < 4 || offset.lanes() > 1) {
    const std::array words = philox(offset + cast(at >> 2, uint64), key);
    const Val is_even = equal(at & 1, 0);
    const Val low_pair = select(is_even, words[0], words[1]);
    const Val high_pair = select(is_even, words[2], words[3]);
    return select(equal(at & 2, 0), low_pair, high_pair);
  }

  // Four neighbours share one counter.
  const Val first = indexer.emit(*start) >> 2;
  const std::array words =
      philox(offset + cast(first + builder.lane_index(at.lanes() / 4), uint64), key);
  std::vector<Val> lanes(at.lanes());
  for (int lane = 0; lane < at.lanes(); ++lane) lanes[lane] = extract(words[lane % 4], lane / 4);
  return builder.pack(lanes);
}

}  // namespace lazyfuse::codegen
