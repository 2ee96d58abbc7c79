#include "runtime/cuda/launch_graph.h"

#include <vector>

#include "lazyfuse/error.h"
#include "runtime/cuda/parameters.h"
#include "runtime/cuda/streams.h"

namespace lazyfuse::runtime {
namespace {

// A straight line of kernels, which is the form that the driver launches fastest.
class CudaGraph final : public LaunchGraph {
 public:
  CudaGraph(Context& gpu, Streams& streams) : gpu_(gpu), driver_(gpu.driver), streams_(streams) {
    const Relaxed current(gpu_);
    gpu_.check(driver_.cuGraphCreate(&graph_, 0), "cuGraphCreate");
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  // The driver lets a run under way finish.
  ~CudaGraph() override {
    try {
      const Relaxed current(gpu_);
      if (executable_ != nullptr) driver_.cuGraphExecDestroy(executable_);
      driver_.cuGraphDestroy(graph_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the graph went with its context.
    }
  }

  void add(const Function& function, Grid grid, std::span<uint64_t> words) override {
    const Relaxed current(gpu_);
    KernelParameters parameters(gpu_, function, words);
    const CUDA_KERNEL_NODE_PARAMS launch = describe(function, grid, parameters);
    const CUgraphNode* before = nodes_.empty() ? nullptr : &nodes_.back();
    const bool waits_outside = before != nullptr && !function.starts_early;
    CUgraphNode node = nullptr;
    gpu_.check(driver_.cuGraphAddKernelNode(&node, graph_, waits_outside ? before : nullptr,
                                            waits_outside ? 1 : 0, &launch),
               "cuGraphAddKernelNode");
    if (before != nullptr && function.starts_early) {
      CUgraphEdgeData edge{};
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      gpu_.check(driver_.cuGraphAddDependencies_v2(graph_, before, &node, &edge, 1),
                 "cuGraphAddDependencies");
    }
    nodes_.push_back(node);
  }

  void finish() override {
    const Relaxed current(gpu_);
    gpu_.check(driver_.cuGraphInstantiateWithFlags(&executable_, graph_, 0), "cuGraphInstantiate");
    // The first launch would otherwise allocate, when it is too late to fail without harm.
    gpu_.check(driver_.cuGraphUpload(executable_, streams_.stream()), "cuGraphUpload");
  }

  void change(int position, const Function& function, Grid grid,
              std::span<uint64_t> words) override {
    const Current current(gpu_);
    KernelParameters parameters(gpu_, function, words);
    const CUDA_KERNEL_NODE_PARAMS launch = describe(function, grid, parameters);
    gpu_.check(driver_.cuGraphExecKernelNodeSetParams(executable_, nodes_[position], &launch),
               "cuGraphExecKernelNodeSetParams");
  }

  void run() override {
    const Current current(gpu_);
    gpu_.check(driver_.cuGraphLaunch(executable_, streams_.stream()), "cuGraphLaunch");
  }

 private:
  static CUDA_KERNEL_NODE_PARAMS describe(const Function& function, Grid grid,
                                          KernelParameters& parameters) {
    CUDA_KERNEL_NODE_PARAMS launch{};
    launch.func = static_cast<CUfunction>(function.entry);
    launch.gridDimX = grid.blocks;
    launch.blockDimX = function.threads;
    launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1;
    launch.sharedMemBytes = function.shared_bytes;
    launch.kernelParams = parameters.pointers();
    return launch;
  }

  Context& gpu_;
  const Driver& driver_;
  Streams& streams_;
  CUgraph graph_ = nullptr;  // A change names one of its nodes.
  CUgraphExec executable_ = nullptr;
  std::vector<CUgraphNode> nodes_;
};

}  // namespace

std::unique_ptr<LaunchGraph> new_cuda_graph(Context& gpu, Streams& streams) {
  return std::make_unique<CudaGraph>(gpu, streams);
}

}  // namespace lazyfuse::runtime
