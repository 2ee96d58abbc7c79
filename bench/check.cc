// Compares a job's results with those of the same job with a kernel for each op.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <stdexcept>

#include "bench/workloads.h"
#include "frontend/settings.h"
#include "ir/dtype.h"

namespace lazyfuse::bench {
namespace {

// Floats may differ by their library's math and their order of summing.
bool is_close(const Tensor& actual, const Tensor& expected) {
  const auto typical = mean(abs(expected), {}, {.dtype = float64}).item<double>();
  const double tolerance = ir::is_half(actual.dtype()) ? 0x1p-7 : 2e-5;
  return allclose(actual, expected, tolerance, tolerance * typical);
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  const Tensor wanted = expected.to(float64);
  return sqrt(sum(square(actual.to(float64) - wanted)) / sum(square(wanted))).item<double>();
}

// It takes two calls, for jobs with state.
Tensors second_call(const Workload& workload, const Tensors& inputs) {
  const Job job = workload.check.job ? workload.check.job : workload.job;
  job(inputs);
  const Tensors results = job(inputs);
  eval(results);
  return results;
}

Tensors unfused_results(const Workload& workload, const Tensors& inputs) {
  const frontend::FusionScope unfused(false);
  const DeviceScope device(workload.check.on_cpu ? Device::cpu() : default_device());
  return second_call(workload,
                     tree_map([](const Tensor& x) { return x.to(default_device()); }, inputs));
}

}  // namespace

double check(const Workload& workload, const Tensors& inputs) {
  const Check& how = workload.check;
  const Tensors results = second_call(workload, inputs);
  const Tensors expected = unfused_results(workload, inputs);
  double largest = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto require = [&](bool holds, const std::string& why = "") {
      if (!holds) throw std::runtime_error(absl::StrFormat("result %d is wrong%s", i, why));
    };
    const Tensor actual = results[i].to(expected[i].device());
    require(actual.shape() == expected[i].shape() && actual.dtype() == expected[i].dtype());
    if (!ir::is_float(actual.dtype())) {
      const auto share = mean(actual != expected[i], {}, {.dtype = float64}).item<double>();
      require(share <= how.ties, absl::StrFormat(" in %g of its elements", share));
    } else if (how.tolerance == 0) {
      require(is_close(actual, expected[i]));
    } else {
      const double error = relative_error(actual, expected[i]);
      require(error <= how.tolerance, absl::StrFormat(" by %g of its norm", error));
      largest = std::max(largest, error);
    }
  }
  return largest;
}

}  // namespace lazyfuse::bench
