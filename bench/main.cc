// Times each workload on the default device, against a plain copy in the same run.
#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/strings/str_format.h>
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <stdexcept>

#include "bench/scaling.h"
#include "bench/workloads.h"
#include "lazyfuse/lazyfuse.h"
#include "runtime/backend.h"

ABSL_FLAG(std::string, first_call, "", "Time only each first call, with this disk cache");
ABSL_FLAG(std::string, set, "tuned",
          "The rows: tuned, everyday, fields, held_out, layers, models or replays");
ABSL_FLAG(bool, check, true, "Compare the results with those without fusion");
ABSL_FLAG(bool, cold, true, "Leave the disk caches alone, so that each first call compiles");
ABSL_FLAG(bool, sweep, false, "Run the awkward sizes and dtypes instead of the main rows");
ABSL_FLAG(bool, scaling, false, "Time ever larger graphs and longer loops instead");
ABSL_FLAG(bool, products, false, "Run a matrix product in each dtype instead of the main rows");

namespace lazyfuse::bench {
namespace {

// Back-to-back calls by the wall clock, with one wait at the end.
double seconds_per_call(const std::function<void()>& call, int calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

double median_of_seven(const std::function<double()>& measure) {
  std::array<double, 7> samples{};
  std::ranges::generate(samples, measure);
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

double median_seconds(const std::function<void()>& call) {
  seconds_per_call(call, 2);  // A job with state has another plan from its second call on.
  const int calls = static_cast<int>(std::clamp(0.03 / seconds_per_call(call, 3), 2.0, 200.0));
  return median_of_seven([&] { return seconds_per_call(call, calls); });
}

// Until a call returns, from an idle device.
double host_seconds(const std::function<void()>& call, const std::function<void()>& finish) {
  return median_of_seven([&] {
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    call();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    finish();
    return elapsed.count();
  });
}

// Counts bytes both read and written.
double copy_bytes_per_second(int64_t bytes) {
  runtime::Backend& backend = runtime::backend(default_device());
  const auto from = backend.allocator.allocate(bytes);
  const auto to = backend.allocator.allocate(bytes);
  backend.upload(from->address(), rand({bytes / 4}).to_vector<float>().data(), bytes);
  return 2.0 * bytes / median_seconds([&] { backend.copy(to->address(), from->address(), bytes); });
}

struct Measurement {
  double seconds = 0;
  double host_seconds = 0;
  double first_seconds = 0;
  int64_t launches = 0;
  int64_t fewest_bytes = 0;
  int64_t peak_bytes = 0;  // That a call needs beyond its inputs and state.
};

Measurement measure(const Workload& workload, const Tensors& inputs) {
  const Job job = workload.job;
  Tensors results;
  const auto start = [&] {
    if (workload.returns_state) results.clear();
    results = job(inputs);
    eval(results);
  };
  const auto finish = [&] {
    if (workload.is_read_back) (void)results[0].item<int64_t>();
  };
  const auto call = [&] {
    start();
    finish();
  };
  Measurement measurement;
  measurement.first_seconds = seconds_per_call(call, 1);
  measurement.seconds = median_seconds(call);
  const bool is_host = !default_device().is_cuda();
  measurement.host_seconds = is_host ? measurement.seconds : host_seconds(start, finish);

  results.clear();
  reset_peak_bytes();
  const Stats before = stats(default_device());
  call();
  const Stats after = stats(default_device());
  measurement.fewest_bytes = workload.fewest_bytes;
  if (workload.fewest_bytes == 0) {
    for (const Tensor& x : leaves(inputs, results))
      measurement.fewest_bytes += x.numel() * element_size(x.dtype());
  }
  measurement.launches = after.kernels_launched - before.kernels_launched;
  measurement.peak_bytes = after.peak_bytes - before.bytes_in_use;
  return measurement;
}

void time_first_call(const Workload& workload, const Tensors& inputs, benchmark::State& state) {
  const Job job = workload.job;
  const int64_t compiled = stats().kernels_compiled;
  const double seconds = seconds_per_call([&] { eval(job(inputs)); }, 1);
  while (state.KeepRunning()) state.SetIterationTime(seconds);
  state.counters["first_ms"] = 1e3 * seconds;
  state.counters["compiled"] = stats().kernels_compiled - compiled;
}

class Session {
 public:
  Session(int64_t copy_bytes, bool first_call_only)
      : copy_bytes_(copy_bytes), first_call_only_(first_call_only) {}

  void run(const Workload& workload, benchmark::State& state) {
    try {
      if (!first_call_only_ && ceiling_ == 0) ceiling_ = copy_bytes_per_second(copy_bytes_);
      const Tensors inputs = workload.make_inputs();
      eval(inputs);
      synchronize();
      if (first_call_only_) {
        time_first_call(workload, inputs, state);
      } else {
        report(workload, measure(workload, inputs), state);
        if (absl::GetFlag(FLAGS_check)) state.counters["error"] = check(workload, inputs);
      }
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
      absl::StrAppendFormat(&table_, "%-27s FAILED: %s\n", workload.name, error.what());
      failed_ = true;
    }
  }

  // Returns the exit status.
  int finish() const {
    if (ceiling_ > 0) {
      std::cerr << "\n"
                << default_device()
                << absl::StrFormat(", where a copy moves %.1f GB/s\n", ceiling_ / 1e9)
                << "workload                            us    host us   share  launches   peak MB  "
                   "first ms\n"
                << table_;
    }
    return failed_ ? 1 : 0;
  }

 private:
  void report(const Workload& workload, const Measurement& measured, benchmark::State& state) {
    const double share = measured.fewest_bytes / measured.seconds / ceiling_;
    while (state.KeepRunning()) state.SetIterationTime(measured.seconds);
    state.counters["share"] = share;
    state.counters["host_us"] = 1e6 * measured.host_seconds;
    state.counters["copy_gb_s"] = ceiling_ / 1e9;
    state.counters["launches"] = measured.launches;
    state.counters["peak_bytes"] = measured.peak_bytes;
    state.counters["first_ms"] = 1e3 * measured.first_seconds;
    absl::StrAppendFormat(&table_, "%-27s %10.1f %10.1f %6.1f%% %9d %9.1f %9.1f", workload.name,
                          1e6 * measured.seconds, 1e6 * measured.host_seconds, 100 * share,
                          measured.launches, measured.peak_bytes / 1e6,
                          1e3 * measured.first_seconds);
    if (workload.flops > 0) {
      const double tflops = workload.flops / measured.seconds / 1e12;
      state.counters["tflop_s"] = tflops;
      absl::StrAppendFormat(&table_, "  %.3g TFLOP/s", tflops);
    }
    table_ += "\n";
  }

  int64_t copy_bytes_;
  bool first_call_only_;
  double ceiling_ = 0;  // Measured before the first row that needs it.
  std::string table_;
  bool failed_ = false;
};

int run_all(bool first_call_only) {
  const int64_t shrink = default_device().is_cuda() ? 1 : 16;
  Session session((int64_t{1} << 28) / shrink, first_call_only);
  const std::map<std::string, decltype(&tuned)> sets{
      {"tuned", tuned},   {"everyday", everyday}, {"fields", fields},  {"held_out", held_out},
      {"layers", layers}, {"models", models},     {"replays", replays}};
  const auto set = sets.find(absl::GetFlag(FLAGS_set));
  if (set == sets.end()) throw std::runtime_error("--set names no set: --help lists them");
  auto* rows = absl::GetFlag(FLAGS_sweep) ? sweep : set->second;
  if (absl::GetFlag(FLAGS_products)) rows = products;
  for (const Workload& workload : rows(shrink)) {
    const auto run = [&session, workload](benchmark::State& state) {
      session.run(workload, state);
    };
    benchmark::RegisterBenchmark(workload.name.c_str(), run)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
  return benchmark::RunSpecifiedBenchmarks() == 0 ? 1 : session.finish();
}

}  // namespace
}  // namespace lazyfuse::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  std::vector<char*> rest = absl::ParseCommandLine(argc, argv);
  if (benchmark::ReportUnrecognizedArguments(std::ssize(rest), rest.data())) return 2;
  const std::string cache = absl::GetFlag(FLAGS_first_call);

  // No figure may depend on what earlier programs have compiled.
  if (absl::GetFlag(FLAGS_cold)) {
    setenv("CUDA_CACHE_DISABLE", cache.empty() ? "1" : "0", /*overwrite=*/1);
    setenv("CUDA_CACHE_PATH", (cache + "/driver").c_str(), /*overwrite=*/1);
    setenv("LAZYFUSE_CACHE", cache.empty() ? "0" : "1", /*overwrite=*/1);
    setenv("LAZYFUSE_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
  }
  try {
    if (!absl::GetFlag(FLAGS_scaling)) return lazyfuse::bench::run_all(!cache.empty());
    lazyfuse::bench::print_scaling();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
