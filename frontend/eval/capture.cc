#include "frontend/eval/capture.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "frontend/eval/pending.h"
#include "frontend/record.h"
#include "runtime/turn.h"

namespace lazyfuse::frontend {

Capture capture(const std::vector<Tensor>& tensors) {
  std::vector<ir::NodeRef> nodes(tensors.size());
  std::ranges::transform(tensors, nodes.begin(), node_of);
  const std::scoped_lock lock(ir::graph_mutex());
  Pending pending = collect(nodes, Companions::ignore);
  return {ir::decode(pending.key),
          {pending.inputs.begin(), pending.inputs.end()},
          {pending.scalars.begin(), pending.scalars.end()}};
}

std::string download(const ir::Storage& storage, int64_t bytes) {
  std::string data(bytes, '\0');
  runtime::fetch(runtime::buffer_of(storage), 0, data.data(), bytes);
  return data;
}

}  // namespace lazyfuse::frontend
