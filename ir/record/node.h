// The graph as it is recorded: shared nodes that tensors point to.
#pragma once

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <source_location>

#include "ir/graph/graph.h"
#include "lazyfuse/device.h"

namespace lazyfuse::ir {

// Memory that holds a computed value. The runtime derives its buffers from this.
struct Storage {
  virtual ~Storage() = default;
};

struct Node;
using NodeRef = std::shared_ptr<Node>;
using NodeRefs = absl::InlinedVector<NodeRef, 3>;

class Tape;
struct Loop;

// Where a tape notes how a node came about: which result of which of its steps it is.
struct TapeEntry {
  std::shared_ptr<Tape> tape;
  int step = 0;
  int result = 0;
  bool has_rule = false;  // The step is not just the primitive.
};

// An evaluation may overwrite the storage of an input that only it can reach.
enum class Claim : uint8_t {
  none,
  held,  // By an evaluation under way.
  lost,  // That evaluation overwrote it, and then failed.
};

// Names the time since this thread last asked for an evaluation. No two threads use one name.
inline thread_local constinit uint32_t current_epoch = 0;

struct Node : Operation {
  Device device;
  Bits value = 0;              // Of an Op::scalar.
  std::source_location where;  // The user's line.
  bool backward = false;       // Recorded by a derivative rule.
  // A scatter or a slice_assign. While it is held, any evaluation that computes it stores it.
  bool is_update = false;
  // The first operand of an Op::blob. It must show what that memory holds now, so it is never
  // stored.
  bool follows_memory = false;

  uint64_t scope = 0;                // Of the recorded function that it is part of, or 0.
  std::shared_ptr<const Loop> loop;  // Of an Op::loop.
  bool is_listed = false;            // Of an Op::result, as in Loop. Its storage is no buffer.

  // One for each trace that the node depended on when it was made. They never change afterwards.
  absl::InlinedVector<TapeEntry, 1> tape_entries;

  // Evaluation sets `storage` and drops `operands`, so graph_mutex() guards both.
  NodeRefs operands;
  std::shared_ptr<Storage> storage;

  // Nodes to store along with this one, if tensors still hold them: a loss and its gradients name
  // each other, so that reading one does not leave the others to repeat the forward pass.
  // graph_mutex() guards the list once it is shared.
  // Those of a loop are its results, in order.
  absl::InlinedVector<std::weak_ptr<Node>, 1> companions;

  // graph_mutex() guards these three.
  Claim claim = Claim::none;
  bool was_computed = false;  // It has been part of an evaluation, whether that stored it or not.
  bool was_flushed = false;   // An unasked evaluation has stored it.

  // How many of the references to it are a tape's, which evaluation tells from a user's. Threads
  // may race for the count, which only changes what is stored.
  std::atomic<int> taped = 0;
  int tape_uses() const { return taped.load(std::memory_order_relaxed); }

  // Evaluation's notes, under graph_mutex(), which spare its walks a hash table.
  struct Marks {
    uint64_t walk = 0;  // The latest walk that reached the node.
    int visit = 0;      // The node's number in that walk.
  } marks;

  // Two cheap estimates of how many nodes were recorded under this one since they were last
  // counted. `depth` is the longest path, which misses a wide graph. `credit` counts nodes, but an
  // operand hands its count to its first user only, which may be a dead end. Evaluation counts
  // properly once either is large. Threads may race for them, which only delays that count.
  std::atomic<int> depth = 1;
  std::atomic<int> credit = 1;

  // How many changes of epoch lie on one path under it. This too is an estimate until it is
  // counted.
  const uint32_t epoch = current_epoch;
  std::atomic<int> age = 0;
  int age_through(const Node& operand) const {
    return operand.age.load(std::memory_order_relaxed) + (operand.epoch != epoch ? 1 : 0);
  }

  std::atomic<int> users = 0;  // How many nodes have ever taken it as an operand.

  void add_operand(const NodeRef& operand);  // While no other thread knows this node.
  // Gives it its value. Returns the operands, for the caller to free outside graph_mutex().
  NodeRefs settle(std::shared_ptr<Storage> computed);
  int growth() const;
  void clear_growth();

  ~Node();  // Its stack is bounded, though a chain may be a million nodes long.
};

inline void Node::add_operand(const NodeRef& operand) {
  constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
  operands.push_back(operand);
  depth.store(std::max(depth.load(kRelaxed), operand->depth.load(kRelaxed) + 1), kRelaxed);
  credit.store(credit.load(kRelaxed) + operand->credit.load(kRelaxed), kRelaxed);
  operand->credit.store(0, kRelaxed);
  age.store(std::max(age.load(kRelaxed), age_through(*operand)), kRelaxed);
  operand->users.store(operand->users.load(kRelaxed) + 1, kRelaxed);
}

// As make_shared, but from the pool.
NodeRef new_node();

std::mutex& graph_mutex();

}  // namespace lazyfuse::ir
