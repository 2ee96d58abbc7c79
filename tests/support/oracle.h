// A plain interpreter of the graph, one element at a time, against which every device is judged.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph/graph.h"
#include "tests/support/range.h"

namespace lazyfuse::testing {

// What a graph's inputs and scalars hold, by their numbers.
struct Feed {
  std::vector<std::string> inputs{};
  std::vector<Bits> scalars{};
};

// What is correct for one tensor.
struct Expected {
  DType dtype = float32;
  std::vector<Range> elements;
};

// One for each output of the graph.
std::vector<Expected> run_oracle(const ir::Graph& graph, const Feed& feed, Math math);

inline constexpr const char* kInconclusive =
    "most elements could have any value, so this check proves nothing: choose inputs on which the "
    "result does not hang on a rounding";

// What is wrong with these bytes, or kInconclusive, or nothing.
std::string find_mismatch(const Expected& expected, std::string_view bytes);

// Philox4x32-10.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

}  // namespace lazyfuse::testing
