// The .lf format: a recorded graph as text, which docs/lf-format.md defines. Users keep these
// files, so whatever a release has read, every later one must read with the same meaning.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph/graph.h"

namespace lazyfuse::ir {

inline constexpr int kLfVersion = 1;

// A line of the user's program.
struct SourceLine {
  std::string file{};  // Empty if it is unknown.
  int line = 0;

  auto operator<=>(const SourceLine&) const = default;
};

// A graph, with all that is known of it but its inputs' data.
struct Listing {
  Graph graph;
  std::vector<Bits> scalars{};        // By the number of each Op::scalar.
  std::vector<SourceLine> sources{};  // By value, or empty.
};

std::string to_lf(const Listing& listing);

// One value, as in "%3 = reduce %2 op=add dims=[1] : float32[2, 1]". Without `scalars`, a scalar
// shows no value. It also prints what only passes make, which read_lf refuses.
std::string to_lf(const Graph& graph, Id id, const std::vector<Bits>& scalars = {});

// Gives a valid graph, or throws ArgumentError with "PATH:LINE:COLUMN: CAUSE". If there is a path
// and the text names no source lines, its own lines take their place.
Listing read_lf(std::string_view text, const std::string& path = "");

// The element that a number in a file stands for. Nothing if the dtype has no such value.
std::optional<Bits> parse_element(std::string_view text, DType dtype);

}  // namespace lazyfuse::ir
