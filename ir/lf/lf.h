// The .lf format: a recorded graph as text, which docs/lf-format.md defines. Users keep these
// files, so whatever a release has read, every later one must read with the same meaning.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/record/loop.h"

namespace lazyfuse::ir {

inline constexpr int kLfVersion = 2;  // The newest. It adds loops.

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
  int flushed_inputs = 0;  // How many inputs an unasked evaluation computed. No file holds this.

  // By the number of each Op::loop. With any, the graph is not one to plan: see frontend::record.
  std::vector<Listing> bodies{};
  // Of a body, as in Loop. Its inputs stand for the loop's operands.
  Loop::Form form{};
  int carries = 0;
  int sequences = 0;

  const Listing& body_of(const Value& loop) const { return bodies[loop.as<Numbered>().number]; }
  bool is_sequence(int input) const { return input >= carries && input < carries + sequences; }
  bool is_stacked(int output) const { return form.kind == Loop::Kind::scan && output >= carries; }
};

// In the oldest version that can hold it.
std::string to_lf(const Listing& listing);

// Gives a valid graph, or throws ArgumentError with "PATH:LINE:COLUMN: CAUSE". If there is a path
// and the text names no source lines, its own lines take their place.
Listing read_lf(std::string_view text, const std::string& path = "");

}  // namespace lazyfuse::ir
