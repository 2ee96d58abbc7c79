#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "ir/lf/lf.h"

namespace lazyfuse::ir {

std::string to_lf(const Listing& listing) {
  Graph graph = listing.graph;
  for (Value& value : graph.values) {
    if (value.op == Op::store_into) value.op = Op::identity;  // A file has no destination.
  }
  std::string text = absl::StrCat("lazyfuse ", kLfVersion, "\n");
  for (Id id = 0; id < graph.size(); ++id) {
    text += to_string(graph, id, listing.scalars);
    if (graph[id].held) text += " @held";
    if (!listing.sources.empty() && !listing.sources[id].file.empty()) {
      const auto& [file, line] = listing.sources[id];
      absl::StrAppend(&text, " @\"", absl::Utf8SafeCEscape(file), "\":", line);
    }
    text += "\n";
  }
  return text + outputs_text(graph);
}

}  // namespace lazyfuse::ir
