// The walk from some tensors' nodes down to what is already computed.
#pragma once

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

// A snapshot of pending work. It stays valid when other threads evaluate the same nodes.
struct Pending {
  // A node that is still reachable afterwards, and so should get its value if that is stored.
  struct Held {
    ir::NodeRef node;
    ir::Id id;
  };

  ir::GraphKey key;
  ir::PooledVector<std::source_location> sources;  // Of each value. The key holds none.
  Storages inputs;  // And last the destination, if the output is an Op::store_into.
  ir::PooledVector<ir::Bits> scalars;
  std::vector<runtime::IndexCheck> checks;
  ir::PooledVector<ir::NodeRef> outputs;  // The node of each of the graph's outputs.
  ir::PooledVector<Held> held;            // Other than those.
  ir::PooledVector<ir::NodeRef> dead;  // Inputs that nothing can reach once the outputs are stored.
  ir::Claim claim = ir::Claim::none;   // The gravest that another evaluation has on an input.
  bool has_overwritten = false;        // Set by the first launch that writes over an input.
};

enum class Companions : bool { ignore, include };

// The roots are the first outputs, and share a device. The caller holds ir::graph_mutex().
Pending collect(std::span<const ir::NodeRef> roots, Companions companions);

// The most nodes that may be pending under a tensor before it is evaluated unasked, give or take
// the growth between two counts. The gradient of a transformer of twelve layers fits.
inline constexpr int kFlushSize = 4864;

// Whether that many are pending under a node just recorded. It takes constant time on average, and
// so may notice a little late.
bool has_grown_large(const ir::NodeRef& node);

}  // namespace lazyfuse::frontend
