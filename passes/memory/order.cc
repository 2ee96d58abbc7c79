#include "passes/memory/order.h"

#include <absl/container/btree_set.h>

#include <algorithm>

namespace lazyfuse::passes {
namespace {

using ir::Id;

class Scheduler {
 public:
  Scheduler(const ir::Graph& graph, const std::vector<KernelBuffers>& kernels)
      : graph_(graph),
        kernels_(kernels),
        readers_(graph.size()),
        is_output_(graph.size()),
        awaited_(kernels.size()),
        growth_(kernels.size()),
        has_run_(kernels.size()) {
    for (const Id output : graph.outputs) is_output_[output] = true;
    for (int kernel = 0; kernel < std::ssize(kernels); ++kernel) {
      for (const Id id : kernels[kernel].writes) growth_[kernel] += graph[id].bytes();
      for (const Id id : kernels[kernel].reads) {
        readers_[id].insert(kernel);
        if (graph[id].op != ir::Op::input) ++awaited_[kernel];
      }
    }
    for (Id id = 0; id < graph.size(); ++id) credit_last_reader(id);
  }

  std::vector<int> order() && {
    for (int next = 0; next < std::ssize(kernels_); ++next) {
      if (!has_run_[next]) run(next);
      while (!urgent_.empty()) run(*urgent_.begin());
    }
    return std::move(order_);
  }

 private:
  void run(int kernel) {
    has_run_[kernel] = true;
    urgent_.erase(kernel);
    order_.push_back(kernel);
    for (const Id id : kernels_[kernel].writes) {
      for (const int reader : readers_[id]) {
        --awaited_[reader];
        consider(reader);
      }
    }
    for (const Id id : kernels_[kernel].reads) {
      readers_[id].erase(kernel);
      credit_last_reader(id);
    }
  }

  // No input is freed before the evaluation ends, not even a dead one.
  void credit_last_reader(Id id) {
    if (readers_[id].size() != 1 || is_output_[id] || graph_[id].op == ir::Op::input) return;
    const int kernel = *readers_[id].begin();
    growth_[kernel] -= graph_[id].bytes();
    consider(kernel);
  }

  void consider(int kernel) {
    if (awaited_[kernel] == 0 && growth_[kernel] < 0) urgent_.insert(kernel);
  }

  const ir::Graph& graph_;
  const std::vector<KernelBuffers>& kernels_;
  std::vector<absl::btree_set<int>> readers_;  // By value, those that have not run yet.
  std::vector<bool> is_output_;
  // These three are by kernel.
  std::vector<int> awaited_;
  std::vector<int64_t> growth_;  // Of the bytes in use, if it ran now.
  std::vector<bool> has_run_;
  absl::btree_set<int> urgent_;
  std::vector<int> order_;
};

}  // namespace

std::vector<int> order_to_free_memory(const ir::Graph& graph,
                                      const std::vector<KernelBuffers>& kernels) {
  return Scheduler(graph, kernels).order();
}

}  // namespace lazyfuse::passes
