// The graph as it is recorded: shared nodes that tensors point to.
#pragma once

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <source_location>

#include "ir/op.h"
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

// Where a tape notes how a node came about: which result of which of its steps it is.
struct TapePlace {
  std::shared_ptr<Tape> tape;
  int step = 0;
  int result = 0;
};

// An evaluation may overwrite the storage of an input that only it can reach.
enum class Claim : uint8_t {
  none,
  held,  // By an evaluation under way.
  lost,  // That evaluation overwrote it, and then failed.
};

struct Node : Operation {
  Device device;
  Bits value = 0;              // Of an Op::scalar.
  std::source_location where;  // The user's line.
  bool backward = false;       // Recorded by a derivative rule.
  // An update of some state. While a tensor holds it, any evaluation that computes it stores it.
  bool is_update = false;
  // The elements of a blob. It must show what that memory holds now, so it is never stored.
  bool follows_memory = false;

  // One for each trace that the node depended on when it was made. They never change afterwards.
  absl::InlinedVector<TapePlace, 1> places;

  // Evaluation sets `storage` and drops `operands`, so graph_mutex() guards both.
  NodeRefs operands;
  std::shared_ptr<Storage> storage;

  // An evaluation that computes this node for a requested one also stores those of these that are
  // still alive, though not their companions in turn. graph_mutex() guards it once it is shared.
  absl::InlinedVector<std::weak_ptr<Node>, 1> companions;

  Claim claim = Claim::none;  // graph_mutex() guards it.

  // Evaluation's notes, under graph_mutex(), which spare its walks a hash table.
  struct Marks {
    uint64_t walk = 0;  // The latest walk that reached the node,
    int place = 0;      // and where that put it.
  } marks;

  // How much was recorded under the node since that was last counted or evaluated. Credit is exact,
  // since each node passes its own to one user only. But that user may be a dead end, whereas depth
  // reaches every user. Threads may race for these, and then only delay a count.
  std::atomic<int> depth = 1;
  std::atomic<int> credit = 1;

  void add_operand(const NodeRef& operand);  // While no other thread knows this node.
  int growth() const;
  void clear_growth();

  ~Node();  // Iterative: a chain may be a million nodes long.
};

// As make_shared, but from the pool.
NodeRef new_node();

std::mutex& graph_mutex();

}  // namespace lazyfuse::ir
