// The walk from some tensors' nodes down to what is already computed.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <memory>
#include <source_location>
#include <span>
#include <vector>

#include "ir/graph/key.h"
#include "ir/pool.h"
#include "ir/record/node.h"
#include "runtime/index_checks.h"

namespace lazyfuse::frontend {

using Storages = ir::PooledVector<std::shared_ptr<ir::Storage>>;

// What runs leave behind besides their results. The steps of a loop share it.
struct Progress {
  bool has_overwritten = false;  // Set by the first launch that writes over an input.
  std::shared_ptr<runtime::IndexChecks> started_checks;
};

// What one run of a program is given.
struct Bindings : Progress {
  Storages inputs;  // And last the destination, if the output is an Op::store_into.
  ir::PooledVector<ir::Bits> scalars;
  std::vector<runtime::IndexCheck> checks;
  Storages places;  // By output, or none at all: where to compute it, if it needs a new block.
  std::vector<int64_t> shifts;  // Bytes to add to the address of each input, or none at all.

  int64_t shift_of(size_t slot) const { return slot < shifts.size() ? shifts[slot] : 0; }
};

// A snapshot of pending work. It stays valid when other threads evaluate the same nodes.
struct Pending : Bindings {
  // A node that is still reachable afterwards, and so should get its value if that is stored.
  struct Held {
    ir::NodeRef node;
    ir::Id id;
  };

  ir::GraphKey key;
  ir::PooledVector<std::source_location> sources;  // Of each value. The key holds none.
  ir::PooledVector<ir::NodeRef> outputs;           // The node of each of the graph's outputs.
  ir::PooledVector<Held> held;                     // Other than those.
  ir::PooledVector<ir::NodeRef> dead;  // Inputs that nothing can reach once the outputs are stored.
  // These have to run first, in this order. Their results are inputs without storage.
  std::vector<ir::NodeRef> loops;
  ir::Claim claim = ir::Claim::none;  // The gravest that another evaluation has on an input.
  bool stores_repeats = false;        // Some outputs are there only to end repeated work.
  int flushed_inputs = 0;             // How many inputs an unasked evaluation has computed.
};

// What a walk may add to its roots.
enum class Purpose : uint8_t {
  roots_only,
  explain,            // Their companions, held updates, and held tensors that repeat earlier work.
  evaluate,           // The same, and the nodes will remember that they have been computed.
  evaluate_frugally,  // The same without the repeats, for when there is no memory for those.
};

using NodeSet = absl::flat_hash_set<const ir::Node*>;

// The roots are the first outputs, and share a device. The nodes in `given` count as inputs, as if
// they had been evaluated. The caller of either function holds ir::graph_mutex().
Pending collect(std::span<const ir::NodeRef> roots, Purpose purpose,
                const NodeSet* given = nullptr);

// The same for the results of a recorded function, whose parameters are inputs without storage.
struct Body : Pending {
  std::vector<const ir::Node*> input_nodes;  // By number.
  std::vector<const ir::Node*> scalar_nodes;
};
Body collect_body(std::span<const ir::NodeRef> results, const NodeSet& dead_parameters);

}  // namespace lazyfuse::frontend
