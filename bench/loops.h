// Loops and deep models as users first write them, with no evaluation but what they need. Each
// should cost in proportion to its length. The benchmark times them, and a test counts.
#pragma once

#include <span>

namespace lazyfuse::bench {

struct PlainLoop {
  const char* name;
  void (*run)(int steps);
  int steps;         // The shorter of the two lengths that are compared.
  bool keeps_steps;  // It needs memory for each step, as a gradient or a growing result does.
};

std::span<const PlainLoop> plain_loops();

}  // namespace lazyfuse::bench
