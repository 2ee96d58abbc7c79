#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "frontend/eval/host_data.h"
#include "frontend/inspect/compare.h"
#include "frontend/inspect/system.h"
#include "frontend/inspect/wording.h"
#include "frontend/record.h"
#include "frontend/settings.h"
#include "lazyfuse/runtime.h"
#include "lazyfuse/trees.h"
#include "tools/commands.h"
#include "tools/random_inputs.h"
#include "tools/trial.h"

namespace lazyfuse::tools {
namespace {

using Clock = std::chrono::steady_clock;
using ir::Id;

struct Run {
  std::vector<std::string> outputs;  // Their bytes.
  int64_t kernels = 0;
  double seconds = 0;  // The median, from eval until the device is idle.
};

Run run(const ir::Graph& graph, RandomInputs& inputs, bool fuse) {
  constexpr size_t kFewestTimes = 3;
  constexpr size_t kMostTimes = 101;
  constexpr std::chrono::milliseconds kEnough(300);
  Run result;
  const auto evaluate = [&](const std::vector<Tensor>& tensors) {
    const frontend::FusionScope scope(fuse);
    synchronize();
    const int64_t launched = stats().kernels_launched;
    const Clock::time_point start = Clock::now();
    eval(tensors);
    synchronize();
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    result.kernels = stats().kernels_launched - launched;
    return elapsed.count();
  };

  std::vector<Tensor> first = inputs.record(graph.outputs);
  evaluate(first);
  for (size_t i = 0; i < first.size(); ++i) {
    const ir::Storage& storage = *frontend::node_of(first[i])->storage;
    result.outputs.push_back(frontend::download(storage, graph[graph.outputs[i]].bytes()));
  }
  first.clear();

  std::vector<double> times;
  const Clock::time_point end = Clock::now() + kEnough;
  while (times.size() < kFewestTimes || (times.size() < kMostTimes && Clock::now() < end)) {
    times.push_back(evaluate(inputs.record(graph.outputs)));
  }
  std::ranges::sort(times);
  result.seconds = times[times.size() / 2];
  return result;
}

void print(const char* name, const Run& run) {
  std::cout << absl::StrFormat("%-8s %s in %s\n", name, inspect::counted(run.kernels, "kernel"),
                               inspect::seconds_text(run.seconds));
}

}  // namespace

bool check(const CheckRequest& request) {
  const ir::Listing listing = ir::read_lf(inspect::read_file(request.file), request.file);
  const ir::Graph& graph = listing.graph;
  RandomInputs inputs(listing, request.seed);
  try_out(listing, inputs.all());
  const Run fused = run(graph, inputs, true);
  const Run unfused = run(graph, inputs, false);

  std::cout << "device   " << default_device() << "\n";
  print("fused", fused);
  print("unfused", unfused);
  if (fused.kernels > 0)
    std::cout << absl::StrFormat("speed-up %.2f\n", unfused.seconds / fused.seconds);

  bool agrees = true;
  const std::vector<double> tolerances = inspect::tolerances(listing);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Id id = graph.outputs[i];
    const bool is_chosen = tolerances[id] > 0 && request.tolerance >= 0;
    const inspect::Verdict verdict =
        inspect::compare(fused.outputs[i], unfused.outputs[i], graph[id].dtype,
                         is_chosen ? request.tolerance : tolerances[id]);
    std::cout << "output " << i << " " << ir::type_text(graph[id]) << ": " << verdict.text << "\n";
    agrees = agrees && verdict.agrees;
  }
  return agrees;
}

}  // namespace lazyfuse::tools
