#include "ir/graph/graph.h"

#include <absl/strings/str_cat.h>

#include "ir/lf/lf.h"

namespace lazyfuse::ir {

std::string to_string(const Graph& graph, Id id) { return to_lf(graph, id); }

std::string to_string(const Graph& graph) {
  std::string text;
  for (Id id = 0; id < graph.size(); ++id) absl::StrAppend(&text, to_string(graph, id), "\n");
  absl::StrAppend(&text, "return");
  for (const Id output : graph.outputs) absl::StrAppend(&text, " %", output);
  return text + "\n";
}

}  // namespace lazyfuse::ir
