#include "lazyfuse/trees.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"
#include "ir/pool.h"

namespace lazyfuse::detail {

using namespace frontend;

void require_same_paths(const char* op, const Leaves& a, const Leaves& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b, {}, &Leaf::path, &Leaf::path);
  if (in_a == a.end() && in_b == b.end()) return;
  const auto describe = [](const Leaves& leaves, auto at) {
    return at == leaves.end() ? std::string("none") : '"' + at->path + '"';
  };
  Call(op).fail("the trees differ: where one has the leaf ", describe(a, in_a), ", the other has ",
                describe(b, in_b));
}

std::map<std::string, Tensor> state_dict(const Leaves& leaves) {
  std::map<std::string, Tensor> state;
  for (const Leaf& leaf : leaves) {
    if (!state.emplace(leaf.path, *leaf.tensor).second) {
      Call("state_dict").fail("two leaves have the path \"", leaf.path, '"');
    }
  }
  return state;
}

void load_state_dict(const Leaves& leaves, const std::map<std::string, Tensor>& state) {
  const Call call("load_state_dict");
  const std::map<std::string, Tensor> present = state_dict(leaves);
  for (const auto& [path, tensor] : state) {
    call.require(present.contains(path), "the tree has no leaf \"", path, '"');
  }
  std::vector<Tensor> loaded;
  for (const auto& [tensor, path] : leaves) {
    const auto found = state.find(path);
    call.require(found != state.end() && found->second.defined(), "the state lacks \"", path, '"');
    const Expr given = value_of(found->second);
    call.require(given->shape == tensor->shape(), '"', path, "\" has shape ", given->shape,
                 " in the state, but ", tensor->shape(), " in the tree");
    loaded.push_back(Call::finish(cast(copy_to(given, tensor->device()), tensor->dtype())));
  }
  for (size_t i = 0; i < leaves.size(); ++i) *leaves[i].tensor = std::move(loaded[i]);
}

struct Evaluation::Nodes : ir::PooledVector<ir::NodeRef> {};

Evaluation::Evaluation() : nodes_(std::construct_at(ir::Pooled<Nodes>().allocate(1))) {}

Evaluation::~Evaluation() {
  std::destroy_at(nodes_);
  ir::Pooled<Nodes>().deallocate(nodes_, 1);
}

void Evaluation::operator()(const Tensor* leaf, NoPath /*path*/) {
  nodes_->push_back(node_of(*leaf));
}

void Evaluation::run() const { evaluate(*nodes_); }

}  // namespace lazyfuse::detail
