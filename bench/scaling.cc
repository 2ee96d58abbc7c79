#include "bench/scaling.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <iostream>
#include <utility>
#include <vector>

#include "bench/loops.h"
#include "bench/workloads.h"
#include "lazyfuse/lazyfuse.h"

namespace lazyfuse::bench {
namespace {

// Each graph records about `ops` ops on rows of a matrix that has that many.
struct Graph {
  const char* name;
  Tensors (*record)(const Tensor& x, int ops);
};

Tensor chain(Tensor x, int ops) {
  for (int i = 0; i < ops / 2; ++i) x = x * 0.5 + 1;
  return x;
}

Tensors wide(const Tensor& x, int ops) {
  Tensors rows;
  for (int i = 0; i < ops / 4; ++i) rows.push_back(x(i) * 0.5 + 1);
  return rows;
}

Tensor tree(const Tensor& x, int ops) {
  Tensors terms = wide(x, ops);
  for (size_t i = 0; i + 1 < terms.size(); i += 2) {
    terms.push_back(std::exchange(terms[i], {}) + std::exchange(terms[i + 1], {}));
  }
  return terms.back();
}

template <auto f>
Tensors gradient(const Tensor& x, int ops) {
  return {grad([ops](const Tensor& v) { return sum(square(f(v, ops))); })(x)};
}

Tensor stacked(const Tensor& x, int ops) { return stack(wide(x, ops)); }

constexpr std::array kGraphs{
    Graph{"chain", [](const Tensor& x, int ops) { return Tensors{chain(x(0), ops)}; }},
    Graph{"wide", wide},
    Graph{"tree", [](const Tensor& x, int ops) { return Tensors{tree(x, ops)}; }},
    Graph{"stack", [](const Tensor& x, int ops) { return Tensors{stacked(x, ops)}; }},
    Graph{"gradient of chain", [](const Tensor& x, int ops) { return gradient<chain>(x(0), ops); }},
    Graph{"gradient of tree", gradient<tree>},
    Graph{"gradient of stack", gradient<stacked>},
};

constexpr std::array kOps{1'000, 10'000, 100'000};
constexpr int kRounds = 9;

double cpu_seconds(const Graph& graph, int ops, int width) {
  const Tensor x = rand({ops, width});
  eval(x);
  const std::clock_t start = std::clock();
  eval(graph.record(x, ops));
  synchronize();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// The sizes take turns, and the median counts: on a shared machine only short runs ever find a
// quiet moment. Each width needs new plans but the same kernels, which the first round compiles.
std::vector<double> median_seconds(const Graph& graph) {
  std::array<std::array<double, kRounds>, kOps.size()> times{};
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < kOps.size(); ++i) {
      times[i][round] = cpu_seconds(graph, kOps[i], 65 + 2 * round);
    }
  }
  std::vector<double> medians;
  for (auto& of_size : times) {
    std::ranges::sort(of_size);
    medians.push_back(of_size[kRounds / 2]);
  }
  return medians;
}

// The first run of a length plans and compiles, and later ones do not.
std::array<double, 2> first_and_later_ms(const PlainLoop& loop, int steps) {
  std::array<double, 1 + kRounds> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    loop.run(steps);
    synchronize();
    time =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(times.begin() + 1, times.end());
  return {times[0], times[1 + kRounds / 2]};
}

void print_loops() {
  std::cout
      << "\nms for a loop        steps    first  10 times  growth    later  10 times  growth\n";
  for (const PlainLoop& loop : plain_loops()) {
    const auto few = first_and_later_ms(loop, loop.steps);
    const auto many = first_and_later_ms(loop, 10 * loop.steps);
    std::cout << absl::StreamFormat("%-19s %6d", loop.name, loop.steps);
    for (const int run : {0, 1}) {
      std::cout << absl::StreamFormat(" %8.1f  %8.1f  %6.1f", few[run], many[run],
                                      many[run] / few[run]);
    }
    std::cout << "\n" << std::flush;
  }
}

}  // namespace

void print_scaling() {
  std::cout << "ms for ops           1,000    10,000   100,000   growth\n";
  for (const Graph& graph : kGraphs) {
    const std::vector<double> times = median_seconds(graph);
    std::cout << absl::StreamFormat("%-17s %8.1f  %8.1f  %8.1f   %4.1f, %4.1f\n", graph.name,
                                    1e3 * times[0], 1e3 * times[1], 1e3 * times[2],
                                    times[1] / times[0], times[2] / times[1])
              << std::flush;
  }
  print_loops();
}

}  // namespace lazyfuse::bench
