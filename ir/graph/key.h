// A Graph written out as words, which are quick to make, hash and compare. Every cache of graphs
// uses these keys.
#pragma once

#include <span>

#include "ir/graph/graph.h"
#include "ir/pool.h"

namespace lazyfuse::ir {

using GraphKey = PooledVector<int64_t>;

// Makes the key value by value, so that a cache hit never needs the Graph.
class KeyWriter {
 public:
  KeyWriter();

  // A value with the dtype and shape of `like`.
  Id add(Op op, const Operation& like, const Attributes& attributes, std::span<const Id> operands,
         bool backward = false);
  void mark_dead(Id id);
  void mark_held(Id id);
  GraphKey finish(std::span<const Id> outputs) &&;

 private:
  GraphKey key_;
  PooledVector<size_t> headers_;  // Where each value starts in the key.
};

Graph decode(const GraphKey& key);

}  // namespace lazyfuse::ir
