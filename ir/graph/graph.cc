#include "ir/graph/graph.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "ir/graph/infer_type.h"

namespace lazyfuse::ir {

Op Operation::combine() const {
  if (const auto* reduce = std::get_if<Reduce>(&attributes)) return reduce->combine;
  if (const auto* scan = std::get_if<Scan>(&attributes)) return scan->combine;
  return as<Combining>().combine;
}

void verify(const Graph& graph) {
  std::vector<const Operation*> operands;
  for (Id id = 0; id < graph.size(); ++id) {
    const Value& value = graph[id];
    const auto require = [&](bool holds, const char* cause) {
      if (!holds) fail(absl::StrCat("invalid value ", to_string(graph, id), ": ", cause));
    };
    operands.clear();
    for (const Id operand : value.operands) {
      check(operand >= 0 && operand < id, "a value comes before its operand");
      operands.push_back(&graph[operand]);
    }
    const auto is_extent = [](int64_t extent) { return extent >= 0; };
    require(rank(value.shape) <= kMaxRank && std::ranges::all_of(value.shape, is_extent),
            "no tensor has that shape");
    try {
      Operation inferred{value.op, value.dtype, value.shape, value.attributes};
      infer_type(inferred, operands, Declared::type);
      require(inferred.dtype == value.dtype && inferred.shape == value.shape,
              "its operands give another type");
    } catch (const IllTyped& error) {
      require(false, error.cause.c_str());
    }
  }
  for (const Id output : graph.outputs) check(output >= 0 && output < graph.size(), "bad output");
}

}  // namespace lazyfuse::ir
