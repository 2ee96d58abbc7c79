// A Graph written out as words, which are quick to make, hash and compare. Every cache of graphs
// uses these keys.
#pragma once

#include <bit>
#include <span>

#include "ir/graph/graph.h"
#include "ir/pool.h"

namespace lazyfuse::ir {

using GraphKey = PooledVector<int64_t>;

// Makes the key value by value, so that a cache hit never needs the Graph.
class KeyWriter {
 public:
  // A value in a key is this, then its extents, attributes and operands. After the last value come
  // the outputs, and then their number.
  struct alignas(int64_t) Header {
    Op op{};
    uint8_t dtype = 0;
    uint8_t rank = 0;
    uint8_t attributes = 0;  // Which struct they are.
    uint8_t operands = 0;
    bool backward = false;
    bool dead = false;
    bool held = false;
  };

  KeyWriter() { headers_.reserve(128); }

  // A value with the dtype and shape of `like`. It is inline, since every evaluation comes here for
  // each of its nodes.
  Id add(Op op, const Operation& like, const Attributes& attributes, const auto& operands,
         bool backward = false) {
    constexpr size_t kLongest = 4 * kMaxRank + kMostPieces;  // Words of one value.
    if (key_.size() < used_ + kLongest) key_.resize(2 * (used_ + kLongest));
    headers_.push_back(used_);
    int64_t* next = &key_[used_];
    *next++ = std::bit_cast<int64_t>(Header{.op = op,
                                            .dtype = static_cast<uint8_t>(like.dtype),
                                            .rank = static_cast<uint8_t>(like.shape.size()),
                                            .attributes = static_cast<uint8_t>(attributes.index()),
                                            .operands = static_cast<uint8_t>(operands.size()),
                                            .backward = backward});
    for (const int64_t extent : like.shape) *next++ = extent;
    if (!std::holds_alternative<None>(attributes)) {
      for_each_word(attributes, [&next](int64_t word) { *next++ = word; });
    }
    for (const Id operand : operands) *next++ = operand;
    used_ = next - key_.data();
    return static_cast<Id>(headers_.size()) - 1;
  }

  void mark_dead(Id id) { key_[headers_[id]] |= std::bit_cast<int64_t>(Header{.dead = true}); }
  void mark_held(Id id) { key_[headers_[id]] |= std::bit_cast<int64_t>(Header{.held = true}); }
  GraphKey finish(std::span<const Id> outputs) &&;

 private:
  GraphKey key_ = GraphKey(512);
  size_t used_ = 0;
  PooledVector<size_t> headers_;  // Where each value starts in the key.
};

Graph decode(const GraphKey& key);

}  // namespace lazyfuse::ir
